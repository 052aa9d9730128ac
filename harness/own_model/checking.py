"""Finds out how a user's model can be judged, compiles it, and bisects to the stage at fault if it differs."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from msgspec.structs import replace

from ...oracles.judge.compare import DOUBT, TOLERANCE
from ...oracles.judge.verdict import Symptom
from ...strategies.constructs.registry import CONSTRUCTS
from ..errors import ModelMismatch
from ..report.issue import summary_of
from ..run.compiler_settings import set_up_with
from ..run.failures import stated_limit
from ..run.pipelines import BackendConfig, bisection_order, pipeline_config
from ..under_test import torch_internals
from .copying import state_of
from .judging import Difference, Judge
from .running import Backward, Call, forward, observe
from .settling import Passed, still_in_doubt

_MAX_RESULTS_ALONE = 4


class _VariantFailed(Exception):
    """The compiler refuses a variant of the call, which is no fault of what the user runs."""


class _Survey(torch_internals.DispatchMode):
    # The coarsest dtype that any op rounds to, casts and autocast included.
    precision = "float64"
    # Whether the backward pass runs some of the forward again, as a checkpoint does.
    recomputes = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.recomputes |= torch_internals.in_backward() and torch.is_grad_enabled()
        result = op(*args, **(kwargs or {}))
        for tensor in torch_internals.flatten_with_names(result, "").values():
            name = str(tensor.dtype.to_real()).removeprefix("torch.")
            self.precision = max(self.precision, name, key=lambda each: TOLERANCE.get(each, 0))
        return result


def _leaves(roots: Iterable[torch.Tensor]) -> dict[int, torch.Tensor]:
    nodes, queue = set(), [root.grad_fn for root in roots]
    found = {}
    while queue:
        if (node := queue.pop()) is not None and node not in nodes:
            nodes.add(node)
            queue += [following for following, _ in node.next_functions]
            if (leaf := getattr(node, "variable", None)) is not None:
                found[id(leaf)] = leaf
    return found


def _judges(call: Call) -> list[Judge]:
    (roots, is_random), (again, _) = forward(call), forward(call)
    if not roots:
        raise ValueError("nothing that the model returns requires a gradient; set requires_grad on an input")
    both = _leaves(again.values())
    call = dataclasses.replace(call, reached=[leaf for key, leaf in _leaves(roots.values()).items() if key in both])
    survey = _Survey()
    observe(call, Backward(), mode=survey)
    # In float64 it would get other random numbers.
    widens = not is_random and survey.precision != "float64"
    try:
        if widens:
            observe(call.in_dtype(torch.float64), Backward())
    except Exception as error:
        if call.is_as_given:
            reason = f"the model does not run in float64: {error}"
            warnings.warn(f"eager is the only reference, because {reason}", stacklevel=4)
        widens = False
    alone = [Backward(only=name) for name in list(roots)[:_MAX_RESULTS_ALONE]] if len(roots) > 1 else []
    judges = [
        Judge(call, backward, survey.precision, widens, survey.recomputes)
        for backward in (Backward(), Backward(transposed=True), *alone)
    ]
    if unsteady := judges[0].unsteady():
        raise ValueError(
            f"two eager runs differ in {unsteady}; if the model keeps state, pass the nn.Module that holds it"
        )
    return judges


def _counting(compiler: Callable[..., Any], graphs: list[int], model: Any) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        before = torch_internals.activity()["graphs"]
        result = compiler(model)(*args, **kwargs)
        graphs.append(torch_internals.activity()["graphs"] - before)
        return result

    return run


def _differences(judges: Sequence[Judge], config: BackendConfig, graphs: list[int]) -> list[Difference]:
    """Adds to `graphs` how many each forward compiled."""
    # The model may hold either, and without their settings Inductor differs from eager by design.
    set_up = set_up_with([CONSTRUCTS["random"], CONSTRUCTS["cast"]], config).source()
    found: list[Difference] = []
    for judge in judges:
        # Compiled afresh, or a difference might come of the calls before, and not show in the bisection.
        with torch_internals.compiling(set_up, {}) as compiler:
            try:
                compiled = observe(judge.call, judge.backward, functools.partial(_counting, compiler, graphs))
            except Exception as error:
                if not judge.call.is_as_given:
                    raise _VariantFailed from error
                if limit := stated_limit(str(error)):
                    raise ValueError(f"PyTorch does not support this model: {limit}") from error
                lines = f"{type(error).__name__}: {error}".splitlines()[:8]
                return [*found, Difference(judge, "the run", Symptom("error"), lines)]
        found += judge.differences(compiled)
        if any(not difference.symptom.unsettled for difference in found):
            break
    return found


def _top(call: Call, pipeline: str | None, backend: str | None) -> BackendConfig:
    tensors = torch_internals.flatten_with_names((call.args, call.kwargs), "") | state_of(call.model)
    inductor = "triton" if any(tensor.is_cuda for tensor in tensors.values()) else "cpp"
    if pipeline not in (None, "aot", inductor):
        raise ValueError(f"on these inputs the pipeline is aot or {inductor}, not {pipeline!r}")
    if backend and backend not in torch.compiler.list_backends(exclude_tags=()):
        raise ValueError(f"no backend is registered as {backend!r}")
    if (pipeline or inductor) == "cpp":
        # Its absence would pass for an error of Inductor's.
        torch_internals.cpp_compiler()
    return pipeline_config(pipeline or inductor, backend)


def _check_on(top: BackendConfig, judges: Sequence[Judge], graphs: list[int]) -> None:
    __tracebackhide__ = True
    found = _differences(judges, top, graphs)
    for question, name in {d.symptom.unsettled: d.name for d in found if d.symptom.unsettled}.items():
        warnings.warn(f"{name} differs in a way that upstream has not ruled on: {question}", stacklevel=5)
    if not (wrong := [difference for difference in found if not difference.symptom.unsettled]):
        return
    first, configs = wrong[0], bisection_order(top)

    def shows(config: BackendConfig) -> bool:
        again = _differences([first.judge], config, [])
        return any(other.name == first.name and other.symptom == first.symptom for other in again)

    config = next(filter(shows, configs[:-1]), top)
    summary = summary_of(config.stage, config.compiled_autograd, first.symptom)
    headline = f"{summary}: {first.name}, with {first.judge.backward}{first.judge.call.variant}"
    stages = [f"{lower.label}: absent" for lower in configs[: configs.index(config)]]
    message = "\n  ".join([headline, *first.lines, *stages, f"{config.label}: shows it"])
    raise ModelMismatch(message, first.symptom.kind, config.stage, config.compiled_autograd)


def _check(tops: Sequence[BackendConfig], judges: Sequence[Judge]) -> Passed | None:
    """None if nothing was compiled."""
    __tracebackhide__ = True
    graphs: list[int] = []
    for top in tops:
        _check_on(top, judges, graphs)
    doubts = sorted((each for judge in judges for each in judge.doubts.items()), key=lambda each: each[1])
    return Passed(judges[0].call, judges[0].precision, dict(doubts)) if any(graphs) else None


def _check_variant(tops: Sequence[BackendConfig], call: Call, coarsest: str) -> Passed | None:
    __tracebackhide__ = True
    try:
        judges = _judges(call)
    except Exception:
        return None
    try:
        return _check(tops, judges) if TOLERANCE[judges[0].precision] <= TOLERANCE[coarsest] else None
    except _VariantFailed:
        return None


def check(call: Call, pipeline: str | None, backend: str | None, compiled_autograd: bool) -> None:
    __tracebackhide__ = True
    top = _top(call, pipeline, backend)
    # Compiled autograd changes how hooks are traced, and so hides some bugs.
    tops = [replace(top, compiled_autograd=with_it) for with_it in sorted({False, compiled_autograd})]
    judges = _judges(call)
    try:
        if not (passed := _check(tops, judges)):
            raise ValueError("Dynamo compiled no graph of the model, so there is nothing to check")
        doubted = still_in_doubt(passed, functools.partial(_check_variant, tops))
    finally:
        torch.compiler.reset()
    if doubted:
        raise ValueError(
            f"cannot tell whether {doubted[0]} is right: in {passed.precision}, rounding or overflow could hide an "
            f"error of over {DOUBT:.0%}, and neither a wider dtype nor nearby numbers settle it"
        )
