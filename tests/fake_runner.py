"""A compiler made of faults, for testing triage with nothing compiled."""

import itertools
import pickle
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
from builders import chain

from gradsift.harness.run.checker import Case
from gradsift.harness.run.pipelines import PIPELINES, bisection_order
from gradsift.harness.run.widening import Check
from gradsift.harness.triage.known_bugs import KnownBugs
from gradsift.harness.triage.runner import Runners
from gradsift.harness.triage.triage import Rerun, Triage, Unexplained
from gradsift.oracles.judge.observations import Observation
from gradsift.oracles.judge.verdict import Failure, Mismatch, Symptom, Tensor, Verdict
from gradsift.strategies.ir.steps import calls

TOP = PIPELINES["cpp"]
WRONG_OUTPUT = Symptom("output")
MISFIT = "a cure for another release"
PARTS = ["joint_graph_passes:", "post_grad_passes:", "pre_grad_passes:"]


def ops_of(program):
    return [step.op for step in calls(program.steps)]


def error(message):
    return Symptom("error", f"RuntimeError: {message} in compiler.py:lower")


@dataclass(frozen=True)
class Fault:
    """It shows from `backend` up, in a program with all of `ops`, if `when(case, runner)` and no `parts` are off."""

    ops: str
    backend: str = "aot_eager"
    symptom: Symptom = WRONG_OUTPUT
    compiled_autograd: bool = False
    parts: tuple[str, ...] = ()
    when: Callable[[Case, "FakeRunner"], bool] = lambda *_: True
    # The source of the cure that mends it, and its relative error.
    cure: str | None = None
    error: float = 0.5

    def shows(self, case, runner):
        backends, config = [each.backend for each in bisection_order(TOP)], case.config
        return (
            (self.symptom.in_eager or config.backend in backends[backends.index(self.backend) :])
            and self.cure not in runner.cures.values()
            and (config.compiled_autograd or not self.compiled_autograd)
            and set(self.ops.split()) <= set(ops_of(case.program))
            and set(self.parts).isdisjoint(config.disabled)
            and self.when(case, runner)
        )


class FakeRunner:
    """Like Checker, it compiles a case once in each process."""

    def __init__(self, faults):
        self._faults, self._count = faults, itertools.count()
        self.compiles, self.cures, self.misfits = 0, {}, {}
        self.restart()

    def restart(self, history=()):
        self.process, self.history, self._verdicts = next(self._count), list(history), {}

    def impatient_if(self, symptom):
        return nullcontext()

    def parts(self, case):
        lowerings = [f"lowerings:{op}" for op in sorted(set(ops_of(case.program)))]
        return [*PARTS, *lowerings] if case.config.backend == "inductor" else []

    def shows(self, case, symptom):
        return self.check(case).showing(symptom)

    def check(self, case, with_jax=True):
        if (key := repr((case, self.cures))) not in self._verdicts:
            self._verdicts[key] = self._compile(case)
        return self._verdicts[key]

    def check_again(self, case):
        return self._compile(case)

    def _compile(self, case):
        faults = [fault for fault in self._faults if fault.shows(case, self)]
        self.history.append(case)
        self.compiles += 1
        self.misfits |= {name: "no such function" for name, source in self.cures.items() if source == MISFIT}
        # The first failure ends the run.
        symptoms = [fault.symptom for fault in faults if fault.symptom.is_failure][:1]
        symptoms = symptoms or dict.fromkeys(fault.symptom for fault in faults)
        errors = {symptom: sum(fault.error for fault in faults if fault.symptom == symptom) for symptom in symptoms}
        mismatches = [_mismatch(symptom, error) for symptom, error in errors.items()]
        return Verdict(mismatches, checked=not any(each.failure for each in mismatches), compiled=True)


def _mismatch(symptom, error):
    if symptom.is_failure:
        return Mismatch(symptom, "compiled", 0, failure=Failure(symptom.kind, "forward", symptom.detail, "", ""))
    right, wrong = (Tensor(np.array([number]), "float64") for number in (1, 1 - error))
    values = {"float64": wrong, "jax": right} if symptom.in_eager else {"eager": right, "compiled": wrong}
    observation = Observation(symptom.kind, symptom.kind, "forward" if symptom.kind == "output" else "backward", "", "")
    return Mismatch(symptom, "eager" if symptom.in_eager else "compiled", 0, observation, values=values)


def runners(*faults, baseline=None):
    old = None if baseline is None else FakeRunner(baseline)
    return Runners(FakeRunner(faults), FakeRunner(faults), FakeRunner(faults), old)


def triage(tools, entries=()):
    return Triage(tools, KnownBugs(entries, tools, {"cpp": TOP}))


def case(*ops, **fields):
    return Case(chain(*ops, shape=(2,), integers=True, **fields), TOP)


def recognize(tools, faults, start, bugs=(), history=(), entries=()):
    checker = FakeRunner(faults)
    checker.restart(history)
    return list(triage(tools, entries).recognize([Check(start, checker.check(start), history)], bugs))


def explain(faults, start, bugs=(), history=(), entries=(), **options):
    """Each unexplained mismatch goes through pickle to runners that have seen nothing, as on another worker."""
    found = recognize(runners(*faults, **options), faults, start, bugs, history, entries)
    while found and isinstance(found[-1], Unexplained):
        unexplained = pickle.loads(pickle.dumps(found.pop()))
        found += triage(runners(*faults, **options), entries).minimize(unexplained)
    return [each for each in found if not isinstance(each, Rerun)]


def minimal(result):
    return ops_of(result.shrunk.case.program)
