"""Runs one program's source, eagerly or compiled, and reports what was observed."""

import contextlib
import itertools
import linecache
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any

import torch

from . import private
from .decomposing import Decomposing
from .noise import RoundingNoise

Message = dict[str, Any]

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


def load(job: Message) -> types.ModuleType:
    modules: list[types.ModuleType] = []
    for prelude in job["preludes"]:
        if prelude not in _defined:
            _defined[prelude] = _module(prelude, modules)
        modules.append(_defined[prelude])
    return _module(job["source"], modules)


def _plain(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        values = value.detach().double().flatten().tolist()
        return {"shape": tuple(value.shape), "dtype": str(value.dtype).removeprefix("torch."), "values": values}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _describe(error: BaseException) -> Message:
    text = "".join(traceback.format_exception(error))
    # Dynamo and Inductor wrap what went wrong.
    while isinstance(inner := getattr(error, "inner_exception", None), BaseException):
        error = inner
    frames = [(frame.filename, frame.name) for frame in traceback.extract_tb(error.__traceback__)]
    return {"type": type(error).__name__, "message": str(error), "frames": frames, "traceback": text}


def tensors_of(data: Message, job: Message) -> dict[str, torch.Tensor]:
    dtype = getattr(torch, job["dtype"])
    return {
        name: torch.tensor(values, dtype=dtype, device=job["device"]).reshape(shape).clone()
        for name, (shape, values) in data.items()
    }


def _trial(module: Any, model: Callable[..., Any], data: Message, job: Message, mode: Any) -> Message:
    for name in ("log", "watched"):
        getattr(module, name, []).clear()
    phases = module.run(model, tensors_of(data, job), overwrite=bool(job["compile"]))
    reply: Message = {"values": {}, "error": None}
    for phase in ("forward", "backward"):
        print(f"gradsift phase: {phase}", file=sys.stderr, flush=True)
        before = private.activity()
        try:
            with mode:
                seen = next(phases)
            reply["values"].update({name: _plain(value) for name, value in seen.items()})
        except Exception as error:
            return {**reply, "error": {**_describe(error), "phase": phase}}
        reply[phase] = {name: count - before[name] for name, count in private.activity().items()}
    return reply


def _warmed_trial(module: Any, model: Callable[..., Any], data: Message, job: Message, mode: Any) -> Message:
    """The last of several calls on the same numbers, or the first that fails, with the activity of them all."""
    reply = _trial(module, model, data, job, mode)
    for _ in range(job["calls"] - 1):
        if reply["error"]:
            break
        earlier, reply = reply, _trial(module, model, data, job, mode)
        for phase in reply.keys() & {"forward", "backward"}:
            reply[phase] = {name: count + earlier[phase][name] for name, count in reply[phase].items()}
    return reply


def run_job(job: Message) -> Message:
    module: Any = load(job)
    reply: Message = {"trials": [], "parts": [], "graphs": []}
    with contextlib.ExitStack() as stack:
        model = module.model
        if job["compile"]:
            stack.enter_context(private.switching_off(job["disabled"], reply["parts"]))
            model = stack.enter_context(private.compiling(**job["compile"]))(model)
        if job["graphs"]:
            stack.enter_context(private.collecting_graphs(reply["graphs"]))
        for seed, data in enumerate(job["trials"]):
            mode = RoundingNoise(getattr(torch, job["noise"]), seed) if job["noise"] else contextlib.nullcontext()
            mode = Decomposing(reply["parts"]) if job["decompose"] else mode
            reply["trials"].append(_warmed_trial(module, model, data, job, mode))
            if reply["trials"][-1]["error"] and job["compile"]:
                break
    del sys.modules[module.__name__]
    return reply
