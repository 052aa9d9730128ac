"""Names the stage at fault, and the pass or lowering within it."""

import itertools
import math
import time
from collections.abc import Callable

from msgspec.structs import replace

from ...oracles.judge.verdict import Mismatch, Symptom
from ...strategies.constructs.features import SYMBOLIC, features
from ...strategies.ir.program import AUTOTUNE_CHOICES
from ...strategies.tracing.validate import trace
from ..run.checker import Case, Checker, Probe
from ..run.pipelines import DECOMPOSITIONS_ALONE, EAGER, BackendConfig, bisection_order


def locate(probe: Probe, case: Case, symptom: Symptom) -> BackendConfig | None:
    """The cheapest config that shows the symptom. None if not even the case's own does."""

    def shows(config: BackendConfig) -> bool:
        return probe.shows(Case(case.program, config), symptom) is not None

    if symptom.in_eager:
        return EAGER if shows(EAGER) else None
    configs = bisection_order(case.config)
    # One cheap compile says which half of the ladder to climb.
    middle = [config for config in configs if config.backend == "aot_eager" and not config.own][-1:]
    if middle and middle[0] != case.config and not shows(middle[0]):
        configs = configs[configs.index(middle[0]) + 1 :]
    return next(filter(shows, configs), None)


def first_error(checker: Checker, case: Case) -> tuple[BackendConfig, Mismatch] | None:
    """Later stages reword an error, so this is the cheapest config that raises at all."""

    def error_at(config: BackendConfig) -> tuple[BackendConfig, Mismatch] | None:
        mismatches = checker.check(Case(case.program, config), with_jax=False).mismatches
        return next(((config, mismatch) for mismatch in mismatches if mismatch.symptom.kind == "error"), None)

    dynamo, *above = bisection_order(case.config)
    first = next(filter(None, map(error_at, above)), None)
    # Dynamo's own backend has errors that AOTAutograd's tracing never meets.
    return (error_at(dynamo) if not above or (first and first[0] == above[0]) else None) or first


def without_part(config: BackendConfig, *parts: str) -> BackendConfig:
    return replace(config, disabled=(*config.disabled, *parts))


def is_cured(checker: Checker, case: Case, symptom: Symptom, *parts: str) -> bool:
    """Switching a part off may break the compiler in another way, which cures nothing."""
    verdict = checker.check(Case(case.program, without_part(case.config, *parts)), with_jax=False)
    broken = verdict.unsupported or verdict.refused or any(mismatch.failure for mismatch in verdict.mismatches)
    return not broken and verdict.showing(symptom) is None


class _OutOfTime(Exception):
    pass


def find_culprit(checker: Checker, case: Case, symptom: Symptom, seconds: float = math.inf) -> str | None:
    """Through the hooks of `torch._inductor.compiler_bisector`. None unless one part alone proves to blame in time."""
    if case.config.stage not in ("decomposition", "inductor") or symptom.kind in ("crash", "hang"):
        return None
    deadline = time.monotonic() + seconds

    def cures(*parts: str) -> bool:
        if time.monotonic() > deadline:
            raise _OutOfTime
        return is_cured(checker, case, symptom, *parts)

    parts = [part for part in checker.parts(case) if part not in case.config.disabled]
    # Switching a lowering off reschedules a graph, which may by chance put an effect right.
    by_chance = symptom.kind == "effect" and symptom.detail
    lowerings = [part for part in parts if part.startswith("lowerings:") and not by_chance]
    passes = [part for part in parts if not part.startswith(("decomposition:", "lowerings:"))]
    try:
        if case.config.stage == "decomposition":
            return _only_cure(cures, [part for part in parts if part.startswith("decomposition:")])
        # A pass may only have led to a faulty lowering, and an innocent lowering may only have enabled a fusion.
        return _only_cure(cures, lowerings) or _curing_pass(cures, passes)
    except _OutOfTime:
        return None


def _only_cure(cures: Callable[..., bool], parts: list[str]) -> str | None:
    found = list(itertools.islice(filter(cures, parts), 2))
    return found[0] if len(found) == 1 else None


def _curing_pass(cures: Callable[..., bool], passes: list[str]) -> str | None:
    if not passes or not cures(*passes):
        return None
    while len(passes) > 1:
        half = passes[: len(passes) // 2]
        passes = half if cures(*half) else passes[len(half) :]
    return _only_cure(cures, passes)


def decompositions_are_innocent(checker: Checker, case: Case, symptom: Symptom, culprit: str | None) -> bool:
    """Whether they are right when run eagerly. Then they only hand AOTAutograd a graph that it gets wrong."""
    if case.config.stage != "decomposition" or case.config.compiled_autograd or symptom.is_failure:
        return False
    # Eager sizes are numbers, eager draws are not replaced, and a dispatch mode stays on its thread.
    if not features(case.program, trace(case.program)).isdisjoint([*SYMBOLIC, "random", "thread"]):
        return False
    alone = Case(case.program, DECOMPOSITIONS_ALONE)
    return not checker.check(alone, with_jax=False).mismatches and (not culprit or culprit in checker.parts(alone))


def with_needed_autotune_choice(checker: Checker, case: Case, symptom: Symptom) -> Case:
    """A GPU runs whichever of a kernel's configs was fastest. If only some show the symptom, this chooses one."""
    program = case.program
    if program.settings.autotune_choice or case.config.kernels != "triton" or symptom.kind == "hang":
        return case
    choices = [
        Case(replace(program, settings=replace(program.settings, autotune_choice=choice)), case.config)
        for choice in range(1, AUTOTUNE_CHOICES + 1)
    ]
    showing = [choice for choice in choices if checker.shows(choice, symptom)]
    return showing[0] if 0 < len(showing) < len(choices) else case


def results_by_config(
    checker: Checker, probe: Probe, case: Case, symptom: Symptom, top: BackendConfig
) -> dict[str, str]:
    """`probe` runs on `checker`, which then knows what else there was to see."""
    results = {}
    for config in [EAGER, *bisection_order(top)] if symptom.in_eager else bisection_order(top):
        shown = probe.shows(Case(case.program, config), symptom)
        verdict = checker.check(Case(case.program, config), with_jax=symptom.in_eager)
        if shown and not (config.backend and shown.wrong_party == "eager"):
            results[config.label] = "shows it"
        elif other := next((m for m in verdict.mismatches if m is not shown), None):
            results[config.label] = f"another mismatch ({other.symptom.kind})"
        else:
            results[config.label] = (
                "unsupported" if verdict.unsupported else "refused" if verdict.refused else "correct"
            )
    return results
