"""Starts the `gradsift` command. Python's own exit code for an error is 1, which here means a finding.

So this imports only the standard library, and whatever else goes wrong exits 2.
"""

import os
import signal
import sys
import traceback

from ..errors import CannotRun, failed_import


def main() -> None:
    # A scheduler's request to stop is handled like Ctrl-C, so that the summary is written.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    try:
        from .commands import run

        code = run()
    except (CannotRun, ImportError) as error:
        message = failed_import(error) if isinstance(error, ImportError) else str(error)
        print(f"gradsift: {' '.join(message.splitlines())}", file=sys.stderr)
        code = 2
    except KeyboardInterrupt:
        print("gradsift: interrupted", file=sys.stderr)
        code = 130
    except Exception:
        traceback.print_exc()
        code = 2
    sys.exit(code)
