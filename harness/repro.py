"""Writes `repro.py`, and runs it in a process of its own."""

import inspect
import itertools
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from ..oracles import jax_source
from ..oracles.text import blocks
from ..oracles.torch_source import imports, preludes
from ..strategies.data import TRIALS
from .checker import Case
from .processes import Launcher
from .repro_body import Body
from .subject.interpreter import interpret_triton_kernels
from .subject.preload import preload

_LIMIT_SECONDS = 900

_CANNOT_RUN = """\
# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))"""

_WATCH = """\
if "--child" not in sys.argv:
    code = subprocess.run([sys.executable, __file__, "--child"]).returncode
    print("expected: the process runs to its end")
    print("actual:  ", "it does" if code == 0 else f"it stopped with status {{code}}")
    sys.exit(0 if code == 0 else 1 if code {shows} else 125)"""
_SHOWS = {"hang": "in (-signal.SIGPROF, -signal.SIGALRM)", "crash": "not in (125, -signal.SIGINT)"}


@dataclass(frozen=True)
class Repro:
    title: str
    body: Body
    interpreted: bool
    preloads: Sequence[str]
    history: Sequence[Case] = ()

    def script(self) -> str:
        cases = [*self.history, self.body.case]
        runs = enumerate(itertools.groupby(self.history), 1)
        earlier = [self.body.earlier(case, f"earlier{n}_", len(list(repeats))) for n, (case, repeats) in runs]
        body = blocks(*preludes(*(case.program for case in cases)), *earlier, self.body.source())
        start = [_CANNOT_RUN]
        if shows := _SHOWS.get(self.body.mismatch.symptom.kind):
            start.append(_WATCH.format(shows=shows))
        cached = "fx_graph_cache=True" in body
        if any(case.rung.backend == "inductor" for case in cases) and not cached:
            start.append('os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"')
        standard = set(re.findall(r"\b(inspect|os|signal|subprocess|sys|traceback)\.\w", "\n".join([*start, body])))
        head = [f"# {' '.join(self.title.split())}", f"import {', '.join(sorted(standard))}", "", *start, ""]
        configs = sorted(set(re.findall(r"\btorch\.\w+\.config\b", body)))
        head += [
            *imports(body),
            *(f"import {module}" for module in configs),
            *(jax_source.IMPORTS if "jnp." in body or "jax." in body else []),
        ]
        return "\n".join([*head, "", blocks(*self._set_up(cases), body)])

    def _set_up(self, cases: Sequence[Case]) -> list[str]:
        parts = []
        if self.interpreted and any(case.rung.kernels == "triton" for case in cases):
            source = inspect.getsource(interpret_triton_kernels).replace("  # pyright: ignore", "")
            parts += ["from typing import Any", source, "interpret_triton_kernels()"]
        if self.preloads:
            parts += [
                inspect.getsource(preload).replace("  # noqa: F401", ""),
                "\n".join(f"preload({path!r})" for path in self.preloads),
            ]
        return ["# Set-up begins.\n" + blocks(*parts) + "# Set-up ends."] if parts else []


def run_script(launcher: Launcher, script: str) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory(prefix="gradsift-") as folder:
        path = Path(folder, "repro.py")
        path.write_text(script, encoding="utf-8")
        command, environment = [launcher.target.python, str(path)], launcher.environment
        # PyTorch leaves dumps in the working directory, but a preload or PYTHONPATH may be relative to ours.
        place = None if launcher.target.preloads or environment.get("PYTHONPATH") else folder
        return subprocess.run(
            command, capture_output=True, errors="replace", cwd=place, env=environment, timeout=_LIMIT_SECONDS
        )


def variants(launcher: Launcher, plain: Repro) -> Iterator[Repro]:
    """Scripts that may show the bug, simplest first."""
    body, (program, rung) = plain.body, plain.body.case
    if plain.interpreted and rung.kernels == "triton" and launcher.build.compiler:
        yield replace(plain, body=replace(body, case=Case(program, msgspec.structs.replace(rung, kernels="cpp"))))
    yield plain
    if body.mismatch.trial:
        yield replace(plain, body=replace(body, replays_trials=True))
    if plain.history:
        yield replace(plain, body=replace(body, calls=TRIALS))


def first_that_shows(launcher: Launcher, repros: Iterable[Repro]) -> Repro | None:
    broken = []
    for repro in repros:
        run = run_script(launcher, replace(repro, preloads=launcher.target.here(repro.preloads)).script())
        if run.returncode == 1:
            return repro
        broken.append(run.returncode and f"{repro.script()}\n{run.stderr}")
    if all(broken):
        raise RuntimeError(f"a repro cannot run:\n{broken[-1]}")
    return None
