"""Measures `gradsift check` on real models, and prints a table. It needs transformers and timm beside gradsift.

bugs: each buried bug. minifier: PyTorch's accuracy minifier on the same. clean: each host in each precision.
cost: time and memory, against the script alone for three steps.
"""

import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
import psutil
from layers import BUGS

from gradsift.harness.run.processes import ONE_THREAD, cpu_seconds

TRAIN = str(Path(__file__).with_name("train.py"))
GRADSIFT = ["-c", "from gradsift.harness.cli import main; main()"]
CPU_LIMIT = 300
Row = list[object]


class Ran(NamedTuple):
    code: int | None
    cpu_seconds: int
    gigabytes: float
    output: str


def run(arguments: list[str], folder: Path, limit: float = 10 * CPU_LIMIT, **environment: str) -> Ran:
    """With an empty compile cache, unless an earlier run has used the folder. Past the limit there is no exit code."""
    environment = {**os.environ, **ONE_THREAD, "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache"), **environment}
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen([sys.executable, *arguments], cwd=folder, env=environment, stdout=log, stderr=log)
        used, largest = 0.0, 0
        while process.poll() is None and used < limit:
            used = max(used, cpu_seconds(process.pid))
            try:
                largest = max(largest, *(each.memory_info().rss for each in (process, *process.children())))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.2)
        if (code := process.poll()) is None:
            for each in (*process.children(recursive=True), process):
                each.kill()
        log.seek(0)
        return Ran(code, round(used), round(largest / 1e9, 1), log.read())


def arguments_of(name: str) -> list[str]:
    return [TRAIN, BUGS[name].host, name, "--precision", BUGS[name].precision]


def bug(name: str, folder: Path) -> Row:
    ran = run([*GRADSIFT, "check", *arguments_of(name)], folder)
    if ran.code != 1:
        return [name, f"exit {ran.code}", ran.output[-300:]]
    place = next(folder.glob("gradsift-out/findings/*"))
    finding = json.loads((place / "finding.json").read_text())
    lines = len((place / "repro.py").read_text().splitlines()) if finding["standalone"] else "none"
    return [
        *(name, BUGS[name].host, finding["module"] == BUGS[name].path, finding["stage"], finding["steps"], lines),
        *((place / "inputs.pt").exists(), finding["known_as"], finding["workaround"], ran.cpu_seconds),
    ]


def minifier(name: str, folder: Path) -> Row:
    """It is given the limit at each of its two levels, and the first that notices the bug counts."""
    for level in ("aot", "dynamo"):
        settings = {"TORCHDYNAMO_REPRO_AFTER": level, "TORCHDYNAMO_REPRO_LEVEL": "4"}
        first = run([*arguments_of(name), "--steps", "1", "--fallback-random"], folder, CPU_LIMIT, **settings)
        if not (launchers := sorted(folder.glob("torch_compile_debug/*/minifier/minifier_launcher.py"))):
            if first.code:
                return [name, level, "it failed", first.output.strip().splitlines()[-1][:120], first.cpu_seconds]
            continue
        second = run([str(launchers[-1])], folder, CPU_LIMIT - first.cpu_seconds)
        seconds = first.cpu_seconds + second.cpu_seconds
        if not (repro := folder / "repro.py").exists():
            why = "out of time" if second.code is None else second.output.strip().splitlines()[-1][:120]
            return [name, level, "noticed, no repro", why, seconds]
        text, shows = repro.read_text(), "Accuracy" in run([str(repro)], folder).output
        ops = len(re.findall(r"^ {8}\w+ = ", text.partition("def forward")[2].partition("return")[0], re.MULTILINE))
        return [name, level, f"{ops} ops, {len(text.splitlines())} lines", f"shows it: {shows}", seconds]
    return [name, "", "not noticed"]


def clean(name: str, folder: Path) -> Row:
    host, precision = name.split()
    ran = run([*GRADSIFT, "check", TRAIN, host, "--precision", precision], folder)
    return [name, f"exit {ran.code}", ran.cpu_seconds, ran.output[-1500:] if ran.code else ""]


def cost(name: str, folder: Path) -> Row:
    arguments = [TRAIN, *name.split(), "--steps", "3"]
    alone, checked = run(arguments, folder), run([*GRADSIFT, "check", *arguments], folder)
    return [name, *alone[:3], *checked[:3], checked.output[-1500:] if checked.code else ""]


_HOSTS = dict.fromkeys(each.host for each in BUGS.values())
MEASURES = {
    "bugs": (bug, list(BUGS)),
    "minifier": (minifier, list(BUGS)),
    "clean": (clean, [f"{host} {each}" for each in ("float32", "bfloat16", "autocast") for host in _HOSTS]),
    "cost": (cost, ["gpt2", "gpt2 --depth 20", "distilgpt2", "resnet18"]),
}


def rows(measure: str, only: tuple[str, ...]) -> Iterator[Row]:
    function, names = MEASURES[measure]
    for name in only or names:
        with tempfile.TemporaryDirectory(prefix="gradsift-") as folder:
            yield function(name, Path(folder))


@click.command(help=__doc__)
@click.argument("measure", type=click.Choice(list(MEASURES)))
@click.argument("only", nargs=-1)
def main(measure: str, only: tuple[str, ...]) -> None:
    for row in rows(measure, only):
        click.echo(f"| {' | '.join(' '.join(str(cell).split()) for cell in row)} |")


if __name__ == "__main__":
    main()
