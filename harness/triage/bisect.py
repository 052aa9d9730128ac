"""Names the stage at fault, and the pass or lowering within it."""

import itertools
import math
import time
from collections.abc import Callable

from msgspec.structs import replace

from ...oracles.judge.verdict import Mismatch, Symptom
from ...strategies.constructs.declared.settings import AUTOTUNE_CHOICES
from ...strategies.constructs.registry import features, having
from ...strategies.tracing.validate import trace
from ..run.checker import Case
from ..run.pipelines import DECOMPOSITIONS_ALONE, EAGER, BackendConfig, Stage, bisection_order
from .runner import Probe, Runner


def locate(probe: Probe, case: Case, symptom: Symptom) -> Case | None:
    """The case at the cheapest config that shows the symptom. None if not even its own does."""
    configs = [EAGER] if symptom.in_eager else bisection_order(case.config)
    # One cheap compile says which half of the configs to go through.
    middle = next((each for each in reversed(configs) if each.backend == "aot_eager" and not each.own), None)
    if middle and middle != case.config and not probe.shows(Case(case.program, middle), symptom):
        configs = configs[configs.index(middle) + 1 :]
    cases = (Case(case.program, config) for config in configs)
    return next((each for each in cases if probe.shows(each, symptom)), None)


def locate_mismatch(runner: Runner, case: Case, mismatch: Mismatch) -> tuple[Case, Mismatch] | None:
    # No stage rewords a CUDA error, so another error at an earlier one is another bug.
    if mismatch.symptom.kind == "error" and not (mismatch.failure and mismatch.failure.of_device):
        return _first_error(runner, case)
    located = locate(runner, case, mismatch.symptom)
    return (located, mismatch) if located else None


def _first_error(runner: Runner, case: Case) -> tuple[Case, Mismatch] | None:
    """Later stages reword an error, so this is at the cheapest config that raises at all."""

    def error_in(each: Case) -> tuple[Case, Mismatch] | None:
        mismatches = runner.check(each, with_jax=False).mismatches
        return next(((each, mismatch) for mismatch in mismatches if mismatch.symptom.kind == "error"), None)

    dynamo, *above = (Case(case.program, config) for config in bisection_order(case.config))
    first = next(filter(None, map(error_in, above)), None)
    # Dynamo's own backend has errors that AOTAutograd's tracing never meets.
    return (error_in(dynamo) if not above or (first and first[0] == above[0]) else None) or first


def with_every_part(case: Case) -> Case:
    return Case(case.program, replace(case.config, disabled=()))


def without_part(config: BackendConfig, *parts: str) -> BackendConfig:
    return replace(config, disabled=(*config.disabled, *parts))


def is_gone_without(runner: Runner, case: Case, symptom: Symptom, *parts: str) -> bool:
    """Switching a part off may break the compiler in another way, which proves nothing."""
    verdict = runner.check(Case(case.program, without_part(case.config, *parts)), with_jax=False)
    broken = verdict.unsupported or verdict.refused or any(mismatch.failure for mismatch in verdict.mismatches)
    return verdict.compiled and not broken and verdict.showing(symptom) is None


def find_culprit(runner: Runner, case: Case, symptom: Symptom, seconds: float = math.inf) -> str | None:
    """Through the hooks of `torch._inductor.compiler_bisector`. None unless one part alone proves to blame in time."""
    if case.config.stage not in ("decomposition", "inductor") or symptom.kind in ("crash", "hang"):
        return None
    deadline = time.monotonic() + seconds

    def is_to_blame(*parts: str) -> bool:
        if time.monotonic() > deadline:
            raise TimeoutError
        return is_gone_without(runner, case, symptom, *parts)

    parts = [part for part in runner.parts(case) if part not in case.config.disabled]
    return culprit_among(parts, is_to_blame, case.config.stage, symptom)


def culprit_among(parts: list[str], is_to_blame: Callable[..., bool], stage: Stage, symptom: Symptom) -> str | None:
    """`is_to_blame` says whether the symptom is gone without the parts that it is given, or raises TimeoutError."""
    # Switching a lowering off reschedules a graph, which may by chance put an effect right.
    by_chance = symptom.kind == "effect" and symptom.detail
    lowerings = [part for part in parts if part.startswith("lowerings:") and not by_chance]
    passes = [part for part in parts if not part.startswith(("decomposition:", "lowerings:"))]
    try:
        if stage == "decomposition":
            return _only_part(is_to_blame, [part for part in parts if part.startswith("decomposition:")])
        # A pass may only have led to a faulty lowering, and an innocent lowering may only have enabled a fusion.
        return _only_part(is_to_blame, lowerings) or _faulty_pass(is_to_blame, passes)
    except TimeoutError:
        return None


def _only_part(is_to_blame: Callable[..., bool], parts: list[str]) -> str | None:
    found = list(itertools.islice(filter(is_to_blame, parts), 2))
    return found[0] if len(found) == 1 else None


def _faulty_pass(is_to_blame: Callable[..., bool], passes: list[str]) -> str | None:
    if not passes or not is_to_blame(*passes):
        return None
    while len(passes) > 1:
        half = passes[: len(passes) // 2]
        passes = half if is_to_blame(*half) else passes[len(half) :]
    return _only_part(is_to_blame, passes)


def decompositions_are_innocent(runner: Runner, case: Case, symptom: Symptom, culprit: str | None) -> bool:
    """Whether they are right when run eagerly. Then they only hand AOTAutograd a graph that it gets wrong."""
    if case.config.stage != "decomposition" or case.config.compiled_autograd or symptom.is_failure:
        return False
    # Eager sizes are numbers, eager draws are not replaced, and the eager run needs a dispatch mode.
    if not features(case.program, trace(case.program)).isdisjoint([*having("symbolic", "no_dispatch_mode"), "random"]):
        return False
    alone = Case(case.program, DECOMPOSITIONS_ALONE)
    return not runner.check(alone, with_jax=False).mismatches and (not culprit or culprit in runner.parts(alone))


def with_needed_autotune_choice(runner: Runner, case: Case, symptom: Symptom) -> Case:
    """A GPU runs whichever of a kernel's configs was fastest. If only some show the symptom, this chooses one."""
    program = case.program
    if program.settings.autotune_choice or case.config.kernels != "triton" or symptom.kind == "hang":
        return case
    choices = [
        Case(replace(program, settings=replace(program.settings, autotune_choice=choice)), case.config)
        for choice in range(1, AUTOTUNE_CHOICES + 1)
    ]
    showing = [choice for choice in choices if runner.shows(choice, symptom)]
    return showing[0] if 0 < len(showing) < len(choices) else case


def results_by_config(runner: Runner, probe: Probe, case: Case, symptom: Symptom, top: BackendConfig) -> dict[str, str]:
    """`probe` runs on `runner`, which then knows what else there was to see."""
    results = {}
    for config in [EAGER, *bisection_order(top)] if symptom.in_eager else bisection_order(top):
        shown = probe.shows(Case(case.program, config), symptom)
        verdict = runner.check(Case(case.program, config), with_jax=symptom.in_eager)
        if shown and not (config.backend and shown.wrong_party == "eager"):
            results[config.label] = "shows it"
        elif other := next((m for m in verdict.mismatches if m is not shown), None):
            results[config.label] = f"another mismatch ({other.symptom.kind})"
        else:
            results[config.label] = (
                "unsupported" if verdict.unsupported else "refused" if verdict.refused else "correct"
            )
    return results
