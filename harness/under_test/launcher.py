"""Imports PyTorch once, and forks a fresh process under test for each socket that it is handed."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib.util
import os
import platform
import shutil
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from . import devices
from .gpu_codegen import use_absent_gpu
from .interpreter import interpret_triton_kernels
from .messages import LOADING, InternalError, LaunchRequest
from .preload import preload


class Unusable(Exception):
    pass


def _with_large_frame(function: Callable[[Any], Any], argument: Any) -> Any:
    """Speeds a compile up. CPython maps and unmaps a chunk of its frame stack each time a call crosses the end of one.

    This frame is so large that the rest of its chunk holds the compiler's deepest stack.
    """
    return function(argument)


_with_large_frame.__code__ = _with_large_frame.__code__.replace(co_stacksize=2**17)


def _prepare(request: LaunchRequest) -> dict[str, Any]:
    """Returns the fields of a `Build`."""
    try:
        import numpy  # noqa: F401
        import torch
    except ImportError as error:
        raise Unusable(f"{sys.executable} needs torch and numpy: {error}") from error
    release = tuple(map(int, torch.__version__.split(".")[:2]))
    if release < (2, 6):
        raise Unusable(f"{sys.executable} has torch {torch.__version__}, and gradsift needs 2.6 or later")
    if request["triton"] and release < (2, 11):
        raise Unusable(f"the triton pipeline needs torch 2.11, not {torch.__version__}; try --pipeline aot or cpp")
    device = devices.choose_device(request["device"], request["slot"])
    if request["device"] == "cuda" and device != "cuda":
        raise Unusable(f"--device cuda: the torch of {sys.executable} sees no GPU")
    has_triton = importlib.util.find_spec("triton") is not None
    if request["triton"] and not has_triton:
        raise Unusable(f"the triton pipeline needs Triton, which {sys.executable} lacks; try --pipeline aot or cpp")
    without_gpu = request["triton"] and device == "cpu"
    interpreted = without_gpu and not request["only_builds"]
    if interpreted:
        interpret_triton_kernels()
    if without_gpu:
        use_absent_gpu()
    for path in request["preloads"]:
        try:
            print(f"\n{LOADING}the preload {path}", flush=True)
            preload(path)
            print(f"\n{LOADING}torch", flush=True)
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0]
            raise Unusable(f"the preload {path} raised {type(error).__name__}: {first_line}") from error
    from . import (
        compiler_parts,
        jobs,  # noqa: F401
        torch_internals,
    )

    torch_internals.configure()
    torch_internals.warm_up(request["triton"])
    backends = tuple(torch.compiler.list_backends(exclude_tags=()))
    if request["backend"] and request["backend"] not in backends:
        raise Unusable(f"no backend is registered as {request['backend']!r}; name the file that does so with --preload")
    try:
        compiler = torch_internals.cpp_compiler()
    except RuntimeError:
        compiler = None
    return {
        "torch": str(torch.__version__),
        "torch_git": torch.version.git_version,
        "triton": importlib.import_module("triton").__version__ if has_triton else None,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "device": device,
        "visible_gpus": os.environ["CUDA_VISIBLE_DEVICES"],
        "interpreted": interpreted,
        "compiler": compiler,
        "backends": backends,
        "folders": tuple(sys.modules[name].__path__[0] for name in ("torch", "sympy", "triton") if name in sys.modules),
        "preloaded": compiler_parts.of_preloads(request["preloads"]) if request["preloads"] else (),
        "has_jax": importlib.util.find_spec("jax") is not None,
        "forks": devices.forks_work_on(device),
    }


def _report_progress(parent: Connection, sending: threading.Lock) -> None:
    from .torch_internals import finished_phases

    seen = finished_phases()
    with contextlib.suppress(ConnectionError):
        while True:
            time.sleep(1)
            before, seen = seen, finished_phases()
            if seen != before:
                with sending:
                    parent.send(None)


def _serve(device: str, channel: int, log: int) -> None:
    import numpy
    import torch

    from .jobs import run_build, run_job
    from .locating import run_locate

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(log, 1)
    os.dup2(log, 2)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    # Forks would otherwise all draw the same numbers.
    numpy.random.seed()
    torch.seed()
    devices.start(device)
    parent = Connection(channel)
    parent.send(os.getpid())
    sending = threading.Lock()
    threading.Thread(target=_report_progress, args=[parent, sending], daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            job = parent.recv()
            try:
                run = run_build if "build" in job else run_locate if "locate" in job else run_job
                reply = _with_large_frame(run, job)
            except Exception:
                reply = InternalError(internal=traceback.format_exc())
            with sending:
                parent.send(reply)


def _reap(*_: object) -> None:
    # Waiting, unlike ignoring the signal, adds a child's CPU time to this process's account.
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _end(scratch: str) -> None:
    """The parent is gone or done, which a child that hangs would never notice."""
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _end_with_parent(scratch: str, *not_its_own: socket.socket | Connection) -> None:
    """The parent holds the other end of standard input. A process waits for that, since a hang can hold the GIL."""
    if os.fork() == 0:
        try:
            for each in not_its_own:
                each.close()
            os.read(0, 1)
        finally:
            _end(scratch)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)


def main(descriptor: int) -> None:
    control = socket.socket(fileno=descriptor)
    parent = Connection(os.dup(descriptor))
    request: LaunchRequest = parent.recv()
    _end_with_parent(request["scratch"], control, parent)
    # A compile makes millions of objects, and frees nearly all without the collector.
    gc.set_threshold(50_000, 10, 10)
    try:
        build = _with_large_frame(_prepare, request)
        parent.send(build)
        # The collector would otherwise walk, and so copy, all of PyTorch in every child.
        gc.freeze()
        signal.signal(signal.SIGCHLD, _reap)
        while descriptors := socket.recv_fds(control, 1, 2)[1]:
            if not build["forks"]:
                _serve(build["device"], *descriptors)
                break
            if os.fork() == 0:
                try:
                    control.close()
                    parent.close()
                    _serve(build["device"], *descriptors)
                except Exception:
                    traceback.print_exc()
                finally:
                    os._exit(0)
            for used in descriptors:
                os.close(used)
    except Unusable as error:
        parent.send(str(error))
    except Exception:
        traceback.print_exc()
    finally:
        _end(request["scratch"])
