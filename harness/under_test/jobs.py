"""Runs one program's source, eagerly or compiled, and reports what was observed."""

import contextlib
import functools
import itertools
import linecache
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from . import compiler_parts, cures, devices, torch_internals
from .building import build_kernel_in
from .decomposing import Decomposing
from .describing import describe
from .gpu_codegen import generating_for_gpu
from .line_tracing import tracing
from .messages import BuildJob, BuildReply, Job, Phase, Reply, Trial, TrialData
from .noise import RoundingNoise

_serial = itertools.count()
_defined: dict[str, types.ModuleType] = {}


def _module(source: str, inherited: list[types.ModuleType]) -> types.ModuleType:
    """Dynamo imports the module of a function that it traces, and reads its lines."""
    module = types.ModuleType(f"gradsift_model{next(_serial)}")
    for other in inherited:
        vars(module).update({name: value for name, value in vars(other).items() if not name.startswith("__")})
    filename = f"<{module.__name__}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    sys.modules[module.__name__] = module
    exec(compile(source, filename, "exec"), vars(module))
    return module


def load(job: Job) -> types.ModuleType:
    modules: list[types.ModuleType] = []
    for prelude in job["preludes"]:
        if prelude not in _defined:
            _defined[prelude] = _module(prelude, modules)
        modules.append(_defined[prelude])
    return _module(job["source"], modules)


def _plain(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        value = value.clone() if torch_internals.is_symbolic_zero(value) else value
        return tuple(value.shape), value.detach().double().flatten().tolist(), str(value.dtype).removeprefix("torch.")
    return [_plain(item) for item in value] if isinstance(value, list) else value


def tensors_of(data: TrialData, job: Job) -> dict[str, torch.Tensor]:
    return {
        name: torch.tensor(values, dtype=getattr(torch, job["dtypes"][name]), device=job["device"])
        .reshape(shape)
        .clone()
        for name, (shape, values) in data.items()
    }


def _announce(phase: Phase) -> None:
    """For the parent, which has only the log if this process dies."""
    print(f"gradsift phase: {phase}", file=sys.stderr, flush=True)


def _trial(module: Any, run: Callable[..., Any], data: TrialData, job: Job, mode: Any) -> Trial:
    for name in ("log", "watched"):
        getattr(module, name, []).clear()
    if job["compile"]:
        exec(job["compile"]["before_each_call"], {"torch": torch})
    # Compiled code may then refuse to go on, so the other trials are compared first.
    overwrite = bool(job["compile"]) and data is job["trials"][-1]
    phases = run(tensors_of(data, job), overwrite)
    reply = Trial(values={}, error=None, kernels={}, activity={})
    for phase in ("forward", "backward"):
        _announce(phase)
        before = torch_internals.activity()
        try:
            with mode, torch_internals.listing_kernels(reply["kernels"], phase):
                seen = next(phases)
            if job["device"] == "cuda":
                torch.cuda.synchronize()
            reply["values"].update({name: _plain(value) for name, value in seen.items()})
        except Exception as error:
            return {**reply, "error": describe(error, phase, not devices.still_works(job["device"]))}
        reply["activity"][phase] = {name: count - before[name] for name, count in torch_internals.activity().items()}
    return reply


def _warmed_trial(module: Any, run: Callable[..., Any], data: TrialData, job: Job, mode: Any) -> Trial:
    """The last of several calls on the same numbers, or the first that fails, with the activity of them all."""
    reply = _trial(module, run, data, job, mode)
    for _ in range(job["compile"]["calls"] - 1 if job["compile"] else 0):
        if reply["error"]:
            break
        earlier, reply = reply, _trial(module, run, data, job, mode)
        for phase, counts in reply["activity"].items():
            counts.update({name: count + earlier["activity"][phase][name] for name, count in counts.items()})
    return reply


def run_job(job: Job) -> Reply:
    module: Any = load(job)
    reply = Reply(trials=[], parts=[], graphs=[], misfits={}, parts_met=[], lines_run=[], changed_state=False)
    state = torch_internals.thread_state()
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch_internals.without_tf32())
        if job["cures"]:
            stack.enter_context(torch_internals.with_empty_caches())
            reply["misfits"] = stack.enter_context(cures.applying(job["cures"]))
        run = functools.partial(module.run, module.model)
        if how := job["compile"]:
            if job["watched_lines"]:
                stack.enter_context(torch_internals.with_empty_caches())
                stack.enter_context(tracing(job["watched_lines"], reply["lines_run"]))
            stack.enter_context(torch_internals.switching_off(how["disabled"], reply["parts"]))
            if how["emulated"]:
                stack.enter_context(generating_for_gpu())
            compiler = stack.enter_context(torch_internals.compiling(how["set_up"], vars(module), how["interpreted"]))
            model = torch_internals.scripted(compiler, module.model) if how["scripted"] else compiler(module.model)
            run = functools.partial(module.run, model, compiler=compiler)
            if job["watched_parts"]:
                stack.enter_context(compiler_parts.noting(job["watched_parts"], reply["parts_met"]))
        if job["graphs"]:
            stack.enter_context(torch_internals.collecting_graphs(reply["graphs"]))
        for sample, data in enumerate(job["trials"]):
            mode = RoundingNoise(getattr(torch, job["noise"]), sample) if job["noise"] else contextlib.nullcontext()
            mode = Decomposing(reply["parts"]) if job["decompose"] else mode
            reply["trials"].append(_warmed_trial(module, run, data, job, mode))
            if (error := reply["trials"][-1]["error"]) and (job["compile"] or error["broke_device"]):
                break
    del sys.modules[module.__name__]
    reply["changed_state"] = torch_internals.thread_state() != state
    return reply


def run_build(job: BuildJob) -> BuildReply:
    """`build` has the files of kernels, each with the phase that launched it. The first failure ends the job."""
    for path, phase in job["build"].items():
        _announce(phase)
        try:
            build_kernel_in(path)
        except Exception as error:
            return {"error": describe(error, phase)}
    return {"error": None}
