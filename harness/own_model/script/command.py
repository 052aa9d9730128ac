"""The command's own process, which shows progress, stores findings, and gives the verdict."""

import re
import sys
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from ....oracles.judge.verdict import Failure, Symptom
from ...errors import CannotRun
from ...store.files import write_atomically
from ...store.folder import locked
from ..diagnosis import Diagnosis
from ..judging import Difference
from ..report import described, store_finding
from .messages import Checking, Compiled, Ended, Found, Request, Result, Status
from .process import Died, messages

_LOG = "script.log"
_LAST_LINES = 12

_CHECK_AGAIN = """\
# No script that needs only torch was seen to show this, so this one runs the check again.
import os, subprocess, sys, tempfile

sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
from gradsift.harness import cli

with tempfile.TemporaryDirectory() as out:
    command = [sys.executable, "-c", f"import {{cli.__name__}} as cli; cli.main()", "check", "--out", out]
    code = subprocess.run([*command, *{arguments!r}], cwd={folder!r}).returncode
sys.exit(code if code in (0, 1) else 125)
"""


class _Command:
    def __init__(self, request: Request, out: Path, hang_after: float) -> None:
        self._request, self._out, self._hang_after = request, out, hang_after
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        # By the number of the check.
        self._found: dict[int, Diagnosis] = {}
        self._stored: set[int] = set()
        self._results: dict[str, Result] = {}
        self._checking: int | None = None
        self._last_check: int | None = None
        # What to report, while compiled code is running.
        self._if_it_dies: Diagnosis | None = None

    def run(self) -> int:
        # A folder that cannot be used is refused before the script starts.
        with locked(self._out):
            write_atomically(self._out / _LOG, b"")
        self._console.print(f"Running {self._request.script}; its output goes to {self._out / _LOG}")
        try:
            ended = self._follow_to_end()
        finally:
            for number in self._found:
                self._store(number)
        return self._verdict(ended)

    def _follow_to_end(self) -> Ended:
        try:
            return self._follow(self._request)
        except Died as death:
            first = death
        # Compiled code that has damaged the heap may kill the process later.
        number = self._checking or self._last_check
        if number is None or number in self._found:
            return self._cut_short(first)
        if self._if_it_dies:
            self._found[number] = _as_death(self._if_it_dies, first)
        if first.is_hang:
            return self._cut_short(first)
        self._console.print(f"The script's process died: {first.how}. The script runs again, with that call in a fork.")
        blamed = self._found.get(number)
        try:
            ended = self._follow(replace(self._request, died_in=number))
        except Died as death:
            return self._cut_short(death)
        if blamed is None or self._found[number] is not blamed:
            return ended
        blamed.is_confirmed = False
        return Ended(f"the script's process died once, and not again: {first.how}", True)

    def _cut_short(self, death: Died) -> Ended:
        if self._checking in self._found and self._checking not in self._stored and not self._if_it_dies:
            self._found[self._checking].notes.append(f"The diagnosis stopped early: {death.how}.")
        return Ended(f"the script's process did not finish: {death.how}", True)

    def _follow(self, request: Request) -> Ended:
        self._if_it_dies = None
        with self._console.status("starting the script") as spinner:
            for message in messages(request, self._out / _LOG, self._hang_after):
                match message:
                    case Status(text) if self._console.is_terminal:
                        spinner.update(text)
                    case Status(text):
                        self._console.print(f"  {text}")
                    case Checking(number, _):
                        self._checking, self._last_check = number, number or self._last_check
                    case Compiled(diagnosis):
                        self._if_it_dies = diagnosis
                    case Found(diagnosis, is_final, number):
                        self._found[number] = _with_log(diagnosis, self._found.get(number))
                        if is_final:
                            self._store(number)
                    case Result():
                        self._results[message.subject] = _joined(message, self._results.get(message.subject, message))
                    case Ended():
                        return message
        raise CannotRun("the script's process said nothing of its end")

    def _store(self, number: int) -> None:
        if number in self._stored:
            return
        self._stored.add(number)
        request, diagnosis = self._request, self._found[number]
        options = {"calls": request.calls, "patience": request.patience, "hang-after": self._hang_after, "max-time": 0}
        arguments = [
            *(f"--{name}={value}" for name, value in options.items()),
            "--",
            request.script,
            *request.arguments,
        ]
        again = _CHECK_AGAIN.format(arguments=arguments, folder=str(Path.cwd()))
        finding, place = store_finding(self._out, diagnosis, Path(request.script).name, again)
        self._console.print(f"\n{finding.status} {finding.id}: {described(diagnosis)}")
        self._console.print(f"  {place / 'repro.py'}\n  {place / 'report.md'}\n")

    def _verdict(self, ended: Ended) -> int:
        for result in self._results.values():
            self._console.print("\n  ".join([f"{result.subject}: {_outcome(result)}", *result.notes]))
        self._console.print(ended.how[0].upper() + ended.how[1:] + ".")
        if any(diagnosis.is_confirmed for diagnosis in self._found.values()):
            return 1
        if ended.failed:
            last = (self._out / _LOG).read_text(errors="replace").splitlines()[-_LAST_LINES:]
            print(*(f"  | {line}" for line in last), sep="\n", file=sys.stderr)
            raise CannotRun(f"could not tell: {ended.how}")
        if doubted := next((result for result in self._results.values() if result.doubt), None):
            raise CannotRun(f"could not tell about {doubted.subject}: {doubted.doubt}")
        if not any(result.agreeing for result in self._results.values()):
            lack = (
                "called nothing that it compiled"
                if self._results
                else "called neither torch.compile nor Module.compile"
            )
            raise CannotRun(f"could not tell: the script's own process {lack}")
        return 0


def _joined(new: Result, old: Result) -> Result:
    """The script's process knows nothing of the calls that a fork has checked."""
    doubt = new.doubt or (old.doubt if old.pid != new.pid else "")
    pid = new.pid if doubt == new.doubt else old.pid
    return replace(
        new, agreeing=max(new.agreeing, old.agreeing), differs=new.differs or old.differs, doubt=doubt, pid=pid
    )


def _outcome(result: Result) -> str:
    if result.differs or result.doubt:
        return "differs from eager" if result.differs else f"could not tell: {result.doubt}"
    if not result.agreeing:
        return "no call of its own was checked"
    return f"{result.agreeing} calls agree with eager" if result.agreeing > 1 else "1 call agrees with eager"


def _as_death(diagnosis: Diagnosis, death: Died) -> Diagnosis:
    kind = "hang" if death.is_hang else "crash"
    # Python prints the newest thread first, and its innermost frame first.
    stack = re.search(r"^(Fatal Python error|Thread 0x|Current thread)(.*\n){,59}", death.log, re.MULTILINE)
    failure = Failure(kind, "forward", death.how, "", stack[0] if stack else death.log)
    return replace(diagnosis, difference=Difference("the run", Symptom(kind), {"compiled": death.how}, failure=failure))


def _with_log(diagnosis: Diagnosis, earlier: Diagnosis | None) -> Diagnosis:
    """Only the process that first died has left its stack."""
    if earlier and earlier.difference.symptom.kind == diagnosis.difference.symptom.kind == "crash":
        return replace(diagnosis, difference=replace(diagnosis.difference, failure=earlier.difference.failure))
    return diagnosis


def check_script(request: Request, out: Path, hang_after: float) -> int:
    return _Command(request, out, hang_after).run()
