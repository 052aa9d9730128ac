"""The few kinds of choice that drawing makes. Each shrinks towards its first or plainest value."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from hypothesis import strategies as st

T = TypeVar("T")


class Choices:
    def __init__(self, draw: st.DrawFn) -> None:
        self.draw = draw

    def integer(self, low: int, high: int) -> int:
        return low + self.draw(st.integers(0, high - low))

    def chance(self, percent: int) -> bool:
        return self.integer(0, 99) >= 100 - percent

    def one_of(self, values: Sequence[T]) -> T:
        return values[self.integer(0, len(values) - 1)]

    def preferring(self, favoured: Sequence[T], percent: int, values: Sequence[T]) -> T:
        """One choice, of the same range whatever is favoured."""
        share, place = divmod(self.integer(0, 9999), 1000)
        among = favoured if favoured and share * 10 >= 100 - percent else values
        return among[place * len(among) // 1000]

    def weighted(self, weights: Mapping[T, int]) -> T:
        return self.one_of([value for value, weight in weights.items() for _ in range(weight)])
