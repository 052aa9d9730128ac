"""Asks JAX what a program means."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...strategies.constructs.declared.opinfo import table_calls
from ...strategies.ir.facts import Facts
from ...strategies.ir.program import Program
from ...strategies.ir.steps import calls, walk
from ...strategies.ir.text import blocks, function
from ...strategies.ops import OPS
from ...strategies.ops.op import spell
from ..render.caller import Data, cotangent_name, roots
from ..render.jax_model import IMPORTS, jax_script
from . import jax_runtime
from .observations import Observation
from .verdict import Observed, Tensor

_STEP = 1e-6
# Enough to break a tie, and far too little to move a smooth result by the tolerance.
_NEARBY = 1e-13


def _observed(value: Any) -> Observed:
    if isinstance(value, list):
        return [item if isinstance(item, int) else _observed(item) for item in value]  # pyright: ignore[reportReturnType]
    return Tensor(value, "float64")


class JaxOracle:
    def __init__(self, program: Program, facts: Facts, watched: list[Observation], call: Callable[..., Any]) -> None:
        """`call` applies a function of `jax_runtime` to arguments where JAX runs, and may raise JaxFailed."""
        self._program, self._facts, self._call = program, facts, call
        # The log fills while the compiled function runs, so it is read afterwards.
        self._logs = {o.name: o.jax for o in watched if o.jax and o.kind == "effect"}
        traced = [(o.phase, o.name, o.jax) for o in watched if o.jax and o.kind != "effect"]
        script = jax_script(program, facts, lambda name: f"data[{name!r}]")
        run = function("run", ["data"], script.yielding(traced))
        self._source = blocks(IMPORTS, *script.preludes, run)
        self._compiled = True
        self.has_opaque_calls = bool(table_calls(program))

    def distrust_compiler(self) -> bool:
        """Run op by op from now on, as a repro does. False if that was so already.

        XLA may compute one value twice with different rounding, which breaks the gradient of `minimum` and its like.
        """
        was_compiled, self._compiled = self._compiled, False
        return was_compiled

    def misfit(self) -> str | None:
        """An op on shapes that only PyTorch takes. None is generated so, but edits to a program resize operands."""
        values = self._facts.values
        buffers = {spec.name for spec in self._program.inputs if not spec.is_operand}
        for call in calls(self._program.steps):
            op = OPS[call.op]
            if op.jax is None or op.kind not in ("pure", "view", "write") or buffers.intersection(call.args):
                continue
            names = [f"operand{position}" for position in range(len(call.args))]
            meaning = f"lambda {', '.join(names)}: {spell(op.jax, names, call.options)}"
            shape = self._call(jax_runtime.shape_in, self._source, meaning, [values[arg].shape for arg in call.args])
            if shape is None or (call.out and shape != values[call.out].shape):
                return call.op
        return None

    def run(self, data: Data) -> dict[str, Observed]:
        values = self._call(jax_runtime.evaluate, self._source, data, self._logs, self._compiled)
        return {name: _observed(value) for name, value in values.items()}

    def run_nearby(self, data: Data) -> list[dict[str, Observed]]:
        """With every datum moved a little, by an amount of its own, one way and then the other."""
        stream = np.random.default_rng(0)
        shifts = {name: _NEARBY * stream.uniform(-1, 1, np.shape(array)) for name, array in data.items()}
        # These may be indices.
        shifts |= {
            spec.name: np.zeros(spec.shape) for spec in self._program.inputs if spec.values and not spec.requires_grad
        }
        return [self.run({name: array + sign * shifts[name] for name, array in data.items()}) for sign in (1, -1)]

    @property
    def gradient_is_derivative(self) -> bool:
        program = self._program
        if program.schedule.actions or not all(step.keeps_derivative for step, _ in walk(program.steps)):
            return False
        return not any(OPS[call.op].stops_gradient for call in calls(program.steps))

    def slopes(self, data: Data, name: str, element: int) -> tuple[float, float]:
        """Finite differences of the loss on the left and on the right of one element of an input."""

        def loss(shift: float) -> float:
            moved = data[name].copy()
            moved.flat[element] += shift
            values: dict[str, Any] = self.run({**data, name: moved})
            results = {
                root: values.get(root) or values[f"{root} after the call"] for root in roots(self._program, self._facts)
            }
            return sum(float((result.array * data[cotangent_name(root)]).sum()) for root, result in results.items())

        here = loss(0)
        return (here - loss(-_STEP)) / _STEP, (loss(_STEP) - here) / _STEP
