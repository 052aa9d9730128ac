"""What a maintainer asks of a finding: its size, what it needs, and how it differs from a program that passes."""

import difflib
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ...oracles.judge.compare import difference_in_form, gap, numbers
from ...oracles.judge.verdict import Mismatch, Symptom, Tensor
from ...oracles.render.listing import model_and_caller
from ...strategies.ir.edits import tidy
from ...strategies.ir.program import Program, Settings, dtypes
from ...strategies.tracing.validate import trace
from ..minimize.passes import DETAIL, STRUCTURE, size, with_dtype
from ..minimize.reducer import valid
from ..run.checker import Case, Checker
from ..run.compiler_settings import set_up_for
from ..run.pipelines import BackendConfig

# The reducer has met most of them, so their verdicts are known. Any other costs a compile.
_MOST_TWINS, _MOST_CANDIDATES = 6, 60
_MOST_DIFF_LINES = 80
# The graphs in which a stage's mistake shows.
_GRAPHS = {"dynamo": ("dynamo",), "compiled_autograd": ("compiled_autograd",), "inductor": ("kernels",)}


def size_of_error(mismatch: Mismatch) -> str:
    """With all the digits of the element that differs most. Empty unless numbers differ."""
    values, symptom = mismatch.values, mismatch.symptom
    parties = ("float64", "jax" if "jax" in values else "plain") if symptom.in_eager else ("compiled", "eager")
    if symptom.detail or not all(party in values for party in parties):
        return ""
    wrong, right = (values[party] for party in parties)
    if wrong is None or right is None:
        return "None where there should be a gradient" if wrong is None else "a gradient where there should be None"
    if difference_in_form(wrong, right, dtypes=False) or not len(numbers(right)):
        return ""
    apart = np.where(np.isfinite(numbers(right)), gap(wrong, right), 0)
    worst, largest = int(apart.argmax()), np.nan_to_num(gap(None, right), posinf=0).max()
    index = [int(i) for i in np.unravel_index(worst, right.array.shape)] if isinstance(right, Tensor) else [worst]
    text = f"{float(numbers(wrong)[worst])!r} in place of {float(numbers(right)[worst])!r}" + f" at {index}" * bool(
        index
    )
    if not (np.isfinite(apart[worst]) and largest):
        return text
    return f"{text}: off by {apart[worst]:.3g}, or {100 * apart[worst] / largest:.3g}% of the largest element"


def settings_of(case: Case) -> tuple[str, ...]:
    """All that is not PyTorch's default. Shrinking has removed what the bug does not need."""
    set_up, program = set_up_for(*case), case.program
    needs = {
        "compiled autograd": set_up.compiled_autograd,
        "dynamic=True": set_up.dynamic,
        "fullgraph=True": set_up.fullgraph,
        'mode="reduce-overhead"': set_up.cudagraphs,
        "one of the autotuner's configs": set_up.autotune_choice,
        "autocast": "autocast" in program.settings.flags,
        **{f"torch.{path} = {value}": True for path, value in set_up.patches.items()},
        # The reducer prefers float64, which therefore says nothing.
        **dict.fromkeys(sorted(dtypes(program) - {"float64", "float32"}), True),
    }
    return tuple(name for name, holds in needs.items() if holds)


def shows_by_default(checker: Checker, case: Case, symptom: Symptom, top: BackendConfig) -> bool | None:
    """On the pipeline's backend, in float32 and with no setting. None if that cannot be tried."""
    plain = tidy(with_dtype(replace(case.program, settings=Settings()), "float32"))
    if not valid(plain) or symptom.in_eager or top.backend == "torchscript":
        return None
    default = Case(plain, replace(top, compiled_autograd=False, cudagraphs=False))
    if settings_of(default):
        return None
    verdict = checker.check(default, with_jax=False)
    if any(
        symptom.can_cause(each.symptom) or symptom.kind == each.symptom.kind == "error" for each in verdict.mismatches
    ):
        return True
    return None if verdict.mismatches or verdict.inconclusive or verdict.invalid or verdict.unsupported else False


class Twin(NamedTuple):
    """Each is a diff from the program that passes to the one that fails."""

    program: str
    graphs: str


def passing_twin(checker: Checker, case: Case, symptom: Symptom, graphs: list[tuple[str, str]]) -> Twin | None:
    """Of the programs one reduction away, the likest that compiles and passes."""
    own = _listing(case)
    twins = [Case(program, case.config) for program in itertools.islice(_neighbours(case.program), _MOST_CANDIDATES)]
    diffs = [(diff, twin) for twin in twins if (diff := _diff(_listing(twin), own, "program"))]
    for diff, twin in sorted(diffs, key=lambda each: _changed(each[0]))[:_MOST_TWINS]:
        verdict = checker.check(twin, with_jax=symptom.in_eager)
        if (verdict.checked or not case.config.backend) and not (verdict.mismatches or verdict.invalid):
            return Twin("\n".join(diff), _graph_diff(checker.graphs(twin), graphs, case.config) if graphs else "")
    return None


def _neighbours(program: Program) -> Iterator[Program]:
    seen, facts = set(), trace(program)
    for candidate in (tidy(each) for reduction in (*STRUCTURE, *DETAIL) for each in reduction(program, facts)):
        if (key := candidate.to_json()) not in seen and size(candidate) < size(program) and valid(candidate):
            yield candidate
        seen.add(key)


def _listing(case: Case) -> list[str]:
    lines = model_and_caller(case.program, trace(case.program)).splitlines()
    return [*(f"# {setting}" for setting in settings_of(case)), *(line[:160] for line in lines if line)]


def _diff(passing: list[str], failing: list[str], name: str) -> list[str]:
    return list(difflib.unified_diff(passing, failing, f"{name}, passes", f"{name}, fails", n=2, lineterm=""))


def _changed(diff: list[str]) -> int:
    return sum(line.startswith(("+", "-")) for line in diff)


def _graph_diff(passing: list[tuple[str, str]], failing: list[tuple[str, str]], config: BackendConfig) -> str:
    def code(graphs: list[tuple[str, str]], name: str) -> list[str]:
        lines = (line for kind, text in graphs if kind == name for line in text.splitlines())
        # Comments, frees and a kernel's metadata differ in any two graphs.
        kept = (line for line in lines if line.strip() and not re.match(r"\s*(#|\w+_meta=)", line))
        return [re.sub(r";  [\w =]+ = None$", "", line)[:200] for line in kept]

    names = _GRAPHS.get(config.stage, ("aot_forward", "aot_backward", "aot_inference"))
    lines = [line for name in names for line in _diff(code(passing, name), code(failing, name), name)]
    left_out = [f"... {len(lines) - _MOST_DIFF_LINES} more lines"] if len(lines) > _MOST_DIFF_LINES else []
    return "\n".join([*lines[:_MOST_DIFF_LINES], *left_out])
