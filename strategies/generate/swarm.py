"""Decides which constructs one program may hold. With some banned, the others meet more often."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from ..constructs.features import CONFLICTS, PARENTS, resolve
from ..ops import FAMILIES, OWN
from .choices import Choices

# Each is banned in one program of five.
_COMMON = ("reduction", "matmul", "indexing", "view", "write", "effect", "checkpoint", "function")
# The percent of programs that are built around each of the rest. Most of those then hold it several times.
THEMES = {
    # Those that rule out most come first, or they would seldom be allowed.
    "func_grad": 3,
    "vmap": 1,
    "trace_autograd_ops": 3,
    "autograd_flag": 2,
    "inner_backward": 1,
    "outer_checkpoint": 2,
    "create_graph": 1,
    "two_tensor": 5,
    "dtensor": 2,
    "jagged": 1,
    "large": 2,
    "empty": 3,
    "random": 8,
    "op:as_strided": 4,
    "branch": 4,
    "cast": 4,
    "metadata": 6,
    "no_grad": 9,
    "graph_break": 7,
    "hook": 11,
    "module_hook": 3,
    "custom_op": 7,
    "saved_hooks": 2,
    "recompute": 6,
    "aliased_inputs": 9,
    "caller_hook": 9,
    "caller_write": 7,
    "unused_output": 6,
    "overwrite": 4,
    "existing_grad": 7,
    "thread": 2,
    "outer_saved_hooks": 2,
    "per_output": 4,
    "retain_graph": 3,
    "autograd_grad": 9,
    "loss": 12,
    "new_shapes": 4,
    "new_strides": 3,
    "new_aliasing": 2,
    "new_requires_grad": 2,
    "warm_cache": 2,
    "new_formula": 2,
    "optimizer_step": 2,
    "dynamic": 8,
    "marked_dynamic": 3,
    "autocast": 3,
    "eager_forward": 6,
    "traced_forward": 3,
    "no_compiled_autograd": 5,
    "memory_budget_0": 3,
    "memory_budget_half": 2,
    **dict.fromkeys(["aggressive_recomputation", "no_donated_buffers", "no_view_replay", "no_pattern_matcher"], 2),
    **dict.fromkeys(["no_inplace_buffers", "no_fusion", "aggressive_fusion", "no_unrolled_reductions"], 2),
}
# The percent of programs with each of these, whatever their themes.
KERNEL_SETTINGS = {"autotune_choice": 60, "build_kernels": 15}
# The interpreter takes any mix of types, and Triton's compiler does not, so programs with these are always built.
NARROW_FLOATS = ("cast", "autocast", "bfloat16", "float16")
# JAX has no meaning for these, so they stay out of the programs that are not built around them.
_ONLY_AS_THEMES = ("random", "op:as_strided", "branch")
# Constructs that meet in one part of the compiler. Each joins half of the programs with that theme.
_COMPANIONS = {
    "random": ["checkpoint", "memory_budget_0", "traced_forward"],
    "cast": ["checkpoint", "memory_budget_0"],
    "op:as_strided": ["strided", "input_write"],
    "branch": ["function", "metadata"],
    "metadata": ["caller_write"],
    "no_grad": ["view", "loss"],
    "aliased_inputs": ["input_write", "view"],
    "autograd_grad": ["unused_output"],
    "func_grad": ["function"],
    "trace_autograd_ops": ["caller_hook", "no_compiled_autograd"],
    "new_formula": ["no_compiled_autograd"],
    "overwrite": ["matmul"],
    **{name: ["unused_output", "view", "no_compiled_autograd"] for name in ("two_tensor", "dtensor")},
    "large": ["reduction", "norm"],
    "empty": ["indexing", "matmul"],
    "eager_forward": ["function", "hook", "checkpoint"],
}
# What a construct is drawn with, if not just the one that it is a variant of.
_NEEDS = {
    "recompute": ["checkpoint", "outer_saved_hooks"],
    "autograd_flag": ["inner_backward"],
    "trace_autograd_ops": ["inner_backward"],
    "autocast": ["float32", "matmul"],
    "new_formula": ["op:library_op"],
    "new_aliasing": ["aliased_inputs"],
    # Compiled autograd refuses nested tensors.
    "jagged": ["no_compiled_autograd"],
    "caller_hook": ["hook"],
    "caller_write": ["write"],
    "op:same": ["view", "aliased_inputs"],
    "op:by_contiguity": ["branch", "function"],
}


class Selection(msgspec.Struct, frozen=True):
    focus: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    # Ops that one program is to hold, if its themes allow them.
    rota: tuple[str, ...] = ()

    def contradiction(self) -> str | None:
        pairs = ((name, need) for name in self.focus for need in with_needs(name) if need in self.exclude)
        return next((f"{name} cannot be drawn while {need} is excluded" for name, need in pairs), None)


EVERYTHING = Selection()


def named_selection(focus: Sequence[str], exclude: Sequence[str]) -> Selection:
    """From names as a user types them, or else a ValueError. A user's own ops are in focus unless excluded."""
    focus, exclude = (
        tuple(dict.fromkeys(map(resolve, [names] if isinstance(names, str) else names))) for names in (focus, exclude)
    )
    if OWN in focus and not FAMILIES[OWN]:
        raise ValueError(f"{OWN} needs a file that declares one; pass --ops")
    own = [OWN] if FAMILIES[OWN] and OWN not in (*focus, *exclude) else []
    selection = Selection((*focus, *own), exclude)
    if contradiction := selection.contradiction():
        raise ValueError(contradiction)
    return selection


def with_needs(name: str) -> list[str]:
    needs = _NEEDS.get(name, [PARENTS[name]] if name in PARENTS else [])
    return [name, *(deeper for need in needs for deeper in with_needs(need))]


class Swarm:
    def __init__(self, choices: Choices, selection: Selection) -> None:
        self._choices = choices
        self._banned = set(selection.exclude)
        self._banned_here: set[str] = set()
        self.focus: list[str] = []
        self.rota = selection.rota
        # Of focused constructs that cannot meet, each gets its share of the programs.
        first = choices.integer(0, len(selection.focus) - 1) if selection.focus else 0
        for name in (*selection.focus[first:], *selection.focus[:first]):
            self._favour(name)
        for name, percent in THEMES.items():
            # Drawn either way, so that Hypothesis can drop a theme without shifting the later choices.
            wanted = choices.chance(percent)
            companions = [companion for companion in _COMPANIONS.get(name, []) if choices.chance(50)]
            if wanted and self._favour(name):
                for companion in companions:
                    self._favour(companion)
        self._banned |= {*_ONLY_AS_THEMES, *(name for name in _COMMON if choices.chance(20))} - set(self.focus)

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
        yield
        self._banned_here = outer

    def wants(self, name: str, percent: int) -> bool:
        wanted = (self._choices.chance(percent) or name in self.focus) and self.allows(name)
        if wanted:
            self.use(name)
        return wanted

    def focused(self, among: Collection[str]) -> list[str]:
        return [name for name in dict.fromkeys(self.focus) if name in among]
