"""Compares blind drawing with drawing that favours what lately reached new compiler behaviour or findings.

Both search a PyTorch with the slowest planted faults in it. Each mismatch is then run on the unmodified one, which
tells its real bugs, and with each fault alone. Only the first check of each program counts towards the time.
"""

import itertools
import random
import tempfile
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import click
from msgspec.structs import replace
from planted import FAULTS

from gradsift.harness.bugs import Bug
from gradsift.harness.checker import Case, Checker
from gradsift.harness.folder import Folder
from gradsift.harness.options import Launchers, make_options
from gradsift.harness.processes import Launcher, cpu_seconds
from gradsift.harness.worker import Worker
from gradsift.oracles.verdict import Symptom
from gradsift.strategies.features import NAMES, features
from gradsift.strategies.seeded import seeded_program
from gradsift.strategies.validity import trace

# The others are mostly found in the first round, which has no feedback yet.
SLOWEST = """
    compiled_autograd_skips_hook decomposition_ignores_slope dynamo_drops_keyword dynamo_swaps_function_gradients
    partitioner_drops_backward_mutation partitioner_ignores_checkpoint pass_removes_abs triton_masked_value_lost
""".split()  # noqa: SIM905
ROUND = 15
_STEERED_SHARE = 0.8
_FAVOURED = 40
_FINDING_WORTH = 5
# Added to every cost, so that one lucky program does not win a round.
_PRIOR_SECONDS = 15
_WITH_COUNTERS = """
from gradsift_subject import jobs
from torch._dynamo.utils import counters

def run_job(job, plain=jobs.run_job):
    counters.clear()
    reply = plain(job)
    reply["parts"] += [f"{group}:{str(key)[:40]}" for group, keys in counters.items() for key in +keys]
    return reply

jobs.run_job = run_job
"""

Focus = tuple[str, ...]


@dataclass
class Profile:
    """The new behaviour that each feature and pair has reached for its CPU seconds. Both halve with every round."""

    gain: Counter[Focus] = field(default_factory=Counter)
    cost: Counter[Focus] = field(default_factory=Counter)
    seen: set[str] = field(default_factory=set)

    def learn(self, programs: list[tuple[set[str], dict[str, int], float]]) -> None:
        """From a round: the features, the behaviours with their worth, and the seconds of each program."""
        for key in self.cost:
            self.gain[key] /= 2
            self.cost[key] /= 2
        sharers = Counter(name for _, reached, _ in programs for name in reached)
        for held, reached, seconds in programs:
            names = [name for name in NAMES if name in held]
            pairs = itertools.combinations((name for name in names if not name.startswith("op:")), 2)
            gain = sum(worth / sharers[name] for name, worth in reached.items() if name not in self.seen)
            for key in (*zip(names), *pairs):
                self.gain[key] += gain
                self.cost[key] += seconds
        self.seen.update(sharers)

    def focus(self, chance: random.Random) -> Focus:
        rates = Counter({key: gain / (self.cost[key] + _PRIOR_SECONDS) for key, gain in self.gain.items() if gain})
        if not rates or chance.random() > _STEERED_SHARE:
            return ()
        return chance.choices(*zip(*rates.most_common(_FAVOURED), strict=True))[0]


def symptoms(checker: Checker, case: Case) -> set[Symptom]:
    return {mismatch.symptom for mismatch in checker.check(case).mismatches}


class Arena:
    def __init__(self, python: str | None, out: Path, stack: ExitStack) -> None:
        options = make_options(python=python)
        self.worker = Worker(options, stack.enter_context(closing(Launchers(options))))
        self._counting = Path(stack.enter_context(tempfile.TemporaryDirectory()), "counting.py")
        self._counting.write_text(_WITH_COUNTERS)
        self._alone = {name: Checker(stack.enter_context(closing(self.with_faults([name])))) for name in SLOWEST}
        self._folder, self._bugs = Folder(out), dict[str, Bug]()

    def with_faults(self, names: list[str]) -> Launcher:
        preloads = (str(self._counting), *(str(FAULTS[name]) for name in names))
        return Launcher(replace(self.worker.options.target, preloads=preloads))

    def explain(self, case: Case, seen: set[Symptom], faults: list[str]) -> tuple[list[str], list[str]]:
        """The real bugs that the case hits, and the first of the faults that shows in it."""
        real = symptoms(self.worker.checker, case)
        shown = (name for name in faults if seen - real and symptoms(self._alone[name], case) - real)
        known = {bug.signature for bug in self.worker.witnesses.bugs}
        outcome = self.worker.examine(case.program, "triton", list(self._bugs.values()), known)
        self._bugs |= outcome.hits
        for dossier in outcome.dossiers:
            self._folder.add(dossier)
        return list(outcome.hits), list(itertools.islice(shown, 1))


def search(arena: Arena, seed: int, seconds: float, steered: bool) -> list[object]:
    worker, profile, this_round = arena.worker, Profile(), []
    spent, index, detected, real = 0.0, 0, dict[str, float](), set[str]()
    while spent < seconds:
        hidden = [name for name in SLOWEST if name not in detected]
        with closing(arena.with_faults(hidden)) as launcher:
            checker, shown = Checker(launcher), []
            launcher.build  # noqa: B018
            while spent < seconds and not shown:
                if len(this_round) == ROUND:
                    profile.learn(this_round)
                    this_round = []
                index += 1
                focus = profile.focus(random.Random(f"{seed} {index}")) if steered else ()
                if (drawn := seeded_program(seed, index, replace(worker.selection("triton"), focus=focus))) is None:
                    continue
                case, start = worker.case_for(worker.steer(drawn), "triton"), cpu_seconds()
                seen, cost = symptoms(checker, case), cpu_seconds() - start
                spent += cost
                hits, shown = arena.explain(case, seen, hidden) if seen else ([], [])
                real.update(hits)
                detected |= dict.fromkeys(shown, spent)
                reached = dict.fromkeys(checker.parts(case), 1) | dict.fromkeys(hits, _FINDING_WORTH)
                this_round.append((features(case.program, trace(case.program)), reached, cost))
    profile.learn(this_round)
    mean = sum(detected.get(name, seconds) for name in SLOWEST) / len(SLOWEST)
    return [index, len(profile.seen - real), len(detected), f"{mean:.0f}", len(real)]


@click.command(help=__doc__)
@click.option("--seed", "seeds", type=int, multiple=True, default=(1, 2, 3, 4), show_default=True)
@click.option("--seconds", default=300, show_default=True, help="For each search. A missed fault counts as this.")
@click.option("--python", metavar="EXE")
@click.option("--out", type=click.Path(path_type=Path), default="gradsift-out", help="For the real findings.")
def main(seeds: tuple[int, ...], seconds: float, python: str | None, out: Path) -> None:
    click.echo("| Seed | Drawing | Programs | Behaviours | Faults | Mean CPU s to detect | Real findings |")
    click.echo("|---" * 7 + "|")
    with ExitStack() as stack:
        arena = Arena(python, out, stack)
        for seed, way in itertools.product(seeds, ("blind", "steered")):
            cells = [seed, way, *search(arena, seed, seconds, way == "steered")]
            click.echo(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()
