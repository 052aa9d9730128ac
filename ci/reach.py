"""Writes docs/reach.md: how much of PyTorch's OpInfos, decompositions and lowerings programs reach, and what not."""

import contextlib
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
import torch._inductor.compile_fx
from torch._dispatch.python import enable_python_dispatcher
from torch._inductor import lowering
from torch.utils._python_dispatch import TorchDispatchMode

from gradsift.harness.run.checker import Case, Checker
from gradsift.harness.run.marks import Watch
from gradsift.harness.run.pipelines import BackendConfig
from gradsift.harness.run.processes import Launcher
from gradsift.harness.run.target import Target
from gradsift.oracles import to_python
from gradsift.strategies.constructs.registry import CONSTRUCTS
from gradsift.strategies.generate.schedule import scheduled_constructs
from gradsift.strategies.generate.seeded import generated_from
from gradsift.strategies.generate.swarm import Selection
from gradsift.strategies.generate.whole_program import generate_program
from gradsift.strategies.ir.facts import InvalidProgram
from gradsift.strategies.ops import FAMILIES
from gradsift.strategies.sources.mix import Mix
from gradsift.strategies.tables.adapting import Manner, adapted
from gradsift.strategies.tables.catalog import Entry, catalog
from gradsift.strategies.tables.survey import distinct_samples
from gradsift.strategies.tables.vetting import both_passes

PAGE = Path(__file__).parents[1] / "docs" / "reach.md"
MARK = "<!-- python ci/reach.py writes the rest of this page. -->\n"
PROGRAMS = 400
DECOMPOSITIONS = torch._inductor.compile_fx.select_decomp_table()
UNEXPLAINED = "No program has it"
Reasons = dict[str, list[str]]


def name_of(op: Any) -> str:
    """Inductor registers many a function under both an aten and a prims op of one name."""
    name = str(op.overloadpacket) if hasattr(op, "overloadpacket") else getattr(op, "__name__", str(op))
    plain = name.removeprefix("prims.")
    twins = (f"aten.{each}" for each in (plain, f"special_{plain}") if plain != name and hasattr(torch.ops.aten, each))
    return next(twins, name)


class Decomposing(TorchDispatchMode):
    """Notes each op, and those that its decomposition runs. The program goes on with eager's own result."""

    def __init__(self) -> None:
        super().__init__()
        self.decomposed, self.left, self._active = set[str](), set[str](), list[Any]()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._note(self._functional(op), args, kwargs or {})
        return op(*args, **(kwargs or {}))

    def _functional(self, op: Any) -> Any:
        packet = getattr(torch.ops.aten, op.overloadpacket.__name__.removesuffix("_"), None)
        return getattr(packet, op._overloadname, op) if op._schema.is_mutable else op

    def _note(self, op: Any, args: Any, kwargs: Any) -> None:
        result = NotImplemented
        if op in DECOMPOSITIONS and op not in self._active and not op._schema.is_mutable:
            self.decomposed.add(name_of(op))
            self._active.append(op)
            # Some decompositions work only on fake tensors. They have been reached all the same.
            with contextlib.suppress(Exception), self:
                result = DECOMPOSITIONS[op](*args, **kwargs)
            self._active.pop()
        if result is NotImplemented:
            self.left.add(name_of(op))


def why_not(entry: Entry) -> str | None:
    """None if some sample can stand in a program."""
    reasons = list(entry.reasons)
    for sample in entry.samples:
        try:
            adapted(entry, sample, Manner())
        except InvalidProgram as error:
            reasons.append(str(error).partition(":")[0])
        else:
            return None
    reason = reasons[-1] if reasons else "it has no samples"
    return reason[0].upper() + reason[1:]


def of_tables(entries: Iterable[Entry]) -> tuple[set[str], Reasons]:
    reached, first_reason = set(), {}
    for entry in entries:
        if reason := why_not(entry):
            first_reason.setdefault(entry.name, reason)
        else:
            reached.add(entry.name)
    reasons = defaultdict(list)
    for name in sorted(first_reason.keys() - reached):
        reasons[first_reason[name]].append(name)
    return reached, reasons


def run_everything(mode: Decomposing) -> None:
    def run(passes: Callable[[], object]) -> None:
        # A few constructs do not work under a dispatch mode.
        with contextlib.suppress(Exception), mode:
            passes()
        # A compiler traces with this on, which replaces some ops before the mode sees them.
        with contextlib.suppress(Exception), enable_python_dispatcher(), mode:
            passes()

    for entry in catalog().values():
        for place, call, _ in distinct_samples(entry):
            with contextlib.suppress(InvalidProgram):
                adapted(entry, entry.samples[place], Manner())
                run(lambda call=call: both_passes(call.invocation, call.numbers()))
    # These compile, or define what a process may have only once.
    without = ("opinfo", "cond", "custom_op", "effect", "dtensor", "jagged", "two_tensor")
    without += ("collective", "ddp", "fsdp", "flex_attention", "allow_in_graph")
    # These can crash under a dispatch mode, and are left to the compiled programs, which have a process of their own.
    without += ("transform", "hook")
    mix = Mix(0, Selection(exclude=without))
    for program in filter(None, (mix.at(index).program for index in range(PROGRAMS))):
        run(lambda program=program: exec(to_python(program), {}))


