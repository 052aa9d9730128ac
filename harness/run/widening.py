"""Checks a program, and again in wider dtypes for as long as rounding could hide an error."""

from dataclasses import replace
from typing import NamedTuple, Protocol

from ...oracles.judge.precision import widened
from ...oracles.judge.verdict import Verdict
from .checker import Case


class Check(NamedTuple):
    """Its mismatches are those of its own case, which is the one to shrink and to report."""

    case: Case
    verdict: Verdict
    # What the process under test had compiled before.
    history: list[Case]


class Checks(Protocol):
    @property
    def history(self) -> list[Case]: ...

    def check(self, case: Case, with_jax: bool = True) -> Verdict: ...


def check_widening(checker: Checks, case: Case, with_jax: bool = True) -> list[Check]:
    """The first is of `case`, and its verdict is the one to count: the others have settled its doubt, if they could."""
    verdict = checker.check(case, with_jax)
    history = checker.history[:-1]
    if not (verdict.needs_widening and verdict.compiled and (program := widened(case.program))):
        return [Check(case, verdict, history)]
    # Eager has met JAX in float64 already.
    wider = check_widening(checker, Case(program, case.config), with_jax=False)
    if verdict.inconclusive and not verdict.only_noise_excuses and wider[0].verdict.checked:
        verdict = replace(verdict, inconclusive=False, checked=True)
    return [Check(case, verdict, history), *wider]
