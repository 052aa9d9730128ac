"""What a program is, and the Hypothesis strategy that draws one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .ir.program import Program

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

__all__ = ["Program", "programs"]


def programs(*, max_steps: int = 40, focus: Sequence[str] = (), exclude: Sequence[str] = ()) -> SearchStrategy[Program]:
    """Valid models of 1 to about `max_steps` steps, with views, checkpoints, custom Functions and effects.

    `focus` and `exclude` take the names of constructs and ops, to have in nearly every program or in none.
    """
    # Drawing needs torch, which reading a stored Program does not.
    from hypothesis.strategies import integers

    from .generate.swarm import THEMES, Selection, named_selection, with_needs
    from .generate.whole_program import draw_program

    if max_steps < 1:
        raise ValueError(f"max_steps must be at least 1, not {max_steps}")
    chosen = named_selection(focus, exclude)
    needed = {need for name in chosen.focus for need in with_needs(name)}
    unthemed = Selection(chosen.focus, (*chosen.exclude, *(name for name in THEMES if name not in needed)))
    plain, themed = (draw_program(max_steps, selection) for selection in (unthemed, chosen))
    # To drop a theme shifts every later choice, so Hypothesis needs a way out of all of them at once.
    return integers(0, 4).flatmap(lambda share: themed if share else plain)
