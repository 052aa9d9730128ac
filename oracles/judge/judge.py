"""Compares compiled, eager and JAX, and says which is the odd one out."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from ...strategies.constructs.registry import having
from ...strategies.ir.data import holds_integers
from ...strategies.ir.program import Program
from ...strategies.ir.steps import Call, calls, walk
from ...strategies.ops import OPS
from ..render.caller import Data
from . import compare
from .compare import NONE_NESS, SLACK, TOLERANCE, Baseline, difference_in_form, differs, gap, numbers
from .jax_oracle import JaxOracle
from .observations import Observation
from .verdict import Failure, JaxFailed, Mismatch, Observed, Party, Run, Symptom, Tolerance, Verdict

TIE = "subgradient at an exact tie"
UNUSED_OUTPUT = "None against a zero gradient, from an unused output"
MATERIALIZED = "zeros for a backward that asked for None"


@dataclass(frozen=True)
class Evidence:
    """Lists go by trial. `compiled` stops at its first failure, and is empty if nothing was compiled."""

    program: Program
    watched: list[Observation]
    data: list[Data]
    eager: list[Run]
    float64: list[Run]
    # Float64 runs of a trial in which every op rounds at random as a dtype might; without checkpoints if asked.
    noisy: Callable[[int, str, bool], list[Run]]
    compiled: Sequence[Run] = ()
    jax: JaxOracle | None = None
    # Where JAX cannot speak: the same program in float64 with its checkpoints removed, if it has any.
    without_checkpoints: Sequence[Run] = ()
    # If a Function asked for None and got it: the program with that request removed.
    materialized: "Evidence | None" = None

    @property
    def eager_failed(self) -> bool:
        return any(run.failure for run in (*self.eager, *self.float64))


def judge(evidence: Evidence) -> Verdict:
    jax = evidence.jax
    try:
        verdict = _judge(evidence)
    except JaxFailed:
        raise
    except Exception:
        if jax and (op := jax.misfit()):
            return _without_jax(evidence, op)
        raise
    disputed = verdict.jax_abstained or any(m.symptom.in_eager and not m.failure for m in verdict.mismatches)
    if not (jax and disputed):
        return verdict
    if op := jax.misfit():
        return _without_jax(evidence, op)
    return _judge(evidence) if jax.distrust_compiler() else verdict


def _without_jax(evidence: Evidence, op: str) -> Verdict:
    return replace(_judge(replace(evidence, jax=None)), jax_abstained=f"it has no meaning for {op} on these shapes")


def _judge(evidence: Evidence) -> Verdict:
    verdict = Verdict()
    for trial, run in [*enumerate(evidence.eager), *enumerate(evidence.float64)]:
        if run.failure and run.failure.kind == "error" and not run.failure.of_device:
            return Verdict(invalid=run.failure.site)
        if run.failure and run.failure.unsupported:
            return Verdict(unsupported=run.failure.unsupported)
        if run.failure:
            return Verdict([_failed(run.failure, "eager", trial)])
    for trial in range(len(evidence.data)):
        _Trial(evidence, trial, verdict).judge()
    _set_ties_apart(evidence.program, verdict)
    order = {observation.name: position for position, observation in enumerate(evidence.watched)}
    verdict.mismatches.sort(key=lambda m: _position(m, order))
    return verdict


def _position(mismatch: Mismatch, order: dict[str, int]) -> tuple[bool, int]:
    if mismatch.observation:
        return mismatch.observation.phase == "backward", order[mismatch.observation.name]
    return mismatch.failure is not None and mismatch.failure.phase == "backward", -1


def _failed(failure: Failure, party: Party, trial: int) -> Mismatch:
    return Mismatch(Symptom(failure.kind, failure.site, party == "eager"), party, trial, failure=failure)


def _set_ties_apart(program: Program, verdict: Verdict) -> None:
    """Integers tie often. A backward that differs only on them has chosen another subgradient."""
    ungraded = {"forward", "backward", "no_grad"}
    if not any(
        isinstance(s, Call) and OPS[s.op].ties and ungraded.isdisjoint(inside) for s, inside in walk(program.steps)
    ):
        return
    without_ties = {m.symptom for m in verdict.mismatches if not holds_integers(program, m.trial)}
    for mismatch in list(verdict.mismatches):
        stepped = having("trains").intersection(program.schedule.actions)
        in_backward = mismatch.observation and (mismatch.observation.phase == "backward" or stepped)
        if in_backward and mismatch.symptom not in without_ties and not mismatch.symptom.detail:
            verdict.mismatches = [other for other in verdict.mismatches if other is not mismatch]
            verdict.unsettled.setdefault(TIE, _as_case_of(TIE, mismatch))


def _as_case_of(question: str, mismatch: Mismatch) -> Mismatch:
    return replace(mismatch, symptom=msgspec.structs.replace(mismatch.symptom, unsettled=question))


class _Trial:
    def __init__(self, evidence: Evidence, trial: int, verdict: Verdict) -> None:
        self.evidence, self.trial, self.verdict = evidence, trial, verdict
        self.dtype = compare.precision(evidence.program)
        self.eager = evidence.eager[trial].values
        self.float64 = evidence.float64[trial].values
        self.compiled = evidence.compiled[trial] if trial < len(evidence.compiled) else Run({})
        self.exact = holds_integers(evidence.program, trial) and compare.stays_exact(
            evidence.program, self.eager, self.float64
        )
        # What eager itself is checked against: JAX, or else the program without its checkpoints.
        self.independent: dict[str, Observed] = {}
        self.noisy = functools.cache(functools.partial(evidence.noisy, trial))

    def judge(self) -> None:
        if failure := self.compiled.failure:
            if failure.refusal:
                self.verdict.refused = failure.refusal
            elif failure.unsupported:
                self.verdict.unsupported = failure.unsupported
            else:
                self.verdict.mismatches.append(_failed(failure, "compiled", self.trial))
        # An infinity can spoil finite values too: compiled code may multiply it by a zero where eager skips it.
        if not _finite(self.eager) or not _finite(self.float64):
            return
        if self.evidence.jax:
            self.independent = self.evidence.jax.run(self.evidence.data[self.trial])
            if not _finite(self.independent):
                self.independent, self.verdict.jax_abstained = {}, "JAX's result is not finite"
        elif self.evidence.without_checkpoints:
            plain = self.evidence.without_checkpoints[self.trial].values
            numeric = [o.name for o in self.evidence.watched if o.kind in ("output", "gradient") and o.jax]
            self.independent = {name: plain[name] for name in numeric if name in plain}
        for observation in self.evidence.watched:
            eager_is_wrong = observation.name in self.independent and self._judge_eager(observation)
            if observation.name in self.compiled.values and not eager_is_wrong:
                self._judge_compiled(observation)

    def _judge_eager(self, observation: Observation) -> bool:
        """Whether it is wrong, which is then reported."""
        name = observation.name
        float64, independent = self.float64[name], self.independent[name]
        self.verdict.jax_checked |= observation.kind == "gradient" and self.evidence.jax is not None
        allowed, noise = 0 if self.exact else TOLERANCE["float64"], 0
        form = difference_in_form(float64, independent, dtypes=False)
        if not form:
            if not differs(float64, independent, allowed, allowed):
                return False
            noise = self._noise_of_float64(name)
            if gap(float64, independent).max() <= noise:
                self.verdict.ill_conditioned = True
                return False
            if observation.kind == "gradient" and not self._finite_differences_back_jax(observation):
                self.verdict.jax_abstained = "finite differences do not confirm JAX's gradient"
                return False
            if self._is_at_chance_tie(observation):
                self.verdict.jax_abstained = "two numbers tie by chance"
                return False
        compiled = self.compiled.values.get(name, independent)
        compiled_is_right = not difference_in_form(compiled, independent, dtypes=False) and (
            form or gap(compiled, independent).max(initial=0) < gap(compiled, float64).max(initial=0)
        )
        symptom = Symptom(observation.kind, form or "", in_eager=True)
        self._report(observation, symptom, "eager" if compiled_is_right else "both", Tolerance(allowed, allowed, noise))
        return True

    def _noise_of_float64(self, name: str) -> float:
        if self.exact:
            return 0
        if self.evidence.jax:
            return compare.noise_around(self.float64[name], self._noisy_values(name, "float64"))
        # A checkpoint that reads unwritten memory would explain itself as noise.
        return compare.noise_around(self.independent[name], self._noisy_values(name, "float64", True))

    def _noisy_values(self, name: str, dtype: str, without_checkpoints: bool = False) -> list[Observed]:
        return [run.values[name] for run in self.noisy(dtype, without_checkpoints) if name in run.values]

    def _judge_compiled(self, observation: Observation) -> None:
        name, kind = observation.name, observation.kind
        noisy = functools.partial(self._noisy_values, name, self.dtype)
        baseline = Baseline(self.eager[name], self.float64[name], self.dtype, noisy, self.exact)
        symptom, tolerance, is_noise = compare.compare(
            self.compiled.values[name], baseline, kind, observation.quality, observation.unsettled
        )
        self.verdict.ill_conditioned |= is_noise
        if kind == "gradient" and not (symptom and symptom.kind == "metadata"):
            self.verdict.checked |= bool(numbers(baseline.float64).any())
        if symptom and symptom.detail == NONE_NESS and self.evidence.program.schedule.unused:
            symptom = msgspec.structs.replace(symptom, unsettled=UNUSED_OUTPUT)
        if symptom:
            self._report(observation, symptom, "compiled", tolerance)

    def _is_at_chance_tie(self, observation: Observation) -> bool:
        """Data have three decimals, so two can be equal. Then JAX's answer jumps nearby wherever eager's differs."""
        oracle, program, name = self.evidence.jax, self.evidence.program, observation.name
        may_tie = any(OPS[call.op].ties for call in calls(program.steps))
        if oracle is None or not may_tie or holds_integers(program, self.trial):
            return False
        jax = self.independent[name]
        jumps = np.max([gap(near[name], jax) for near in oracle.run_nearby(self.evidence.data[self.trial])], axis=0)
        allowed = TOLERANCE["float64"] * (1 + gap(None, jax))
        return bool((gap(self.float64[name], jax) <= allowed + SLACK * jumps).all())

    def _finite_differences_back_jax(self, observation: Observation) -> bool:
        oracle = self.evidence.jax
        if oracle is None or observation.jax is None or not oracle.gradient_is_derivative:
            return True
        jax = self.independent[observation.name]
        distance = gap(self.float64[observation.name], jax)
        element = int(distance.argmax())
        left, right = oracle.slopes(self.evidence.data[self.trial], observation.jax.removesuffix("_grad"), element)
        smooth = abs(left - right) < 1e-3 * (1 + abs(left))
        return smooth and abs((left + right) / 2 - numbers(jax)[element]) < distance[element] / SLACK

    def _report(self, observation: Observation, symptom: Symptom, party: Party, tolerance: Tolerance) -> None:
        parties = {
            "eager": self.eager,
            "compiled": self.compiled.values,
            "float64": self.float64,
            "jax" if self.evidence.jax else "plain": self.independent,
        }
        values = {who: seen[observation.name] for who, seen in parties.items() if observation.name in seen}
        mismatch = Mismatch(symptom, party, self.trial, observation, None, values, tolerance)
        excusable = not (symptom.in_eager or symptom.unsettled or observation.quality)
        if excusable and self._is_as_if_materialized(observation):
            mismatch = _as_case_of(MATERIALIZED, mismatch)
        if mismatch.symptom.unsettled:
            self.verdict.unsettled.setdefault(mismatch.symptom.unsettled, mismatch)
        else:
            self.verdict.mismatches.append(mismatch)

    def _is_as_if_materialized(self, observation: Observation) -> bool:
        evidence, name = self.evidence.materialized, observation.name
        if evidence is None or name not in evidence.float64[self.trial].values:
            return False
        other = _Trial(replace(evidence, compiled=self.evidence.compiled), self.trial, Verdict())
        references = other.float64[name], self.float64[name]
        if not difference_in_form(*references) and not gap(*references).any():
            return False
        other._judge_compiled(observation)
        return not other.verdict.mismatches


def _finite(values: dict[str, Observed]) -> bool:
    return all(np.isfinite(numbers(value)).all() for value in values.values())
