"""Runs a user's file. A repro that needs this carries a copy of the function."""


def preload(path: str) -> None:
    """Run a file as a module, which Dynamo needs in order to trace its functions."""
    import pathlib
    import sys
    import types

    # Many of the compiler's modules can be imported only after this one.
    import torch._dynamo  # noqa: F401

    module = types.ModuleType(f"preload{len(sys.modules)}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    try:
        exec(compile(pathlib.Path(path).read_bytes(), path, "exec"), vars(module))
    except SystemExit as error:
        raise RuntimeError(f"it called sys.exit({error.code!r})") from error
