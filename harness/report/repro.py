"""Writes `repro.py`, and runs it in a process of its own."""

import inspect
import itertools
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from ...oracles.judge.verdict import Mismatch
from ...oracles.render import jax_model
from ...oracles.render.torch_model import imports, preludes
from ...strategies.ir.data import TRIALS
from ...strategies.ir.text import blocks, used_imports
from ..run import emulation
from ..run.checker import Case
from ..run.processes import Launcher
from ..run.target import Build
from ..under_test.autotuner import autotuner_choosing
from ..under_test.gpu_codegen import use_absent_gpu
from ..under_test.interpreter import interpret_triton_kernels
from ..under_test.preload import preload
from .repro_body import CPU, FORGET_COUNTS, GPU, GPU_IF_ANY, NOTHING_COMPILED, Body

_LIMIT_SECONDS = 900

CANNOT_RUN = """\
# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))"""

WATCH = """\
if "--child" not in sys.argv:
    code = subprocess.run([sys.executable, __file__, "--child"]).returncode
    print("expected: the process runs to its end")
    print("actual:  ", "it does" if code == 0 else f"it stopped with status {{code}}")
    sys.exit(0 if code == 0 else 1 if code {shows} else 125)"""
SHOWS_IF = {"hang": "in (-signal.SIGPROF, -signal.SIGALRM)", "crash": "not in (125, -signal.SIGINT)"}
# The functions that a repro may carry a copy of, with the imports that each needs.
_IMPORTS_OF = {
    interpret_triton_kernels: ["from typing import Any"],
    use_absent_gpu: ["import contextlib", "from types import SimpleNamespace", "from typing import Any"],
    autotuner_choosing: ["import contextlib", "from collections.abc import Iterator", "from typing import Any"],
    preload: [],
}


@dataclass(frozen=True)
class Repro:
    title: str
    body: Body
    build: Build
    preloads: Sequence[str]
    history: Sequence[Case] = ()

    def script(self) -> str:
        cases = [*self.history, self.body.case]
        earlier = [
            self.body.earlier(case, f"earlier{number}_", len(list(repeats)))
            for number, (case, repeats) in enumerate(itertools.groupby(self.history), 1)
        ]
        programs = [case.program for case in cases]
        body = blocks(*preludes(*programs), *earlier, self.body.source())
        needs = self.body.needs
        start, modules = [CANNOT_RUN], {"os", "sys", *needs.modules}
        if shows := SHOWS_IF.get(self.body.mismatch.symptom.kind):
            start.append(WATCH.format(shows=shows))
            modules |= {"signal", "subprocess"}
        if any(case.config.backend == "inductor" for case in cases) and not needs.disk_cache:
            start.append('os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"')
        # The others are imported after `start`, which says what it means if that fails.
        standard = modules & sys.stdlib_module_names
        head = [f"# {' '.join(self.title.split())}", f"import {', '.join(sorted(standard))}", "", *start, ""]
        head += [
            *used_imports(imports(*programs), body),
            *(f"import {module}" for module in sorted(modules - standard)),
        ]
        if needs.jax:
            head += jax_model.IMPORTS
        return "\n".join([*head, "", blocks(self._set_up(cases), body)])

    def files(self) -> dict[str, str]:
        beside = {emulation.FILE: emulation.source()} if self.body.device == GPU_IF_ANY else {}
        return {"repro.py": self.script(), **beside}

    def _set_up(self, cases: Sequence[Case]) -> str:
        parts: list[str | Callable[..., object]] = []
        if self.body.device == GPU_IF_ANY:
            failure = self.body.mismatch.failure
            parts.append(emulation.SET_UP.format(arguments="only_build=True" if failure and failure.of_build else ""))
        elif self.build.interpreted and any(case.config.uses_triton for case in cases):
            parts += [interpret_triton_kernels, use_absent_gpu, "interpret_triton_kernels()\nuse_absent_gpu()"]
        if self.body.needs.exact_convolutions:
            parts.append("torch.backends.cudnn.allow_tf32 = False")
        if self.body.needs.autotuner:
            parts.append(autotuner_choosing)
        if self.preloads:
            parts += [preload, "\n".join([*(f"preload({path!r})" for path in self.preloads), FORGET_COUNTS])]
        needed = dict.fromkeys(line for part in parts if callable(part) for line in _IMPORTS_OF[part])
        texts = [_copy_of(part) if callable(part) else part for part in parts]
        return f"# Set-up begins.\n{blocks(list(needed), *texts)}# Set-up ends." if parts else ""


def _copy_of(function: Callable[..., object]) -> str:
    return re.sub(r"  # (pyright|noqa): .*", "", inspect.getsource(function))


def repro_of(
    title: str, case: Case, mismatch: Mismatch, build: Build, preloads: Sequence[str] = (), history: Sequence[Case] = ()
) -> Repro:
    emulated = any(emulation.is_emulated(build, each.config) for each in (*history, case))
    device = GPU if build.device == "cuda" else GPU_IF_ANY if emulated else CPU
    return Repro(title, Body(case, mismatch, device, runs_jax=build.has_jax), build, preloads, history)


def run_script(launcher: Launcher, files: dict[str, str]) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory(prefix="gradsift-") as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        command, environment = [launcher.target.python, str(Path(folder, "repro.py"))], launcher.environment
        # PyTorch leaves dumps in the working directory, but a preload or PYTHONPATH may be relative to ours.
        place = None if launcher.target.preloads or environment.get("PYTHONPATH") else folder
        return subprocess.run(
            command, capture_output=True, errors="replace", cwd=place, env=environment, timeout=_LIMIT_SECONDS
        )


def variants(plain: Repro) -> Iterator[Repro]:
    """Scripts that may show the bug, simplest first."""
    body, (program, config), build = plain.body, plain.body.case, plain.build
    of_build = body.mismatch.failure and body.mismatch.failure.of_build
    # The emulation is for the whole script, so after an earlier program that needs it there are no C++ kernels.
    after_gpu_code = any(emulation.is_emulated(build, earlier.config) for earlier in plain.history)
    if build.interpreted and config.uses_triton and build.compiler and not (of_build or after_gpu_code):
        with_cpp = Case(program, msgspec.structs.replace(config, kernels="cpp"))
        yield repro_of(plain.title, with_cpp, body.mismatch, build, plain.preloads, plain.history)
    yield plain
    if body.mismatch.trial:
        yield replace(plain, body=replace(body, replays_trials=True))
    if plain.history:
        yield replace(plain, body=replace(body, calls=TRIALS))


def first_that_shows(launcher: Launcher, repros: Iterable[Repro]) -> Repro | None:
    broken = []
    for repro in repros:
        try:
            run = run_script(launcher, replace(repro, preloads=launcher.target.here(repro.preloads)).files())
        except subprocess.TimeoutExpired:
            # It has neither shown the bug nor failed to run.
            broken.append(False)
            continue
        if run.returncode == 1:
            return repro
        # A script that ran to its end has not shown the bug, even if Dynamo left the whole model to eager.
        broken.append(run.returncode and NOTHING_COMPILED not in run.stderr and f"{repro.script()}\n{run.stderr}")
    if all(broken):
        raise RuntimeError(f"a repro cannot run:\n{broken[-1]}")
    return None
