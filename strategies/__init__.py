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
    from .draw import draw_program
    from .swarm import Selection

    if max_steps < 1:
        raise ValueError(f"max_steps must be at least 1, not {max_steps}")
    return draw_program(max_steps, Selection())
