"""Words for a finding: its title, and `report.md`, a draft of the issue that a person may file."""

import re

import numpy as np

from ...oracles.judge.verdict import Mismatch, Observed, Symptom, Tensor
from ...strategies.constructs.construct import Region
from ...strategies.constructs.registry import held_by
from ...strategies.ir.program import Program, dtypes
from ...strategies.ir.steps import calls
from ...strategies.ops import OPS
from ...strategies.tracing.validate import trace
from ..run import emulation
from ..store.finding import Finding
from ..triage.bug import Bug
from .repro import Repro

_WHO = {
    "eager": "Eager PyTorch",
    "dynamo": "Dynamo",
    "aot": "AOTAutograd",
    "decomposition": "A decomposition",
    "compiled_autograd": "Compiled autograd",
    "inductor": "Inductor",
    "cudagraphs": "Inductor with CUDA graphs",
    "torchscript": "TorchScript",
    "backend": "The custom backend",
}
_WHAT = {
    "gradient": "gives a wrong gradient",
    "output": "gives a wrong output",
    "state": "leaves wrong values in a tensor",
    "effect": "passes wrong values to a side effect",
    "error": "raises an error",
    "crash": "crashes the process",
    "hang": "hangs",
    "lost": "loses a side effect",
    "repeated": "repeats a side effect",
    "order": "reorders side effects",
    "shape": "gives a wrong shape",
    "dtype": "gives a wrong dtype",
    "requires_grad lost": "drops requires_grad",
    "requires_grad gained": "adds requires_grad",
    "gradient strides": "gives .grad the wrong strides",
    "strides": "gives an output other strides",
    "None-ness": "gives zeros where eager has None, or the reverse,",
    "saved tensor gained": "saves what a checkpoint should recompute",
    "input alias gained": "returns an alias of an input where eager returns a copy",
    "input alias lost": "returns a copy where eager returns an alias of an input",
    "output alias gained": "returns outputs that share memory where eager's do not",
    "output alias lost": "returns separate outputs where eager's share memory",
}
PARTIES = {"float64": "float64 baseline (eager)", "eager": "eager", "compiled": "compiled", "jax": "JAX, float64"}
PARTIES["plain"] = "eager without checkpoints"


def summary_of(stage: str | None, needs_compiled_autograd: bool, symptom: Symptom) -> str:
    who = _WHO.get(stage or "", "torch.compile")
    if needs_compiled_autograd and stage != "compiled_autograd":
        who += " with compiled autograd"
    return f"{who} {_WHAT.get(symptom.detail) or _WHAT.get(symptom.kind, 'differs from eager')}"


def title(bug: Bug, program: Program) -> str:
    return f"{summary_of(bug.stage, bug.needs_compiled_autograd, bug.symptom)} for {_ingredients(bug, program)}"


def _ingredients(bug: Bug, program: Program) -> str:
    traits = {trait for site in (bug.patterns[0] if bug.patterns else ()) for trait in site.split()}
    ops = [call.op for call in calls(program.steps) if f"op:{call.op}" in traits]
    constructs = [each for each in held_by(program, trace(program)) if each.phrase]
    named = (*program.schedule.actions, *program.settings.flags)
    phrases = {
        **{each.phrase: True for each in constructs if isinstance(each, Region)},
        **{trait.removeprefix("calls:"): True for trait in sorted(traits) if trait.startswith("calls:")},
        **{_EFFECTS.get(op, op): True for op in ops[:2]},
        "an in-place write": "write" in traits and not any(OPS[op].kind == "write" for op in ops),
        "a buffer update": "tally" in traits and not any(OPS[op].kind == "tally" for op in ops),
        "a random draw": "random" in traits and not ops,
        "a returned view": "is:view" in traits,
        "dynamic shapes": "dynamic" in traits,
        "one of the autotuner's configs": "autotune_choice" in traits,
        "a hook": "hook" in traits and not any(OPS[op].kind == "hook" for op in ops),
        **{each.phrase: True for each in constructs},
        **{name: name in traits for name in named if name not in [each.name for each in constructs]},
        **{dtype: dtype != "float64" for dtype in sorted(dtypes(program))},
    }
    return (
        " with ".join(filter(None, _split([phrase for phrase, holds in phrases.items() if holds]))) or "a plain model"
    )


