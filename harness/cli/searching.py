"""Turns the flags of `fuzz` and `sweep` into a campaign, new or resumed, and its result into an exit code."""

import math
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from ..campaign.campaign import Campaign
from ..campaign.options import Options, make_options
from ..campaign.pool import worker_pool
from ..campaign.resume import resumed_options, run_to_resume
from ..errors import CannotRun
from ..report.console import Display
from ..store.folder import Folder, locked
from ..store.summary import Budget, Summary
from ..store.sweep import MAX_SIZE, Sweep

# It takes weeks on a large machine, so a nightly job seldom starts over.
_SIZE_BESIDE_FUZZ = 3


def fresh_unless(seed: int | None) -> int:
    return secrets.randbelow(10**9) if seed is None else seed


@dataclass(frozen=True)
class Search:
    # None if no bound was given.
    budget: Budget | None
    seed: int | None
    workers: int | None
    shard: tuple[int, int] | None
    ray: str | None
    resume: bool
    out: Path
    # The keywords of `make_options`.
    what: dict[str, Any]

    @classmethod
    def of(cls, max_time: float | None, max_examples: int | None, max_failures: int | None, **flags: Any) -> "Search":
        if max_time is not None and math.isnan(max_time):
            raise CannotRun("--max-time must be a number")
        budget = Budget(max_time if max_time != math.inf else None, max_examples, max_failures)
        own = {name: flags.pop(name) for name in ("seed", "workers", "shard", "ray", "resume", "out")}
        return cls(budget if max_time or max_examples or max_failures else None, **own, what=flags)

    def fuzz(self, with_sweep: bool, default_seconds: int) -> int:
        options = self._options(is_sweep=False)
        with locked(self.out) as folder:
            earlier = self._earlier(folder)
            budget = self.budget or (earlier.budget if earlier else Budget(default_seconds))
            sweep = earlier.sweep if earlier else None
            if self.shard and not (with_sweep or sweep):
                raise CannotRun(
                    "--shard divides a sweep, so it needs --with-sweep; shards of fuzz differ by their seeds"
                )
            if earlier and earlier.finished and not earlier.is_within(budget):
                earlier = _finished(earlier)
            if (with_sweep or sweep) and not (earlier and sweep):
                shard, shards = self.shard or ((sweep.shard, sweep.shards) if sweep else (1, 1))
                # With one seed, the shards of a night stop at about one place, from which all carry on.
                sweep = Sweep(size=_SIZE_BESIDE_FUZZ, shard=shard, shards=shards, alone=False)
                sweep = sweep.carried_on_from(_latest_sweep_beside_fuzz(folder))
            return self._run(
                options, budget, folder, earlier, earlier.seed if earlier else fresh_unless(self.seed), sweep
            )

    def sweep(self, size: int | None, default_size: int) -> int:
        if size is not None and not 1 <= size <= MAX_SIZE:
            raise CannotRun(f"--size is from 1 to {MAX_SIZE}, not {size}")
        options = self._options(is_sweep=True)
        if ops := options.request.ops:
            raise CannotRun(f"a sweep cannot tell which programs hold {ops[0]} before it runs them; use gradsift fuzz")
        with locked(self.out) as folder:
            earlier, budget, seed = self._earlier(folder), self.budget or Budget(), fresh_unless(self.seed)
            shard, shards = self.shard or (1, 1)
            sweep = Sweep(size=size or default_size, shard=shard, shards=shards, seed=seed)
            if earlier and (stored := earlier.sweep):
                if (size or stored.size) < stored.size:
                    raise CannotRun(f"the run to resume had --size {stored.size}; give that or more")
                if stored.complete and (size or stored.size) == stored.size:
                    earlier = _finished(earlier)
                    sweep = replace(sweep, size=stored.size, shard=stored.shard, shards=stored.shards)
                else:
                    sweep, budget = replace(stored, size=size or stored.size), earlier.extended_by(budget)
            return self._run(options, budget, folder, earlier, sweep.seed, sweep)

    def _options(self, is_sweep: bool) -> Options:
        """Before the folder is made, so that a mistake leaves none."""
        if not (earlier := self._earlier(Folder(self.out)) if self.resume else None):
            return make_options(**self.what)
        if earlier.is_sweep != is_sweep:
            raise CannotRun(f"the run to resume is one of `gradsift {'sweep' if earlier.is_sweep else 'fuzz'}`")
        if (sweep := earlier.sweep) and self.shard not in (None, (sweep.shard, sweep.shards)):
            raise CannotRun(
                f"the run to resume had --shard {sweep.shard}/{sweep.shards}; give the same, or leave out --resume"
            )
        return resumed_options(earlier, self.seed, self.what)

    def _earlier(self, folder: Folder) -> Summary | None:
        return run_to_resume(folder) if self.resume else None

    def _run(
        self, options: Options, budget: Budget, folder: Folder, earlier: Summary | None, seed: int, sweep: Sweep | None
    ) -> int:
        with worker_pool(self.ray, options, self.workers) as (spawn, workers), Display() as display:
            summary = Campaign(options, budget, seed, folder, display, earlier, sweep).run(workers, spawn)
        if summary.new:
            folder.mark_reported(summary.new)
            return 1
        if summary.doubts:
            raise CannotRun("; ".join(summary.doubts))
        return 0


def _finished(run: Summary) -> None:
    # To repeat its result would pass for a result of today's.
    click.echo(f"The run of {run.started} has finished, so this is a new one.")


def _latest_sweep_beside_fuzz(folder: Folder) -> Sweep | None:
    runs = [*filter(None, [folder.latest]), *(folder.runs[run] for run in sorted(folder.runs, reverse=True))]
    return next((run.sweep for run in runs if run.sweep and run.sweep.fingerprint and not run.is_sweep), None)
