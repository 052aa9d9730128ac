"""Writes docs/bugs.md from the shipped known findings, by running their programs on each PYTHON, oldest first.

A bug with no script in docs/repros gets one, which has been seen to show it on the newest release that has it.
A program with no `errors` gets them, if they are the same on every release that shows it.
"""

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import click
from msgspec.structs import replace

from gradsift.harness.campaign.options import Launchers, make_options
from gradsift.harness.campaign.worker import Worker
from gradsift.harness.report.context import settings_of
from gradsift.harness.report.repro import first_that_shows, repro_of, variants
from gradsift.harness.run import emulation
from gradsift.harness.run.checker import Case, Checker
from gradsift.harness.run.pipelines import PIPELINES
from gradsift.harness.run.processes import Launcher
from gradsift.harness.store import known_file
from gradsift.harness.triage.evidence import errors_of
from gradsift.harness.triage.known import ACTIVE, Entry
from gradsift.harness.triage.known_bugs import Shown
from gradsift.strategies.constructs.construct import Subclass
from gradsift.strategies.constructs.registry import actions

DOCS = Path(__file__).parents[1] / "docs"
ENTRIES = [each.entry for each in known_file.load(None) if each.entry.device != "cuda"]
SECTIONS = (
    "Wrong gradients under default settings",
    "Other silent differences under default settings",
    "Wrong gradients that need a setting",
    "Other silent differences that need a setting",
    "Errors",
    "Minor: TorchScript, the debug backend, rounded constants and lost safety checks",
    "Limits that PyTorch states or intends",
)
REGRESSION = " **A regression.**"
_FORWARDS = {"eager_forward": "not compiled", "traced_forward": "only traced"}
# ci/serious.py writes what lies between these.
SERIOUS = re.compile(r"<!-- ci/serious.py begins -->\n.*<!-- ci/serious.py ends -->\n", re.DOTALL)

_OPENING = """\
# Bugs found

Bugs of unmodified PyTorch that show without a GPU: first the ten most serious, and then [all of them](#all-causes).
To see whether one touches your own training, run [`gradsift check`](check.md) on it.

"""
_INTRODUCTION = """
## All causes

`python ci/bugs.py PYTHON...` writes these tables from the shipped [known findings](known-findings.md), the most
harmful first. Each row is one cause, and links to a script that needs only torch, and for GPU code [the
emulation](repros/gpu_emulation.py) beside it. Of torch {tried}, a release is listed if one of the row's programs
shows the same symptom there. A regression is one whose programs all pass on the oldest. "Needs" has the settings of
the program that needs the fewest, beyond the backend of its stage.

A cure is a short patch that makes those programs pass on the releases that its column lists. It names the faulty
function. It confirms that the programs have one cause, and a test holds that no other row's cure mends them.
PyTorch's own tests were not run on the cures. The grouping of the other rows, what is minor, and the match with an
upstream report are model-labelled, from PyTorch's source and a search or two in a stored copy of its tracker. Search
again before you file one.

| Causes | In all | Confirmed by a cure | On {newest} | Of those, no report found |
|---|---|---|---|---|
"""


@dataclass
class Release:
    name: str
    # The names of the entries that show on it, and of those whose cures are active.
    showing: set[str] = field(default_factory=set)
    cured: set[str] = field(default_factory=set)
    # Those whose programs all compile and agree with eager on it.
    passing: set[str] = field(default_factory=set)
    # By the stored form of each program that shows.
    errors: dict[str, dict[str, float]] = field(default_factory=dict)


def repro_path(entry: Entry) -> Path:
    return DOCS / "repros" / f"{entry.name}.py"


def cases_of(entry: Entry) -> list[Case]:
    configs = ((each, next(filter(None, map(each.config_in, PIPELINES.values())))) for each in entry.reproducers)
    return [Case(each.program, config) for each, config in configs]


def needs_of(entry: Entry) -> tuple[str, ...]:
    """What only makes eager and Inductor comparable, and the cache, which is on by default, are no needs."""

    def needs(case: Case) -> tuple[str, ...]:
        chosen = (each for each in settings_of(case) if not re.search("fallback_random|cache|limit|float16", each))
        subclasses = ["a tensor subclass"] if actions(case.program, Subclass) else []
        forwards = [
            f"a forward that is {how}" for flag, how in _FORWARDS.items() if flag in case.program.settings.flags
        ]
        return (
            *(each.rpartition("config.")[2].replace(" ", "") if "=" in each else each for each in chosen),
            *subclasses,
            *forwards,
        )

    return min(map(needs, cases_of(entry)), key=len)


def section_of(entry: Entry) -> str:
    gradients, silent, gradients_if_set, silent_if_set, errors, minor, limits = SECTIONS
    if entry.stated_limit or entry.minor == "intended":
        return limits
    if entry.minor or entry.stage == "torchscript":
        return minor
    if entry.bug.symptom.is_failure:
        return errors
    if needs_of(entry):
        return gradients_if_set if entry.kind == "gradient" else silent_if_set
    return gradients if entry.kind == "gradient" else silent


def write_script(launcher: Launcher, entry: Entry, shown: Shown) -> None:
    title, build = shown.reproducer.title, launcher.build
    plain = repro_of(title, shown.case, shown.mismatch, replace(build, has_jax=False))
    if (working := first_that_shows(launcher, variants(plain))) is None:
        raise click.ClickException(f"no script shows {entry.name} on torch {build.torch}")
    repro_path(entry).write_text(working.script(), encoding="utf-8")