_EFFECTS = {"record": "a side-effecting op", "record_ordered": "an ordered effectful op", "tally": "a buffer update"}


def _split(phrases: list[str]) -> tuple[str, str]:
    return "".join(phrases[:1]), " and ".join(phrases[1:])


def shown(value: Observed) -> str:
    if isinstance(value, Tensor):
        return " ".join(np.array2string(value.array, precision=10, separator=", ", threshold=24).split())
    return f"[{', '.join(shown(item) for item in value)}]" if isinstance(value, list) else str(value)  # pyright: ignore[reportArgumentType]


def values(mismatch: Mismatch) -> dict[str, str]:
    if mismatch.failure:
        return {"eager" if mismatch.symptom.in_eager else "compiled": mismatch.failure.site}
    return {party: shown(value) for party, value in mismatch.values.items()}


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def report(finding: Finding, repro: Repro, traceback: str | None) -> str:
    notes = (
        [f"This showed in {finding.reruns.shown} of {finding.reruns.of} fresh processes."] if finding.reruns.of else []
    )
    if finding.status == "pending":
        notes = ["This was seen once, and has not been run again or shrunk. Do not file it yet."]
    if finding.wrong_party != "compiled" and "jax" in finding.values:
        notes.append("Eager PyTorch disagrees with an independent JAX implementation.")
    if finding.unsettled:
        notes.append(f"Upstream has not ruled whether this is a bug: {finding.unsettled}.")
    if finding.needs_decompositions:
        notes.append("It shows only on a decomposed graph, though the decompositions are right when run eagerly.")
    notes.append(f"It {'needs' if finding.needs_compiled_autograd else 'does not need'} compiled autograd.")
    if finding.culprit:
        notes.append(f"It goes away when the compiler bisector switches off `{finding.culprit}`.")
    if finding.history:
        notes.append("It shows only after the earlier programs in the repro have run in the same process.")
    notes.append(f"It showed on {finding.ran_on}.")
    if finding.interpreted and finding.needs_triton:
        notes.append("No GPU was used, so it awaits confirmation on one.")
    if emulation.FILE in repro.files():
        notes.append(f"It runs as it is on a GPU. Without one it needs `{emulation.FILE}` beside it.")
    if finding.upstream:
        notes.append(f"Upstream: {finding.upstream}")
    build, width = repro.build, max(map(len, PARTIES.values()))
    compared = [f"{label:<{width}}  {finding.values[who]}" for who, label in PARTIES.items() if who in finding.values]
    environment = [
        f"torch {build.torch} ({build.torch_git})",
        f"triton {build.triton or 'not installed'}",
        f"Python {build.python} on {build.platform}",
        f"device {build.device}",
        *(f"{name}={value}" for name, value in finding.environment.items()),
    ]
    sections = [
        f"# {finding.title}",
        "### Describe the bug",
        " ".join(notes),
        fenced(repro.script(), "python"),
        f"Expected against actual, for `{finding.observed}`:" if finding.observed else "Expected no failure. Actual:",
        fenced("\n".join(compared)),
        "### Result at each stage",
        "\n".join(["| Backend | Result |", "|---|---|", *(f"| {k} | {v} |" for k, v in finding.stages.items())]),
        *(["### Error logs", fenced("\n".join(traceback.splitlines()[-60:]))] if traceback else []),
        "### Versions",
        fenced("\n".join(environment)),
        "Drafted by gradsift. Before filing, search for duplicates and add the output of "
        "`python -m torch.utils.collect_env`.",
    ]
    return "\n\n".join(sections) + "\n"
