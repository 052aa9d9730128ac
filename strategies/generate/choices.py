"""The few kinds of choice that generation makes. Each shrinks towards its first or plainest value."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from hypothesis import strategies as st

T = TypeVar("T")


class Choices:
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw
        # Hypothesis still makes these choices, and shrinks them. It varies an example by copying one draw of a
        # strategy over another, which among hundreds of draws of `integers` would mostly give the same program again.
        self._random = draw(st.randoms(use_true_random=False))

    def grouped(self, choose: Callable[[], T]) -> T:
        """Hypothesis copies the choices of a group together, and makes them plain together."""
        return self._draw(st.builds(choose))

    def is_dropped(self) -> bool:
        """Seldom true, but the plainest choice. First in a group, it lets Hypothesis delete the whole group."""
        return not self.chance(99)

    def integer(self, low: int, high: int) -> int:
        return low + self._random.randint(0, high - low)

    def chance(self, percent: int) -> bool:
        return self.integer(0, 99) >= 100 - percent

    def one_of(self, values: Sequence[T]) -> T:
        return values[self.integer(0, len(values) - 1)]

    def preferring(self, favoured: Sequence[T], percent: int, values: Sequence[T]) -> T:
        """One choice, of the same range whatever is favoured."""
        # In a range this wide Hypothesis prefers small numbers, which the factor spreads over all of it.
        share, place = divmod(self.integer(0, 9999) * 6181 % 10000, 1000)
        among = favoured if favoured and share * 10 >= 100 - percent else values
        return among[place * len(among) // 1000]

    def rotated(self, values: Sequence[T]) -> list[T]:
        start = self.integer(0, max(len(values) - 1, 0))
        return [*values[start:], *values[:start]]

    def weighted(self, weights: Mapping[T, int]) -> T:
        return self.one_of([value for value, weight in weights.items() for _ in range(weight)])
