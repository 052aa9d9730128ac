"""Checks each recorded call of a script, and keeps what came of those of one function or class."""

import contextlib
import io
import os
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ....oracles.judge.verdict import Symptom
from ...errors import CannotTell
from ..attempts import Case
from ..calls import Call
from ..checking import Checker, Differs
from ..compiling import Settings
from ..diagnosing import Diagnosing, first_diagnosis
from ..diagnosis import Diagnosis
from ..judging import Difference
from ..probing import Probe
from .channel import Channel
from .messages import Checking, Compiled, Found, Request, Result, Status

_CRASH = Symptom("crash")


@dataclass(eq=False)
class Subject:
    """A function or a class, with one set of options. Dynamo compiles it once for all its instances."""

    name: str
    checker: Checker = field(default_factory=Checker)
    recorded: int = 0
    agreeing: int = 0
    differs: bool = False
    doubt: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def is_decided(self) -> bool:
        return self.differs or bool(self.doubt)

    def result(self) -> Result:
        doubt = self.doubt or (self.checker.why_no_graph() if self.agreeing and not self.differs else "")
        return Result(self.name, self.agreeing, self.differs, doubt, [*self.notes, *self.checker.notes], os.getpid())


class Verdicts:
    def __init__(self, request: Request, channel: Channel) -> None:
        self._request, self._channel, self._send = request, channel, channel.send
        self._number = 0

    def check(self, subject: Subject, number: int, call: Call, settings: Settings) -> None:
        """`number` counts the subject's calls."""
        with self._channel.checking():
            self._check(subject, number, call, settings)
            self._send(subject.result())

    def _check(self, subject: Subject, number: int, call: Call, settings: Settings) -> None:
        self._number = self._channel.next_number()
        self._send(Checking(self._number, os.getpid()))
        self._send(Status(f"checking call {number} of {subject.name}"))
        # What the model prints, it has printed already.
        with contextlib.redirect_stdout(io.StringIO()):
            try:
                if self._number == self._request.died_in:
                    _try_in_fork(call, settings, subject.checker)
                subject.checker.check(call, settings, lambda case: self._running(subject, number, case))
                subject.agreeing += 1
            except Differs as found:
                self._diagnose(subject, number, found)
            except CannotTell as reason:
                subject.doubt = str(reason)
            except Exception as error:
                traceback.print_exc()
                cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
                subject.doubt = f"call {number} could not be repeated in eager on copies of its state: {cause}"
        self._send(Checking(None, os.getpid()))

    @contextlib.contextmanager
    def _running(self, subject: Subject, number: int, case: Case) -> Iterator[None]:
        if_it_dies = first_diagnosis(subject.name, f"call {number}", case, Difference("the run", _CRASH))
        self._send(Compiled(if_it_dies))
        try:
            yield
        finally:
            self._send(Compiled(None))

    def _diagnose(self, subject: Subject, number: int, found: Differs) -> None:
        def tell(doing: str, diagnosis: Diagnosis) -> None:
            self._send(Found(diagnosis, False, self._number))
            self._send(Status(f"{subject.name} differs; {doing}"))

        diagnosis = Diagnosing(found, subject.name, f"call {number}", self._request.max_time, tell).run()
        subject.differs = diagnosis.is_confirmed
        subject.doubt = "" if subject.differs else f"call {number} differed once, and not again"
        self._send(Found(diagnosis, True, self._number))


def _try_in_fork(call: Call, settings: Settings, checker: Checker) -> None:
    """Raises Differs if the compiled call crashes."""
    probe = Probe(_CRASH)
    if (case := probe.case_of(call, settings)) and (
        shown := probe.shows(replace(case, history=tuple(checker.history)))
    ):
        raise Differs(shown.case, shown.attempt)
