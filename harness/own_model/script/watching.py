"""Stands in for `torch.compile` in a script. The script's own calls run eagerly, and are recorded for the check."""

import contextlib
import copy
import functools
import inspect
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from unittest import mock

import torch

from ...errors import CannotTell
from ...under_test.torch_internals import in_backward
from .. import internals
from ..calls import Contexts
from ..compiling import Settings
from ..internals import compile_for_real
from ..reach import TORCH_FOLDER, is_library, tensors_in
from ..recording import Record, Recorder, calling_line
from ..subjects import code_of, name_of
from .compile_sites import sites_not_reached
from .messages import Request
from .open_files import Writes
from .verdicts import Subject, Verdicts

# Past its first calls, so many more are checked if their shapes, dtypes or modes are new.
_NEW_FORMS = 3
# A function that is made and compiled anew in a loop gets no more than so many times `--calls`.
_MOST_INSTANCES = 8
# The script is stopped once one thing has been called so often since the last call that was checked.
_CALLS_WITHOUT_NEWS = 50


@dataclass(eq=False)
class _Target:
    """One thing that was passed to `torch.compile`."""

    model: Any
    options: dict[str, Any]
    subject: Subject
    # Where that was, as `path:number`.
    place: str
    was_called: bool = False
    recorded: int = 0
    since_news: int = 0
    forms: set[object] = field(default_factory=set)
    # Why its last call could not be recorded.
    refusal: str = ""


class _Tag(NamedTuple):
    subject: Subject
    number: int
    options: dict[str, Any]
    config: internals.Config


