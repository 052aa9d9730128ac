"""A known bug as its file states it. Keys may be added; none is renamed."""

import functools
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from ...oracles.judge.verdict import Kind, Symptom
from ...strategies.ir.program import Program
from ..run.pipelines import BackendConfig, Stage, config_for
from .bug import Bug

ACTIVE = "active"
# With no detail, these kinds are wrong numbers.
_NUMERIC = ("output", "gradient", "state", "effect")
# Each mismatch is compared with every entry's programs.
_decoded = functools.lru_cache(maxsize=1024)(Program.from_json)


class Reproducer(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A minimal program, and how it fails."""

    title: str = ""
    upstream: str = ""
    kind: Kind
    # For a failure, a part of its detail is enough.
    detail: str = ""
    stage: Stage
    needs_compiled_autograd: bool = False
    # The relative error of each observation that is wrong. If they change, the program has another bug too.
    errors: dict[str, float] = {}
    culprit: str | None = None
    signature: str | None = None
    stored_program: str = msgspec.field(name="witness")

    @property
    def program(self) -> Program:
        return _decoded(self.stored_program)

    @property
    def symptom(self) -> Symptom:
        return Symptom(self.kind, self.detail, self.stage == "eager")

    def config_in(self, top: BackendConfig) -> BackendConfig | None:
        return config_for(self.stage, self.needs_compiled_autograd, top)

    def describes(self, symptom: Symptom) -> bool:
        exactly = self.kind in _NUMERIC
        is_alike = self.detail in symptom.detail or self.symptom.first_sentence == symptom.first_sentence
        detail_fits = self.detail == symptom.detail if exactly else is_alike
        return detail_fits and (symptom.kind, symptom.in_eager) == (self.kind, self.stage == "eager")

    def can_cause(self, symptom: Symptom) -> bool:
        return self.describes(symptom) or self.symptom.can_cause(symptom)


class Entry(Reproducer, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1)]
    # PyTorch says that it does not support this, so it is listed but not counted as a bug.
    stated_limit: bool = False
    # Why it ranks low in the list of bugs, if it does.
    minor: Literal["", "a lost safety check", "intended", "only the debug backend", "a rounded constant"] = ""
    # Numbers of upstream reports that are not of this very bug.
    related: tuple[int, ...] = ()
    # The only device on which it can show, if there is one.
    device: Literal["cpu", "cuda"] | None = None
    # Python source that mends PyTorch, for `under_test.cures`.
    cure: str = ""
    also: tuple[Reproducer, ...] = ()

    @property
    def reproducers(self) -> tuple[Reproducer, ...]:
        return (self, *self.also)

    def runs_in(self, top: BackendConfig) -> bool:
        return any(reproducer.config_in(top) for reproducer in self.reproducers)

    @property
    def bug(self) -> Bug:
        name = self.signature or f"known | {self.name}"
        return Bug(name, "known", self.symptom, self.stage, self.needs_compiled_autograd, ())


class Standing(msgspec.Struct, frozen=True):
    """How an entry fares on the torch under test."""

    # Whether one of its programs fails as the entry says.
    active: bool
    # ACTIVE, or why its cure is not. Empty if it has none, or if its programs pass without it.
    cure: str = ""
