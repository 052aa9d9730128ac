"""Starts the `gradsift` command. Python's own exit code for an error is 1, which here means a finding.

So this imports only the standard library, and whatever else goes wrong exits 2.
"""

import contextlib
import os
import signal
import sys
import traceback

from ..errors import CannotRun, failed_import
from .output import guarded_output


def main() -> None:
    # A scheduler's request to stop is handled like Ctrl-C, so that the summary is written.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A user's own script keeps its threads.
    if sys.argv[1:2] != ["check"]:
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    with guarded_output():
        code, complaint = _outcome()
        if complaint:
            with contextlib.suppress(CannotRun):
                print(complaint, file=sys.stderr)
    sys.exit(code)


def _outcome() -> tuple[int, str]:
    try:
        from .commands import run

        return run(), ""
    except (CannotRun, ImportError) as error:
        message = failed_import(error) if isinstance(error, ImportError) else str(error)
        return 2, f"gradsift: {' '.join(message.splitlines())}"
    except KeyboardInterrupt:
        return 130, "gradsift: interrupted"
    except SystemExit as error:
        caller = traceback.extract_tb(error.__traceback__)[-1]
        return 2, f"gradsift: line {caller.lineno} of {caller.filename} called sys.exit({error.code!r})"
    except BaseException:
        return 2, traceback.format_exc().rstrip()