class Watcher:
    def __init__(self, request: Request, verdicts: Verdicts, stop: Callable[[str], None]) -> None:
        self._request, self._verdicts, self._stop = request, verdicts, stop
        self._recorder = Recorder[_Tag](self._check, lambda first, second: first.subject is second.subject)
        self._subjects: dict[object, Subject] = {}
        self._targets: dict[object, _Target] = {}
        # Where `torch.compile` has been called.
        self._places: set[str] = set()
        self._patches = contextlib.ExitStack()
        self._lock = threading.RLock()
        # Inside a call or a check, where what is compiled is part of that.
        self.is_busy = False
        self._is_checking = False
        self._last_news = time.monotonic()
        self._writes = Writes()

    def start(self) -> None:
        torch.compile = self._as_compile()
        self._patches.enter_context(self._recorder.watching_backward())

    def forget_open_calls(self) -> None:
        """In a fork: they are the parent's to check."""
        self._recorder.forget()

    def finish(self) -> list[Subject]:
        """Checks the calls that are left."""
        self._recorder.hand_over(also_open=True)
        for target in self._targets.values():
            if target.refusal and not target.recorded:
                target.subject.doubt = target.subject.doubt or target.refusal
        return list(self._subjects.values())

    def awaited(self) -> dict[Subject, str]:
        """With where it was compiled, each that the user's own code has compiled and not yet called."""
        called = {target.subject for target in self._targets.values() if target.was_called}
        users = (target for target in self._targets.values() if not is_library(target.place.rpartition(":")[0]))
        return {target.subject: target.place for target in users if target.subject not in called}

    def _may_compile_more(self) -> list[str]:
        return sites_not_reached(self._places)

    @property
    def is_out_of_patience(self) -> bool:
        has_begun = any(target.recorded or target.refusal for target in list(self._targets.values()))
        return has_begun and time.monotonic() - self._last_news > self._request.patience

    def stop_if_out_of_patience(self) -> None:
        if self.is_out_of_patience and not (self.is_busy or in_backward() or self._writes.are_under_way):
            how = f"the script was stopped after {self._request.patience:g} seconds with nothing new to check"
            self._stop(
                how + "".join(f"; it had not reached the compile at {each}" for each in self._may_compile_more())
            )

    def _as_compile(self) -> Callable[..., Any]:
        @functools.wraps(compile_for_real)
        def compile(model: Any = None, **options: Any) -> Any:
            caller = sys._getframe(1).f_code
            self._places.add(calling_line())
            # Such as eager `cond`, which compiles itself.
            is_torchs_own = caller.co_filename.startswith(TORCH_FOLDER) and caller.co_name != "compile"
            if is_torchs_own or options.get("disable"):
                return compile_for_real(model, **options)
            return functools.partial(compile, **options) if model is None else self._watched(model, options)

        return compile

    def _watched(self, model: Any, options: dict[str, Any]) -> Any:
        # It refuses wrong options, and gives a module the wrapper that the script expects.
        compiled = compile_for_real(model, **options)
        if inspect.isclass(model):
            self._subject(model, options).doubt = "torch.compile of a class is not checked; compile its instance"
            return compiled
        if not isinstance(model, torch.nn.Module):
            return functools.wraps(model)(self._stand_in(model, compiled, options))
        attributes = vars(compiled)
        attributes["forward"] = self._stand_in(model, attributes["forward"], options)
        attributes["forward"].__wrapped__ = model
        # Such as a running average of the model, which is compiled too.
        attributes["__deepcopy__"] = lambda memo: self._watched(copy.deepcopy(model, memo), options)
        return compiled

    def _stand_in(self, model: Any, compiled: Callable[..., Any], options: dict[str, Any]) -> Any:
        target = self._target(model, options)

        def watched(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return model(*args, **kwargs)
            # Inside a compiled call that Dynamo could not trace this far, it is compiled with its own options.
            return compiled(*args, **kwargs) if self._is_checking else self._call(target, model, args, kwargs)

        internals.never_a_frame_to_compile(watched)
        return watched

    def _subject(self, model: Any, options: dict[str, Any]) -> Subject:
        key = code_of(model), repr(sorted(options.items()))
        if key not in self._subjects:
            name = name_of(model)
            taken = [each for each in self._subjects.values() if each.name.partition(" #")[0] == name]
            self._subjects[key] = Subject(f"{name} #{len(taken) + 1}" if taken else name)
        return self._subjects[key]

    def _target(self, model: Any, options: dict[str, Any]) -> _Target:
        inner = model.module if isinstance(model, torch.nn.parallel.DistributedDataParallel) else model
        subject = self._subject(inner, options)
        if inner is not model and not subject.notes:
            subject.notes.append("it is checked without the DistributedDataParallel around it")
        key = subject, id(getattr(inner, "__self__", inner))
        return self._targets.setdefault(key, _Target(inner, options, subject, calling_line()))

    def _call(self, target: _Target, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        target.was_called = True
        is_recomputed = in_backward() and internals.has_saved_tensor_hooks()
        if not self._lock.acquire(blocking=False):
            target.refusal = "it was called only while another thread was in a compiled call"
            return model(*args, **kwargs)
        try:
            if self.is_busy or is_recomputed:
                return model(*args, **kwargs)
            result = self._outermost_call(target, functools.partial(model, *args, **kwargs), args, kwargs)
            self._recorder.hand_over()
            return result
        finally:
            self._lock.release()

    def _outermost_call(self, target: _Target, run: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        subject, form = target.subject, _form(target.model, args, kwargs)
        if not self._is_wanted(target, form):
            return self._unchecked_call(target, run)
        tag = _Tag(subject, subject.recorded + 1, target.options, internals.changed_config())
        try:
            with self._being_busy():
                result = self._recorder.record(tag, target.model, args, kwargs, run)
        except CannotTell as reason:
            if not target.refusal:
                self._note_news()
            target.refusal = str(reason)
            return self._unchecked_call(target, run)
        target.forms.add(form)
        target.recorded, subject.recorded = target.recorded + 1, subject.recorded + 1
        self._note_news()
        return result

    def _unchecked_call(self, target: _Target, run: Callable[[], Any]) -> Any:
        target.since_news += 1
        if target.since_news >= _CALLS_WITHOUT_NEWS and not (
            self.awaited() or self._may_compile_more() or self._writes.are_under_way
        ):
            self._stop(f"the script was stopped after {_CALLS_WITHOUT_NEWS} more calls with nothing new to check")
        self.stop_if_out_of_patience()
        with self._being_busy():
            return run()

    def _is_wanted(self, target: _Target, form: object) -> bool:
        calls = self._request.calls
        is_module = isinstance(getattr(target.model, "__self__", target.model), torch.nn.Module)
        if target.subject.is_decided or (not is_module and target.subject.recorded >= _MOST_INSTANCES * calls):
            return False
        return target.recorded < calls or (form not in target.forms and target.recorded < calls + _NEW_FORMS)

    def _note_news(self) -> None:
        self._last_news = time.monotonic()
        self._writes.note_lasting()
        for target in self._targets.values():
            target.since_news = 0

    @contextlib.contextmanager
    def _being_busy(self) -> Iterator[None]:
        before, self.is_busy = self.is_busy, True
        try:
            yield
        finally:
            self.is_busy = before

    def _check(self, record: Record[_Tag]) -> None:
        subject, number, options, config = record.tag
        if subject.is_decided:
            return
        settings = Settings.of(options, record.call.snapshot.device, record.compiled_autograd)
        settings = replace(settings, config=config, caches=True)
        gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else -1

        def check() -> None:
            with torch.cuda.device(gpu), internals.compiled_autograd(None):
                self._verdicts.check(subject, number, record.call, settings)

        agreeing = subject.agreeing
        # Dynamo would meet the recorder in a train step's backward pass.
        self._patches.close()
        # A new thread is outside all the contexts that the script is in.
        with self._being_busy(), mock.patch.object(self, "_is_checking", True):
            (thread := threading.Thread(target=check)).start()
            thread.join()
        self._patches.enter_context(self._recorder.watching_backward())
        if not subject.is_decided and subject.agreeing == agreeing:
            subject.doubt = f"the check of call {number} ended in an error, which script.log has"
        self._note_news()


def _form(model: Any, args: Any, kwargs: Any) -> object:
    """What most often makes Dynamo compile again."""
    tensors = tensors_in("", (args, kwargs)).items()
    forms = tuple((name, t.dtype, t.requires_grad, None if t.is_nested else t.shape) for name, t in tensors)
    switches = tuple(each for each in (*args, *kwargs.values()) if type(each) in (bool, str, type(None)))
    owner = getattr(model, "__self__", model)
    modules = owner.modules() if isinstance(owner, torch.nn.Module) else ()
    modes = tuple((m.training, *(each.requires_grad for each in m.parameters(recurse=False))) for m in modules)
    return forms, switches, tuple(kwargs), Contexts.now(), modes
