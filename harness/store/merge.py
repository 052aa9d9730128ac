"""Joins output folders, such as the shards of one night. To merge a folder again changes nothing."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ..errors import CannotRun
from . import exercised
from .finding import Finding
from .folder import Folder, write_json
from .summary import Summary
from .sweep import Size, Sweep, added_spaces, joined_space, joined_sweep

_NOT_ADDED = ("format", "seed", "generated", "space", "sweep", "covered")


def merge(sources: Sequence[Folder], out: Folder) -> None:
    """`out` may be among the sources, and its latest run then counts."""
    folders = [out, *sources]
    findings = [finding for folder in folders for finding in folder.findings.values()]
    settled = {(finding.id, finding.first_seen) for finding in findings if finding.status != "pending"}
    outdated = {f.signature for f in findings if f.status == "pending" and (f.id, f.first_seen) in settled}
    out.discard(outdated)
    copies: dict[str, list[tuple[Folder, Finding]]] = {}
    for folder in folders:
        for signature, finding in folder.findings.items():
            if signature not in outdated:
                copies.setdefault(signature, []).append((folder, finding))
    # Counted first, because `out` is among the folders, and is about to change.
    hits = {signature: _hits(alike) for signature, alike in copies.items()}
    signatures = [{finding.id: signature for signature, finding in f.findings.items()} for f in sources]
    for signature, alike in copies.items():
        _join(alike, hits[signature], out)
    latest: dict[str, Summary] = {}
    for folder, by_id in zip(sources, signatures, strict=True):
        ids = {old: out.findings[signature].id for old, signature in by_id.items() if signature in copies}
        for summary in folder.runs.values() if folder is not out else ():
            _copy(folder.run_place(summary), out.run_place(summary))
            out.runs[summary.run] = renamed = _with_ids(summary, ids)
            write_json(out.run_place(summary) / "summary.json", renamed)
        if folder.latest:
            latest[folder.latest.run] = _with_ids(folder.latest, ids)
    added = {run for summary in latest.values() for run in summary.merged}
    if latest:
        total = _total([summary for run, summary in latest.items() if run not in added])
        out.save(_agreeing_with_findings(total, sources, out))


def _agreeing_with_findings(total: Summary, sources: Sequence[Folder], out: Folder) -> Summary:
    # pytest stores findings, and no summary.
    of_pytest = [f for folder in sources if not (folder.runs or folder.latest) for f in folder.having("new")]
    new = {out.findings[finding.signature].id: 0.0 for finding in of_pytest} | total.new
    fixed = {finding.id for finding in out.findings.values() if finding.state == "fixed"}
    return replace(
        total,
        new={key: seconds for key, seconds in new.items() if key not in fixed},
        found_by={key: source for key, source in total.found_by.items() if key in new and key not in fixed},
        still_failing=[key for key in total.still_failing if key not in fixed and key not in new],
        fixed=[key for key in total.fixed if key in fixed],
        not_replayed={k: why for k, why in total.not_replayed.items() if k not in (*new, *total.still_failing, *fixed)},
    )


def _copy(source: Path, target: Path) -> None:
    def written_last(folder: str, _: object) -> list[str]:
        """The file that makes a folder count is written at once, after the rest."""
        return ["finding.json", "summary.json"] if Path(folder) == source else []

    try:
        shutil.copytree(source, target, dirs_exist_ok=True, ignore=written_last)
    except OSError as error:
        raise CannotRun(f"cannot copy {source} to {target}: {error}") from error


def _hits(alike: Sequence[tuple[Folder, Finding]]) -> int:
    """Shards that started from one folder share its runs, whose hits count once."""
    by_run: dict[str, int] = {}
    outside_runs = 0
    for folder, finding in alike:
        own = {run: summary.hits.get(finding.id, 0) for run, summary in folder.runs.items() if not summary.merged}
        by_run |= {run: max(hits, by_run.get(run, 0)) for run, hits in own.items()}
        outside_runs = max(outside_runs, finding.hits - sum(own.values()))
    return sum(by_run.values()) + outside_runs


def _join(alike: Sequence[tuple[Folder, Finding]], hits: int, out: Folder) -> None:
    findings = [finding for _, finding in alike]
    first = min(findings, key=lambda finding: finding.first_seen)
    # Of those last seen at one time, a copy that is fixed has been replayed since.
    last = max(findings, key=lambda f: (f.last_seen, f.state == "fixed", f.status == "known", f.reported))
    # What one run has shown to be a bug is not excused because another could not, or had a baseline with it.
    status = "new" if last.status != "known" and any(f.status == "new" for f in findings) else last.status

    def rank(finding: Finding) -> tuple[int, ...]:
        # The program of a copy that is fixed no longer shows the bug.
        unlike = (finding.state == "fixed") != (last.state == "fixed")
        return unlike, finding.status != status, not finding.fully_shrunk, finding.steps

    folder, best = min(alike, key=lambda pair: rank(pair[1]))
    joined = replace(
        best,
        id=out.findings[best.signature].id if best.signature in out.findings else out.free_id(first.id),
        first_seen=first.first_seen,
        last_seen=last.last_seen,
        state=last.state,
        reported=last.reported if last.status == status else best.reported,
        hits=hits,
        patterns=tuple(dict.fromkeys(pattern for finding in (best, *findings) for pattern in finding.patterns)),
    )
    if folder is not out:
        shutil.rmtree(out.place(joined) / "graphs", ignore_errors=True)
        _copy(folder.place(best), out.place(joined))
    out.update(joined)


def _with_ids(summary: Summary, ids: dict[str, str]) -> Summary:
    by_id = ("hits", "new", "found_by", "not_replayed")
    counts = {name: {ids.get(k, k): v for k, v in getattr(summary, name).items()} for name in by_id}
    lists = {name: [ids.get(k, k) for k in getattr(summary, name)] for name in ("still_failing", "fixed")}
    return replace(summary, **counts, **lists)


def _added(values: Sequence[object]) -> object:
    match values[0]:
        case bool():
            return all(values)
        case int() | float():
            return round(sum(values), 1)  # pyright: ignore[reportCallIssue, reportArgumentType]
        case dict():
            tables: Sequence[dict[str, object]] = values  # pyright: ignore[reportAssignmentType]
            keys = dict.fromkeys(key for table in tables for key in table)
            return {key: _added([table[key] for table in tables if key in table]) for key in keys}
        case list() | tuple():
            return type(values[0])(dict.fromkeys(item for value in values for item in value))  # pyright: ignore[reportGeneralTypeIssues]
    return values[0]


def _space(parts: list[Summary]) -> dict[str, Size]:
    alike: dict[object, list[tuple[Sweep, dict[str, Size]]]] = {}
    for part in parts:
        if part.sweep:
            tested = (part.sweep.fingerprint, part.pipelines, part.torch_git, part.device, part.backend)
            alike.setdefault(tested, []).append((part.sweep, part.space))
    return added_spaces([joined_space(shards) for shards in alike.values()])


def _total(parts: list[Summary]) -> Summary:
    parts.sort(key=lambda summary: summary.run)
    names = [field.name for field in msgspec.structs.fields(Summary) if field.name not in _NOT_ADDED]
    total = replace(parts[0], **{name: _added([getattr(part, name) for part in parts]) for name in names})
    runs = [run for part in parts for run in part.merged or [part.run]]
    return replace(
        total,
        run=f"{parts[-1].run.partition('-')[0]}-{hashlib.sha256(str(runs).encode()).hexdigest()[:6]}",
        merged=runs,
        unfinished=[],
        space=_space(parts),
        covered=exercised.joined(part.covered for part in parts),
        sweep=joined_sweep([part.sweep for part in parts if part.sweep]),
        torch=", ".join(dict.fromkeys(part.torch for part in parts)),
        new={key: min(part.new[key] for part in parts if key in part.new) for key in total.new},
    )
