"""The benchmark's figures that are not a comparison: whole commands, more workers, and longer programs."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil

from gradsift.harness.campaign.options import Launchers, make_options
from gradsift.harness.run.processes import ONE_THREAD
from gradsift.harness.store.folder import Folder
from gradsift.harness.store.summary import Summary
from gradsift.strategies.constructs.declared.regions.checkpoint import Checkpoint
from gradsift.strategies.ir.program import Input, Program
from gradsift.strategies.ir.steps import Call, Step

_COMMAND = Path(sys.executable).with_name("gradsift")


def _seconds_for(*args: str) -> float:
    start = time.monotonic()
    result = subprocess.run([_COMMAND, *args], capture_output=True, text=True)
    if result.returncode not in (0, 1):
        raise RuntimeError(result.stderr)
    return time.monotonic() - start


def help_seconds() -> float:
    return statistics.median(_seconds_for("--help") for _ in range(5))


class Sample(NamedTuple):
    """A running command, as its summary stood."""

    seconds: float
    summary: Summary
    # In megabytes, if they were asked for. The disk is that of the results and the temporary files.
    memory: float
    disk: float


def megabytes(pid: int | None = None) -> float:
    """Of all descendants, with the pages that they share counted once."""
    total = 0
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6


def _megabytes_in(folder: str) -> float:
    total = 0
    for path in (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names):
        with suppress(FileNotFoundError):
            total += os.stat(path).st_size
    return total / 1e6


def watch(verb: str, pipeline: str, seed: int, examples: int, with_sizes: bool = False) -> list[Sample]:
    """Runs the command on one worker. The first sample is at its first verdict, and the last at its last."""
    samples: list[Sample] = []
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        out, start = Path(scratch, "out"), time.monotonic()
        options = [f"--seed={seed}", f"--pipeline={pipeline}", f"--max-examples={examples}", f"--out={out}"]
        command = [_COMMAND, verb, *options, "--workers=1", "--device=cpu"]
        with subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, "TMPDIR": scratch}) as process:
            ended = False
            while not ended:
                time.sleep(5 if with_sizes else 1 if samples else 0.1)
                ended = process.poll() is not None
                with suppress(FileNotFoundError):
                    summary = msgspec.json.decode((out / "summary.json").read_bytes(), type=Summary)
                    if summary.programs > (samples[-1].summary.programs if samples else 0):
                        sizes = (megabytes(), _megabytes_in(scratch)) if with_sizes and not ended else (0, 0)
                        samples.append(Sample(time.monotonic() - start, summary, *sizes))
        if process.returncode not in (0, 1):
            log.seek(0)
            raise RuntimeError(log.read())
    return samples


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
