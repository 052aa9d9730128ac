"""Compares compiled, eager and JAX, and says which is the odd one out."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from ...strategies.constructs.registry import having
from ...strategies.ir.data import holds_extremes, holds_integers
from ...strategies.ir.program import Program
from ...strategies.ir.steps import Call, calls, walk
from ...strategies.ops import OPS
from ..render.caller import Data
from . import compare
from .compare import DOUBT, NONE_NESS, SLACK, TOLERANCE, Baseline, Comparison, difference_in_form, differs, gap, numbers
from .doubt import Doubts, doubt_of, note_doubts
from .jax_oracle import JaxOracle
from .observations import Observation
from .precision import is_coarse, precision, precision_of_results
from .verdict import Failure, JaxFailed, Mismatch, Observed, Party, Run, Symptom, Tolerance, Verdict

TIE = "subgradient at an exact tie"
UNUSED_OUTPUT = "None against a zero gradient, from an unused output"
MATERIALIZED = "zeros for a backward that asked for None"
CALL_ORDER = "the order of the backwards of two calls"


@dataclass(frozen=True)
class Evidence:
    """Lists go by trial. `compiled` stops at its first failure, and is empty if nothing was compiled."""

    program: Program
    watched: list[Observation]
    data: list[Data]
    eager: list[Run]
    float64: list[Run]
    # Float64 runs of a trial where, after the first, every op rounds as a dtype might; without checkpoints if asked.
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


def judge(evidence: Evidence, confirms_eagers: bool = True) -> Verdict:
    """To confirm eager's mistakes runs JAX op by op, which can take a minute."""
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
    if not (jax and disputed and confirms_eagers):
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
    doubts: Doubts = {}
    for trial in range(len(evidence.data)):
        _Trial(evidence, trial, verdict, doubts).judge()
    _leave_out_eagers_mistakes(evidence.program, verdict)
    _set_ties_apart(evidence.program, verdict, doubts)
    if evidence.compiled and not evidence.compiled[0].failure:
        verdict.needs_widening = is_coarse(precision(evidence.program))
        note_doubts(verdict, doubts)
    order = {observation.name: position for position, observation in enumerate(evidence.watched)}
    verdict.mismatches.sort(key=lambda m: _position(m, order))
    return verdict


def _position(mismatch: Mismatch, order: dict[str, int]) -> tuple[bool, int]:
    if mismatch.observation:
        return mismatch.observation.phase == "backward", order[mismatch.observation.name]
    return mismatch.failure is not None and mismatch.failure.phase == "backward", -1


def _failed(failure: Failure, party: Party, trial: int) -> Mismatch:
    return Mismatch(Symptom(failure.kind, failure.site, party == "eager"), party, trial, failure=failure)


def _is_finite_on_extremes(program: Program, mismatch: Mismatch) -> bool:
    """It is a difference in numbers, in the trial with extreme ones, where compiled code gives no NaN or infinity."""
    is_numeric = mismatch.observation is not None and not mismatch.symptom.detail
    return is_numeric and holds_extremes(program, mismatch.trial) and _finite(mismatch.values)


def _leave_out_eagers_mistakes(program: Program, verdict: Verdict) -> None:
    """JAX is not asked about extreme numbers, so there a mistake of eager's would be blamed on compiled code."""
    if any(mismatch.symptom.in_eager for mismatch in verdict.mismatches):
        verdict.mismatches = [each for each in verdict.mismatches if not _is_finite_on_extremes(program, each)]


def _set_ties_apart(program: Program, verdict: Verdict, doubts: Doubts) -> None:
    """Integers and extreme numbers tie often. A backward that differs only on them has chosen another subgradient."""
    ungraded = {"forward", "backward", "no_grad"}
    if not any(
        isinstance(s, Call) and OPS[s.op].ties and ungraded.isdisjoint(inside) for s, inside in walk(program.steps)
    ):
        return
    without_ties = {
        m.symptom
        for m in verdict.mismatches
        if not (holds_integers(program, m.trial) or _is_finite_on_extremes(program, m))
    }
    for mismatch in list(verdict.mismatches):
        stepped = having("trains").intersection(program.schedule.actions)
        if not (seen := mismatch.observation) or mismatch.symptom.detail or mismatch.symptom in without_ties:
            continue
        if seen.phase == "backward" or stepped:
            doubts.pop((seen.name, mismatch.trial), None)
            verdict.mismatches = [other for other in verdict.mismatches if other is not mismatch]
            verdict.unsettled.setdefault(TIE, _as_case_of(TIE, mismatch))


