"""Writes `repro.py` for a user's model, and runs it."""

import io
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch

from ....strategies.ir.text import function, indented, numbering, used_imports
from ...report.repro import CANNOT_RUN, SHOWS_IF, WATCH
from ...report.repro_body import COMPILED, NOTHING_COMPILED
from ..judging import Difference
from ..probing import Shown
from .executing import SEED
from .graph import IMPORTS, NAME, SAVED, Graph

DATA = "inputs.pt"
DATA_PATH = f'os.path.join(os.path.dirname(__file__), "{DATA}")'
_LIMIT_SECONDS = 900


@dataclass
class Parts:
    """What differs between the script of a graph and that of the user's own code."""

    imports: list[str]
    definitions: list[list[str]]
    set_up: list[str]
    # The call, which `model` makes.
    arguments: str
    # Expressions, by the names of results.
    cotangents: Mapping[str, str]
    # The expression for a tensor, given its name and whether its gradient is wanted.
    spell: Callable[[str, bool], str]
    data: dict[str, bytes] = field(default_factory=dict)
    # If the set-up defines `model`, what it compiles it with.
    compiler: str = ""


def of_graph(graph: Graph, shown: Shown, title: str) -> dict[str, bytes]:
    new_name, names = numbering(), {}
    saved = io.BytesIO()
    parts = Parts(
        IMPORTS,
        graph.model(),
        [*([f"{SAVED} = torch.load({DATA_PATH})"] if graph.saved else []), SEED, *graph.set_up()],
        ", ".join(graph.parameters),
        {graph.as_observed(root): name for root, name in graph.cotangents.items()},
        lambda name, for_gradient: graph.leaf_of(name) if for_gradient else name,
    )
    text = NAME.sub(
        lambda name: names.get(name[0]) or names.setdefault(name[0], new_name(name[0][0])), _body(parts, shown)
    )
    if graph.saved:
        torch.save(graph.saved, saved)
        parts.data[DATA] = saved.getvalue()
    return files_of(parts, shown, title, text)


def files_of(parts: Parts, shown: Shown, title: str, body: str = "") -> dict[str, bytes]:
    body, settings, kind = body or _body(parts, shown), shown.case.settings, shown.difference.symptom.kind
    modules = {"crash": "os, signal, subprocess, sys", "error": "os, sys, traceback"}.get(kind, "os, sys")
    head = [f"# {' '.join(title.split())}", f"import {modules}", "", *CANNOT_RUN.splitlines()]
    head += WATCH.format(shows=SHOWS_IF[kind]).splitlines() if kind == "crash" else []
    if settings.top.backend == "inductor":
        head.append('os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"')
    configs = dict.fromkeys(f"import torch.{path.partition('.config.')[0]}.config" for path in settings.config)
    head += ["import torch", *used_imports(parts.imports, body), *configs, *settings.config_lines()]
    if (dtype := shown.case.call.contexts.of(shown.case.call.variant).default_dtype) != torch.float32:
        head.append(f"torch.set_default_dtype({dtype})")
    return {"repro.py": "\n".join([*head, "", body, ""]).encode(errors="replace"), **parts.data}


def _body(parts: Parts, shown: Shown) -> str:
    run = function("run", [parts.compiler or "model"], _run(parts, shown))
    return "\n\n".join("\n".join(lines) for lines in (*parts.definitions, run, _ending(parts, shown)))


def _run(parts: Parts, shown: Shown) -> list[str]:
    call, place = shown.case.call, shown.difference.place
    forward = [f"output = {f'{parts.compiler}(model)' if parts.compiler else 'model'}({parts.arguments})"]
    if contexts := call.contexts.of(call.variant).around_forward():
        forward = [f"with {', '.join(contexts)}:", *indented(forward)]
    lines = [*parts.set_up, *forward]
    if place is None or place.after_backward:
        leaves = shown.case.judge.roots_without_history
        lines += [line.format(parts.spell(name, False)) for line, name in call.use.actions]
        roots, cotangents = [parts.spell(name, False) for name in parts.cotangents], list(parts.cotangents.values())
        roots = [
            f"{root}.clone()" if name in leaves else root for root, name in zip(roots, parts.cotangents, strict=True)
        ]
        if len(roots) == 1:
            lines.append(f"{roots[0]}.backward({cotangents[0]})")
        elif roots:
            lines.append(f"torch.autograd.backward([{', '.join(roots)}], [{', '.join(cotangents)}])")
    if place is None:
        return lines
    tensors = (parts.spell(name, ".grad" in place.template) for name in place.tensors)
    return [*lines, f"return {place.template.format(*tensors)}"]


def _ending(parts: Parts, shown: Shown) -> list[str]:
    settings, difference = shown.case.settings, shown.difference
    arguments = [] if parts.compiler else ["model"]
    eager = f"run({'lambda model: model' if parts.compiler else 'model'})"
    compiled = f"run(torch.compile({', '.join(filter(None, [*arguments, settings.arguments()]))}))"

    def compiling(line: str) -> list[str]:
        if not settings.top.compiled_autograd:
            return [line]
        return [
            f"with torch._dynamo.compiled_autograd._enable(torch.compile({settings.arguments('fullgraph')})):",
            f"    {line}",
        ]

    proof = f'assert {COMPILED}, "{NOTHING_COMPILED}"'
    if difference.symptom.kind == "crash":
        return [eager, *compiling(compiled), proof]
    if failure := difference.failure:
        ending = [f"    if {failure.fragment!r} not in traceback.format_exc():", "        raise"]
        ending += ['    sys.exit(f"expected: no error, as in eager\\nactual:   {type(error).__name__}: {error}")']
        return [eager, "try:", *indented(compiling(compiled)), "except Exception as error:", *ending, proof]
    if shown.case.judge.reference.overwrites and (difference.place is None or difference.place.after_backward):
        refusal = ["except RuntimeError as error:", '    if "inplace operation" not in str(error):', "        raise"]
        ending = [
            'print("expected: an error about an inplace operation, as in eager\\nactual:  ", actual)',
            "sys.exit(1)",
        ]
        return ["try:", *indented(compiling(f"actual = {compiled}")), *refusal, "    sys.exit(0)", *ending]
    return [
        f"expected = {eager}",
        *compiling(f"actual = {compiled}"),
        'print(f"expected (eager): {expected}\\nactual (compiled): {actual}")',
        f"if not {_agreement(difference)}:",
        '    sys.exit("they differ")' if difference.symptom.detail or difference.missing else f"    sys.exit({_SIZE})",
        proof,
    ]


_SIZE = 'f"they differ by up to {(actual - expected).abs().max():.3g}"'


def _agreement(difference: Difference) -> str:
    detail = difference.symptom.detail
    if detail:
        return f"actual.{detail} == expected.{detail}" if detail in ("shape", "dtype") else "actual == expected"
    if difference.missing:
        return "(actual is None or not actual.any())" if difference.missing == "eager" else "actual is not None"
    return f"torch.allclose(actual, expected, rtol=0, atol={difference.limit:g}, equal_nan=True)"


def shows_it(files: Mapping[str, bytes]) -> bool:
    with tempfile.TemporaryDirectory(prefix="gradsift-") as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        command = [sys.executable, str(Path(folder, "repro.py"))]
        try:
            run = subprocess.run(command, capture_output=True, cwd=folder, timeout=_LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            return False
    # Python's own exit code for a script that it cannot parse is 1 too.
    return run.returncode == 1 and not re.search(rb"^(Syntax|Indentation)Error", run.stderr, re.MULTILINE)
