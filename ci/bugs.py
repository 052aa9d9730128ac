"""Writes docs/bugs.md from the shipped known findings, by running their programs on each PYTHON, oldest first.

A bug with no script in docs/repros gets one, which has been seen to show it on the newest release that has it.
A program with no `errors` gets them, if they are the same on every release that shows it.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import click
from msgspec.structs import replace

from gradsift.harness.campaign.options import Launchers, make_options
from gradsift.harness.campaign.worker import Worker
from gradsift.harness.report.repro import first_that_shows, repro_of, variants
from gradsift.harness.run import emulation
from gradsift.harness.run.processes import Launcher
from gradsift.harness.store import known_file
from gradsift.harness.triage.evidence import errors_of
from gradsift.harness.triage.known import ACTIVE, Entry
from gradsift.harness.triage.known_bugs import Shown

DOCS = Path(__file__).parents[1] / "docs"
ENTRIES = [each.entry for each in known_file.load(None) if each.entry.device != "cuda"]
SECTIONS = ("Wrong gradients", "Other silent differences", "Errors", "Limits that PyTorch states")

_INTRODUCTION = """\
# Bugs found

`python ci/bugs.py PYTHON...` writes this page from the shipped [known findings](known-findings.md): bugs of unmodified
PyTorch that show without a GPU. Each row is one cause, and links to a script that needs only torch, and for GPU code
[the emulation](repros/gpu_emulation.py) beside it. Of torch {tried}, a release is listed if
one of the row's programs shows the same symptom there.

A cure is a short patch that makes those programs pass on the releases that its column lists. It names the faulty
function, and confirms that the programs have one cause. PyTorch's own tests were not run on the cures. The grouping of
the other rows and the match with an upstream report are model-labelled, from PyTorch's source and a search or two in a
stored copy of its tracker. Search again before you file one.

| Causes | In all | With a cure | On {newest} | Of those, no report found |
|---|---|---|---|---|
"""


@dataclass
class Release:
    name: str
    # The names of the entries that show on it, and of those whose cures are active.
    showing: set[str] = field(default_factory=set)
    cured: set[str] = field(default_factory=set)
    # By the stored form of each program that shows.
    errors: dict[str, dict[str, float]] = field(default_factory=dict)


def repro_path(entry: Entry) -> Path:
    return DOCS / "repros" / f"{entry.name}.py"


def section_of(entry: Entry) -> str:
    gradients, silent, errors, limits = SECTIONS
    if entry.stated_limit:
        return limits
    return errors if entry.bug.symptom.is_failure else gradients if entry.kind == "gradient" else silent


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
    return Release(release, showing, cured)


def tried_on(python: str, only: tuple[str, ...]) -> Release:
    """Also writes the missing scripts."""
    tried = [entry for entry in ENTRIES if entry.name in only or not only]
    options = make_options(python=python, device="cpu", pipelines=["triton", "triton_cpu", "torchscript"])
    with closing(Launchers(options)) as launchers:
        release = as_listed(launchers.ready().torch.partition("+")[0], [e for e in ENTRIES if e not in tried])
        known = Worker(options, launchers).known_bugs
        for entry in tried:
            if not (shown := known.shown(entry)):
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
    with_autograd = entry.needs_compiled_autograd and entry.stage != "compiled_autograd"
    cured = ", ".join(release.name for release in releases if entry.name in release.cured)
    cells = [
        f"[`{entry.name}`](repros/{entry.name}.py)",
        entry.title.replace("*", "\\*"),
        f"{entry.stage} + compiled_autograd" if with_autograd else entry.stage,
        ", ".join(release.name for release in releases if entry.name in release.showing),
        f"[{cured}](../harness/store/known/{entry.name}.toml)" if cured else "",
        f"[{entry.upstream.rpartition('/')[2]}]({entry.upstream})" if entry.upstream else "no report found",
    ]
    return f"| {' | '.join(cells)} |\n"


def page(releases: list[Release]) -> Iterator[str]:
    newest = releases[-1]
    sections = {name: [entry for entry in ENTRIES if section_of(entry) == name] for name in SECTIONS}
    yield _INTRODUCTION.format(newest=newest.name, tried=", ".join(release.name for release in releases))
    for name, entries in sections.items():
        cured, live = [entry for entry in entries if entry.cure], [e for e in entries if e.name in newest.showing]
        yield f"| {name} | {len(entries)} | {len(cured)} | {len(live)} | {sum(not e.upstream for e in live)} |\n"
    for name, entries in sections.items():
        yield f"\n## {name}\n\n| Repro | What goes wrong | Stage | Releases | Cure | Upstream |\n{'|---' * 6}|\n"
        yield from (row(entry, releases) for entry in sorted(entries, key=lambda e: e.name not in newest.showing))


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
