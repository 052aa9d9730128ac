"""Runs a program in a process under test and has it judged."""

from __future__ import annotations

import hashlib
import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ...oracles.judge.compare import NOISE_RUNS
from ...oracles.judge.jax_oracle import JaxOracle
from ...oracles.judge.judge import Evidence, judge
from ...oracles.judge.observations import observations
from ...oracles.judge.verdict import JaxFailed, Mismatch, Observed, Run, Symptom, Tensor, Verdict
from ...oracles.render.caller import data_dtypes, rounded, trial_data
from ...oracles.render.jax_model import abstention
from ...oracles.render.torch_caller import AS_IN_EAGER, torch_script
from ...oracles.render.torch_model import ALL_IMPORTS, model_source, preludes
from ...strategies.constructs.declared.opinfo import table_calls
from ...strategies.constructs.declared.regions.checkpoint import without_checkpoints
from ...strategies.constructs.declared.regions.function import materializing
from ...strategies.constructs.registry import backward_pass, features, having
from ...strategies.ir.data import TRIALS
from ...strategies.ir.edits import with_actions, with_flags
from ...strategies.ir.facts import Facts
from ...strategies.ir.program import Program
from ...strategies.ir.text import blocks, function
from ...strategies.tracing.validate import is_valid, trace
from ..under_test.messages import BuildJob, BuildReply, Compile, Job, Phase, Reply
from . import failures
from .compiler_settings import set_up_for
from .emulation import is_emulated
from .jax_process import JAX
from .kernel_builds import build_failure, with_build_failure
from .marks import NOTHING, Mark, Watch
from .pipelines import DECOMPOSITIONS_ALONE, BackendConfig
from .processes import ChildDied, ChildProcess, Launcher

# CPU seconds that make a hang.
_LIMIT = 30
_LIMIT_WITH_KERNEL_COMPILER = 240
# Reasoning about symbolic sizes can take this many times as long, and still end.
_SYMBOLIC_FACTOR = 5
# And Python is slower while it is traced.
_TRACING_FACTOR = 3
# A run that aims at lines has minutes, and one compile that breaks its graph hundreds of times can take ten.
_WORTH_WHEN_AIMING = 30
# Shrinking a hang meets it again and again, on ever smaller programs.
_IMPATIENT_SHARE = 0.2
# A process under test leaks, and its history must stay short enough to replay.
_PROGRAMS_PER_PROCESS = 150


class Case(NamedTuple):
    program: Program
    config: BackendConfig


# The program as JSON, the config and the names of the cures.
_Key = tuple[str, BackendConfig, tuple[str, ...]]


@dataclass
class Compiled:
    """What the compiled run of a case gave."""

    runs: list[Run]
    reply: Reply = field(
        default_factory=lambda: Reply(
            trials=[], parts=[], graphs=[], misfits={}, parts_met=[], lines_run=[], changed_state=False
        )
    )
    # Whether Triton's compiler has built the kernels that it launched.
    built: bool = False


def _observed(value: Any) -> Observed:
    if isinstance(value, tuple):
        shape, numbers, dtype = value
        return Tensor(np.array(numbers, dtype=np.float64).reshape(shape), dtype)
    return [_observed(item) for item in value] if isinstance(value, list) else value  # pyright: ignore[reportReturnType]


def _once(answers: dict[bytes, Any], question: bytes, answer: Callable[[], Any]) -> Any:
    if (key := hashlib.sha256(question).digest()) not in answers:
        answers[key] = answer()
    return answers[key]


