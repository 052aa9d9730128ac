"""All that triage needs of a PyTorch under test. `Checker` is the real one."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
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

    @property
    def _cured(self) -> Runner:
        self.runner.cures = self.cures
        return self.runner

    @property
    def history(self) -> list[Case]:
        return self.runner.history

    def shows(self, case: Case, symptom: Symptom) -> Mismatch | None:
        return self._cured.shows(case, symptom)

    def check(self, case: Case, with_jax: bool = True) -> Verdict:
        return self._cured.check(case, with_jax)

    def parts(self, case: Case) -> list[str]:
        return self._cured.parts(case)

    def restart(self, history: Sequence[Case] = ()) -> None:
        self._cured.restart(history)

    def impatient_if(self, symptom: Symptom) -> AbstractContextManager[None]:
        return self.runner.impatient_if(symptom)


@dataclass(frozen=True)
class Runners:
    # It keeps its process and all that it has compiled, so reruns in new processes go to `fresh`.
    warm: Runner
    fresh: Runner
    # Cures run in no other, so that nothing which one leaves in a cache can pass for unmodified torch.
    curable: Curable
    baseline: Runner | None = None

    def with_cures(self, cures: dict[str, str]) -> "Runners":
        """Its `warm` has them. What is confirmed in `fresh` is confirmed on unmodified torch."""
        return replace(self, warm=_WithCures(self.curable, cures)) if cures else self

    def on_baseline(self, case: Case, symptom: Symptom) -> bool:
        return bool(self.baseline and self.baseline.check(case, with_jax=symptom.in_eager).resembling(symptom))
