"""Says which known findings are active: those whose reproducer fails on the torch under test."""

from typing import NamedTuple

from ...oracles.judge.verdict import Mismatch
from ...strategies.constructs.registry import features
from ...strategies.ir.facts import InvalidProgram
from ...strategies.tracing.validate import trace
from ..errors import CannotRun
from ..report.write_up import write_up_known
from ..run.checker import Case, Checker
from ..run.pipelines import Pipeline
from ..store.finding import FindingFiles
from ..store.known_file import Known
from ..triage.bug import Bug
from .options import Options


class Reproduced(NamedTuple):
    case: Case
    mismatch: Mismatch
    pipeline: Pipeline


class KnownBugs:
    """A reproducer costs a compile, so it runs only when its entry would first change a program or explain one."""

    def __init__(self, options: Options, checker: Checker, lacking: set[str]) -> None:
        self._options, self._checker, self._lacking = options, checker, lacking
        self._known = {known.entry.bug.signature: known for known in options.relevant_known}
        self._reproduced: dict[str, Reproduced | None] = {}
        device = checker.launcher.build.device
        here = [known.entry for known in self._known.values() if known.entry.device in (None, device)]
        self.bugs = [entry.bug for entry in here]
        self.avoided = [entry.bug for entry in here if entry.avoid]
        # By an entry's name, for the reproducers that this worker or another has run.
        self.active: dict[str, bool] = {}

    def confirm(self, bug: Bug) -> bool:
        """False only for a known finding that is stale."""
        if bug.status != "known":
            return True
        name = self._known[bug.signature].entry.name
        return self.active[name] if name in self.active else self.reproduce(bug) is not None

    def reproduce(self, bug: Bug) -> Reproduced | None:
        if bug.signature not in self._reproduced:
            known = self._known[bug.signature]
            self._reproduced[bug.signature] = found = self._run(known)
            self.active[known.entry.name] = found is not None
        return self._reproduced[bug.signature]

    def write_up(self, bug: Bug) -> FindingFiles:
        if (shown := self.reproduce(bug)) is None:
            raise RuntimeError(f"the reproducer of {bug.signature} failed in one worker and passes in another")
        return write_up_known(self._checker, self._known[bug.signature].entry, *shown)

    def _run(self, known: Known) -> Reproduced | None:
        entry = known.entry
        try:
            held = features(entry.program, trace(entry.program))
        except InvalidProgram as error:
            raise CannotRun(f"{known.origin}: `witness` is not a valid program: {error}") from error
        for pipeline in self._options.pipelines if held.isdisjoint(self._lacking) else ():
            if config := entry.config_in(self._options.top(pipeline)):
                case = Case(entry.program, config)
                verdict = self._checker.check(case, with_jax=entry.stage == "eager")
                if mismatch := next((m for m in verdict.mismatches if entry.describes(m.symptom)), None):
                    return Reproduced(case, mismatch, pipeline)
        return None