class Checker:
    """One process under test at a time. Only `check_again` and `restart` make it compile a case twice."""

    def __init__(self, launcher: Launcher, noise: dict[bytes, Any] | None = None) -> None:
        """`noise` holds the runs that measure rounding, which are slow and seeded, for checkers that share them."""
        self.launcher = launcher
        self._impatient = False
        # The source of each cure that its compiled runs have, by name.
        self.cures: dict[str, str] = {}
        # By name, why a cure could not be applied to this torch.
        self.misfits: dict[str, str] = {}
        self.watch = NOTHING
        # The cases that the current process has run, oldest first.
        self.history: list[Case] = []
        self._process = ChildProcess[Job, Reply](launcher.fork)
        self._builder = ChildProcess[BuildJob, BuildReply](lambda theirs, log: launcher.builder.fork(theirs, log))
        self._compiled: dict[_Key, Compiled] = {}
        self._verdicts: dict[tuple[_Key, bool], Verdict] = {}
        # What eager and JAX answered, which is the same for every config and cure.
        self._references: dict[bytes, Any] = {}
        self._noise = {} if noise is None else noise

    @contextmanager
    def impatient_if(self, symptom: Symptom) -> Iterator[None]:
        before, self._impatient = self._impatient, symptom.kind == "hang"
        try:
            yield
        finally:
            self._impatient = before

    def restart(self, history: Sequence[Case] = ()) -> None:
        """Forget everything: the next case runs in a process that has run only `history`."""
        self._retire()
        self._builder.close()
        self.forget()
        for earlier in history:
            self.check(earlier, with_jax=False)
            self.forget()

    def forget(self) -> None:
        self._compiled.clear()
        self._verdicts.clear()
        self._references.clear()
        self._noise.clear()

    def _retire(self) -> None:
        self._process.close()
        self.history = []

    def shows(self, case: Case, symptom: Symptom) -> Mismatch | None:
        return self.check(case, with_jax=symptom.in_eager).showing(symptom)

    def check(self, case: Case, with_jax: bool = True) -> Verdict:
        key = (self._key(case), with_jax)
        if key not in self._verdicts:
            self._verdicts[key] = self._judge(case, with_jax)
        return self._verdicts[key]

    def check_again(self, case: Case) -> Verdict:
        """From a new compile in the same process, without JAX. What `check` says of the case stays as it was."""
        key = self._key(case)
        earlier = self._compiled.pop(key, None)
        verdict = self._judge(case, with_jax=False)
        if earlier:
            self._compiled[key] = earlier
        return verdict

    def parts(self, case: Case) -> list[str]:
        """The passes, decompositions and lowerings that the case goes through."""
        self.check(case, with_jax=False)
        compiled = self._compiled.get(self._key(case))
        return compiled.reply["parts"] if compiled else []

    def graphs(self, case: Case) -> list[tuple[str, str]]:
        job = self._job(case.program, trace(case.program))
        return self._compile(case, {**job, "graphs": True}).reply["graphs"]

    def marks(self, case: Case) -> frozenset[Mark]:
        """What the compiled run of a case reached, of all that is watched. The case must have been checked."""
        return self.watch.marks_in(self._compiled[self._key(case)].reply)

    def probe(self, case: Case, watch: Watch) -> frozenset[Mark] | None:
        """The same at less cost, with no eager run and no verdict. None after a crash or a hang that may be a bug."""
        self._retire_if_worn()
        program = with_flags(case.program, set(case.program.settings.flags) - {"build_kernels"})
        job = self._job(program, trace(program))
        compiled = self._compile(Case(program, case.config), {**job, "trials": job["trials"][:1]}, watch)
        was_given_up = any(run.failure and run.failure.unsupported for run in compiled.runs)
        return watch.marks_in(compiled.reply) if compiled.reply["trials"] or was_given_up else None

    def _key(self, case: Case) -> _Key:
        return case.program.to_json(), case.config, tuple(self.cures)

    def _job(self, program: Program, facts: Facts) -> Job:
        script = torch_script(program, facts, lambda name: f"data[{name!r}]")
        watched = [(o.phase, o.name, o.torch) for o in observations(program, facts)]
        dtypes = data_dtypes(program, facts)
        data = [rounded(trial_data(program, facts, trial), dtypes) for trial in range(TRIALS)]
        run = function("run", ["model", "data", "overwrite", AS_IN_EAGER], script.yielding(watched))
        return {
            "preludes": [ALL_IMPORTS, *preludes(program)],
            "source": blocks(model_source(program), run),
            "trials": [
                {name: (array.shape, array.ravel().tolist()) for name, array in trial.items()} for trial in data
            ],
            "dtypes": dtypes,
            "device": self.launcher.build.device,
            "compile": None,
            "noise": None,
            "graphs": False,
            "decompose": False,
            "cures": {},
            "watched_parts": [],
            "watched_lines": {},
        }

    def _retire_if_worn(self) -> None:
        if len(self.history) >= _PROGRAMS_PER_PROCESS or self._process.share_of_memory_limit > 0.25:
            self._retire()

    def _judge(self, case: Case, with_jax: bool) -> Verdict:
        self._retire_if_worn()
        program, config = case
        facts = trace(program)
        job = self._job(program, facts)
        evidence = self._eagerly(program, facts, job)
        key = self._key(case)
        if key not in self._compiled:
            compiles = config.backend and not evidence.eager_failed
            self._compiled[key] = self._compile(case, job, self.watch) if compiles else Compiled([])
        compiled = self._compiled[key]
        materialized = self._variant(materializing(program)) if facts.skipped else None
        evidence = replace(evidence, compiled=compiled.runs, materialized=materialized)
        verdict = self._with_independent_check(evidence, facts) if with_jax else self._of_compiled(evidence, facts)
        _add_proof(verdict, compiled, case)
        return verdict

    def _of_compiled(self, evidence: Evidence, facts: Facts) -> Verdict:
        """Compiled code has the same mismatches as with JAX, which is asked only whose fault a difference is."""
        verdict = judge(evidence)
        if not any(each.observation and not each.observation.quality for each in verdict.mismatches):
            return verdict
        verdict = self._with_independent_check(evidence, facts, confirms_eagers=False)
        return replace(verdict, mismatches=[each for each in verdict.mismatches if not each.symptom.in_eager])

    def _with_independent_check(self, evidence: Evidence, facts: Facts, confirms_eagers: bool = True) -> Verdict:
        """Eager is checked too: against JAX, or where that abstains against the program without its checkpoints."""
        program, failed = evidence.program, False
        if not (reason := abstention(program) or self._foreign_kernels(program)):
            try:
                jax = JaxOracle(program, facts, evidence.watched, self._ask_jax)
                return judge(replace(evidence, jax=jax), confirms_eagers)
            except JaxFailed as failure:
                reason, failed = str(failure), True
        plain = self._variant(without_checkpoints(program))
        verdict = judge(replace(evidence, without_checkpoints=plain.float64 if plain else ()))
        return replace(verdict, jax_abstained=reason, jax_failed=failed)

    def _foreign_kernels(self, program: Program) -> str | None:
        """JAX leaves a call from the tables to gradsift's own torch, whose choice of a sign or a pivot may differ."""
        build = self.launcher.build
        if table_calls(program) and (build.torch, build.device) != (torch.__version__, "cpu"):
            return "a call from the tables would run on another device or release of PyTorch"
        return None

    def _eagerly(self, program: Program, facts: Facts, job: Job) -> Evidence:
        precise: Job = {**job, "dtypes": dict.fromkeys(job["dtypes"], "float64")}
        eager, float64 = self._run_eagerly(job), self._run_eagerly(precise)

        def noisy(trial: int, dtype: str, drop_checkpoints: bool) -> list[Run]:
            model = (without_checkpoints(program) or program) if drop_checkpoints else program
            here = with_actions(model, set(model.schedule.actions) - having("no_dispatch_mode"))
            source, trials = self._job(here, trace(here))["source"], [job["trials"][trial]] * NOISE_RUNS
            return self._run_eagerly({**precise, "source": source, "noise": dtype, "trials": trials})

        data = [{name: np.reshape(values, shape) for name, (shape, values) in trial.items()} for trial in job["trials"]]
        return Evidence(program, observations(program, facts), data, eager, float64, noisy)

    def _run_eagerly(self, job: Job) -> list[Run]:
        answers = self._noise if job["noise"] else self._references
        return _once(answers, repr(job).encode(), lambda: self._run(job, _LIMIT).runs)

    def _ask_jax(self, *call: Any) -> Any:
        return _once(self._references, pickle.dumps(call), lambda: JAX.call(*call))

    def _variant(self, program: Program | None) -> Evidence | None:
        """The eager runs of a related program, if it is valid."""
        if program is None or not is_valid(program):
            return None
        facts = trace(program)
        evidence = self._eagerly(program, facts, self._job(program, facts))
        return None if evidence.eager_failed else evidence

    def _compile(self, case: Case, job: Job, watch: Watch = NOTHING) -> Compiled:
        program, config = case
        job = {**job, "cures": self.cures}
        if config == DECOMPOSITIONS_ALONE:
            return self._run({**job, "decompose": True}, _LIMIT)
        interpreted = config.uses_triton and self.launcher.build.interpreted
        emulated, patience = is_emulated(self.launcher.build, config), _IMPATIENT_SHARE if self._impatient else 1
        limit = _LIMIT_WITH_KERNEL_COMPILER if config.backend == "inductor" and not interpreted else _LIMIT
        limit *= 1 if features(program, trace(program)).isdisjoint(having("symbolic")) else _SYMBOLIC_FACTOR
        set_up = set_up_for(program, config)
        how = Compile(
            set_up=set_up.source(),
            before_each_call="\n".join(set_up.before_each_call()),
            calls=config.calls,
            disabled=list(config.disabled),
            scripted=set_up.scripted,
            interpreted=interpreted,
            emulated=emulated,
        )
        limit *= _TRACING_FACTOR if watch.lines else 1
        job = {**job, "compile": how, "watched_parts": watch.parts, "watched_lines": watch.lines_by_path}
        compiled = self._run(job, limit * patience, program, _WORTH_WHEN_AIMING if watch.lines else math.inf)
        self.history.append(case)
        # Only the real compiler can tell a faulty kernel from one that the interpreter cannot run.
        in_doubt = any(run.failure and run.failure.unsupported for run in compiled.runs)
        if emulated and ("build_kernels" in program.settings.flags or in_doubt):
            return self._with_kernels_built(compiled, patience)
        return replace(compiled, built=not interpreted)

    def _with_kernels_built(self, compiled: Compiled, patience: float) -> Compiled:
        trials = reversed(compiled.reply["trials"])
        kernels: dict[str, Phase] = {file: phase for trial in trials for file, phase in trial["kernels"].items()}
        if not kernels:
            return compiled
        if (failure := build_failure(self._builder, {"build": kernels}, patience)) is None:
            return replace(compiled, built=True)
        return replace(compiled, runs=with_build_failure(compiled.runs, failure))

    def _run(self, job: Job, cpu_limit: float, compiled: Program | None = None, worth: float = math.inf) -> Compiled:
        # After a death the history has stayed until now: it may have been the cause.
        if not self._process.is_running:
            self.history = []
        try:
            reply = self._process.run(job, cpu_limit, worth)
        except ChildDied as death:
            return Compiled([Run({}, failures.from_death(death))])
        self.misfits = {name: why for name, why in self.misfits.items() if name not in job["cures"]} | reply["misfits"]
        log, emulated = self._process.log, bool(job["compile"] and job["compile"]["emulated"])
        runs = [
            Run(
                {name: _observed(value) for name, value in trial["values"].items()},
                trial["error"] and failures.from_exception(trial["error"], log, compiled, emulated),
            )
            for trial in reply["trials"]
        ]
        may_spoil = compiled and not features(compiled, trace(compiled)).isdisjoint(having("spoils_process"))
        if reply["changed_state"] or any(run.failure and (run.failure.of_device or may_spoil) for run in runs):
            self._process.close()
        return Compiled(runs, reply)


