class CannotRun(Exception):
    """Bad input or an unfit machine. The message is one line for the user, and the exit code is 2."""


def failed_import(error: ImportError) -> str:
    return f"a package that gradsift needs cannot be imported: {error}"


class ModelMismatch(AssertionError):
    """`kind`, `stage` and `needs_compiled_autograd` are as in a finding."""

    def __init__(
        self, message: str, kind: str = "", stage: str | None = None, needs_compiled_autograd: bool = False
    ) -> None:
        super().__init__(message)
        self.kind, self.stage, self.needs_compiled_autograd = kind, stage, needs_compiled_autograd
