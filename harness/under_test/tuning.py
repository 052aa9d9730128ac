"""Settings of CPython that make a compile faster and change nothing that the compiler does."""

import gc
from collections.abc import Callable
from typing import Any


def collect_seldom() -> None:
    """A compile makes millions of objects, and frees nearly all without the collector."""
    gc.set_threshold(50_000, 10, 10)


def with_room(function: Callable[[Any], Any], argument: Any) -> Any:
    """CPython maps and unmaps a chunk of its frame stack each time a call crosses the end of one.

    This frame is so large that the rest of its chunk holds the compiler's deepest stack.
    """
    return function(argument)


with_room.__code__ = with_room.__code__.replace(co_stacksize=2**17)
