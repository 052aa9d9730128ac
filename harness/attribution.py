"""Names the stage at fault, and the pass or lowering within it."""

import itertools
import math
import time
from collections.abc import Callable

from msgspec.structs import replace

from ..oracles.verdict import Mismatch, Symptom
from ..strategies.features import SYMBOLIC, features
from ..strategies.program import AUTOTUNE_CHOICES
from ..strategies.validity import trace
from .checker import Case, Checker, Probe
from .pipelines import DECOMPOSITIONS_ALONE, EAGER, Rung, ladder


def locate(probe: Probe, case: Case, symptom: Symptom) -> Rung | None:
    """The cheapest rung that shows the symptom. None if not even the case's own does."""

    def shows(rung: Rung) -> bool:
        return probe.shows(Case(case.program, rung), symptom) is not None

    if symptom.in_eager:
        return EAGER if shows(EAGER) else None
    rungs = ladder(case.rung)
    # One cheap compile says which half of the ladder to climb.
    middle = [rung for rung in rungs if rung.backend == "aot_eager" and not rung.own][-1:]
    if middle and middle[0] != case.rung and not shows(middle[0]):
        rungs = rungs[rungs.index(middle[0]) + 1 :]
    return next(filter(shows, rungs), None)


def first_error(checker: Checker, case: Case) -> tuple[Rung, Mismatch] | None:
    """Later stages reword an error, so this is the cheapest rung that raises at all."""

    def error_at(rung: Rung) -> tuple[Rung, Mismatch] | None:
        mismatches = checker.check(Case(case.program, rung), with_jax=False).mismatches
        return next(((rung, mismatch) for mismatch in mismatches if mismatch.symptom.kind == "error"), None)

    dynamo, *above = ladder(case.rung)
    first = next(filter(None, map(error_at, above)), None)
    # Dynamo's own backend has errors that AOTAutograd's tracing never meets.
    return (error_at(dynamo) if not above or (first and first[0] == above[0]) else None) or first


def without_part(rung: Rung, *parts: str) -> Rung:
    return replace(rung, disabled=(*rung.disabled, *parts))


def is_cured(checker: Checker, case: Case, symptom: Symptom, *parts: str) -> bool:
    """Switching a part off may break the compiler in another way, which cures nothing."""
    verdict = checker.check(Case(case.program, without_part(case.rung, *parts)), with_jax=False)
    broken = verdict.unsupported or verdict.refused or any(mismatch.failure for mismatch in verdict.mismatches)
    return not broken and verdict.showing(symptom) is None


class _OutOfTime(Exception):
    pass


def find_culprit(checker: Checker, case: Case, symptom: Symptom, seconds: float = math.inf) -> str | None:
    """Through the hooks of `torch._inductor.compiler_bisector`. None unless one part alone proves to blame in time."""
    if case.rung.stage not in ("decomposition", "inductor") or symptom.kind in ("crash", "hang"):
        return None
    deadline = time.monotonic() + seconds

    def cures(*parts: str) -> bool:
        if time.monotonic() > deadline:
            raise _OutOfTime
        return is_cured(checker, case, symptom, *parts)

    parts = [part for part in checker.parts(case) if part not in case.rung.disabled]
    # Switching a lowering off reschedules a graph, which may by chance put an effect right.
    by_chance = symptom.kind == "effect" and symptom.detail
    lowerings = [part for part in parts if part.startswith("lowerings:") and not by_chance]
    passes = [part for part in parts if not part.startswith(("decomposition:", "lowerings:"))]
    try:
        if case.rung.stage == "decomposition":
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
    if case.rung.stage != "decomposition" or case.rung.compiled_autograd or symptom.is_failure:
        return False
    # Eager sizes are numbers, eager draws are not replaced, and a dispatch mode stays on its thread.
    if not features(case.program, trace(case.program)).isdisjoint([*SYMBOLIC, "random", "thread"]):
        return False
    alone = Case(case.program, DECOMPOSITIONS_ALONE)
    return not checker.check(alone, with_jax=False).mismatches and (not culprit or culprit in checker.parts(alone))


def with_needed_config(checker: Checker, case: Case, symptom: Symptom) -> Case:
    """A GPU runs whichever of a kernel's configs was fastest. If only some show the symptom, this chooses one."""
    program = case.program
    if program.settings.autotune_choice or case.rung.kernels != "triton" or symptom.kind == "hang":
        return case
    choices = [
        Case(replace(program, settings=replace(program.settings, autotune_choice=choice)), case.rung)
        for choice in range(1, AUTOTUNE_CHOICES + 1)
    ]
    showing = [choice for choice in choices if checker.shows(choice, symptom)]
    return showing[0] if 0 < len(showing) < len(choices) else case


def results_by_rung(checker: Checker, probe: Probe, case: Case, symptom: Symptom, top: Rung) -> dict[str, str]:
    """`probe` runs on `checker`, which then knows what else there was to see."""
    results = {}
    for rung in [EAGER, *ladder(top)] if symptom.in_eager else ladder(top):
        shown = probe.shows(Case(case.program, rung), symptom)
        verdict = checker.check(Case(case.program, rung), with_jax=symptom.in_eager)
        if shown and not (rung.backend and shown.wrong_party == "eager"):
            results[rung.label] = "shows it"
        elif other := next((m for m in verdict.mismatches if m is not shown), None):
            results[rung.label] = f"another mismatch ({other.symptom.kind})"
        else:
            results[rung.label] = "unsupported" if verdict.unsupported else "refused" if verdict.refused else "correct"
    return results
