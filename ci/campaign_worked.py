"""Exits 1, saying why, unless the run in this output folder took programs through the whole pipeline."""

import json
import sys
from pathlib import Path

file = Path(sys.argv[1], "summary.json")
if not file.exists():
    sys.exit("the campaign did not start")
summary = json.loads(file.read_text(encoding="utf-8"))
problems = [f"{count} is 0" for count in ("checked", "gpu_kernels", "jax_checked") if not summary[count]]
problems += [f"{count} is {summary[count]}" for count in ("internal_errors", "lost_workers") if summary[count]]
problems += summary["shortfalls"]
sys.exit("; ".join(problems) or 0)
