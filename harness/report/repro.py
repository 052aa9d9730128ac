"""Writes `repro.py`, and runs it in a process of its own."""

import inspect
import itertools
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from ...oracles.judge.verdict import Mismatch
from ...oracles.render import jax_model
from ...oracles.render.torch_model import imports, preludes
from ...strategies.ir.data import TRIALS
from ...strategies.ir.text import blocks
from ..run import emulation
from ..run.checker import Case
from ..run.processes import Launcher
from ..run.target import Build
from ..under_test.autotuner import autotuner_choosing
from ..under_test.gpu_codegen import use_absent_gpu
from ..under_test.interpreter import interpret_triton_kernels
from ..under_test.preload import preload
from .repro_body import CPU, GPU, GPU_IF_ANY, Body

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
_SET_UP_IMPORTS = {
    "contextlib.": "import contextlib",
    "Iterator[": "from collections.abc import Iterator",
    "SimpleNamespace(": "from types import SimpleNamespace",
    ": Any": "from typing import Any",
}
_SHOWS = {"hang": "in (-signal.SIGPROF, -signal.SIGALRM)", "crash": "not in (125, -signal.SIGINT)"}


@dataclass(frozen=True)
class Repro:
    title: str
    body: Body
    build: Build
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
        if any(case.config.backend == "inductor" for case in cases) and not cached:
            start.append('os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"')
        standard = set(re.findall(r"\b(inspect|os|signal|subprocess|sys|traceback)\.\w", "\n".join([*start, body])))
        head = [f"# {' '.join(self.title.split())}", f"import {', '.join(sorted(standard))}", "", *start, ""]
        configs = sorted(set(re.findall(r"\btorch\.\w+\.config\b", body)))
        head += [
            *imports(body),
            *(f"import {module}" for module in configs),
            *(jax_model.IMPORTS if "jnp." in body or "jax." in body else []),
        ]
        return "\n".join([*head, "", blocks(*self._set_up(cases, body), body)])

    def files(self) -> dict[str, str]:
        beside = {emulation.FILE: emulation.source()} if self.body.device == GPU_IF_ANY else {}
        return {"repro.py": self.script(), **beside}

    def _set_up(self, cases: Sequence[Case], body: str) -> list[str]:
        parts, failure = [], self.body.mismatch.failure
        if self.body.device == GPU_IF_ANY:
            parts.append(emulation.SET_UP.format(arguments="only_build=True" if failure and failure.of_build else ""))
        elif self.build.interpreted and any(case.config.uses_triton for case in cases):
            parts += [_copy_of(interpret_triton_kernels), _copy_of(use_absent_gpu)]
            parts.append("interpret_triton_kernels()\nuse_absent_gpu()")
        if self.body.device != CPU and "torch.float32" in body and "conv" in body.lower():
            parts.append("torch.backends.cudnn.allow_tf32 = False")
        if "autotuner_choosing(" in body:
            parts.append(_copy_of(autotuner_choosing))
        if self.preloads:
            parts += [_copy_of(preload), "\n".join(f"preload({path!r})" for path in self.preloads)]
        imports = [line for use, line in _SET_UP_IMPORTS.items() if any(use in part for part in parts)]
        parts = ["\n".join(imports), *parts] if imports else parts
        return ["# Set-up begins.\n" + blocks(*parts) + "# Set-up ends."] if parts else []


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
        run = run_script(launcher, replace(repro, preloads=launcher.target.here(repro.preloads)).files())
        if run.returncode == 1:
            return repro
        broken.append(run.returncode and f"{repro.script()}\n{run.stderr}")
    if all(broken):
        raise RuntimeError(f"a repro cannot run:\n{broken[-1]}")
    return None
