"""What the command and the process that runs the script tell each other."""

from dataclasses import dataclass

from ..diagnosis import Diagnosis


@dataclass(frozen=True)
class Request:
    script: str
    arguments: tuple[str, ...]
    # Of each thing that is compiled.
    calls: int
    # The seconds for which the script may go on with nothing new to check.
    patience: float
    # For the diagnosis of each difference.
    max_time: float
    # The number of the check during which an earlier process died.
    died_in: int | None = None


@dataclass(frozen=True)
class Status:
    text: str


@dataclass(frozen=True)
class Checking:
    """A check begins, or with None has ended, and the script goes on."""

    number: int | None
    # The script may have forked.
    pid: int


@dataclass(frozen=True)
class Compiled:
    """Compiled code begins to run, with what to report if the process then dies. With None, it has ended."""

    if_it_dies: Diagnosis | None


@dataclass(frozen=True)
class Progress:
    """The compiler has finished a phase."""


@dataclass(frozen=True)
class Found:
    diagnosis: Diagnosis
    is_final: bool
    # The number of the check.
    number: int


@dataclass(frozen=True)
class Result:
    """Of the calls of one function or class, so far."""

    subject: str
    agreeing: int
    differs: bool
    # Why it can be called neither right nor wrong.
    doubt: str
    notes: list[str]
    pid: int


@dataclass(frozen=True)
class Ended:
    how: str
    # Whether the script ended with an error, and may have had more to compile.
    failed: bool
    # It goes on to exit as Python would, which waits for its pools, runs its handlers and flushes its files.
    exits: bool = False


Message = Status | Checking | Compiled | Progress | Found | Result | Ended
