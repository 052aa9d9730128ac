"""What a program is, and the Hypothesis strategy that draws one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .program import Program

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

__all__ = ["Program", "programs"]


def programs(*, max_steps: int = 40) -> SearchStrategy[Program]:
    """Valid models of 1 to about `max_steps` steps, with views, checkpoints, custom Functions and effects."""
    # Drawing needs torch, which reading a stored Program does not.
    from hypothesis.strategies import integers

    from .draw import draw_program
    from .swarm import THEMES, Selection

    if max_steps < 1:
        raise ValueError(f"max_steps must be at least 1, not {max_steps}")
    plain, themed = (draw_program(max_steps, Selection(exclude=excluded)) for excluded in (tuple(THEMES), ()))
    # To drop a theme shifts every later choice, so Hypothesis needs a way out of all of them at once.
    return integers(0, 4).flatmap(lambda share: themed if share else plain)
