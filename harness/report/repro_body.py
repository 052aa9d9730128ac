"""The part of a repro that runs the model and decides: one form for each sort of symptom."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...oracles.judge.compare import NONE_NESS, numbers
from ...oracles.judge.observations import Observation
from ...oracles.judge.verdict import Failure, Mismatch, Observed, Tensor
from ...oracles.render import jax_model
from ...oracles.render.caller import Data, Phase, SpellDatum, data_dtypes, rounded, trial_data
from ...oracles.render.listing import construction, literal, literals, placed
from ...oracles.render.torch_caller import AS_IN_EAGER, emptying_logs, parameters, torch_script
from ...oracles.render.torch_model import model_source, preludes
from ...strategies.constructs.declared.opinfo import table_calls
from ...strategies.constructs.declared.regions.checkpoint import without_checkpoints
from ...strategies.constructs.registry import features, having
from ...strategies.ir.data import TRIALS
from ...strategies.ir.program import Program, dtypes
from ...strategies.ir.steps import calls
from ...strategies.ir.text import blocks, function, indented
from ...strategies.ops import OPS
from ...strategies.tracing.validate import trace
from ..run.checker import Case
from ..run.compiler_settings import set_up_for
from ..run.failures import IDLE, allowed_refusals

# A repro waits longer than a shrink does. A busy hang is measured in CPU seconds, which load does not stretch.
_BUSY = "signal.setitimer(signal.ITIMER_PROF, {seconds})"
_IDLE = "signal.alarm({seconds})"
# On a GPU, JAX would take three quarters of its memory.
_JAX_SETTINGS = ['jax.config.update("jax_platforms", "cpu")', 'jax.config.update("jax_enable_x64", True)']
# Values of `Body.device`, which is source. The last is a name that the script's set-up defines.
CPU, GPU, GPU_IF_ANY = "", '"cuda"', "device"
COMPILED = 'torch._dynamo.utils.counters["stats"]["unique_graphs"]'
NOTHING_COMPILED = "nothing was compiled, so the bug may still be there"
FORGET_COUNTS = "torch._dynamo.utils.counters.clear()"
# TorchScript has bugs outside the graphs that it differentiates, so there need not be one.
_OPTIMIZED = "torch._C._get_graph_executor_optimize()"
# CUDA reports an error only at a later call.
_SYNCHRONIZE = {
    CPU: [],
    GPU: ["torch.cuda.synchronize()"],
    GPU_IF_ANY: ['if device == "cuda":', "    torch.cuda.synchronize()"],
}


@dataclass
class Needs:
    """What the lines written so far need above them in the script."""

    modules: set[str] = field(default_factory=set)
    jax: bool = False
    autotuner: bool = False
    disk_cache: bool = False
    exact_convolutions: bool = False


@dataclass(frozen=True)
class Body:
    case: Case
    mismatch: Mismatch
    device: str
    # Some bugs show only from the second call on.
    calls: int = 1
    # And some only after calls on other numbers: those of the trials before the one that showed it.
    replays_trials: bool = False
    # Without JAX beside the torch under test, the script carries JAX's answer.
    runs_jax: bool = True
    needs: Needs = field(default_factory=Needs, init=False)

    def source(self) -> str:
        definitions, ending = self.parts()
        return blocks(*definitions, [*ending, *self._proof()])

    def parts(self) -> tuple[list[str | Sequence[str]], Sequence[str]]:
        """The definitions, and the lines that run them and decide."""
        failure, observation = self.mismatch.failure, self.mismatch.observation
        if failure:
            ending = self._error(failure) if failure.kind == "error" else self._death(failure)
            parts = [self._run(failure.phase), ending]
        elif observation and not self.mismatch.symptom.in_eager:
            parts = self._against_eager(observation)
        else:
            assert observation is not None
            against = self._against_jax if "jax" in self.mismatch.values else self._against_no_checkpoints
            parts = against(observation)
        *definitions, ending = parts
        return [model_source(self.case.program), *self._earlier_trials(), *definitions], ending

    def _proof(self) -> list[str]:
        """Runs if the bug has not shown. It cannot come first: Dynamo has bugs in models of which it makes no graph."""
        backend = self.case.config.backend
        if backend is None or self.mismatch.symptom.in_eager:
            return []
        compiled = _OPTIMIZED if backend == "torchscript" else COMPILED
        return [f"if not {compiled}:", f'    raise RuntimeError("{NOTHING_COMPILED}")']

    def earlier(self, case: Case, prefix: str, times: int) -> str:
        run = self._whole_call(f"{prefix}run", case.program, 0)
        attempt = [
            "try:",
            *indented(self._compiled(case, prefix=prefix)),
            "except Exception as error:",
            '    print("the earlier program raised", type(error))',
            "torch._dynamo.reset()",
            FORGET_COUNTS,
        ]
        attempt = attempt if times == 1 else [f"for _ in range({times}):", *indented(attempt)]
        comment = "# The bug shows only after this has run in the same process."
        return blocks(model_source(case.program, prefix), run, [comment, *attempt])

    def _earlier_trials(self) -> list[list[str]]:
        trials = range(self.mismatch.trial if self.replays_trials else 0)
        return [self._whole_call(f"call{trial + 1}", self.case.program, trial) for trial in trials]

    def _whole_call(self, name: str, program: Program, trial: int) -> list[str]:
        datum = self._literals(program, trial_data(program, trace(program), trial))
        return function(name, parameters(program), torch_script(program, trace(program), datum).until("backward"))

    def _literals(self, program: Program, data: Data) -> SpellDatum:
        # On a GPU, a float32 convolution by default rounds its operands to TF32.
        if self.device != CPU and "float32" in dtypes(program):
            self.needs.exact_convolutions |= any(OPS[call.op].uses_tf32 for call in calls(program.steps))
            self.needs.exact_convolutions |= bool(table_calls(program))
        return literals(data, data_dtypes(program, trace(program)), self.device)

    def _in_float64(self) -> tuple[Data, SpellDatum]:
        """The data as their dtypes round them."""
        data = rounded(self._data, data_dtypes(self.case.program, trace(self.case.program)))
        return data, literals(data, dict.fromkeys(data, "float64"), self.device)

    @property
    def _data(self) -> Data:
        return trial_data(self.case.program, trace(self.case.program), self.mismatch.trial)

    def _run(self, phase: Phase, datum: SpellDatum | None = None, *more: str) -> list[str]:
        program, observation = self.case.program, self.mismatch.observation
        datum = datum or self._literals(program, self._data)
        lines = torch_script(program, trace(program), datum).until(phase)
        if observation:
            emptying = emptying_logs(program) if observation.kind == "effect" else []
            lines = [*emptying, *lines, f"return {observation.torch}"]
        return function("run", [*parameters(program), *more], lines)

    def _compiled(self, case: Case, result: str = "", prefix: str = "") -> list[str]:
        set_up = set_up_for(*case)
        self.needs.modules.update(set_up.imports())
        self.needs.autotuner |= bool(set_up.autotune_choice)
        self.needs.disk_cache |= set_up.uses_disk_cache
        start, model = set_up.start(), set_up.compiled(f"{prefix}model")
        if set_up.scripted:
            start, model = [f"scripted = {model}"], "scripted"
        # As in the process under test, only the last trial overwrites an input.
        overwrites = case.program.schedule.overwritten and (prefix or self.mismatch.trial == TRIALS - 1)
        arguments = f"{model}, overwrite=True" if overwrites else model
        arguments += ", compiler=compiler" if AS_IN_EAGER in parameters(case.program) else ""
        lines = [*set_up.before_each_call(), f"{result}{prefix}run({arguments})"]
        if (times := max(self.calls, case.config.calls)) > 1:
            lines = [f"for _ in range({times}):", *indented(lines)]
        if self.replays_trials and not prefix:
            others = arguments.replace(", overwrite=True", "")
            lines = [*(f"call{trial + 1}({others})" for trial in range(self.mismatch.trial)), *lines]
        lines = set_up.around(lines)
        if result and (refusals := allowed_refusals(case.program)):
            lines = ["try:", *indented(lines), "except RuntimeError as error:"]
            lines += [f"    if not any(refusal in str(error) for refusal in {refusals}):", "        raise"]
            lines += ['    print("a clear refusal is right:", error)', "    sys.exit(0)"]
        return [*([] if set_up.scripted else ["torch._dynamo.config.suppress_errors = False"]), *start, *lines]

    def _error(self, failure: Failure) -> list[str]:
        in_eager = self.mismatch.symptom.in_eager
        attempt = ["run(model)"] if in_eager else self._compiled(self.case)
        attempt += _SYNCHRONIZE[self.device]
        self.needs.modules.add("traceback")
        as_in_eager = ["run(model)", 'print("expected: no error, as in eager")']
        return [
            *(['print("expected: no error")'] if in_eager else as_in_eager),
            "try:",
            *indented(attempt),
            "except Exception as error:",
            f"    if {failure.fragment!r} not in traceback.format_exc():",
            "        raise",
            # A message may hold what no encoding can.
            *([] if failure.traceback.isascii() else ['    sys.stdout.reconfigure(errors="replace")']),
            '    print(f"actual:   {type(error).__name__}: {error}")',
            "    sys.exit(1)",
            'print("actual:   no error")',
        ]

    def _death(self, failure: Failure) -> list[str]:
        idle = _IDLE.format(seconds=300 if self.case.config.backend == "inductor" else 60)
        symbolic = not features(self.case.program, trace(self.case.program)).isdisjoint(having("symbolic"))
        busy = _BUSY.format(seconds=300 if symbolic else 60)
        timer = [] if failure.kind == "crash" else [idle if failure.site == IDLE else busy]
        self.needs.modules.add("signal")
        compiled = self._compiled(self.case) if self.case.config.backend else []
        return [*timer, "run(model)", *compiled]

    def _against_eager(self, observation: Observation) -> list[list[str]]:
        actual = self._compiled(self.case, "actual = ")
        if dtypes(self.case.program) == {"float64"} or self.mismatch.symptom.detail:
            ending = ["expected = run(model)", *actual, *self._verdict(observation, "eager", "compiled")]
            return [self._run(observation.phase), ending]
        typed = self._literals(self.case.program, self._data)
        run = self._run(observation.phase, lambda name: f"{typed(name)}.to(dtype=dtype)", "dtype=None")
        ending = ["expected = run(model, dtype=torch.float64)", *actual, 'print("eager:", run(model))']
        return [run, [*ending, *self._verdict(observation, "float64", "compiled", ".double()")]]

    def _against_no_checkpoints(self, observation: Observation) -> list[str | list[str]]:
        program = self.case.program
        plain = without_checkpoints(program) or program
        _, datum = self._in_float64()
        lines = [*torch_script(plain, trace(plain), datum).until(observation.phase), f"return {observation.torch}"]
        ending = ["expected = plain_run(plain_model)", "actual = run(model)"]
        return [
            model_source(plain, "plain_"),
            self._run(observation.phase, datum),
            function("plain_run", parameters(plain), lines),
            [*ending, *self._verdict(observation, "without checkpoints", "eager")],
        ]

    def _against_jax(self, observation: Observation) -> list[str | list[str]]:
        program = self.case.program
        data, datum = self._in_float64()
        run = self._run(observation.phase, datum)
        ending = ["actual = run(model)", *self._verdict(observation, "JAX", "eager")]
        if not self.runs_jax:
            return [run, [f"expected = {self._typed(self.mismatch.values['jax'])}", *ending]]
        self.needs.jax = True
        script = jax_model.jax_script(program, trace(program), lambda name: f"jnp.{construction(data[name], 'array')})")
        value = f"{observation.jax}"
        if observation.kind != "effect":
            value = self._tensor(f"{value}.tolist()")
        elif self.mismatch.symptom.detail != "order":
            value = f"[{self._tensor('logged.tolist()')} for logged in {value}]"
        lines = script.until(observation.phase)
        if observation.kind == "effect":
            lines = ["log.clear()", *lines, "jax.effects_barrier()"]
        return [
            run,
            *(text for text in script.preludes if text not in preludes(program)),
            function("run_jax", [], [*_JAX_SETTINGS, *lines, f"return {value}"]),
            ["expected = run_jax()", *ending],
        ]

    def _tensor(self, source: str) -> str:
        return f"torch.tensor({source}, dtype=torch.float64{placed(self.device)})"

    def _typed(self, value: Observed | int) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(self._typed, value))}]"
        return self._tensor(literal(value.array)) if isinstance(value, Tensor) else repr(value)

    def _verdict(self, observation: Observation, right: str, wrong: str, widen: str = "") -> list[str]:
        lines = [f'print("expected ({right}):", expected)', f'print("actual ({wrong}):", actual)']
        agreement = self._agreement(observation, widen)
        if (also_right := self.mismatch.also_right) is not None:
            lines += ["# Eager has a bug of its own here.", f"correct = {self._typed(also_right)}"]
            lines += ['print("correct:", correct)']
            agreement += f" or {self._agreement(observation, widen, 'correct')}"
        agreement = agreement if isinstance(ast.parse(agreement, mode="eval").body, ast.Call) else f"({agreement})"
        # Printed, two tensors may look the same.
        has_size = not self.mismatch.symptom.detail and all(
            isinstance(v, Tensor) for v in self.mismatch.values.values()
        )
        size = ['print("largest difference:", (actual - expected).abs().max().item())'] if has_size else []
        return [*lines, *size, f"if not {agreement}:", "    sys.exit(1)"]

    def _agreement(self, observation: Observation, widen: str, right: str = "expected") -> str:
        """An expression that holds when `actual` is right."""
        detail, values = self.mismatch.symptom.detail, self.mismatch.values
        absolute, relative, noise = self.mismatch.tolerance
        nans = ", equal_nan=True" if np.isnan(numbers(values.get("eager"))).any() else ""

        def agree(actual: str, expected: str) -> str:
            if detail:
                return f"{actual}.{detail} == {expected}.{detail}"
            close = f"torch.allclose({actual}{widen}, {expected}, rtol={relative:g}, atol={absolute:g}{nans})"
            return f"({close} or ({actual} - {expected}).abs().max() <= {noise:g})" if noise > absolute else close

        if detail == NONE_NESS:
            return "(actual is None) == (expected is None)"
        if detail in ("lost", "repeated"):
            return "len(actual) == len(expected)"
        if detail and detail not in ("shape", "dtype"):
            return "actual == expected"
        if observation.kind == "effect":
            return f"all({agree('a', 'e')} for a, e in zip(actual, {right}))"
        reference = values.get("jax", values.get("plain")) if self.mismatch.symptom.in_eager else values["float64"]
        if reference is None and right == "expected":
            return "actual is None or not actual.any()"
        missing = any(value is None for value in values.values())
        return ("actual is not None and " if missing else "") + agree("actual", right)
