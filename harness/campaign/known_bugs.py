"""Says which known findings are active: those whose witness fails on the torch under test."""

from typing import NamedTuple

from ...oracles.judge.verdict import Mismatch
from ...strategies.constructs.features import features
from ...strategies.ir.facts import InvalidProgram
from ...strategies.tracing.validate import trace
from ..errors import CannotRun
from ..run.checker import Case, Checker
from ..run.pipelines import Pipeline, config_for
from ..store.known_file import Known
from ..triage.bug import Bug
from .options import Options


class Testimony(NamedTuple):
    known: Known
    pipeline: Pipeline
    case: Case
    mismatch: Mismatch


class Witnesses:
    """Each costs a compile, so it runs only when its entry would first steer a program or excuse a mismatch."""

    def __init__(self, options: Options, checker: Checker, lacking: set[str]) -> None:
        self._pipelines, self._checker, self._lacking = options.pipelines, checker, lacking
        self._top = options.top
        self._known = {known.entry.bug.signature: known for known in options.relevant_known}
        self._testimony: dict[str, Testimony | None] = {}
        here = [
            known.entry for known in self._known.values() if known.entry.device in (None, checker.launcher.build.device)
        ]
        self.bugs = [entry.bug for entry in here]
        self.steered = [entry.bug for entry in here if entry.steer]
        # By an entry's name, for the witnesses that this worker or another has run.
        self.active: dict[str, bool] = {}

    def confirm(self, bug: Bug) -> bool:
        """False only for a known finding that is stale."""
        if bug.status != "known":
            return True
        name = self._known[bug.signature].entry.name
        return self.active[name] if name in self.active else self.testimony(bug) is not None

    def testimony(self, bug: Bug) -> Testimony | None:
        if bug.signature not in self._testimony:
            known = self._known[bug.signature]
            self._testimony[bug.signature] = found = self._run(known)
            self.active[known.entry.name] = found is not None
        return self._testimony[bug.signature]

    def _run(self, known: Known) -> Testimony | None:
        entry = known.entry
        try:
            held = features(entry.program, trace(entry.program))
        except InvalidProgram as error:
            raise CannotRun(f"{known.origin}: the witness is not a valid program: {error}") from error
        for pipeline in self._pipelines if held.isdisjoint(self._lacking) else ():
            if config := config_for(entry.stage, entry.needs_compiled_autograd, self._top(pipeline)):
                case = Case(entry.program, config)
                verdict = self._checker.check(case, with_jax=entry.stage == "eager")
                if mismatch := next((m for m in verdict.mismatches if entry.describes(m.symptom)), None):
                    return Testimony(known, pipeline, case, mismatch)
        return None