def as_listed(release: str, entries: list[Entry]) -> Release:
    """What the page says of these entries today."""
    rows = (line.split(" | ") for line in (DOCS / "bugs.md").read_text(encoding="utf-8").splitlines())
    cells = {row[0].split("`")[1]: row for row in rows if row[0].startswith("| [`")}
    showing, cured = ({e.name for e in entries if release in cells[e.name][column]} for column in (-3, -2))
    passing = {e.name for e in entries if REGRESSION in cells[e.name][1]} - showing
    return Release(release, showing, cured, passing)


def tried_on(python: str, only: tuple[str, ...]) -> Release:
    """Also writes the missing scripts."""
    tried = [entry for entry in ENTRIES if entry.name in only or not only]
    options = make_options(python=python, device="cpu", pipelines=["triton", "triton_cpu", "cpp", "torchscript"])
    with closing(Launchers(options)) as launchers:
        release = as_listed(launchers.ready().torch.partition("+")[0], [e for e in ENTRIES if e not in tried])
        known, checker = Worker(options, launchers).known_bugs, Checker(launchers.main)
        for entry in tried:
            if not (shown := known.shown(entry)):
                verdicts = (checker.check(case, with_jax=entry.stage == "eager") for case in cases_of(entry))
                if all(each.checked and not each.mismatches for each in verdicts):
                    release.passing.add(entry.name)
                continue
            release.showing.add(entry.name)
            release.cured |= {entry.name} if known.standing(entry).cure == ACTIVE else set()
            for each in shown:
                release.errors[each.reproducer.stored_program] = errors_of(each.verdict, each.mismatch.symptom)
            if not repro_path(entry).exists():
                write_script(launchers.main, entry, shown[0])
    return release


def record_errors(entry: Entry, releases: list[Release]) -> None:
    path = known_file.SHIPPED / f"{entry.name}.toml"
    for each in (each for each in entry.reproducers if not (each.errors or each.symptom.is_failure)):
        seen = [release.errors[each.stored_program] for release in releases if each.stored_program in release.errors]
        if seen and all(errors == seen[0] for errors in seen):
            line = f"witness = '{each.stored_program}'"
            text = path.read_text(encoding="utf-8").replace(line, known_file.errors_line(seen[0]) + line)
            path.write_text(text, encoding="utf-8")


def row(entry: Entry, releases: list[Release]) -> str:
    cured = ", ".join(release.name for release in releases if entry.name in release.cured)
    reports = [f"[{entry.upstream.rpartition('/')[2]}]({entry.upstream})" if entry.upstream else "no report found"]
    reports += [f"related: [{each}](https://github.com/pytorch/pytorch/issues/{each})" for each in entry.related]
    remarks = (f" ({entry.minor})" if entry.minor else "") + ("." + REGRESSION) * (entry.name in releases[0].passing)
    cells = [
        f"[`{entry.name}`](repros/{entry.name}.py)",
        entry.title.replace("*", "\\*") + remarks,
        entry.stage,
        ", ".join(needs_of(entry)),
        ", ".join(release.name for release in releases if entry.name in release.showing),
        f"[{cured}](../harness/store/known/{entry.name}.toml)" if cured else "",
        "; ".join(reports),
    ]
    return f"| {' | '.join(cells)} |\n"


def page(releases: list[Release]) -> Iterator[str]:
    newest, section = releases[-1], {entry.name: section_of(entry) for entry in ENTRIES}
    sections = {name: [entry for entry in ENTRIES if section[entry.name] == name] for name in SECTIONS}
    yield _OPENING + "".join(SERIOUS.findall((DOCS / "bugs.md").read_text(encoding="utf-8")))
    yield _INTRODUCTION.format(newest=newest.name, tried=", ".join(release.name for release in releases))
    for name, entries in sections.items():
        cured, live = [entry for entry in entries if entry.cure], [e for e in entries if e.name in newest.showing]
        yield f"| {name} | {len(entries)} | {len(cured)} | {len(live)} | {sum(not e.upstream for e in live)} |\n"
    for name, entries in sections.items():
        yield f"\n### {name}\n\n"
        yield f"| Repro | What goes wrong | Stage | Needs | Releases | Cure | Upstream |\n{'|---' * 7}|\n"
        ranked = sorted(entries, key=lambda e: (e.name not in newest.showing, len(needs_of(e))))
        yield from (row(entry, releases) for entry in ranked)


@click.command(help=__doc__)
@click.argument("pythons", nargs=-1, required=True, metavar="PYTHON...")
@click.option("--only", multiple=True, metavar="NAME", help="Run only this entry, and keep the rows of the others.")
def main(pythons: tuple[str, ...], only: tuple[str, ...]) -> None:
    (DOCS / "repros").mkdir(exist_ok=True)
    (DOCS / "repros" / emulation.FILE).write_text(emulation.source(), encoding="utf-8")
    releases = [tried_on(python, only) for python in reversed(pythons)][::-1]
    for entry in ENTRIES:
        record_errors(entry, releases)
    (DOCS / "bugs.md").write_text("".join(page(releases)), encoding="utf-8")


if __name__ == "__main__":
    main()
