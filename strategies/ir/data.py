"""The numbers that a program runs on. They depend only on the program and the trial."""

import math
import random

import numpy as np

from .program import Extreme, Input, Program
from .steps import Shape

TRIALS = 3
# Not the first, on which a program is traced and compiled, and not the last, which must be free of ties.
_EXTREME_TRIAL = 1
# Of an input's elements. Where there are more that are not finite, too few results are.
_SHARES: dict[Extreme, float] = {"zeros": 0.3, "huge": 0.4, "infinities": 0.15, "nans": 0.15}
# Past the cutoff of softplus, and past where exp overflows in float32 and in float64.
_HUGE = (20, 100, 1000)


def holds_extremes(program: Program, trial: int) -> bool:
    return trial == _EXTREME_TRIAL and any(spec.extreme for spec in program.inputs)


def holds_integers(program: Program, trial: int) -> bool:
    # The last trial is always free of ties, which tells a wrong gradient from another choice of subgradient.
    return program.integers and trial < TRIALS - 1 and not holds_extremes(program, trial)


def _numbers(key: str, shape: Shape, integers: bool, nonzero: bool = False) -> np.ndarray:
    # random() is the one stream that Python promises to keep, so stored programs keep their data.
    stream = random.Random(key)
    small = (-2, -1, 1, 2, 3) if nonzero else (-3, -2, -1, 0, 1, 2, 3)
    draws = [stream.random() for _ in range(math.prod(shape))]
    values = [small[int(u * len(small))] if integers else round(4 * u - 2, 3) for u in draws]
    return np.array(values, dtype=np.float64).reshape(shape)


def _with_extremes(numbers: np.ndarray, extreme: Extreme, seed: int) -> np.ndarray:
    """One of the first two elements is always extreme, so that it stays when the input is shrunk."""
    stream = random.Random(f"{extreme} {seed}")
    sure, is_other_form = int(stream.random() * min(numbers.size, 2)), stream.random() < 0.3
    flat = numbers.flatten()
    for at, usual in enumerate(numbers.flat):
        is_chosen, scale = stream.random() < _SHARES[extreme], _HUGE[int(stream.random() * len(_HUGE))]
        if extreme == "huge" and at < 2:
            # An exponential overflows on one side only.
            is_chosen, scale, usual = True, _HUGE[-1], math.copysign(usual, 1 if at == sure else -1)
        if not (is_chosen or at == sure):
            continue
        if extreme == "huge":
            flat[at] = math.copysign(round(scale * (1 + abs(usual) / 2), 3), usual)
        elif extreme == "infinities":
            flat[at] = math.copysign(math.inf, usual) if is_other_form else -math.inf
        else:
            flat[at] = 0 if extreme == "zeros" else math.nan
    if extreme == "zeros" and is_other_form and numbers.ndim:
        flat[: numbers.shape[-1]] = 0
    return flat.reshape(numbers.shape)


def input_data(spec: Input, trial: int, integers: bool) -> np.ndarray:
    if spec.values:
        return np.array(spec.values, dtype=np.float64).reshape(spec.shape)
    numbers = _numbers(f"input {spec.seed} {trial}", spec.shape, integers)
    return _with_extremes(numbers, spec.extreme, spec.seed) if spec.extreme and trial == _EXTREME_TRIAL else numbers


def cotangent_data(position: int, shape: Shape, trial: int, integers: bool) -> np.ndarray:
    return _numbers(f"cotangent {position} {trial}", shape, integers, nonzero=True)
