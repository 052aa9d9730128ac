"""All that is known about a difference in a user's model, as plain data."""

from dataclasses import dataclass, field

from ..run.pipelines import Pipeline, Stage
from .judging import Difference, Row


@dataclass
class Diagnosis:
    # What was compiled, and which of its calls differs.
    subject: str
    occasion: str
    difference: Difference
    device: str
    pipeline: Pipeline
    backend: str | None
    needs_compiled_autograd: bool
    # As source: the call of `torch.compile`, and the config.
    settings: list[str]
    rows: list[Row] = field(default_factory=list)
    # False if it has not shown a second time.
    is_confirmed: bool = True
    stage: Stage | None = None
    stages: dict[str, str] = field(default_factory=dict)
    culprit: str | None = None
    module: str | None = None
    module_class: str = ""
    # The user's lines, as `path:number`, with their text.
    lines: dict[str, str] = field(default_factory=dict)
    # The known finding whose cure mends it.
    known_as: str | None = None
    known_title: str = ""
    upstream: str | None = None
    # Lines of Python with which the whole call was seen to agree with eager.
    workaround: list[str] = field(default_factory=list)
    # `repro.py`, which has been seen to show it, and its data.
    files: dict[str, bytes] = field(default_factory=dict)
    # The ops that are left, if it is a graph.
    steps: int = 0
    notes: list[str] = field(default_factory=list)
    fully_shrunk: bool = False
    # When the repro had been run.
    cpu_seconds_to_repro: float = 0

    @property
    def repro(self) -> str | None:
        return self.files["repro.py"].decode() if self.files else None
