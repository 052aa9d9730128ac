"""Runs a program's JAX meaning, in float64 on the CPU."""

import functools
import itertools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ..strategies.facts import Facts
from ..strategies.ops import OPS
from ..strategies.ops.op import spell
from ..strategies.program import Block, Function, Program, calls, walk
from .caller import Data, cotangent_name, roots
from .jax_source import IMPORTS, jax_script, preludes
from .observations import Observation
from .text import blocks, function
from .verdict import Observed, Tensor

_STEP = 1e-6
# JAX keeps about a megabyte for each program, and to drop it every time would slow tracing.
_PROGRAMS_PER_CACHE = 50
_programs = itertools.count(1)


@functools.cache
def _jax() -> ModuleType:
    import jax

    jax.config.update("jax_platforms", "cpu")
    # For the whole process, because a callback may run on another thread.
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return jax


def shape_of_result(op: Callable[..., Any], shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    """Traces the op and its backward as a program would."""
    jax = _jax()

    def both_passes(*operands: Any) -> Any:
        result, backward = jax.vjp(op, *operands)
        backward(result)
        return result

    return jax.eval_shape(both_passes, *map(np.zeros, shapes)).shape


def _observed(value: Any) -> Observed:
    if isinstance(value, list):
        return [item if isinstance(item, int) else _observed(item) for item in value]  # pyright: ignore[reportReturnType]
    return Tensor(np.asarray(value), "float64")


class JaxOracle:
    def __init__(self, program: Program, facts: Facts, watched: list[Observation]) -> None:
        self._program, self._facts = program, facts
        # The log fills while the compiled function runs, so it is read afterwards.
        self._logs = {o.name: o.jax for o in watched if o.jax and o.kind == "effect"}
        traced = [(o.phase, o.name, o.jax) for o in watched if o.jax and o.kind != "effect"]
        script = jax_script(program, facts, lambda name: f"data[{name!r}]")
        self._scope: dict[str, Any] = {"log": []}
        jax = _jax()
        if next(_programs) % _PROGRAMS_PER_CACHE == 0:
            jax.clear_caches()
        exec(
            blocks(IMPORTS, *preludes(program, script), function("run", ["data"], script.yielding(traced))), self._scope
        )
        # Each program runs three times on tiny arrays, so optimising it would cost more than it saves.
        options = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
        self._op_by_op = lambda data: list(self._scope["run"](jax.tree.map(jax.numpy.asarray, data)))
        self._evaluate = jax.jit(self._op_by_op, compiler_options=options)

    def distrust_compiler(self) -> bool:
        """Run op by op from now on, as a repro does. False if that was so already.

        XLA may compute one value twice with different rounding, which breaks the gradient of `minimum` and its like.
        """
        was_compiled, self._evaluate = self._evaluate is not self._op_by_op, self._op_by_op
        return was_compiled

    def misfit(self) -> str | None:
        """An op on shapes that only PyTorch takes. None is drawn so, but steering and shrinking resize operands."""
        values = self._facts.values
        buffers = {spec.name for spec in self._program.inputs if not spec.is_operand}
        for call in calls(self._program.steps):
            op = OPS[call.op]
            if op.jax is None or op.kind not in ("pure", "view", "write") or buffers.intersection(call.args):
                continue
            names = [f"operand{position}" for position in range(len(call.args))]
            meaning = eval(f"lambda {', '.join(names)}: {spell(op.jax, names, call.options)}", self._scope)
            try:
                shape = shape_of_result(meaning, [values[arg].shape for arg in call.args])
            except (TypeError, ValueError, IndexError):
                return call.op
            if call.out and shape != values[call.out].shape:
                return call.op
        return None

    def run(self, data: Data) -> dict[str, Observed]:
        self._scope["log"].clear()
        forward, backward = self._evaluate(data)
        _jax().effects_barrier()
        logs = {name: eval(text, self._scope) for name, text in self._logs.items()}
        return {name: _observed(value) for name, value in {**forward, **backward, **logs}.items()}

    @property
    def gradient_is_derivative(self) -> bool:
        program = self._program
        if any(isinstance(step, Function | Block) for step, _ in walk(program.steps)) or program.schedule.actions:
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
