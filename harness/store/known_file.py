"""Known-findings files: reading them, and adding a finding to one."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import tomli_w
from msgspec import Meta

from ...oracles.judge.verdict import Kind, Symptom
from ...strategies.constructs.registry import CONSTRUCTS
from ...strategies.ir.program import Program
from ..errors import CannotRun
from ..minimize.patterns import TRAITS, Pattern
from ..run.pipelines import PIPELINES, BackendConfig, Stage, config_for, pipeline_config
from ..triage.bug import Bug
from .files import read_text, write_atomically
from .finding import Finding

SHIPPED = Path(__file__).with_name("known.toml")


class Entry(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    name: Annotated[str, Meta(min_length=1)]
    title: str = ""
    upstream: str = ""
    # The name of the entry that this is another symptom of.
    same_cause_as: str = ""
    # PyTorch says that it does not support this, so it is listed but not counted as a bug.
    stated_limit: bool = False
    kind: Kind
    # For a failure, a part of its detail is enough.
    detail: str = ""
    stage: Stage
    needs_compiled_autograd: bool = False
    # The only device on which it can show, if there is one.
    device: Literal["cpu", "cuda"] | None = None
    patterns: tuple[Pattern, ...] = ()
    culprit: str | None = None
    signature: str | None = None
    # Off for a bug that is much rarer than its pattern, where avoiding that would cost more than it saves.
    avoid: bool = msgspec.field(default=True, name="steer")
    reproducer: str = msgspec.field(name="witness")

    @property
    def program(self) -> Program:
        return Program.from_json(self.reproducer)

    @property
    def bug(self) -> Bug:
        name, symptom = self.signature or f"known | {self.name}", Symptom(self.kind, self.detail, self.stage == "eager")
        needs = self.needs_compiled_autograd
        return Bug(name, "known", symptom, self.stage, needs, self.patterns, self.culprit)

    def config_in(self, top: BackendConfig) -> BackendConfig | None:
        return config_for(self.stage, self.needs_compiled_autograd, top)

    def describes(self, symptom: Symptom) -> bool:
        detail_fits = self.detail in symptom.detail if symptom.is_failure else self.detail == symptom.detail
        return detail_fits and (symptom.kind, symptom.in_eager) == (self.kind, self.stage == "eager")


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
    paths = [SHIPPED, *([Path(choice)] if choice is not None else [])]
    return list({known.entry.name: known for path in paths for known in _parse(path, read_text(path))}.values())


def _parse(path: Path, text: str) -> list[Known]:
    try:
        document = tomllib.loads(text)
        if isinstance(document.get("format"), int) and document["format"] > 1:
            raise CannotRun(f"{path} has format {document['format']}, which needs a newer gradsift")
        tables = msgspec.convert(document, _File).known if document else []
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise CannotRun(f"{path}: {error}") from error
    entries: list[Known] = []
    for number, table in enumerate(tables, 1):
        origin = f"{path}, entry {number}" + (f" ({table['name']!r})" if "name" in table else "")
        try:
            entry = msgspec.convert(table, Entry)
        except msgspec.ValidationError as error:
            raise CannotRun(f"{origin}: {error}") from error
        if mistake := _mistake(entry, entries):
            raise CannotRun(f"{origin}: {mistake}")
        entries.append(Known(entry, origin, path == SHIPPED))
    return entries


def _mistake(entry: Entry, earlier: list[Known]) -> str | None:
    if any(known.entry.name == entry.name for known in earlier):
        return "an earlier entry has the same name"
    tops = [*PIPELINES.values(), pipeline_config("aot", "any_backend")]
    if not any(map(entry.config_in, tops)):
        needs = str(entry.needs_compiled_autograd).lower()
        return f"no pipeline has stage {entry.stage} with needs_compiled_autograd = {needs}"
    if not (entry.patterns or entry.culprit or entry.signature):
        return "it needs patterns, a culprit or a signature, or it would match every program"
    if not all(pattern and all(site.split() for site in pattern) for pattern in entry.patterns):
        return "a pattern is empty"
    for trait in (trait for pattern in entry.patterns for site in pattern for trait in site.split()):
        if trait not in TRAITS and not (trait.startswith("op:") and trait in CONSTRUCTS):
            guess = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(trait, TRAITS, 1))
            return f"there is no trait {trait!r}{guess}"
    try:
        entry.program  # noqa: B018
    except msgspec.MsgspecError as error:
        return f"`witness` is not a program: {error}"
    return None


def accept(finding: Finding, path: Path) -> bool:
    """Appends, so that the user's comments stay. False if the file has this finding already."""
    if finding.unsettled:
        raise CannotRun(f"finding {finding.id} is unsettled, and fails no run as it is")
    if finding.status == "pending":
        raise CannotRun(f"finding {finding.id} is not yet shrunk; run `gradsift shrink` on it first")
    if finding.shows_from is None or finding.bug.unsteady:
        raise CannotRun(f"finding {finding.id} does not show by itself every time, so it has no reproducer to accept")
    text = read_text(path) if path.exists() else ""
    if any(known.entry.signature == finding.signature for known in _parse(path, text)):
        return False
    entry = Entry(
        name=finding.id,
        title=finding.title,
        kind=finding.kind,
        detail=finding.detail,
        stage=finding.shows_from,
        needs_compiled_autograd=finding.needs_compiled_autograd,
        patterns=tuple(filter(None, finding.patterns)),
        culprit=finding.culprit,
        signature=finding.signature,
        reproducer="",
    )
    fields = {name: value for name, value in msgspec.to_builtins(entry).items() if name not in ("patterns", "witness")}
    # JSON's arrays of plain strings are TOML too, and no program holds a quote.
    patterns = msgspec.json.format(msgspec.json.encode(entry.patterns), indent=0).decode()
    table = f"[[known]]\n{tomli_w.dumps(fields)}patterns = {patterns}\nwitness = '{finding.program.to_json()}'\n"
    text = f"{text.rstrip()}\n" + ("" if tomllib.loads(text) else "format = 1\n") + f"\n{table}"
    _parse(path, text)
    write_atomically(path, text.lstrip().encode())
    return True
