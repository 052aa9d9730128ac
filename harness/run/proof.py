"""Proves with one plain program that a config really compiles here.

PyTorch has many switches that fall back to eager in silence, and a program that runs eagerly agrees with eager.
"""

from typing import NamedTuple

from ...oracles.judge.verdict import Verdict
from ...strategies.ir.program import Input, Program
from ...strategies.ir.steps import Call
from .checker import Case, Checker
from .pipelines import BackendConfig

PLAIN = Program(
    1,
    (Input("x1", (3, 4)), Input("w1", (4,), "parameter", seed=1)),
    (
        Call("mul", ("x1", "w1"), "t1"),
        Call("tanh", ("t1",), "t2"),
        Call("sum", ("t2",), "t3", {"dim": 0, "keepdim": False}),
    ),
    ("t3",),
)
# A graph that only this backend logs. `torch.compiler.set_stance` can put another in its place.
_OWN_GRAPH = {"aot_eager": "aot_forward", "aot_eager_decomp_partition": "aot_forward", "inductor": "kernels"}


class Proof(NamedTuple):
    # With no `gap` either, the compiler failed on the program. That is a bug, and the search will report it.
    holds: bool
    # What was left out in silence.
    gap: str | None = None


def prove(checker: Checker, config: BackendConfig) -> Proof:
    case = Case(PLAIN, config)
    verdict = checker.check(case, with_jax=False)
    if any(mismatch.failure for mismatch in verdict.mismatches):
        return Proof(False)
    gap = gap_in(checker, case, verdict)
    return Proof(gap is None, gap)


def gap_in(checker: Checker, case: Case, verdict: Verdict) -> str | None:
    """For a program so plain that every part of its config must have run."""
    config = case.config
    if reason := verdict.invalid or verdict.unsupported:
        return reason
    if not verdict.compiled:
        return "nothing was compiled"
    if not verdict.checked:
        return "no CUDA graph was replayed" if config.cudagraphs else "no gradient was compared"
    if config.compiled_autograd and not verdict.compiled_autograd:
        return "compiled autograd did not compile the backward"
    if config.own:
        return None
    if config.uses_triton and not verdict.triton_kernels:
        return "the backward launched no Triton kernel"
    graph = None if config.uses_triton else _OWN_GRAPH.get(config.backend or "")
    return (
        f"another backend ran in place of {config.backend}"
        if graph and graph not in dict(checker.graphs(case))
        else None
    )
