class CannotRun(Exception):
    """Bad input or an unfit machine. The message is one line for the user, and the exit code is 2."""


def failed_import(error: ImportError) -> str:
    return f"a package that gradsift needs cannot be imported: {error}"


class CannotTell(ValueError):
    """Why a user's model can be called neither right nor wrong."""


class ModelMismatch(AssertionError):
    """`kind`, `stage` and `needs_compiled_autograd` are as in a finding.

    `module` is the path of the smallest submodule that shows it, and `repro` the text of a script that does.
    """

    def __init__(
        self,
        message: str,
        kind: str = "",
        stage: str | None = None,
        needs_compiled_autograd: bool = False,
        module: str | None = None,
        repro: str | None = None,
    ) -> None:
        super().__init__(message)
        self.kind, self.stage, self.needs_compiled_autograd = kind, stage, needs_compiled_autograd
        self.module, self.repro = module, repro
