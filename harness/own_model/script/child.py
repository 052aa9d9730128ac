"""The process that runs the user's script, as `python SCRIPT` would, and checks it."""

import atexit
import faulthandler
import os
import signal
import sys
import threading
import traceback
import types
from pathlib import Path
from typing import NoReturn

from ...under_test import torch_internals
from .channel import Channel
from .messages import Ended, Request
from .open_files import flush_all
from .verdicts import Verdicts
from .watching import Watcher

# As much as a main thread may have: Dynamo's stack is deep.
_STACK_BYTES = 2**26
_WAKE = signal.SIGRTMAX - 1


class _Child:
    def __init__(self, descriptor: int) -> None:
        self._channel, self._pid = Channel(descriptor), os.getpid()
        self._watcher = Watcher(self._channel.request, Verdicts(self._channel.request, self._channel), self._stop)
        self._is_ending = False

    def run(self) -> None:
        faulthandler.enable()
        faulthandler.register(signal.SIGUSR2)
        threading.stack_size(_STACK_BYTES)
        torch_internals.link_faster()
        signal.signal(_WAKE, lambda *_: self._watcher.stop_if_out_of_patience())
        threading.Thread(target=self._keep_time, daemon=True).start()
        atexit.register(flush_all)
        os.register_at_fork(after_in_child=self._in_fork)
        self._watcher.start()
        how, failed = _run_script(self._channel.request)
        for thread in threading.enumerate():
            # Python would wait for these, and tell a pool's idle ones to end.
            if not (thread.daemon or thread is threading.current_thread() or _is_of_pool(thread)):
                thread.join()
        if os.getpid() == self._pid:
            self._end(how, failed)
        self._watcher.finish()
        # Nobody is listening to what its pools and exit handlers go on to call.
        self._watcher.is_busy = True
        sys.exit(failed)

    def _in_fork(self) -> None:
        """One that `multiprocessing` starts ends with `os._exit`."""
        self._watcher.forget_open_calls()
        exit_at_once = os._exit

        def check_and_exit(status: int) -> NoReturn:
            try:
                self._watcher.finish()
            finally:
                exit_at_once(status)

        os._exit = check_and_exit

    def _keep_time(self) -> None:
        while not self._channel.closes_within(1):
            if self._watcher.is_out_of_patience and not (self._watcher.is_busy or self._is_ending):
                # In the script's own thread, so that it starts no call and opens no file meanwhile.
                signal.pthread_kill(threading.main_thread().ident or 0, _WAKE)
        os._exit(2)

    def _stop(self, how: str) -> None:
        """A fork, such as a data loader's worker, goes on."""
        if os.getpid() == self._pid and not self._is_ending:
            self._end(how, False, was_stopped=True)

    def _end(self, how: str, failed: bool, was_stopped: bool = False) -> None:
        self._is_ending = True
        subjects = self._watcher.finish()
        for subject, place in self._watcher.awaited().items() if was_stopped else ():
            subject.doubt = f"it was compiled at {place}, and not called before the script was stopped; see --patience"
        with self._channel.checking():
            for message in (*(subject.result() for subject in subjects), Ended(how, failed, not was_stopped)):
                self._channel.send(message)
            if was_stopped:
                # The command kills it where it stands: its own handlers might save a checkpoint over a good one.
                threading.Event().wait()


def _is_of_pool(thread: threading.Thread) -> bool:
    owners = type(thread), getattr(thread, "_target", None)
    return any(str(getattr(each, "__module__", "")).startswith("concurrent.") for each in owners)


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
