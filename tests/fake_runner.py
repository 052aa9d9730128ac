"""A compiler made of faults, for testing triage with nothing compiled."""

import itertools
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

from gradsift.harness.run.checker import Case
from gradsift.harness.run.pipelines import PIPELINES, bisection_order
from gradsift.harness.triage.runner import Runners
from gradsift.oracles.judge.verdict import Failure, Mismatch, Symptom, Verdict
from gradsift.strategies.ir.steps import calls

TOP = PIPELINES["cpp"]
WRONG_OUTPUT = Symptom("output")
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

    def shows(self, case, runner):
        backends, config = [each.backend for each in bisection_order(TOP)], case.config
        return (
            config.backend in backends[backends.index(self.backend) :]
            and (config.compiled_autograd or not self.compiled_autograd)
            and set(self.ops.split()) <= set(ops_of(case.program))
            and set(self.parts).isdisjoint(config.disabled)
            and self.when(case, runner)
        )


class FakeRunner:
    """Like Checker, it compiles a case once in each process."""

    def __init__(self, faults):
        self._faults, self._count = faults, itertools.count()
        self.compiles = 0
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
        if (key := repr(case)) not in self._verdicts:
            self._verdicts[key] = self._compile(case)
        return self._verdicts[key]

    def _compile(self, case):
        symptoms = [fault.symptom for fault in self._faults if fault.shows(case, self)]
        self.history.append(case)
        self.compiles += 1
        # The first failure ends the run.
        symptoms = [symptom for symptom in symptoms if symptom.is_failure][:1] or dict.fromkeys(symptoms)
        return Verdict([_mismatch(symptom) for symptom in symptoms], checked=True)


def _mismatch(symptom):
    failure = Failure(symptom.kind, "forward", symptom.detail, "", "") if symptom.is_failure else None
    return Mismatch(symptom, "compiled", 0, failure=failure)


def runners(*faults, baseline=None, **options):
    old = None if baseline is None else FakeRunner(baseline)
    return Runners(FakeRunner(faults), FakeRunner(faults), old, **options)
