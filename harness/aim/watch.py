"""What a worker looks out for in each program: the run's focus, backend, passes and lines to cover."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from ..run.checker import Case
from ..run.marks import Mark, Watch
from ..run.pipelines import BackendConfig
from ..run.processes import Launcher
from ..run.target import Build
from ..store.exercised import COVER
from ..under_test.messages import CHANGED_GRAPH
from .request import Request
from .sites import Aim, path_of

_BEFORE_INDUCTOR = ("torch/_dynamo/", "torch/_functorch/", "torch/_decomp/", "torch/_refs/", "torch/_inductor/decomp")


def names_to_count(focus: Sequence[str], request: Request, backend: str | None, build: Build) -> list[str]:
    """The keys of a summary's `exercised`."""
    graph_passes = [part for part in build.preloaded if part.startswith("pass:") and "fusion" not in part]
    return [
        *focus,
        *request.ops,
        *([f"backend:{backend}"] if backend else []),
        *build.preloaded,
        *(part + CHANGED_GRAPH for part in graph_passes),
        *([COVER] if request.cover else []),
    ]


def _by_file(marks: Collection[Mark]) -> dict[str, list[int]]:
    lines = defaultdict(list)
    for file, line in sorted(mark for mark in marks if isinstance(mark, tuple)):
        lines[file].append(line)
    return dict(lines)


class Watcher:
    def __init__(self, focus: Sequence[str], request: Request, aim: Aim, launcher: Launcher) -> None:
        self._names = names_to_count(focus, request, launcher.target.backend, launcher.build)
        self._goals = frozenset().union(*(site.goals for site in aim.sites))
        lines = _by_file(self._goals.union(*(site.nearby for site in aim.sites)))
        parts = [*request.ops, *(name for name in self._names if name.startswith(launcher.build.preloaded))]
        self.watch = Watch(parts, lines, {file: path_of(file, launcher) for file in lines})
        self._has_ops = bool(request.ops)
        self._credited: set[Mark] = set()

    def cheapest(self, case: Case) -> Case:
        """For a probe. What only Inductor brings about in those files is then left to the programs that are checked."""
        program, config = case
        needs_inductor = self._has_ops or not all(file.startswith(_BEFORE_INDUCTOR) for file in self.watch.lines)
        if config.backend != "inductor" or config.own or needs_inductor:
            return case
        return Case(program, BackendConfig("aot_eager_decomp_partition", config.compiled_autograd))

    def credit(self, marks: Collection[Mark]) -> tuple[list[str], dict[str, list[int]]]:
        """The names and the lines that a checked program with these marks has exercised."""
        self._credited.update(marks)
        lines = _by_file(self._goals.intersection(marks))
        return [name for name in self._names if name in marks or (name == COVER and lines)], lines

    def awaits_any(self, marks: Collection[Mark]) -> bool:
        """Whether there is a line to cover among them that no checked program has run."""
        return bool(_by_file(self._goals.intersection(marks) - self._credited))
