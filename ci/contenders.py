"""What the benchmark compares. Each runs in a process of its own, and leaves its first program out as a warm-up."""

import itertools
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

from gradsift.harness.campaign.options import Launchers, make_options
from gradsift.harness.run.pipelines import Pipeline
from gradsift.harness.run.processes import ONE_THREAD, ChildDied, ChildProcess, cpu_seconds
from gradsift.harness.under_test.messages import Job

PACKAGES = ("_dynamo", "_functorch", "_inductor")
_PATIENCE = 1200
_START_COVERAGE = """
import coverage, torch
folders = [f"{{torch.__path__[0]}}/{{name}}/*" for name in {packages}]
coverage.Coverage({file!r}, config_file=False, include=folders).start()
"""
_SAVE_COVERAGE = "import coverage\nmodel = coverage.Coverage.current().save()"


@dataclass
class Score:
    seconds: Counter[str] = field(default_factory=Counter)
    # Programs that got as far as a comparison of gradients. The floor compares nothing.
    checked: int | None = None
    # What gradsift had its process under test compile, for the others to do the same.
    jobs: list[Job] = field(default_factory=list)
    _phases: list[str] = field(default_factory=list)
    _last: float = 0

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """An inner phase's time is its own, but for that of triage."""
        self._book()
        self._phases.append("triage" if "triage" in self._phases else name)
        try:
            yield
        finally:
            self._book()
            self._phases.pop()

    def _book(self) -> None:
        before, self._last = self._last, cpu_seconds()
        if self._phases:
            self.seconds[self._phases[-1]] += self._last - before

    def timing(self, owner: type, method: str, name: Callable[..., str]) -> Any:
        plain = getattr(owner, method)

        def timed(*args: Any, **kwargs: Any) -> Any:
            with self.phase(name(*args)):
                return plain(*args, **kwargs)

        return mock.patch.object(owner, method, timed)


def gradsift(pipeline: Pipeline, seed: int, examples: int) -> Score:
    os.environ.update(ONE_THREAD)
    from gradsift.harness.campaign.worker import Worker
    from gradsift.harness.run.widening import check_widening
    from gradsift.strategies.generate.seeded import seeded_program

    options, score, sent, bugs = make_options(pipelines=[pipeline], device="cpu"), Score(checked=0), [], {}

    def kind_of_job(_: ChildProcess, job: Job, *__: object) -> str:
        if job.get("compile"):
            sent.append(job)
        return "JAX" if "function" in job else "compile" if job.get("compile") or "build" in job else "eager"

    with (
        closing(Launchers(options)) as launchers,
        score.timing(ChildProcess, "run", kind_of_job),
    ):
        worker, checked = Worker(options, launchers), 0
        for index in range(examples + 1):
            with score.phase("generate"):
                program = seeded_program(seed, index, worker.selection(pipeline))
            if program is None:
                continue
            sent.clear()
            with score.phase("judge"):
                checked += check_widening(worker.checker, worker.case_for(program, pipeline))[0].verdict.checked
            score.jobs += sent
            with score.phase("triage"):
                bugs |= worker.examine(program, pipeline, list(bugs.values()), set(bugs)).hits
            if index == 0:
                score.seconds, checked = Counter(), 0
    score.checked = checked
    return score


@contextmanager
def _bare_process(pipeline: Pipeline, preloads: list[str]) -> Iterator[Callable[[Job], None]]:
    with closing(Launchers(make_options(pipelines=[pipeline], device="cpu", preloads=preloads))) as launchers:
        process = ChildProcess[Job, Any](launchers.main.fork)

        def run(job: Job) -> None:
            with suppress(ChildDied):
                process.run({**job, "trials": job["trials"][:1]}, _PATIENCE)

        yield run


def floor(pipeline: Pipeline, jobs: list[Job], warm_ups: int = 1) -> Score:
    """It has the launcher's tuning of CPython, without which gradsift would look nearer to it than it is."""
    score = Score()
    with _bare_process(pipeline, []) as run:
        for job in jobs[:warm_ups]:
            run(job)
        with score.phase("compile"):
            for job in jobs[warm_ups:]:
                run(job)
    return score


def floor_of_sweep(pipeline: Pipeline, seed: int, first: int, end: int) -> float:
    """CPU seconds to compile and run those programs of the sweep once each. The ones before them warm it up."""
    from gradsift.harness.campaign.worker import Worker
    from gradsift.harness.run.checker import Compiled
    from gradsift.strategies.sweep.order import Order
    from gradsift.strategies.sweep.space import space_of

    options, jobs = make_options(pipelines=[pipeline], device="cpu"), list[Job]()

    def keep(job: Job, *_: object) -> Compiled:
        jobs.extend([job] if job["compile"] else [])
        return Compiled([])

    with closing(Launchers(options)) as launchers:
        worker = Worker(options, launchers)
        order = Order([space_of(worker.selection(pipeline))], 2, seed)
        programs = itertools.islice(filter(None, map(order.program, range(order.ends[-1]))), end)
        with mock.patch.object(worker.checker, "_run", keep):
            for case in (worker.case_for(program, pipeline) for program in programs):
                worker.checker.graphs(case)
    return floor(pipeline, [{**job, "graphs": False} for job in jobs], first).seconds.total()


def lines_covered(pipeline: Pipeline, jobs: list[Job]) -> Counter[str]:
    """By package, with what importing it runs."""
    import coverage

    with tempfile.TemporaryDirectory() as scratch:
        preload, file = Path(scratch, "cover.py"), str(Path(scratch, "lines"))
        preload.write_text(_START_COVERAGE.format(file=file, packages=PACKAGES))
        with _bare_process(pipeline, [str(preload)]) as run:
            for job in jobs:
                run(job)
                run({**job, "source": _SAVE_COVERAGE, "compile": None, "trials": []})
        data = coverage.CoverageData(file)
        data.read()
        lines: Counter[str] = Counter()
        for path in data.measured_files():
            lines[next(name for name in PACKAGES if f"/torch/{name}/" in path)] += len(data.lines(path) or ())
    return lines


def plain_loop(jobs: list[Job]) -> Score:
    """What a user would write instead: PyTorch's defaults, compiled autograd, and `assert_close` against eager."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(ONE_THREAD, TORCHINDUCTOR_CACHE_DIR=cache)
        score = Score()
        _plain_check(jobs[0])
        with score.phase("compile"):
            score.checked = sum(map(_plain_check, jobs[1:]))
    return score


def _plain_check(job: Job) -> bool:
    import torch

    from gradsift.harness.under_test.jobs import load, tensors_of

    module = load(job)

    def observe(model: Callable[..., Any]) -> list[Any]:
        phases = module.run(model, tensors_of(job["trials"][0], job), overwrite=False)
        return [value for seen in phases for value in seen.values() if isinstance(value, torch.Tensor)]

    torch._dynamo.reset()
    try:
        expected = observe(module.model)
        with torch._dynamo.compiled_autograd._enable(torch.compile):
            actual = observe(torch.compile(module.model))
    except Exception:
        return False
    # A mismatch is a verdict too.
    with suppress(AssertionError):
        torch.testing.assert_close(actual, expected)
    return True