def _as_case_of(question: str, mismatch: Mismatch) -> Mismatch:
    return replace(mismatch, symptom=msgspec.structs.replace(mismatch.symptom, unsettled=question))


class _Trial:
    def __init__(self, evidence: Evidence, trial: int, verdict: Verdict, doubts: Doubts) -> None:
        self.evidence, self.trial, self.verdict, self.doubts = evidence, trial, verdict, doubts
        self.dtype = precision(evidence.program)
        self.dtype_of = precision_of_results(evidence.program)
        self.is_extreme = holds_extremes(evidence.program, trial)
        self.eager = evidence.eager[trial].values
        self.float64 = evidence.float64[trial].values
        self.compiled = evidence.compiled[trial] if trial < len(evidence.compiled) else Run({})
        self.exact = holds_integers(evidence.program, trial) and compare.stays_exact(
            evidence.program, self.eager, self.float64
        )
        # What eager itself is checked against: JAX, or else the program without its checkpoints.
        self.independent: dict[str, Observed] = {}
        # The names of the values in which eager is wrong, and of those in which that could not be decided.
        self.wrong_in_eager: set[str] = set()
        self.disputed: set[str] = set()
        # The open question, once a gradient has been None on one side and zeros on the other.
        self.none_against_zero = ""
        # An infinity can spoil finite values too: compiled code may multiply it by a zero where eager skips it.
        self.overflows = not (self._has_finite_results(self.eager) and self._has_finite_results(self.float64))
        self.noisy = functools.cache(functools.partial(evidence.noisy, trial))

    def _has_finite_results(self, values: dict[str, Observed]) -> bool:
        """The caller still has the infinities that it passed."""
        given = {spec.name for spec in self.evidence.program.inputs if spec.extreme and self.is_extreme}
        kept = {each.name for each in self.evidence.watched if each.kind == "state" and each.torch in given}
        return _finite({name: value for name, value in values.items() if name not in kept})

    @functools.cached_property
    def _rounding_may_overflow(self) -> bool:
        """Eager's results are finite only by how it rounds, or because it squares no huge value on the way."""
        quiet, *noisy = (
            not run.failure and self._has_finite_results(run.values) for run in self.noisy(self.dtype, False)
        )
        return quiet and not all(noisy)

    def judge(self) -> None:
        if failure := self.compiled.failure:
            if failure.refusal:
                self.verdict.refused = failure.refusal
            elif failure.unsupported:
                self.verdict.unsupported = failure.unsupported
            else:
                self.verdict.mismatches.append(_failed(failure, "compiled", self.trial))
        # The meanings in JAX are definitions, with no guard against extreme numbers.
        if _finite(self.float64) and not self.is_extreme:
            self.independent = self._independent()
        for observation in self.evidence.watched:
            if observation.name in self.independent:
                self._judge_eager(observation)
        for observation in self.evidence.watched:
            if observation.name in self.compiled.values:
                self._judge_compiled(observation)

    def _independent(self) -> dict[str, Observed]:
        if self.evidence.jax:
            if _finite(values := self.evidence.jax.run(self.evidence.data[self.trial])):
                return values
            self.verdict.jax_abstained = "JAX's result is not finite"
        elif self.evidence.without_checkpoints:
            plain = self.evidence.without_checkpoints[self.trial].values
            numeric = [o.name for o in self.evidence.watched if o.kind in ("output", "gradient") and o.jax]
            return {name: plain[name] for name in numeric if name in plain}
        return {}

    def _judge_eager(self, observation: Observation) -> None:
        name = observation.name
        float64, independent = self.float64[name], self.independent[name]
        if observation.kind == "gradient" and self.evidence.jax:
            self.verdict.jax_checked |= not self.evidence.jax.has_opaque_calls
            self.verdict.jax_opaque |= self.evidence.jax.has_opaque_calls
        tolerance = compare.between_references(independent, self.exact)
        form = difference_in_form(float64, independent, dtypes=False)
        if not form:
            if not differs(float64, independent, tolerance.absolute, tolerance.relative):
                return
            tolerance = tolerance._replace(noise=self._noise_of_float64(name))
            if gap(float64, independent).max() <= tolerance.noise:
                self.verdict.ill_conditioned = True
                return
            if reason := self._reason_to_abstain(observation):
                self.verdict.jax_abstained = reason
                self.disputed.add(name)
                return
        self.wrong_in_eager.add(name)
        party = "both" if self._shares_eagers_mistake(observation, bool(form)) else "eager"
        self._report(observation, Symptom(observation.kind, form or "", in_eager=True), party, tolerance)

    def _reason_to_abstain(self, observation: Observation) -> str | None:
        if observation.kind == "gradient" and not self._finite_differences_back_jax(observation):
            return "finite differences do not confirm JAX's gradient"
        return "two numbers tie by chance" if self._is_at_chance_tie(observation) else None

    def _shares_eagers_mistake(self, observation: Observation, in_form: bool) -> bool:
        name = observation.name
        if name not in self.compiled.values or self._against_eager(observation).symptom:
            return False
        compiled, independent = self.compiled.values[name], self.independent[name]
        return in_form or gap(compiled, self.float64[name]).max(initial=0) <= gap(compiled, independent).max(initial=0)

    def _noise_of_float64(self, name: str) -> float:
        if self.exact:
            return 0
        # A checkpoint that reads unwritten memory would explain itself as noise.
        runs = self._noisy_values(name, "float64", without_checkpoints=self.evidence.jax is None)
        return compare.noise_in(runs, self.independent[name])

    def _noisy_values(self, name: str, dtype: str, without_checkpoints: bool = False) -> list[Observed]:
        runs = self.noisy(dtype, without_checkpoints)
        return [run.values[name] for run in runs if name in run.values] if runs and name in runs[0].values else []

    def _baseline(self, name: str) -> Baseline:
        dtype = self.dtype_of.get(name, self.dtype)
        noisy = functools.partial(self._noisy_values, name, dtype)
        return Baseline(self.eager[name], self.float64[name], dtype, noisy, self.exact)

    def _against_eager(self, observation: Observation) -> Comparison:
        name, quality = observation.name, observation.quality
        compiled = self.compiled.values[name]
        if self.overflows and not quality and not difference_in_form(compiled, self.eager[name]):
            return Comparison(None, in_doubt=True)
        comparison = compare.compare(compiled, self._baseline(name), observation.kind, quality, observation.unsettled)
        if self.is_extreme and comparison.symptom == Symptom(observation.kind) and self._rounding_may_overflow:
            return Comparison(None, is_noise=True)
        return comparison

    def _against_independent(self, observation: Observation) -> Comparison:
        name = observation.name
        compiled, independent = self.compiled.values[name], self.independent[name]
        return compare.compare_with(compiled, independent, self._baseline(name), observation.kind)

    def _against_both(self, observation: Observation) -> Comparison:
        """Where compiled code is right, its difference from eager is eager's mistake, and no second one."""
        name, comparison = observation.name, self._against_eager(observation)
        symptom = comparison.symptom
        if not symptom or observation.quality or symptom.detail in ("dtype", NONE_NESS) or name in self.disputed:
            return comparison
        if name in self.independent:
            other = self._against_independent(observation)
            return comparison if other.symptom else other
        if not symptom.detail and (error := self._share_off(name)) <= self._room_for_eagers_mistake:
            return Comparison(None, in_doubt=error > DOUBT)
        return comparison

    def _share_off(self, name: str) -> float:
        return compare.share_off(self.compiled.values[name], self.float64[name])

    @functools.cached_property
    def _room_for_eagers_mistake(self) -> float:
        """A mistake that compiled code does not share spreads to the values that JAX has no notion of."""
        shares = [
            self._share_off(o.name)
            for o in self.evidence.watched
            if o.name in self.wrong_in_eager and o.name in self.compiled.values
            if self._against_eager(o).symptom == Symptom(o.kind) and not self._against_independent(o).symptom
        ]
        # It may be a larger share of an inner value than of what that is added to.
        return max(DOUBT, SLACK * max(shares)) if shares else -1

    def _judge_compiled(self, observation: Observation) -> None:
        name, kind = observation.name, observation.kind
        comparison = self._against_both(observation)
        symptom, tolerance = comparison.symptom, comparison.tolerance
        self.verdict.ill_conditioned |= comparison.is_noise
        # Extreme numbers saturate most ops, so that trial neither settles the doubt of the others nor adds to it.
        if not self.is_extreme:
            self.doubts[name, self.trial] = doubt_of(comparison)
            if kind == "gradient" and not self.overflows and not (symptom and symptom.kind == "metadata"):
                self.verdict.checked |= bool(numbers(self.float64[name]).any())
        if symptom and symptom.detail == NONE_NESS and self.evidence.program.schedule.unused:
            symptom = msgspec.structs.replace(symptom, unsettled=UNUSED_OUTPUT)
        if symptom and symptom.detail == NONE_NESS:
            self.none_against_zero = symptom.unsettled
        elif symptom and observation.follows_gradients and self.none_against_zero:
            # An optimizer skips a weight that has no gradient, and decays one whose gradient is zero.
            symptom = msgspec.structs.replace(symptom, unsettled=self.none_against_zero)
        if symptom:
            self._report(observation, symptom, "compiled", tolerance)

    def _is_at_chance_tie(self, observation: Observation) -> bool:
        """Data have three decimals, so two can be equal. Then JAX's answer jumps nearby wherever eager's differs."""
        oracle, program, name = self.evidence.jax, self.evidence.program, observation.name
        may_tie = any(OPS[call.op].ties for call in calls(program.steps))
        if oracle is None or not (may_tie or oracle.has_opaque_calls) or holds_integers(program, self.trial):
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
        if symptom == Symptom(observation.kind) and observation.name in self.wrong_in_eager:
            mismatch = replace(mismatch, also_right=self.independent[observation.name])
        excusable = not (symptom.in_eager or symptom.unsettled or observation.quality)
        if excusable and self._is_as_if_materialized(observation):
            mismatch = _as_case_of(MATERIALIZED, mismatch)
        elif excusable and not symptom.detail and self._has_calls_in_other_order(observation):
            mismatch = _as_case_of(CALL_ORDER, mismatch)
        if mismatch.symptom.unsettled:
            self.verdict.unsettled.setdefault(mismatch.symptom.unsettled, mismatch)
        else:
            self.verdict.mismatches.append(mismatch)

    def _has_calls_in_other_order(self, observation: Observation) -> bool:
        """Eager runs the later call's backward first. Compiled autograd walks the graph depth first."""
        name = observation.name
        compiled, eager = self.compiled.values[name], self.eager[name]
        if not (observation.of_separate_calls and isinstance(compiled, list) and isinstance(eager, list)):
            return False
        reordered = compare.in_order_of(eager, compiled)
        return compare.compare(reordered, self._baseline(name), observation.kind).symptom is None

    def _is_as_if_materialized(self, observation: Observation) -> bool:
        evidence, name = self.evidence.materialized, observation.name
        if evidence is None or name not in evidence.float64[self.trial].values:
            return False
        other = _Trial(replace(evidence, compiled=self.evidence.compiled), self.trial, Verdict(), {})
        references = other.float64[name], self.float64[name]
        if not difference_in_form(*references) and not gap(*references).any():
            return False
        symptom = other._against_eager(observation).symptom
        return not other.overflows and (symptom is None or bool(symptom.unsettled))


def _finite(values: dict[str, Observed]) -> bool:
    return all(np.isfinite(numbers(value)).all() for value in values.values())