def _add_proof(verdict: Verdict, compiled: Compiled, case: Case) -> None:
    """Everything is compiled in the first trial. A run that fell back to eager has checked nothing."""
    backward_is_in_model = backward_pass(case.program).in_model
    first = compiled.reply["trials"][0]["activity"] if compiled.reply["trials"] else {}
    forward, backward = first.get("forward", {}), first.get("backward", {})
    verdict.compiled = bool(forward.get("graphs") or backward.get("graphs"))
    verdict.checked &= verdict.compiled
    if case.config.cudagraphs:
        verdict.checked &= bool(forward.get("cudagraph_replays") or backward.get("cudagraph_replays"))
    verdict.fused_attention = bool(forward.get("fused_attention"))
    verdict.compiled_autograd = bool(backward.get("captures") and backward.get("graphs"))
    if backward_is_in_model or having("trains").intersection(case.program.schedule.actions):
        # A backward is compiled before the forward phase ends. One graph is the model's own, if that is compiled.
        own = bool(set_up_for(*case).forward)
        verdict.compiled_autograd |= bool(forward.get("captures") and forward["graphs"] > own)
    verdict.triton_kernels = bool(backward.get("triton_kernels"))
    verdict.gpu_kernels = bool((forward if backward_is_in_model else backward).get("gpu_kernels"))
    verdict.gpu_binaries = verdict.gpu_kernels and compiled.built
