"""Writes `repro.py`, and runs it in a process of its own."""

import inspect
import itertools
import math
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..oracles import jax_source
from ..oracles.caller import Data, rounded, torch_script, trial_data
from ..oracles.listing import literal, literals
from ..oracles.observations import Observation
from ..oracles.text import blocks, function, indented
from ..oracles.torch_source import imports, model_source, preludes
from ..oracles.verdict import Failure, Mismatch
from ..strategies.tracer import trace
from .checker import Case
from .pipelines import Rung
from .processes import Launcher
from .subject.interpreter import interpret_triton_kernels
from .subject.preload import preload

# Seconds for a hang, counted from the start of the compile, and for a whole script.
_PATIENCE = 60
_PATIENCE_WITH_KERNEL_COMPILER = 300
_LIMIT = 900

_CANNOT_RUN = """\
# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))"""

_WATCH = """\
if "--child" not in sys.argv:
    code = subprocess.run([sys.executable, __file__, "--child"]).returncode
    print("expected: the process runs to its end")
    print("actual:  ", "it does" if code == 0 else f"it stopped with status {{code}}")
    sys.exit(0 if code == 0 else 1 if {shows} else 125)"""


@dataclass(frozen=True)
class Repro:
    title: str
    case: Case
    mismatch: Mismatch
    device: str
    interpreted: bool
    preloads: Sequence[str]
    history: Sequence[Case] = ()
    # Some bugs show only from the second call on.
    calls: int = 1

    def script(self) -> str:
        cases = [*self.history, self.case]
        failure = self.mismatch.failure
        watched = failure is not None and failure.kind != "error"
        body = blocks(
            *preludes(*(case.program for case in cases)),
            *(
                self._earlier(case, f"earlier{number}_", len(list(repeats)))
                for number, (case, repeats) in enumerate(itertools.groupby(self.history), 1)
            ),
            model_source(self.case.program),
            *(self._failure(failure) if failure else self._difference()),
        )
        modules = [
            "os",
            "sys",
            *(name for name in ("signal", "traceback") if f" {name}." in f" {body}".replace("\n", " ")),
        ]
        modules += ["signal", "subprocess"] if watched else []
        head = [f"# {' '.join(self.title.split())}", f"import {', '.join(sorted(set(modules)))}", "", _CANNOT_RUN]
        if failure and watched:
            head.append(
                _WATCH.format(
                    shows="code == -signal.SIGALRM" if failure.kind == "hang" else "code not in (125, -signal.SIGINT)"
                )
            )
        if any(case.rung.backend == "inductor" for case in cases):
            head.append('os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"')
        head += ["", *imports(body)]
        if self.mismatch.symptom.in_eager and not failure:
            head += [*jax_source.IMPORTS, "", 'jax.config.update("jax_enable_x64", True)']
        return "\n".join([*head, "", blocks(*self._set_up(cases), body)])

    def _set_up(self, cases: Sequence[Case]) -> list[str]:
        parts = []
        if self.interpreted and any(case.rung.kernels == "triton" for case in cases):
            source = inspect.getsource(interpret_triton_kernels).replace("  # pyright: ignore", "")
            parts += [
                source.replace("    import os\n", "    import os\n    from typing import Any\n"),
                "interpret_triton_kernels()",
            ]
        if self.preloads:
            parts += [inspect.getsource(preload), "\n".join(f"preload({path!r})" for path in self.preloads)]
        return ["# Set-up begins.\n" + blocks(*parts) + "# Set-up ends."] if parts else []

    def _earlier(self, case: Case, prefix: str, times: int) -> str:
        facts = trace(case.program)
        datum = literals(trial_data(case.program, facts, 0), case.program.dtype, self.device)
        run = function(f"{prefix}run", ["model"], torch_script(case.program, facts, datum).until("backward"))
        compiled = _compiled(case, f"{prefix}run(compiler({prefix}model))", self.calls)
        attempt = [
            "try:",
            *indented(compiled),
            "except Exception as error:",
            '    print("the earlier program raised", type(error))',
        ]
        comment = "# The bug shows only after this has run in the same process."
        attempt.append("torch._dynamo.reset()")
        if times > 1:
            attempt = [f"for _ in range({times}):", *indented(attempt)]
        return blocks(model_source(case.program, prefix), run, [comment, *attempt])

    def _data(self) -> Data:
        return trial_data(self.case.program, trace(self.case.program), self.mismatch.trial)

    def _failure(self, failure: Failure) -> list[list[str]]:
        program, rung = self.case
        script = torch_script(program, trace(program), literals(self._data(), program.dtype, self.device))
        run = function("run", ["model"], script.until(failure.phase))
        attempt = _compiled(self.case, "run(compiler(model))", self.calls) if rung.backend else []
        if failure.kind == "error":
            return [
                run,
                [
                    "run(model)",
                    'print("expected: no error, as in eager")',
                    "try:",
                    *indented(attempt),
                    "except Exception as error:",
                    f"    if {failure.fragment!r} not in traceback.format_exc():",
                    "        raise",
                    '    print(f"actual:   {type(error).__name__}: {error}")',
                    "    sys.exit(1)",
                    'print("actual:   no error")',
                ],
            ]
        slow = rung.backend == "inductor" and not (self.interpreted and rung.kernels == "triton")
        alarm = (
            [f"signal.alarm({_PATIENCE_WITH_KERNEL_COMPILER if slow else _PATIENCE})"] if failure.kind == "hang" else []
        )
        return [run, [*alarm, "run(model)", *attempt]]

    def _difference(self) -> list[str | list[str]]:
        program, observation = self.case.program, self.mismatch.observation
        assert observation is not None
        facts, data = trace(program), self._data()
        if self.mismatch.symptom.in_eager:
            return self._against_jax(observation, rounded(data, program.dtype))
        typed = literals(data, program.dtype, self.device)
        baseline = program.dtype != "float64" and not self.mismatch.symptom.detail
        script = torch_script(program, facts, (lambda name: f"{typed(name)}.to(dtype)") if baseline else typed)
        parameters = ["model", f"dtype=torch.{program.dtype}"] if baseline else ["model"]
        return [
            function(
                "run",
                parameters,
                [*_emptied(observation), *script.until(observation.phase), f"return {observation.torch}"],
            ),
            [
                "expected = run(model, torch.float64)" if baseline else "expected = run(model)",
                *_compiled(self.case, "actual = run(compiler(model))", self.calls),
                *(['print("eager:             ", run(model))'] if baseline else []),
                f'print("expected ({"float64" if baseline else "eager"}):", expected)',
                'print("actual (compiled):", actual)',
                f"sys.exit(0 if {self._agreement(observation, '.double()' if baseline else '')} else 1)",
            ],
        ]

    def _against_jax(self, observation: Observation, data: Data) -> list[str | list[str]]:
        program = self.case.program
        facts = trace(program)
        ours = torch_script(program, facts, literals(data, "float64", self.device))
        theirs = jax_source.jax_script(program, facts, lambda name: f"jnp.array({literal(data[name])})")
        converted = f"torch.tensor(value.tolist(), dtype=torch.float64, device={self.device!r})".replace(
            ", device='cpu'", ""
        )
        if observation.kind == "effect":
            ending = ["jax.effects_barrier()", f"return [{converted} for value in {observation.jax}]"]
            ending[1] = f"return {observation.jax}" if self.mismatch.symptom.detail == "order" else ending[1]
        else:
            ending = [f"value = {observation.jax}", f"return {converted}"]
        return [
            function(
                "run",
                ["model"],
                [*_emptied(observation), *ours.until(observation.phase), f"return {observation.torch}"],
            ),
            *(text for text in jax_source.preludes(program, theirs) if text not in preludes(program)),
            function("run_jax", [], [*_emptied(observation), *theirs.until(observation.phase), *ending]),
            [
                "expected, actual = run_jax(), run(model)",
                'print("expected (JAX):", expected)',
                'print("actual (eager):", actual)',
                f"sys.exit(0 if {self._agreement(observation, '')} else 1)",
            ],
        ]

    def _agreement(self, observation: Observation, widen: str) -> str:
        """An expression that holds when `actual` is right."""
        detail = self.mismatch.symptom.detail
        absolute, relative = (_tidy(max(limit, 1e-9)) for limit in self.mismatch.tolerance)
        if detail in ("lost", "repeated"):
            return "len(actual) == len(expected)"
        if detail and detail not in ("shape", "dtype"):
            return "actual == expected"
        agree = (
            f"{{0}}.{detail} == {{1}}.{detail}"
            if detail
            else f"torch.allclose({{0}}{widen}, {{1}}, rtol={relative}, atol={absolute})"
        )
        if observation.kind == "effect":
            return f"all({agree.format('a', 'e')} for a, e in zip(actual, expected))"
        absent = [value is None for value in self.mismatch.values.values()]
        if self.mismatch.values.get("float64") is None:
            return "actual is None or not actual.any()"
        if any(absent):
            return f"actual is not None and {agree.format('actual', 'expected')}"
        return agree.format("actual", "expected")


def _tidy(number: float) -> str:
    return f"{number:.2g}" if math.isfinite(number) else repr(float(np.finfo(float).max))


def _emptied(observation: Observation) -> list[str]:
    return ["log.clear()"] if observation.kind == "effect" else []


def _compiled(case: Case, statement: str, calls: int) -> list[str]:
    rung: Rung = case.rung
    lines = [statement] if calls == 1 else [f"for _ in range({calls}):", f"    {statement}"]
    if rung.compiled_autograd:
        lines = ["with torch._dynamo.compiled_autograd._enable(compiler):", *indented(lines)]
    dynamic = ", dynamic=True" if case.program.settings.dynamic else ""
    return [f'compiler = torch.compile(backend="{rung.backend}"{dynamic})', *lines]


def run_script(launcher: Launcher, script: str) -> int:
    with tempfile.TemporaryDirectory(prefix="gradsift-") as folder:
        path = Path(folder, "repro.py")
        path.write_text(script, encoding="utf-8")
        command = [launcher.target.python, str(path)]
        try:
            return subprocess.run(command, capture_output=True, env=launcher.environment, timeout=_LIMIT).returncode
        except subprocess.TimeoutExpired:
            return 125
