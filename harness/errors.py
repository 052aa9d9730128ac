class CannotRun(Exception):
    """Bad input or an unfit machine. The message is one line for the user, and the exit code is 2."""
