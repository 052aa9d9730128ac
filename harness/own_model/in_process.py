"""`check_model`: the user's calls without and with compiled autograd, and with several backward passes each."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ..errors import CannotTell, ModelMismatch
from ..store import known_file
from ..triage.known import Entry
from ..under_test import torch_internals
from . import internals
from .calls import Call, Contexts
from .checking import Checker, Differs
from .compiling import Settings
from .diagnosing import Diagnosing
from .diagnosis import Diagnosis
from .report import described, store_finding
from .snapshot import Snapshot
from .subjects import name_of

_NO_REPRO = (
    'import sys\n\nprint("No standalone script was seen to show this. Call check_model again.")\nsys.exit(125)\n'
)


@dataclass(frozen=True)
class Request:
    """The arguments of `check_model`."""

    model: Any
    batches: Sequence[tuple[tuple[Any, ...], Mapping[str, Any]]]
    # `caller` and `log`.
    named: Mapping[str, Any]
    pipeline: str | None
    backend: str | None
    compiled_autograd: bool
    options: Mapping[str, Any]
    max_time: float
    out: Path | None


def _settings(request: Request, device: str) -> Settings:
    pipeline, backend = request.pipeline, request.backend
    inductor = "cpp" if device == "cpu" else "triton"
    if pipeline not in (None, "aot", inductor):
        raise ValueError(f"on these inputs the pipeline is aot or {inductor}, not {pipeline!r}")
    if backend and backend not in torch.compiler.list_backends(exclude_tags=()):
        raise ValueError(f"no backend is registered as {backend!r}")
    if pipeline == "aot" and not backend and (given := sorted(request.options.keys() & {"mode", "options"})):
        raise ValueError(f"`{given[0]}` is for Inductor, which the aot pipeline does not run")
    if (pipeline or inductor) == "cpp":
        # Its absence would pass for an error of Inductor's.
        torch_internals.cpp_compiler()
    below = "aot_eager" if pipeline == "aot" else "inductor"
    options = {"backend": backend or below, **request.options}
    try:
        torch.compile(**options)(lambda: None)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"torch.compile refuses these options: {error}") from error
    settings = Settings.of(options, device, False, below)
    # A suppressed error would leave the model to eager, and pass.
    return replace(settings, config={k: v for k, v in settings.config.items() if k != internals.SUPPRESS_ERRORS})


def check(request: Request) -> None:
    __tracebackhide__ = True
    model, contexts = internals.uncompiled(request.model), replace(Contexts.now(), grad=True, inference=False)
    calls = [Call(Snapshot(model, *batch, request.named), contexts) for batch in request.batches]
    settings = _settings(request, calls[0].snapshot.device)
    try:
        # Compiled autograd changes how hooks are traced, and so hides some bugs.
        checker = _check_calls(request, calls, settings)
        notes = checker.notes
        if model is not request.model:
            notes["it is checked with the options of check_model, and not those that it was compiled with"] = None
        if not checker.differentiates:
            notes["nothing requires a gradient, so only the forward was checked"] = None
        elif request.compiled_autograd:
            notes |= _check_calls(request, calls, settings.with_top(compiled_autograd=True)).notes
    finally:
        torch.compiler.reset()
    _warn(notes)


def _warn(notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=4)


def _check_calls(request: Request, calls: Sequence[Call], settings: Settings) -> Checker:
    __tracebackhide__ = True
    torch.compiler.reset()
    checker = Checker(every_backward=True)
    for number, call in enumerate(calls, 1):
        try:
            checker.check(call, settings)
        except Differs as found:
            if entry := _stops_control_flow(found):
                checker.notes[f"it was checked only without compiled autograd, for a known bug: {entry.title}"] = None
                return checker
            _warn(checker.notes)
            occasion = f"call {number}" if len(calls) > 1 else "the call"
            diagnosing = Diagnosing(found, name_of(call.snapshot.model), occasion, request.max_time, lambda *_: None)
            raise _failure(diagnosing.run(), request.out) from None
    if not (reason := checker.why_no_graph()):
        return checker
    if "_local_scalar_dense" not in "".join(checker.graph_breaks()) or internals.CAPTURE_SCALARS in settings.config:
        raise CannotTell(reason)
    # The backward of a `while_loop` reads how often it ran.
    checker = _check_calls(request, calls, settings.with_config({internals.CAPTURE_SCALARS: True}))
    checker.notes["Dynamo leaves the model to eager, so it was checked with capture_scalar_outputs"] = None
    return checker


def _stops_control_flow(found: Differs) -> Entry | None:
    """Compiled autograd raises on nearly any higher-order op, which says nothing about this model."""
    case, symptom = found.case, found.attempt.judgement.wrong[0].symptom
    if not (case.settings.top.compiled_autograd and case.judge.reference.survey.has_higher_order_ops):
        return None
    entries = (known.entry for known in known_file.load(None) if known.entry.stage == "compiled_autograd")
    return next((e for e in entries if symptom.is_failure and any(r.describes(symptom) for r in e.reproducers)), None)


def _failure(diagnosis: Diagnosis, out: Path | None) -> Exception:
    parts = [described(diagnosis), *([diagnosis.repro] if diagnosis.repro else [])]
    if out:
        parts.append(f"The finding is in {store_finding(out, diagnosis, 'check_model', _NO_REPRO)[1]}")
    elif len(diagnosis.files) > 1:
        parts.append("Pass `out` to keep the file that the repro reads.")
    if not diagnosis.is_confirmed:
        return CannotTell("\n\n".join(parts))
    where = diagnosis.stage, diagnosis.needs_compiled_autograd, diagnosis.module
    return ModelMismatch("\n\n".join(parts), diagnosis.difference.symptom.kind, *where, diagnosis.repro)
