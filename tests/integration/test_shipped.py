"""Each shipped known bug, on real PyTorch: it is what its file says, and it excuses nothing else."""

from dataclasses import replace

import pytest

from gradsift.harness.run.checker import Checker
from gradsift.harness.run.compiler_settings import lacking
from gradsift.harness.run.pipelines import PIPELINES
from gradsift.harness.store import known_file
from gradsift.harness.triage.bug import Bug
from gradsift.harness.triage.curing import Curing
from gradsift.harness.triage.evidence import errors_of
from gradsift.harness.triage.known import ACTIVE
from gradsift.harness.triage.known_bugs import KnownBugs
from gradsift.harness.triage.runner import Runners
from gradsift.harness.triage.uncured import Uncured

pytestmark = pytest.mark.slow

ENTRIES = {known.entry.name: known.entry for known in known_file.load(None) if known.entry.device != "cuda"}
TOPS = {name: PIPELINES[name] for name in ("triton", "triton_cpu", "cpp", "torchscript")}
# The release on which every cure is held to work. On others, those that do not fit drop out.
PINNED = "2.14."

# Second faults. They are applied as cures are, so only to compiled runs, and need no process of their own.
WRONG_GRADIENT = """
import torch

@wrap(torch.autograd, "_engine_run_backward")
def run_backward(original, outputs, cotangents, *args, **kwargs):
    return original(outputs, tuple(each if each is None else 0.75 * each for each in cotangents), *args, **kwargs)
"""
WRONG_RESULT = """
import torch

def spoil(results):
    for result in results if isinstance(results, (tuple, list)) else [results]:
        if isinstance(result, torch.Tensor) and result.is_floating_point() and result.numel():
            with torch.no_grad(), torch.autograd._unsafe_preserve_version_counter(result):
                result.detach()[(0,) * result.dim()] += 0.25
    return results

@wrap(torch._dynamo.eval_frame._TorchDynamoContext, "__call__")
def compile_model(original, self, function):
    compiled = original(self, function)
    is_model = getattr(function, "__name__", "") == "model"
    return (lambda *args: spoil(compiled(*args))) if is_model else compiled

wrap(torch.jit.ScriptFunction, "__call__")(lambda original, *args: spoil(original(*args)))
"""
OTHER_ERROR = """
import torch

def fail(*args, **kwargs):
    raise RuntimeError("a second fault")

patch(torch._dynamo.symbolic_convert.InstructionTranslator, "run", fail)
patch(torch.jit.ScriptFunction, "__call__", fail)
"""


class Planted:
    """A checker with a second fault beside whatever cures it is given."""

    def __init__(self, checker, fault):
        self._checker, self._fault, self.cures = checker, fault, {}

    def __getattr__(self, name):
        self._checker.cures = {**self.cures, f"fault{hash(self._fault)}": self._fault}
        return getattr(self._checker, name)


@pytest.fixture(scope="session")
def runners(launcher, checker):
    return Runners(checker, checker, Checker(launcher))


@pytest.fixture(scope="session")
def known(runners, launcher):
    return KnownBugs(ENTRIES.values(), runners, TOPS, lacking(launcher.build))


def among(known, entries):
    """With what has been run so far."""
    fewer = KnownBugs(entries, known._runners, TOPS, known._lacking)
    fewer.standings, fewer._shown = known.standings, known._shown
    return fewer


def excuses(runners, known, case, mismatch):
    """The names of the entries that would explain it, before a shrink or after one."""
    curing, uncured = Curing(runners, known, []), Uncured(runners.warm, known)
    cured = curing.of_any(case, mismatch)
    # Signatures would cost a shrink of each program. The unit tests cover their comparison.
    known.signatures = {each.stored_program: "" for entry in ENTRIES.values() for each in entry.reproducers}
    as_found = Bug("found", "new", mismatch.symptom, None, False, ())
    bugs = [
        uncured.by_site(case, mismatch.symptom, shrunk=True),
        uncured.by_piece(case, mismatch),
        uncured.by_minimal(case, as_found),
    ]
    return {entry.name for entry in cured} | {bug.signature.removeprefix("known | ") for bug in bugs if bug}


def outcome(verdict):
    return [(each.symptom, errors_of(verdict, each.symptom)) for each in verdict.mismatches]


def with_second_fault(runners, entry, shown):
    """The first fault that changes what the program does, which is of the entry's own kind if it can be."""
    # Where eager reads unwritten memory, no gradient is the right one to hold a second fault against.
    has_reference = entry.stage != "eager" or shown.reproducer.errors
    is_gradient = shown.mismatch.symptom.kind == "gradient"
    silent = [WRONG_GRADIENT, WRONG_RESULT] if is_gradient and has_reference else [WRONG_RESULT]
    for fault in [OTHER_ERROR] if shown.mismatch.failure else [*silent, WRONG_GRADIENT]:
        faulty = replace(runners, warm=Planted(runners.curable, fault), curable=Planted(runners.curable, fault))
        cures = {entry.name: entry.cure} if entry.cure else {}
        before, after = (each.with_cures(cures).warm.check(shown.case, with_jax=False) for each in (runners, faulty))
        if outcome(before) != outcome(after):
            return faulty
    raise AssertionError(f"no second fault shows in {entry.name}")


@pytest.mark.parametrize("name", ENTRIES)
def test_an_entry_explains_only_its_own_programs_and_no_second_fault_in_them(name, runners, known, launcher):
    entry = ENTRIES[name]
    if not (shown := known.shown(entry)):
        pytest.skip("this torch does not have the bug")
    standing = known.standing(entry)
    if launcher.build.torch.startswith(PINNED):
        assert (standing.active, standing.cure) == (True, ACTIVE if entry.cure else "")
    others = among(known, [other for other in ENTRIES.values() if other is not entry])
    for each in shown:
        assert not standing.active or excuses(runners, among(known, [entry]), each.case, each.mismatch) == {name}
        assert not excuses(runners, others, each.case, each.mismatch)

    first = shown[0]
    if first.case.config.backend is None:
        if first.mismatch.failure:
            # Nothing is compiled once eager has failed, so a second fault cannot show.
            return
        # Cures and these faults leave eager alone. tests/integration/test_known_bugs.py plants one there.
        on_aot = [each._replace(case=each.case._replace(config=PIPELINES["aot"])) for each in shown]
        first = next((each for each in on_aot if runners.warm.check(each.case, with_jax=False).checked), on_aot[0])
    faulty = with_second_fault(runners, entry, first)
    compiled = [each for each in faulty.warm.check(first.case, with_jax=False).mismatches if not each.symptom.in_eager]
    assert compiled and not excuses(faulty, KnownBugs([entry], faulty, TOPS), first.case, compiled[0])
    for checker in (runners.warm, runners.curable):
        checker.forget()
