"""Plants a relative error in one compiled gradient of generated programs, and prints how often the judge reports it.

python ci/sensitivity.py [--programs N] [--pipeline NAME]     exits 1 if a program with no error is reported
"""

import dataclasses
import itertools
import math
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing

import click
import numpy as np
import torch
from msgspec.structs import replace

from gradsift.harness.run.checker import Case, Checker, Compiled
from gradsift.harness.run.pipelines import PIPELINES
from gradsift.harness.run.processes import Launcher
from gradsift.harness.run.target import Target
from gradsift.harness.run.widening import check_widening
from gradsift.harness.under_test.messages import Job
from gradsift.oracles.judge.compare import numbers
from gradsift.oracles.judge.judge import Evidence, judge
from gradsift.oracles.judge.verdict import Run, Tensor, Verdict
from gradsift.oracles.render.caller import cotangent_name
from gradsift.strategies.generate.seeded import seeded_program
from gradsift.strategies.generate.swarm import RATED, Selection
from gradsift.strategies.ir.facts import Facts
from gradsift.strategies.ir.program import Program, Settings, count_steps
from gradsift.strategies.tracing.validate import is_valid

DTYPES = ["float64", "float32", "float16", "bfloat16", "autocast"]
# What the cotangents are multiplied by. Powers of two round nothing.
SIZES = {"large": 2.0**10, "small": 2.0**-20}
# Each with whether it is in every dtype, or only in the one measured.
ERRORS = [
    (0, True),
    (0.001, True),
    (0.01, True),
    (0.1, True),
    (0.001, False),
    (0.01, False),
    (0.1, False),
    (0.4, False),
]
_MAX_STEPS = 12


class Planting(Checker):
    """Compiles each program once, and then spoils a gradient of its results."""

    def __init__(self, launcher: Launcher, size: float) -> None:
        super().__init__(launcher)
        self._size, self._error, self._only_in = size, 0.0, None
        self._replies: dict[str, Compiled] = {}

    def _with_independent_check(self, evidence: Evidence, facts: Facts, confirms_eagers: bool = True) -> Verdict:
        """Eager is right, so there is no need to ask JAX whose fault a difference is."""
        return judge(evidence)

    def plant(self, error: float, only_in: Program | None) -> None:
        self.forget()
        self._error, self._only_in = error, only_in

    def _job(self, program: Program, facts: Facts) -> Job:
        job = super()._job(program, facts)
        for trial in job["trials"]:
            for name, (shape, values) in trial.items():
                if name.startswith(cotangent_name("")):
                    trial[name] = shape, [value * self._size for value in values]
        return job

    def _run(self, job: Job, cpu_limit: float, compiled: Program | None = None, worth: float = math.inf) -> Compiled:
        if (key := repr(job)) not in self._replies:
            self._replies[key] = super()._run(job, cpu_limit, compiled, worth)
        reply = self._replies[key]
        if compiled is None or self._only_in not in (None, compiled):
            return reply
        return dataclasses.replace(reply, runs=[_spoilt(run, self._error) for run in reply.runs])


def _spoilt(run: Run, error: float) -> Run:
    """The first gradient is off by the error, as nearly as its dtype allows."""
    gradients = [(name, value) for name, value in run.values.items() if name.endswith(".grad")]
    name, value = next((each for each in gradients if isinstance(each[1], Tensor)), ("", None))
    if not isinstance(value, Tensor):
        return run
    wrong = torch.tensor(value.array * (1 + error)).to(getattr(torch, value.dtype)).double().numpy()
    return Run({**run.values, name: Tensor(wrong, value.dtype)}, run.failure)


def in_dtype(program: Program, dtype: str) -> Program:
    if dtype == "autocast":
        return replace(program, dtype="float32", settings=Settings(flags=("autocast",)))
    return replace(program, dtype=dtype, settings=Settings())


def _plain_programs() -> Iterator[Program]:
    """Valid in every dtype, and without small integers, on which any error shows."""
    unusual = tuple(each.name for each in RATED if each.name != "autocast")
    for index in itertools.count():
        program = seeded_program(0, index, Selection(focus=("autocast",), exclude=unusual), max_steps=_MAX_STEPS)
        if program and not program.integers and all(is_valid(in_dtype(program, dtype)) for dtype in DTYPES):
            yield program


def _is_fit(checker: Planting, case: Case) -> bool:
    """PyTorch gets it right, and its first gradient is not zero, which no relative error would change."""
    checker.plant(0, None)
    if _outcome(checker, case) != "passed":
        return False
    checker.plant(1, None)
    return any(
        np.abs(numbers(mismatch.values["float64"])).max() > 1e-6 for mismatch in checker.check(case, False).mismatches
    )


def _outcome(checker: Planting, case: Case) -> str:
    checks = check_widening(checker, case, with_jax=False)
    if any(check.verdict.mismatches for check in checks):
        return "reported"
    return "passed" if checks[0].verdict.checked else "inconclusive"


@click.command(help=__doc__)
@click.option("--programs", default=20, show_default=True)
@click.option("--pipeline", default="aot", show_default=True, type=click.Choice(list(PIPELINES)))
def main(programs: int, pipeline: str) -> None:
    config = replace(PIPELINES[pipeline], compiled_autograd=False)
    counts: Counter[tuple[str, str, float, bool, str]] = Counter()
    steps: list[int] = []
    with closing(Launcher(Target(device="cpu"))) as launcher:
        checkers = {name: Planting(launcher, size) for name, size in SIZES.items()}
        fit = (
            each for each in _plain_programs() if _is_fit(checkers["large"], Case(in_dtype(each, "float64"), config))
        )
        for program in itertools.islice(fit, programs):
            steps.append(count_steps(program))
            for (size, checker), dtype, (error, everywhere) in itertools.product(checkers.items(), DTYPES, ERRORS):
                case = Case(in_dtype(program, dtype), config)
                checker.plant(error, None if everywhere else case.program)
                counts[dtype, size, error, everywhere, _outcome(checker, case)] += 1
    print(f"Of {programs} programs with a median of {np.median(steps):g} steps, those reported (and inconclusive):\n")
    heads = [f"{error * 100:g}%{'' if everywhere else ' only there'}" for error, everywhere in ERRORS]
    print(f"| Dtype | Gradients | {' | '.join(heads)} |\n{'|---' * (len(heads) + 2)}|")
    for dtype, size in itertools.product(DTYPES, SIZES):
        pairs = [[counts[dtype, size, *error, outcome] for outcome in ("reported", "inconclusive")] for error in ERRORS]
        cells = [f"{reported} ({unclear})" if unclear else str(reported) for reported, unclear in pairs]
        print(f"| {dtype} | {size} | {' | '.join(cells)} |")
    sys.exit(any(counts[dtype, size, 0, True, "reported"] for dtype in DTYPES for size in SIZES))


if __name__ == "__main__":
    main()
