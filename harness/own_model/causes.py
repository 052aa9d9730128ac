"""The stage, the part and the known bug that a difference comes from, and a way round it."""

from collections.abc import Iterator
from dataclasses import replace

from ..store import known_file
from ..triage.bisect import culprit_among
from ..triage.known import Entry
from . import internals
from .attempts import Case
from .compiling import Settings
from .probing import Probe, Shown
from .submodules import Submodule


def at_cheapest_stage(probe: Probe, shown: Shown) -> tuple[Shown, dict[str, str]]:
    """With the result at each stage up to that one."""
    results: dict[str, str] = {}
    for settings in shown.case.settings.stages()[:-1]:
        if lower := probe.shows(shown.case.under(settings)):
            shown = lower
            break
        results[settings.top.label] = "absent"
    return shown, results | {shown.case.settings.top.label: "shows it"}


def _is_mended(probe: Probe, case: Case) -> bool:
    if probe.is_late:
        raise TimeoutError
    return probe.attempt(case).passed


def culprit_of(probe: Probe, shown: Shown) -> str | None:
    case, symptom = shown.case, shown.difference.symptom
    if case.settings.top.stage not in ("decomposition", "inductor") or symptom.kind == "crash":
        return None

    def is_to_blame(*parts: str) -> bool:
        return _is_mended(probe, case.under(case.settings.with_top(disabled=parts)))

    return culprit_among(shown.attempt.parts, is_to_blame, case.settings.top.stage, symptom)


def is_cured_by(probe: Probe, case: Case, entries: list[Entry]) -> bool:
    return _is_mended(probe, case.under(replace(case.settings, cures={each.name: each.cure for each in entries})))


def known_cause(probe: Probe, case: Case) -> Entry | None:
    """The one shipped finding whose cure mends it. Raises TimeoutError."""
    top, is_failure = case.settings.top, probe.symptom.is_failure
    entries = [known.entry for known in known_file.load(None) if known.entry.cure and known.entry.runs_in(top)]
    # One cause may show at a later stage than its own, or as another symptom, but seldom does.
    alike = [e for e in entries if any(each.symptom.is_failure == is_failure for each in e.reproducers)]
    nearest = [e for e in alike if any(each.stage == top.stage for each in e.reproducers)]
    for suspects in (nearest, [e for e in alike if e not in nearest], [e for e in entries if e not in alike]):
        if suspects and is_cured_by(probe, case, suspects):
            return _one_of(probe, case, suspects)
    return None


def _one_of(probe: Probe, case: Case, suspects: list[Entry]) -> Entry | None:
    is_tried = True
    while len(suspects) > 1:
        half = suspects[: len(suspects) // 2]
        is_tried = is_cured_by(probe, case, half)
        suspects = half if is_tried else suspects[len(half) :]
    return suspects[0] if is_tried or is_cured_by(probe, case, suspects) else None


def workaround(probe: Probe, whole: Case, smallest: Shown, submodule: Submodule | None) -> list[str]:
    """The first change with which the user's own call agrees with eager. Raises TimeoutError."""
    for lines, settings in _changes(probe, whole, smallest, submodule):
        if _is_mended(probe, whole.under(settings)):
            return lines
    return []


def _changes(
    probe: Probe, whole: Case, smallest: Shown, submodule: Submodule | None
) -> Iterator[tuple[list[str], Settings]]:
    """Those that cost the least speed come first. A setting is tried on the smallest case before the whole."""
    settings, small = whole.settings, smallest.case

    def mends_smallest(changed: Settings) -> bool:
        return _is_mended(probe, small.under(changed))

    if settings.caches and small.settings.caches:
        lines = replace(settings, config=internals.NO_CACHES).config_lines()
        yield lines, replace(settings, caches=False)
    if settings.top.compiled_autograd and small.settings.top.compiled_autograd:
        yield ["# Run the backward pass without compiled autograd."], settings.with_top(compiled_autograd=False)
    needed = dict(small.settings.each_without_one())
    ours = replace(settings, config=whole.judge.reference.config_for(settings.top)).config_lines()
    for name, without in settings.each_without_one():
        if name in needed and name not in ours:
            yield [f"# Leave out {name}"], without
    if small.settings.options.get("dynamic") and settings.options.get("dynamic") is None:
        yield ["torch.compile(model, dynamic=False)"], settings.with_options(dynamic=False)
    if small.settings.top.stage == "inductor":
        for config in ({internals.EAGER_CASTS: True}, {internals.PATTERN_MATCHER: False}):
            if mends_smallest(small.settings.with_config(config)):
                yield replace(settings, config=config).config_lines(), settings.with_config(config)
    if submodule:
        yield from _leaving_uncompiled(whole, submodule)
    for lower in reversed(small.settings.stages()[:-1]):
        if not lower.top.compiled_autograd:
            changed = settings.at(lower.top)
            yield [f"torch.compile(model, {changed.arguments()})"], changed


def _leaving_uncompiled(whole: Case, submodule: Submodule) -> Iterator[tuple[list[str], Settings]]:
    settings, kind = whole.settings.with_options(fullgraph=False), type(submodule.module)
    head = ["# Without fullgraph=True:"] if whole.settings.options.get("fullgraph") else []
    modules = whole.call.snapshot.modules
    # A function reaches a module through a variable of its own, with which the path then starts.
    root, _, path = ("model", "", submodule.path) if "" in modules else submodule.path.partition(".")
    disable = "module.forward = torch.compiler.disable(module.forward)"
    one = f"module = {root}.get_submodule({path!r})" if path else f"module = {root}"
    yield [*head, one, disable], replace(settings, uncompiled=(submodule.module,))
    if len(alike := tuple(module for module in modules.values() if type(module) is kind)) > 1:
        every = [f"for module in {root}.modules():", f"    if type(module).__name__ == {kind.__name__!r}:"]
        yield [*head, *every, f"        {disable}"], replace(settings, uncompiled=alike)
