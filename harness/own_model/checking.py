"""Checks the calls of one compiled thing in turn, with one compile for all that Dynamo's guards allow."""

import contextlib
import functools
from dataclasses import dataclass, replace

from ...oracles.judge.compare import DOUBT, TOLERANCE
from ...oracles.judge.doubt import Doubt
from ..errors import CannotTell
from . import internals
from .attempts import Attempt, Case, Watch, attempt
from .calls import Backward, Call
from .compiling import Settings
from .judging import Judge
from .reference import Reference, reference_of
from .settling import Passed, still_in_doubt

_MAX_RESULTS_ALONE = 4


@dataclass
class Differs(Exception):
    case: Case
    attempt: Attempt


class Checker:
    def __init__(self, every_backward: bool = False) -> None:
        """`every_backward` also varies made-up cotangents."""
        self._every_backward = every_backward
        self._watch: Watch = contextlib.nullcontext
        self.history: list[tuple[Call, Backward]] = []
        self._graph_breaks = internals.graph_breaks()
        self.graphs = 0
        self.differentiates = False
        # What a user should know about a pass, each once.
        self.notes: dict[str, None] = {}

    def check(self, call: Call, settings: Settings, watch: Watch = contextlib.nullcontext) -> None:
        """Raises Differs, CannotTell, or an error that eager has too. `watch` gives a context for each compiled run."""
        __tracebackhide__ = True
        self._watch = watch
        reference = reference_of(call)
        if reference.why_not_wider:
            self.notes.setdefault(f"eager is the only reference, because {reference.why_not_wider}")
        self.differentiates |= reference.survey.differentiates
        passed = self._passed(call, reference, settings)
        if self.graphs and (doubted := still_in_doubt(passed, functools.partial(self._check_variant, settings))):
            raise CannotTell(
                f"cannot tell whether {doubted[0]} is right: in {passed.precision}, rounding or overflow could hide "
                f"an error of over {DOUBT:.0%}, and neither a wider dtype nor nearby numbers settle it"
            )

    def graph_breaks(self) -> list[str]:
        return [text for text, count in internals.graph_breaks().items() if count > self._graph_breaks.get(text, 0)]

    def why_no_graph(self) -> str:
        """Empty if one has run."""
        if self.graphs:
            return ""
        breaks = self.graph_breaks()
        why = " ".join(" ".join(breaks[0].splitlines()[:2]).split()) if breaks else internals.why_dynamo_is_off()
        return f"Dynamo compiled no graph of the model, so there is nothing to check: {why}"

    def _backwards(self, reference: Reference) -> list[Backward]:
        if not (self._every_backward and reference.roots):
            return [Backward()]
        alone = reference.roots[:_MAX_RESULTS_ALONE] if len(reference.roots) > 1 else []
        return [Backward(), Backward(transposed=True), *(Backward(only=name) for name in alone)]

    def _passed(self, call: Call, reference: Reference, settings: Settings) -> Passed:
        __tracebackhide__ = True
        doubts: dict[str, Doubt] = {}
        settings = settings.with_config(reference.config_for(settings.top))
        for backward in self._backwards(reference):
            case = Case(Judge(reference, backward), settings, tuple(self.history))
            for name, doubt in self._doubts(case).items():
                doubts[name] = max(doubt, doubts.get(name, doubt))
        return Passed(call, reference.survey.precision, dict(sorted(doubts.items(), key=lambda each: each[1])))

    def _doubts(self, case: Case) -> dict[str, Doubt]:
        __tracebackhide__ = True
        tried = attempt(case, watch=self._watch)
        wrong, doubts = tried.judgement.wrong, tried.judgement.doubts
        if tried.refusal:
            raise CannotTell(tried.refusal)
        if wrong and wrong[0].failure and not case.call.is_as_given:
            raise CannotTell("the compiler refuses a variant of the call, which is no fault of what the user runs")
        if (wrong or doubts) and not (wrong and wrong[0].failure) and (unsteady := case.judge.unsteady()):
            raise CannotTell(f"two eager runs differ in {unsteady}, from state or randomness that cannot be restored")
        if wrong:
            raise Differs(case, tried)
        # Without its later call, whose snapshot would keep the next one's, and so on.
        self.history.append((replace(case.call, use=replace(case.call.use, later=None)), case.judge.backward))
        self.graphs += tried.graphs
        for question, name in {each.symptom.unsettled: each.name for each in tried.judgement.differences}.items():
            if not any(note.endswith(question) for note in self.notes):
                self.notes.setdefault(f"{name} differs in a way that upstream has not ruled on: {question}")
        return doubts

    def _check_variant(self, settings: Settings, call: Call, coarsest: str) -> Passed | None:
        __tracebackhide__ = True
        try:
            reference = reference_of(call)
        except Exception:
            # It need not run in another dtype, or on other numbers.
            return None
        if TOLERANCE[reference.survey.precision] > TOLERANCE[coarsest]:
            return None
        graphs = self.graphs
        try:
            passed = self._passed(call, reference, settings)
        except CannotTell:
            return None
        return passed if self.graphs > graphs else None
