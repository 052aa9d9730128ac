"""A whole program as a script for a person to read."""

from collections.abc import Mapping

import numpy as np

from ...strategies.ir.facts import Facts
from ...strategies.ir.program import Program
from ...strategies.ir.text import blocks, function, used_imports
from ...strategies.tracing.validate import trace
from .caller import Data, SpellDatum, data_dtypes, trial_data
from .torch_caller import parameters, torch_script
from .torch_model import imports, model_source, preludes

_WIDTH = 100


def literal(array: np.ndarray) -> str:
    flat = repr(array.tolist()).replace("inf", "torch.inf").replace("nan", "torch.nan")
    # Continuation lines need no indentation of their own inside brackets, but read better with it.
    return flat if len(flat) <= _WIDTH else flat.replace("], [", "],\n        [")


def construction(array: np.ndarray, function: str) -> str:
    """The start of a call, in torch or JAX. Nested lists cannot spell every empty shape."""
    return f"{function}({literal(array)}" if array.size else f"zeros({array.shape}"


def placed(device: str) -> str:
    """The last argument of a call that makes a tensor. `device` is source, or empty for the CPU."""
    return f", device={device}" if device else ""


def literals(data: Data, dtypes: Mapping[str, str], device: str = "") -> SpellDatum:
    return lambda name: f"torch.{construction(data[name], 'tensor')}, dtype=torch.{dtypes[name]}{placed(device)})"


def model_and_caller(program: Program, facts: Facts, trial: int = 0) -> str:
    script = torch_script(program, facts, literals(trial_data(program, facts, trial), data_dtypes(program, facts)))
    return blocks(model_source(program), function("run", parameters(program), script.until("backward")))


def listing(program: Program) -> str:
    body = blocks(*preludes(program), model_and_caller(program, trace(program)), "run(model)")
    return blocks(used_imports(imports(program), body), body)
