"""Counts what each pipeline did with its programs, and says when that is too little for a pass to mean anything."""

from collections.abc import Collection, Iterable, Iterator, Mapping

# By pipeline: `programs`, `compiled`, `checked` and `left_to_eager`, and `proven` if the plain program went through.
Tallies = dict[str, dict[str, int]]

# While nothing is checked, a run goes past its bounds until it has tried this many programs.
LEAST_TRIED = 10
# About three programs in four are checked. The first few are not held to a share, which would be a matter of luck.
_FAIR_SHARE, _SPARED = 1 / 4, 4
# These pass over some programs by design, and a focus may be on something that PyTorch mostly refuses.
_SMALL_SHARE, _SELECTIVE = 1 / 10, ("torchscript", "cudagraphs")
# With one of these in its verdict, a program was compiled, or it is known why not.
_ACCOUNTED_FOR = {"compiled", "mismatches", "refused", "unsupported", "invalid"}
_COUNTS = ("programs", "compiled", "checked", "left_to_eager", "proven")


def of_pipeline(tallies: Tallies, pipeline: str) -> dict[str, int]:
    tallies[pipeline] = dict.fromkeys(_COUNTS, 0) | tallies.get(pipeline, {})
    return tallies[pipeline]


def is_proof(counted: Collection[str]) -> bool:
    """A run with a cure says nothing for the torch under test, and a known bug could be hiding another."""
    return "checked" in counted and {"checked_with_cures", "hit_known"}.isdisjoint(counted)


def add(tallies: Tallies, pipeline: str, counted: Collection[str]) -> None:
    """`counted` is the `tallied` of a program's outcome."""
    tally = of_pipeline(tallies, pipeline)
    tally["programs"] += 1
    tally["compiled"] += "compiled" in counted
    tally["checked"] += is_proof(counted)
    tally["left_to_eager"] += _ACCOUNTED_FOR.isdisjoint(counted)


def total(parts: Iterable[Tallies]) -> Tallies:
    tallies: Tallies = {}
    for part in parts:
        for pipeline, counts in part.items():
            tally = of_pipeline(tallies, pipeline)
            tally.update({name: tally[name] + counts.get(name, 0) for name in _COUNTS})
    return tallies


def described(tallies: Tallies) -> list[str]:
    line = "{}: {programs} programs, {compiled} compiled, {checked} checked"
    return [line.format(pipeline, **of_pipeline(tallies, pipeline)) for pipeline in list(tallies)]


def shortfalls(tallies: Tallies, focused: bool) -> Iterator[str]:
    for pipeline in list(tallies):
        if shortfall := _shortfall(pipeline, of_pipeline(tallies, pipeline), focused):
            yield f"the {pipeline} pipeline {shortfall}"


def _shortfall(pipeline: str, tally: Mapping[str, int], focused: bool) -> str | None:
    programs, checked = tally["programs"], tally["checked"]
    # TorchScript by design leaves the ops that it cannot differentiate to eager.
    if pipeline != "torchscript" and tally["left_to_eager"] > tally["compiled"] + 1:
        return f"left {tally['left_to_eager']} of {programs} programs to eager, with no error"
    share = _SMALL_SHARE if focused or pipeline in _SELECTIVE else _FAIR_SHARE
    if checked < int(share * (programs - _SPARED)):
        return f"checked only {checked} of {programs} programs"
    return None if checked or tally["proven"] else "checked no program, and fails on a plain one"
