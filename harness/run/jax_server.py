"""The process that runs JAX for a worker: `python -m` this, with the descriptor of a socket."""

import contextlib
import faulthandler
import functools
import os
import signal
import sys
import traceback
from multiprocessing.connection import Connection

from ..under_test.messages import InternalError, JaxJob, JaxReply
from ..under_test.preload import preload

_preload_once = functools.cache(preload)


def _answer(job: JaxJob) -> JaxReply | InternalError:
    try:
        for path in job["ops"]:
            _preload_once(path)
        return JaxReply(value=job["function"](*job["args"]), failed=None)
    except Exception as error:
        # XLA's own failures are JAX's. Any other error may be a mistake in the source that gradsift wrote.
        if type(error).__name__ in ("JaxRuntimeError", "XlaRuntimeError"):
            return JaxReply(value=None, failed=str(error))
        return InternalError(internal=traceback.format_exc())


def main(descriptor: int) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    parent = Connection(descriptor)
    parent.send(os.getpid())
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            parent.send(_answer(parent.recv()))


if __name__ == "__main__":
    main(int(sys.argv[1]))
