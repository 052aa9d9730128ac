"""All that triage needs of a PyTorch under test. `Checker` is the real one."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol

from ...oracles.judge.verdict import Mismatch, Symptom, Verdict
from ..run.checker import Case


class Probe(Protocol):
    def shows(self, case: Case, symptom: Symptom) -> Mismatch | None: ...


class Runner(Probe, Protocol):
    # The cases that its current process has compiled, oldest first.
    @property
    def history(self) -> list[Case]: ...

    def check(self, case: Case, with_jax: bool = True) -> Verdict: ...

    def check_again(self, case: Case) -> Verdict: ...

    def parts(self, case: Case) -> list[str]: ...

    def restart(self, history: Sequence[Case] = ()) -> None: ...

    def impatient_if(self, symptom: Symptom) -> AbstractContextManager[None]: ...


class Curable(Runner, Protocol):
    # The source of each cure that its compiled runs have, by name.
    cures: dict[str, str]
    # By name, why a cure could not be applied.
    misfits: dict[str, str]


@dataclass(frozen=True)
class _WithCures:
    """One of the sets of cures that take turns in a process."""

    runner: Curable
    cures: dict[str, str]

    @contextmanager
    def _cured(self) -> Iterator[Runner]:
        self.runner.cures = self.cures
        try:
            yield self.runner
        finally:
            self.runner.cures = {}

    @property
    def history(self) -> list[Case]:
        return self.runner.history

    def shows(self, case: Case, symptom: Symptom) -> Mismatch | None:
        with self._cured() as runner:
            return runner.shows(case, symptom)

    def check(self, case: Case, with_jax: bool = True) -> Verdict:
        with self._cured() as runner:
            return runner.check(case, with_jax)

    def check_again(self, case: Case) -> Verdict:
        with self._cured() as runner:
            return runner.check_again(case)

    def parts(self, case: Case) -> list[str]:
        with self._cured() as runner:
            return runner.parts(case)

    def restart(self, history: Sequence[Case] = ()) -> None:
        with self._cured() as runner:
            runner.restart(history)

    def impatient_if(self, symptom: Symptom) -> AbstractContextManager[None]:
        return self.runner.impatient_if(symptom)


@dataclass(frozen=True)
class Runners:
    # It keeps its process and all that it has compiled, so reruns in new processes go to `fresh`.
    warm: Runner
    fresh: Runner
    # Only this process runs cures, so that nothing they leave in a cache passes for unmodified torch.
    curable: Curable
    baseline: Curable | None = None
    # Those that `warm` has.
    cures: dict[str, str] = field(default_factory=dict)

    def with_cures(self, cures: dict[str, str]) -> "Runners":
        """What is confirmed in its `fresh` is still confirmed on unmodified torch."""
        return replace(self, warm=_WithCures(self.curable, cures), cures=cures) if cures else self

    def on_baseline(self, case: Case, symptom: Symptom) -> bool:
        """With the same cures, or a known bug there would pass for the one in hand."""
        if self.baseline is None:
            return False
        verdict = _WithCures(self.baseline, self.cures).check(case, with_jax=symptom.in_eager)
        return verdict.resembling(symptom) is not None
