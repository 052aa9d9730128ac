"""Answers where the files and ops that a run aims at lie in this PyTorch."""

import pathlib

from . import compiler_parts
from .call_graph import CallGraph
from .messages import FileReply, LocateJob, LocateReply
from .source_lines import functions_in


def _file(path: str, wanted: set[int], graph: CallGraph) -> FileReply | str:
    try:
        functions, at_import = functions_in(pathlib.Path(path).read_bytes(), path)
    except (OSError, SyntaxError, ValueError) as error:
        return f"{type(error).__name__}: {error}"
    spans = [(function, range(function["first"], function["lines"][-1] + 1)) for function in functions]
    return FileReply(
        functions=[(each, graph.ops_for_lines(path, span)) for each, span in spans if not wanted.isdisjoint(span)],
        at_import=[line for line in at_import if line in wanted],
    )


def run_locate(job: LocateJob) -> LocateReply:
    graph = CallGraph()
    unknown = {name: compiler_parts.nearest_op(name) for name in job["ops"] if not compiler_parts.overloads(name)}
    return LocateReply(
        files={path: _file(path, set(lines), graph) for path, lines in job["locate"].items()},
        ops={name: graph.ops_for_op(name) for name in job["ops"]},
        unknown=unknown,
    )
