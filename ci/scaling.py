"""The benchmark's figures that are not a comparison: start-up, more workers, and longer programs."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from gradsift.harness.campaign.options import Launchers, make_options
from gradsift.harness.run.processes import ONE_THREAD
from gradsift.harness.store.folder import Folder
from gradsift.strategies.constructs.declared.regions.checkpoint import Checkpoint
from gradsift.strategies.ir.program import Input, Program
from gradsift.strategies.ir.steps import Call, Step


def _seconds_for(*args: str) -> float:
    start = time.monotonic()
    result = subprocess.run([Path(sys.executable).with_name("gradsift"), *args], capture_output=True, text=True)
    if result.returncode not in (0, 1):
        raise RuntimeError(result.stderr)
    return time.monotonic() - start


def help_seconds() -> float:
    return statistics.median(_seconds_for("--help") for _ in range(5))


def first_verdict_seconds(seed: int) -> float:
    """From the command's start to its exit, with empty caches."""
    with tempfile.TemporaryDirectory() as out:
        return _seconds_for("fuzz", f"--seed={seed}", "--max-examples=1", "--device=cpu", f"--out={out}")


def search_seconds(seed: int, examples: int, workers: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        budget = (f"--max-examples={examples}", f"--workers={workers}")
        _seconds_for("fuzz", f"--seed={seed}", "--pipeline=aot", "--device=cpu", *budget, f"--out={out}")
        summary = Folder(Path(out)).latest
        assert summary is not None
        return summary.search_seconds


def _repeated(times: int) -> Program:
    """Five steps each time: a product, a write through a view of it, and a checkpoint."""
    steps: list[Step] = []
    last = "x1"
    for first in range(1, 3 * times, 3):
        product, view, result = (f"t{first + offset}" for offset in range(3))
        steps += [
            Call("mul", (last, "w1"), product),
            Call("select", (product,), view, {"dim": 0, "at": 0}),
            Call("scale_", (view,), None, {"value": 2}),
            Checkpoint((Call("tanh", (product,), result),)),
        ]
        last = result
    return Program(1, (Input("x1", (2, 3)), Input("w1", (2, 3), "parameter", seed=1)), tuple(steps), (last,))


def harness_seconds(repeats: list[int]) -> list[float]:
    """The worker's own CPU seconds to judge a program of each length, JAX included."""
    os.environ.update(ONE_THREAD)
    from gradsift.harness.campaign.worker import Worker

    options, seconds = make_options(pipelines=["aot"], device="cpu"), []
    with closing(Launchers(options)) as launchers:
        worker = Worker(options, launchers)
        for times in (1, *repeats):
            start = time.process_time()
            outcome = worker.examine(_repeated(times), "aot", [], ())
            seconds.append(time.process_time() - start)
            if not {"checked", "jax_checked"} <= set(outcome.counted):
                raise RuntimeError(f"{5 * times} steps were not checked: {outcome.reasons}")
    return seconds[1:]
