"""When two observed values count as the same."""

import numpy as np

from ...strategies.ir.program import Program, calls
from ...strategies.ops import OPS
from .verdict import Observed, Tensor

# Allowed as an absolute and as a relative difference from the float64 reference.
TOLERANCE = {"float64": 1e-9, "float32": 2e-5, "bfloat16": 3e-2, "float16": 4e-3}
# Compiled code may also be this many times as far from the reference as eager is, or as rounding noise moves it.
SLACK = 4
# Integers up to here leave room for intermediate values that are never observed.
_EXACT_BELOW = {"float64": 2.0**40, "float32": 2.0**16}


def precision(program: Program) -> str:
    return "bfloat16" if "autocast" in program.settings.flags else program.dtype


def numbers(value: Observed) -> np.ndarray:
    tensors = [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, Tensor)]
    return np.concatenate([tensor.array.ravel() for tensor in tensors]) if tensors else np.zeros(0)


def gap(first: Observed, second: Observed) -> np.ndarray:
    """Elementwise distance. None counts as zeros, and NaN as infinitely far."""
    with np.errstate(invalid="ignore"):
        left, right = (0.0 if value is None else numbers(value) for value in (first, second))
        return np.nan_to_num(np.atleast_1d(np.abs(left - right)), nan=np.inf, posinf=np.inf)


def differs(value: Observed, reference: Observed, absolute: float, relative: float) -> bool:
    return bool((gap(value, reference) > absolute + relative * gap(None, reference)).any())


def difference_in_form(value: Observed, reference: Observed, dtypes: bool = True, quality: str = "") -> str | None:
    """How the two differ in anything but their numbers. `quality` names what a flag or a list of integers holds."""
    if quality and isinstance(reference, bool):
        return f"{quality} {'lost' if reference else 'gained'}" if value != reference else None
    if quality:
        return quality if value != reference and value is not None and reference is not None else None
    if isinstance(value, list) and isinstance(reference, list):
        if len(value) != len(reference):
            return "lost" if len(value) < len(reference) else "repeated"
        if value and isinstance(value[0], int):
            return "order" if value != reference else None
        pairs = zip(value, reference, strict=True)
        return next(filter(None, (difference_in_form(*pair, dtypes) for pair in pairs)), None)  # pyright: ignore[reportArgumentType]
    if isinstance(value, Tensor) and isinstance(reference, Tensor):
        if value.array.shape != reference.array.shape:
            return "shape"
        return "dtype" if dtypes and value.dtype != reference.dtype else None
    return None


def stays_exact(program: Program, eager: dict[str, Observed], reference: dict[str, Observed]) -> bool:
    """On integer data, whether no order of evaluation could round."""
    for call in calls(program.steps):
        if not OPS[call.op].exact or any(isinstance(option, float) for option in call.options.values()):
            return False
    if not {"optimizer_step", "create_graph"}.isdisjoint(program.schedule.actions):
        return False
    limit = _EXACT_BELOW.get(program.dtype, 0)
    return all(
        not gap(eager[name], value).any() and gap(None, value).max(initial=0) < limit
        for name, value in reference.items()
    )
