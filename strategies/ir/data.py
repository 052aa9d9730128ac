"""The numbers that a program runs on. They depend only on the program and the trial."""

import math
import random

import numpy as np

from .program import Input, Program
from .steps import Shape

TRIALS = 3


def holds_integers(program: Program, trial: int) -> bool:
    # The last trial is always free of ties, which tells a wrong gradient from another choice of subgradient.
    return program.integers and trial < TRIALS - 1


def _numbers(key: str, shape: Shape, integers: bool, nonzero: bool = False) -> np.ndarray:
    # random() is the one stream that Python promises to keep, so stored programs keep their data.
    stream = random.Random(key)
    small = (-2, -1, 1, 2, 3) if nonzero else (-3, -2, -1, 0, 1, 2, 3)
    draws = [stream.random() for _ in range(math.prod(shape))]
    values = [small[int(u * len(small))] if integers else round(4 * u - 2, 3) for u in draws]
    return np.array(values, dtype=np.float64).reshape(shape)


def input_data(spec: Input, trial: int, integers: bool) -> np.ndarray:
    if spec.values:
        return np.array(spec.values, dtype=np.float64).reshape(spec.shape)
    return _numbers(f"input {spec.seed} {trial}", spec.shape, integers)


def cotangent_data(position: int, shape: Shape, trial: int, integers: bool) -> np.ndarray:
    return _numbers(f"cotangent {position} {trial}", shape, integers, nonzero=True)
