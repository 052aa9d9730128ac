"""What a program is, and the Hypothesis strategy that generates one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

# A stored program may hold any declared construct.
from .constructs import registry  # noqa: F401
from .ir.program import Program

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

__all__ = ["Program", "programs"]


def programs(*, max_steps: int = 40, focus: Sequence[str] = (), exclude: Sequence[str] = ()) -> SearchStrategy[Program]:
    """Valid models of 1 to about `max_steps` steps, with views, checkpoints, custom Functions and effects.

    `focus` and `exclude` take the names of constructs and ops, to have in nearly every program or in none.
    Only `neg`, which joins other steps, may appear though it is excluded.
    """
    # Generation needs torch, which reading a stored Program does not.
    from .generate.swarm import named_selection
    from .generate.whole_program import generate_program

    if max_steps < 1:
        raise ValueError(f"max_steps must be at least 1, not {max_steps}")
    # A campaign's models end sooner, because it then adds its scheduled ops.
    return generate_program(max_steps, named_selection(focus, exclude), percent_more=96, percent_rated=80)