def compile_each_construct(mode: Decomposing) -> None:
    """Functionalization, passes and symbolic sizes put ops into a graph that no eager run shows."""
    missing = {f"decomposition:{op}": (mode.decomposed, op) for op in DECOMPOSITIONS}
    missing |= {f"lowering:{op}": (mode.left, op) for op in lowering.lowerings}
    missing = {part: (seen, op) for part, (seen, op) in missing.items() if name_of(op) not in seen}
    # Of the settings, only those for symbolic sizes change which ops there are.
    names = [name for name in scheduled_constructs(()) if not CONSTRUCTS[name].config or name in FAMILIES]
    with contextlib.closing(Launcher(Target(device="cpu"))) as launcher:
        checker = Checker(launcher)
        for name in names:
            selection = Selection(
                (name,), exclude=("large", "opinfo"), scheduled_constructs=tuple(CONSTRUCTS[name].companions)
            )
            if program := generated_from(generate_program(4, selection, percent_more=45, percent_rated=0), 0, name):
                for part in (
                    checker.probe(Case(program, BackendConfig("inductor", kernels="triton")), Watch([*missing])) or ()
                ):
                    seen, op = missing[str(part)]
                    seen.add(name_of(op))


def out_of_reach(ops: list[Any], is_lowering: bool) -> str | None:
    """Why a dense program's graph on a CPU is not expected to have these overloads, by what PyTorch says of them."""
    name = name_of(ops[0])
    overloads = [op for op in ops if isinstance(op, torch._ops.OpOverload)]

    def has_kernel(op: Any, *keys: str) -> bool:
        known = torch._C._dispatch_has_kernel(op.name())
        return known and any(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key) for key in keys)

    if not overloads or not name.startswith(("aten.", "prims.")):
        return "It is no aten or prims op: a higher-order op, a collective, or what a pass or quantization puts in"
    if "jagged" in name:
        return "It is for jagged tensors"
    functional = [op for op in overloads if not op._schema.is_mutable]
    if not functional:
        return "It writes in place, and functionalization has replaced it"
    if all(has_kernel(op, "CompositeImplicitAutograd") for op in functional):
        return "It is composite, and autograd has replaced it"
    if is_lowering and all(op in DECOMPOSITIONS for op in functional):
        return "It has a decomposition, which comes first unless that declines"
    if name.startswith("aten.") and not any(has_kernel(op, "CPU", *_ANY_DEVICE) for op in functional):
        return "It has no kernel for dense tensors on a CPU"
    return None


_ANY_DEVICE = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")


def of_compiler(table: Iterable[Any], reached: set[str], is_lowering: bool) -> tuple[set[str], Reasons, Reasons]:
    """What was reached, what could have been, and what could not."""
    by_name = defaultdict(list)
    for op in table:
        by_name[name_of(op)].append(op)
    counted, missed, impossible = set(), defaultdict(list), defaultdict(list)
    for name in sorted(by_name):
        short = name.removeprefix("aten.")
        if reason := out_of_reach(by_name[name], is_lowering):
            impossible[reason].append(short)
        elif name in reached:
            counted.add(name)
        elif any(torch.Tag.nondeterministic_seeded in getattr(op, "tags", ()) for op in by_name[name]):
            missed["It is random"].append(short)
        elif any(word in name for word in ("_int_mm", "pack_mm", "scaled_mm", "e8m0")):
            missed["It is for quantized models, whose weights have no gradient"].append(short)
        elif name.startswith("prims.inductor_") and any(word in name for word in ("seed", "rand")):
            missed["It is random"].append(short)
        else:
            missed[UNEXPLAINED].append(short)
    return counted, missed, impossible


def section(title: str, reasons: Reasons) -> str:
    rows = (
        f"| {why} | {len(names)} | {', '.join(f'`{x}`' for x in names)} |\n" for why, names in sorted(reasons.items())
    )
    return f"## {title}\n\n| Why | Count | Names |\n|---|---|---|\n{''.join(rows)}"


def main() -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    graded = [entry for entry in catalog().values() if entry.differentiable and entry.kind in ("real", "complex")]
    run_everything(mode := Decomposing())
    compile_each_construct(mode)
    lowerings = [
        op
        for op in lowering.lowerings
        if op not in lowering.fallbacks and not isinstance(op, torch._ops.OpOverloadPacket)
    ]
    kinds = {
        "Differentiable OpInfos": (*of_tables(graded), {}),
        "ModuleInfos": (*of_tables(entry for entry in catalog().values() if entry.kind == "module"), {}),
        "Decompositions": of_compiler(DECOMPOSITIONS, mode.decomposed, is_lowering=False),
        "Lowerings": of_compiler(lowerings, mode.left, is_lowering=True),
    }
    release = torch.__version__.partition("+")[0]
    table, sections = f"| On torch {release} | Reached | Counted | Share | In all |\n{'|---' * 5}|\n", []
    for kind, (reached, missed, impossible) in kinds.items():
        within = len(reached) + sum(map(len, missed.values()))
        in_all = within + sum(map(len, impossible.values()))
        table += f"| {kind} | {len(reached)} | {within} | {len(reached) / within:.0%} | {in_all} |\n"
        sections.append(section(f"{kind} that are not reached", missed))
        sections += [section(f"{kind} that are left out of the count", impossible)] if impossible else []
    PAGE.write_text(
        "\n".join([PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK, table, *sections]), encoding="utf-8"
    )
    print(table)


if __name__ == "__main__":
    main()
