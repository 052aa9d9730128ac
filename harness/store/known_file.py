"""Known-findings files: reading them, and adding a finding to one."""

import tomllib
from pathlib import Path
from typing import Any, Literal

import msgspec
import tomli_w

from ..errors import CannotRun
from ..run.pipelines import PIPELINES, pipeline_config
from ..triage.known import Entry, Reproducer
from .files import read_text, write_atomically
from .finding import Finding

# One file for each bug.
SHIPPED = Path(__file__).with_name("known")
# The first release wrote or read these keys. An entry's programs now say all that they said.
_IGNORED = ("patterns", "steer", "same_cause_as")


class _File(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1]
    known: list[dict[str, Any]] = []


class Known(msgspec.Struct, frozen=True):
    entry: Entry
    # The file and the entry, for messages.
    origin: str
    shipped: bool


def load(choice: str | None) -> list[Known]:
    """What `--known` asks for: the shipped entries, those with a user's on top, or none."""
    if choice == "none":
        return []
    paths = [*sorted(SHIPPED.glob("*.toml")), *([Path(choice)] if choice is not None else [])]
    return list({known.entry.name: known for path in paths for known in _parse(path, read_text(path))}.values())


def _tables(path: Path, text: str) -> list[dict[str, Any]]:
    try:
        document = tomllib.loads(text)
        if isinstance(document.get("format"), int) and document["format"] > 1:
            raise CannotRun(f"{path} has a format after 1, and needs a newer gradsift")
        return msgspec.convert(document, _File).known if document else []
    except RecursionError as error:
        raise CannotRun(f"{path}: it is nested too deeply") from error
    except (ValueError, msgspec.ValidationError) as error:
        # Python refuses an integer of thousands of digits with a plain ValueError.
        raise CannotRun(f"{path}: {error}") from error


def _parse(path: Path, text: str) -> list[Known]:
    entries: dict[str, Known] = {}
    for number, table in enumerate(_tables(path, text), 1):
        name = table.get("name")
        origin = f"{path}, entry {number}" + (f" ({name!r})" if isinstance(name, str) else "")
        try:
            entry = msgspec.convert({key: table[key] for key in table if key not in _IGNORED}, Entry)
        except msgspec.ValidationError as error:
            raise CannotRun(f"{origin}: {error}") from error
        if entry.name in entries:
            raise CannotRun(f"{origin}: an earlier entry has the same name")
        if mistake := next(filter(None, [*map(_mistake, entry.reproducers), _mistake_in_cure(entry.cure)]), None):
            raise CannotRun(f"{origin}: {mistake}")
        entries[entry.name] = Known(entry, origin, path.parent == SHIPPED)
    return list(entries.values())


def _mistake(reproducer: Reproducer) -> str | None:
    tops = [*PIPELINES.values(), pipeline_config("aot", "any_backend")]
    if not any(map(reproducer.config_in, tops)):
        needs = str(reproducer.needs_compiled_autograd).lower()
        return f"no pipeline has stage {reproducer.stage} with needs_compiled_autograd = {needs}"
    try:
        reproducer.program  # noqa: B018
    except (msgspec.MsgspecError, RecursionError) as error:
        return f"`witness` is not a program: {error}"
    return None


def _mistake_in_cure(source: str) -> str | None:
    try:
        compile(source, "cure", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return f"`cure` is not Python: {error}"
    return None


def accept(finding: Finding, path: Path, cure: str = "") -> bool:
    """Appends, so that the user's comments stay. False if the file has this finding already."""
    program = finding.require_program()
    if finding.unsettled:
        raise CannotRun(f"finding {finding.id} is unsettled, and fails no run as it is")
    if finding.status == "pending":
        raise CannotRun(f"finding {finding.id} is not yet shrunk; run `gradsift shrink` on it first")
    if finding.shows_from is None or finding.bug.unsteady:
        raise CannotRun(f"finding {finding.id} does not show by itself every time, so it has no reproducer to accept")
    text = read_text(path) if path.exists() else ""
    if earlier := [known.entry for known in _parse(path, text) if known.entry.signature == finding.signature]:
        if cure and cure != earlier[0].cure:
            raise CannotRun(f"{path} has finding {finding.id} already; edit its `cure` there, or delete it first")
        return False
    entry = Entry(
        name=finding.id,
        title=finding.title,
        kind=finding.kind,
        detail=finding.detail,
        stage=finding.shows_from,
        needs_compiled_autograd=finding.needs_compiled_autograd,
        errors=finding.errors,
        culprit=finding.culprit,
        signature=finding.signature,
        stored_program=program.to_json(),
        cure=cure,
    )
    text = f"{text.rstrip()}\n" + ("" if tomllib.loads(text) else "format = 1\n") + f"\n{_as_toml(entry)}"
    _parse(path, text)
    write_atomically(path, text.lstrip().encode())
    return True


def errors_line(errors: dict[str, float]) -> str:
    pairs = (tomli_w.dumps({name: error}).strip() for name, error in errors.items())
    return f"errors = {{ {', '.join(pairs)} }}\n" if errors else ""


def _as_toml(entry: Entry) -> str:
    fields = {"name": entry.name, **msgspec.to_builtins(entry)}
    plain = tomli_w.dumps({key: fields[key] for key in fields if key not in ("errors", "witness", "cure")})
    cure = tomli_w.dumps({"cure": entry.cure}, multiline_strings=True) if entry.cure else ""
    # No program holds a single quote, and so its JSON needs no escapes.
    return f"[[known]]\n{plain}{errors_line(entry.errors)}{cure}witness = '{entry.stored_program}'\n"
