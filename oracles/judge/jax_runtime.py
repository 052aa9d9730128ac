"""Runs JAX source, in float64 on the CPU. XLA can abort, so these are called in a process that holds nothing else."""

import functools
import itertools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

# Each program runs three times on tiny arrays, so optimising it would cost more than it saves.
_FOR_SPEED = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}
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


@functools.cache
def _compiler_options() -> dict[str, Any]:
    """Those that this release of XLA has."""
    jax, accepted = _jax(), {}
    for name, value in _FOR_SPEED.items():
        try:
            jax.jit(jax.numpy.sin, compiler_options={name: value})(0.0)
        except jax.errors.JaxRuntimeError:
            continue
        accepted[name] = value
    return accepted


def release() -> str:
    """Of a JAX that has been seen to compile and differentiate."""
    jax = _jax()
    jax.jit(jax.grad(jax.numpy.sin), compiler_options=_compiler_options())(0.0)
    return jax.__version__


@functools.lru_cache(maxsize=1)
def _loaded(source: str) -> dict[str, Any]:
    jax = _jax()
    if next(_programs) % _PROGRAMS_PER_CACHE == 0:
        jax.clear_caches()
    scope: dict[str, Any] = {"log": []}
    exec(source, scope)
    scope["op_by_op"] = lambda data: list(scope["run"](jax.tree.map(jax.numpy.asarray, data)))
    scope["compiled"] = jax.jit(scope["op_by_op"], compiler_options=_compiler_options())
    return scope


def evaluate(source: str, data: dict[str, np.ndarray], logs: dict[str, str], compiled: bool) -> dict[str, Any]:
    """What the source's `run` yields, and then the values of the expressions in `logs`."""

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return [item if isinstance(item, int) else plain(item) for item in value]
        return np.asarray(value)

    scope = _loaded(source)
    scope["log"].clear()
    forward, backward = scope["compiled" if compiled else "op_by_op"](data)
    _jax().effects_barrier()
    logged = {name: eval(text, scope) for name, text in logs.items()}
    return {name: plain(value) for name, value in {**forward, **backward, **logged}.items()}


def shape_of_result(op: Callable[..., Any], shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    """Traces the op and its backward as a program would, and compiles nothing."""
    jax = _jax()

    def both_passes(*operands: Any) -> Any:
        result, backward = jax.vjp(op, *operands)
        backward(result)
        return result

    return jax.eval_shape(both_passes, *map(np.zeros, shapes)).shape


def shape_in(source: str, op: str, shapes: list[tuple[int, ...]]) -> tuple[int, ...] | None:
    """`op` is a lambda over the source's names. None if it does not take these shapes."""
    try:
        return shape_of_result(eval(op, _loaded(source)), shapes)
    except (TypeError, ValueError, IndexError):
        return None
