"""An exception as plain data."""

import traceback

from .messages import Error, Phase


def describe(error: BaseException, phase: Phase, broke_device: bool = False) -> Error:
    text = "".join(traceback.format_exception(error))
    # Dynamo and Inductor wrap what went wrong.
    while isinstance(inner := getattr(error, "inner_exception", None), BaseException):
        error = inner
    # Triton's compiler raises again at each call that led to the faulty line.
    while error.__cause__ and type(error).__name__ == type(error.__cause__).__name__ == "CompilationError":
        error = error.__cause__
    frames = [(frame.filename, frame.name) for frame in traceback.extract_tb(error.__traceback__)]
    name = type(error).__name__
    return Error(type=name, message=str(error), frames=frames, traceback=text, phase=phase, broke_device=broke_device)
