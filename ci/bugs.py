"""Writes docs/bugs.md from the shipped known findings, by running each cause's reproducer on each PYTHON, oldest first.

A cause with no script in docs/repros gets one, which has been seen to show it on the newest release that has it.
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import click
from msgspec.structs import replace

from gradsift.harness.campaign.known_bugs import KnownBugs
from gradsift.harness.campaign.options import Launchers, make_options
from gradsift.harness.report.repro import first_that_shows, repro_of, variants
from gradsift.harness.run import emulation
from gradsift.harness.run.checker import Checker
from gradsift.harness.store import known_file

DOCS = Path(__file__).parents[1] / "docs"
ENTRIES = [each.entry for each in known_file.load(None) if each.entry.device != "cuda"]
CAUSES = [entry for entry in ENTRIES if not entry.same_cause_as]
SECTIONS = ("Wrong gradients", "Other silent differences", "Errors", "Limits that PyTorch states")

_INTRODUCTION = """\
# Bugs found

`python ci/bugs.py PYTHON...` writes this page from the shipped [known findings](known-findings.md): bugs of unmodified
PyTorch that show without a GPU. Each row is one cause, and links to a script that needs only torch, and for GPU code
[the emulation](repros/gpu_emulation.py) beside it. Of torch {tried}, a release is listed if
the row's program shows the same symptom there.

The grouping by cause and the match with an upstream report are model-labelled, from PyTorch's source and a search or
two in a stored copy of its tracker. No fix was applied to confirm a group. Search again before you file one.

| Causes | In all | On {newest} | Of those, no report found |
|---|---|---|---|
"""


def repro_path(entry: known_file.Entry) -> Path:
    return DOCS / "repros" / f"{entry.name}.py"


def section_of(entry: known_file.Entry) -> str:
    gradients, silent, errors, limits = SECTIONS
    if entry.stated_limit:
        return limits
    return errors if entry.bug.symptom.is_failure else gradients if entry.kind == "gradient" else silent


def showing_on(python: str) -> tuple[str, set[str]]:
    """The release, and the causes that show on it. Writes their missing scripts."""
    options, names = make_options(python=python, device="cpu", pipelines=["triton", "triton_cpu", "torchscript"]), set()
    with closing(Launchers(options)) as launchers:
        build, known_bugs = launchers.ready(), KnownBugs(options, Checker(launchers.main), launchers.lacking)
        for entry in CAUSES:
            if (shown := known_bugs.reproduce(entry.bug)) is None:
                continue
            names.add(entry.name)
            if not repro_path(entry).exists():
                plain = repro_of(entry.title, shown.case, shown.mismatch, replace(build, has_jax=False))
                if (working := first_that_shows(launchers.main, variants(plain))) is None:
                    raise click.ClickException(f"no script shows {entry.name} on torch {build.torch}")
                repro_path(entry).write_text(working.script(), encoding="utf-8")
    return build.torch.partition("+")[0], names


def row(entry: known_file.Entry, releases: dict[str, set[str]]) -> str:
    others = ", ".join(f"`{other.name}`" for other in ENTRIES if other.same_cause_as == entry.name)
    with_autograd = entry.needs_compiled_autograd and entry.stage != "compiled_autograd"
    cells = [
        f"[`{entry.name}`](repros/{entry.name}.py)",
        entry.title.replace("*", "\\*") + (f". Also {others}" if others else ""),
        f"{entry.stage} + compiled_autograd" if with_autograd else entry.stage,
        ", ".join(release for release, names in releases.items() if entry.name in names),
        f"[{entry.upstream.rpartition('/')[2]}]({entry.upstream})" if entry.upstream else "no report found",
    ]
    return f"| {' | '.join(cells)} |\n"


def page(releases: dict[str, set[str]]) -> Iterator[str]:
    newest = list(releases)[-1]
    sections = {name: [entry for entry in CAUSES if section_of(entry) == name] for name in SECTIONS}
    yield _INTRODUCTION.format(newest=newest, tried=", ".join(releases))
    for name, entries in sections.items():
        live = [entry for entry in entries if entry.name in releases[newest]]
        yield f"| {name} | {len(entries)} | {len(live)} | {sum(not entry.upstream for entry in live)} |\n"
    for name, entries in sections.items():
        yield f"\n## {name}\n\n| Repro | What goes wrong | Stage | Releases | Upstream |\n{'|---' * 5}|\n"
        yield from (row(entry, releases) for entry in sorted(entries, key=lambda e: e.name not in releases[newest]))


@click.command(help=__doc__)
@click.argument("pythons", nargs=-1, required=True, metavar="PYTHON...")
def main(pythons: tuple[str, ...]) -> None:
    (DOCS / "repros").mkdir(exist_ok=True)
    (DOCS / "repros" / emulation.FILE).write_text(emulation.source(), encoding="utf-8")
    newest_first = [showing_on(python) for python in reversed(pythons)]
    (DOCS / "bugs.md").write_text("".join(page(dict(reversed(newest_first)))), encoding="utf-8")


if __name__ == "__main__":
    main()
