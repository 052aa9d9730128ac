"""The process that runs the user's script, as `python SCRIPT` would, and checks it."""

import contextlib
import faulthandler
import os
import signal
import sys
import threading
import traceback
import types
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from ...under_test import torch_internals
from .messages import Ended, Message, Progress, Request
from .verdicts import Verdicts
from .watching import Watcher

# As much as a main thread may have: Dynamo's stack is deep.
_STACK_BYTES = 2**26
_WAKE = signal.SIGRTMAX - 1


class _Child:
    def __init__(self, descriptor: int) -> None:
        # The script's own subprocesses would keep it open after a crash.
        os.set_inheritable(descriptor, False)
        self._parent, self._sending = Connection(descriptor), threading.Lock()
        self._request: Request = self._parent.recv()
        self._watcher = Watcher(self._request, Verdicts(self._request, self._send), self._stop)
        self._is_ending = False

    def _send(self, message: Message) -> None:
        with self._sending:
            self._parent.send(message)

    def run(self) -> NoReturn:
        faulthandler.enable()
        faulthandler.register(signal.SIGUSR2)
        threading.stack_size(_STACK_BYTES)
        torch_internals.link_faster()
        signal.signal(_WAKE, lambda *_: self._is_ending or self._watcher.stop_if_out_of_patience())
        threading.Thread(target=self._keep_time, daemon=True).start()
        os.register_at_fork(after_in_child=self._leave_fork_alone)
        self._watcher.start()
        self._end(*_run_script(self._request))

    def _keep_time(self) -> None:
        seen = torch_internals.finished_phases()
        while not self._parent.poll(1):
            before, seen = seen, torch_internals.finished_phases()
            if seen != before:
                self._send(Progress())
            if self._watcher.is_out_of_patience and not self._watcher.is_busy:
                # Only the script's own thread can stop it between two steps.
                signal.pthread_kill(threading.main_thread().ident or 0, _WAKE)
        # The command has gone.
        os._exit(2)

    def _leave_fork_alone(self) -> None:
        self._sending = threading.Lock()

    def _stop(self, how: str) -> NoReturn:
        self._end(how, False, was_stopped=True)

    def _end(self, how: str, failed: bool, was_stopped: bool = False) -> NoReturn:
        """At once: the script's own handlers might save a checkpoint over a good one."""
        self._is_ending = True
        subjects = self._watcher.finish()
        for subject, place in self._watcher.awaited().items() if was_stopped else ():
            subject.doubt = f"it was compiled at {place}, and not called before the script was stopped; see --patience"
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self._send(Ended([subject.result() for subject in subjects], how, failed))
        # The command ends it, with all that it has started.
        threading.Event().wait()
        os._exit(0)


def _run_script(request: Request) -> tuple[str, bool]:
    """How it ended, and whether that was a failure."""
    path = os.path.abspath(request.script)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = path
    sys.argv[:] = [request.script, *request.arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    try:
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except SystemExit as end:
        if end.code:
            return f"the script exited with {end.code!r}", True
    except BaseException as error:
        traceback.print_exc()
        return f"the script raised {type(error).__name__}: {' '.join(str(error).split())[:300]}", True
    return "the script ran to its end", False


def main() -> None:
    _Child(int(sys.argv[1])).run()
