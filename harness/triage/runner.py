"""All that triage needs of a PyTorch under test. `Checker` is the real one."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from ...oracles.judge.verdict import Mismatch, Symptom, Verdict
from ..run.checker import Case
from .bug import Bug


class Probe(Protocol):
    def shows(self, case: Case, symptom: Symptom) -> Mismatch | None: ...


class Runner(Probe, Protocol):
    # The cases that its current process has compiled, oldest first.
    history: list[Case]

    def check(self, case: Case, with_jax: bool = True) -> Verdict: ...

    def parts(self, case: Case) -> list[str]: ...

    def restart(self, history: Sequence[Case] = ()) -> None: ...

    def impatient_if(self, symptom: Symptom) -> AbstractContextManager[None]: ...


@dataclass(frozen=True)
class Runners:
    # It keeps its process and all that it has compiled, so reruns in new processes go to `fresh`.
    warm: Runner
    fresh: Runner
    baseline: Runner | None = None
    # Whether an earlier bug is there on this torch.
    confirm: Callable[[Bug], bool] = lambda _: True

    def on_baseline(self, case: Case, symptom: Symptom) -> bool:
        return bool(self.baseline and self.baseline.check(case, with_jax=symptom.in_eager).resembling(symptom))
