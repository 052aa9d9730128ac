"""Decides which constructs one program may hold. With some banned, the others meet more often."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from ..constructs.construct import Construct
from ..constructs.registry import CONFLICTS, CONSTRUCTS, having, resolve, with_needs
from ..ops import FAMILIES, OPINFO, OWN
from .choices import Choices


def _ruled_out(name: str) -> int:
    return sum(not other.startswith("op:") for need in with_needs(name) for other in CONFLICTS[need])


# Those that rule out most come first, or they would seldom be allowed.
RATED = sorted((each for each in CONSTRUCTS.values() if each.rate), key=lambda each: -_ruled_out(each.name))
COMMON = [each.name for each in CONSTRUCTS.values() if "common" in each.properties]


class Selection(msgspec.Struct, frozen=True):
    focus: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    # Ops that one program is to hold, if its other constructs allow them.
    scheduled_ops: tuple[str, ...] = ()
    # And constructs, as far as its focus allows them.
    scheduled_constructs: tuple[str, ...] = ()
    # And entries of PyTorch's tables, each as `KEY` or `KEY#SAMPLE`.
    scheduled_entries: tuple[str, ...] = ()
    # Constructs that the pipeline under test has most to do for, and that most short programs are therefore to hold.
    favoured: tuple[str, ...] = ()
    # The Python whose PyTorch has those tables, if it is not this one.
    tables_of: str = ""
    # The program is for a GPU. An emulated one would run calls that a real one refuses.
    for_gpu: bool = False

    def contradiction(self) -> str | None:
        pairs = ((name, need) for name in self.focus for need in with_needs(name) if need in self.exclude)
        return next((f"{name} cannot be generated while {need} is excluded" for name, need in pairs), None)


EVERYTHING = Selection()


def named_selection(focus: Sequence[str], exclude: Sequence[str]) -> Selection:
    """From names as a user types them, or else a ValueError. A user's own ops are in focus unless excluded."""
    focus, exclude = ([names] if isinstance(names, str) else names for names in (focus, exclude))
    if aten := [name for name in (*focus, *exclude) if name.startswith(("aten.", "prims."))]:
        raise ValueError(
            f"only a compile tells which programs hold {aten[0]}, so only --focus of fuzz or pytest takes it"
        )
    focus, exclude = (tuple(dict.fromkeys(map(resolve, names))) for names in (focus, exclude))
    if OWN in focus and not FAMILIES[OWN]:
        raise ValueError(f"{OWN} needs a file that declares one; pass --ops")
    own = [OWN] if FAMILIES[OWN] and OWN not in (*focus, *exclude) else []
    selection = Selection((*focus, *own), exclude)
    if contradiction := selection.contradiction():
        raise ValueError(contradiction)
    return selection


class Swarm:
    def __init__(self, choices: Choices, selection: Selection, percent_rated: int) -> None:
        self._choices = choices
        self.excluded = selection.exclude
        self._banned = set(selection.exclude)
        self._banned_here: set[str] = set()
        self.focus: list[str] = []
        self.scheduled_ops = selection.scheduled_ops
        # Of focused constructs that are incompatible, each gets its share of the programs.
        for name in choices.rotated(selection.focus) if selection.focus else ():
            self._favour(name)
        self.scheduled_entries = selection.scheduled_entries
        self.tables_of, self.for_gpu = selection.tables_of, selection.for_gpu
        for name in (*([OPINFO] if self.scheduled_entries else []), *selection.scheduled_constructs):
            self._favour(name)
        self.asked_for = set(self.focus)
        # To drop a focus changes every later step, so Hypothesis needs a way out of all of them at once.
        any_rated = choices.chance(percent_rated)
        for construct in RATED:
            # Chosen either way, so that Hypothesis can drop a focus without shifting the later choices.
            wanted = choices.chance(construct.rate)
            companions = [companion for companion in construct.companions if choices.chance(50)]
            wanted &= any_rated or "usual" in construct.properties
            if (wanted or construct.name in selection.scheduled_constructs) and self._favour(construct.name):
                for companion in companions:
                    self._favour(companion)
        left_out = [name for name in COMMON if choices.chance(20)]
        self._banned |= {*having("only_in_focus"), *left_out} - set(self.focus)

    def _favour(self, name: str) -> bool:
        if allowed := self.allows(name):
            self.use(name)
            self.focus += with_needs(name)
        return allowed

    def allows(self, name: str) -> bool:
        return not any(need in self._banned or need in self._banned_here for need in with_needs(name))

    def use(self, name: str) -> None:
        self._banned.update(other for used in with_needs(name) for other in CONFLICTS[used])

    @contextmanager
    def without(self, names: Collection[str]) -> Iterator[None]:
        outer, self._banned_here = self._banned_here, {*self._banned_here, *names}
        try:
            yield
        finally:
            self._banned_here = outer

    def wants(self, name: str, percent: int | None = None) -> bool:
        """By the construct's own chance, unless another is given."""
        wanted = (self._choices.chance(percent or CONSTRUCTS[name].percent) or name in self.focus) and self.allows(name)
        if wanted:
            self.use(name)
        return wanted

    @property
    def declarations(self) -> list[Construct]:
        """Of the constructs in focus, in the order of the registry."""
        return [construct for name, construct in CONSTRUCTS.items() if name in self.focus]

    def focused(self, among: Collection[str]) -> list[str]:
        return [name for name in dict.fromkeys(self.focus) if name in among]
