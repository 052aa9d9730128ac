"""How JAX takes a call that it has no meaning for: eager PyTorch computes it, and finite differences check that.

The source of these functions goes into the JAX script. A `function` takes tensors and returns a list of them.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    import jax

Arrays = list[np.ndarray]


def results_at(function: Any, operands: Arrays) -> Arrays:
    return [np.array(result.double().numpy(force=True)) for result in function(*map(torch.tensor, operands))]


def eager_gradients(function: Any, operands: Arrays, cotangents: Arrays, constants: Any) -> Arrays:
    with torch.enable_grad():
        leaves = [torch.tensor(array, requires_grad=i not in constants) for i, array in enumerate(operands)]
        pairs = zip(function(*leaves), cotangents, strict=True)
        loss: Any = sum((result * torch.tensor(cotangent)).sum() for result, cotangent in pairs)
        if loss.requires_grad:
            loss.backward()
    return [
        np.zeros(leaf.shape) if leaf.grad is None else leaf.grad.to_dense().clone().numpy(force=True) for leaf in leaves
    ]


def differentiable_part(function: Any, operands: Arrays, cotangents: Arrays, constants: Any) -> Arrays:
    """With zeros for the results that autograd leaves out by design, such as the statistics of a norm."""
    with torch.enable_grad():
        results = function(*(torch.tensor(x, requires_grad=i not in constants) for i, x in enumerate(operands)))
    return [cotangent * result.requires_grad for result, cotangent in zip(results, cotangents, strict=True)]


def slopes_along(function: Any, operands: Arrays, cotangents: Arrays, direction: Arrays) -> list[float]:
    """On the left, on the right, and with a longer step, which tells a jump from a slope."""
    steps, losses = (0, -1e-6, 1e-6, 2e-6), []
    for step in steps:
        results = results_at(function, [x + step * d for x, d in zip(operands, direction, strict=True)])
        losses.append(sum((result * cotangent).sum() for result, cotangent in zip(results, cotangents, strict=True)))
    return [(loss - losses[0]) / step for step, loss in zip(steps[1:], losses[1:], strict=True)]


def is_derivative(function: Any, operands: Arrays, cotangents: Arrays, constants: Any, grads: Arrays) -> bool | None:
    """Along one random direction. None at a kink, a jump or the edge of the function's domain."""
    stream = np.random.default_rng(0)
    direction = [stream.uniform(-1, 1, x.shape) * (i not in constants) for i, x in enumerate(operands)]
    try:
        part = differentiable_part(function, operands, cotangents, constants)
        left, right, longer = slopes_along(function, operands, part, direction)
    except (RuntimeError, ValueError):
        return None
    terms = np.concatenate([(grad * d).ravel() for grad, d in zip(grads, direction, strict=True)])
    size = sum((abs(c) * (1 + abs(r))).sum() for r, c in zip(results_at(function, operands), cotangents, strict=True))
    bend = abs(left - right) + abs(right - longer)
    if not bend <= 1e-4 * (abs(terms).sum() + abs(left)) + 1e-7 * size:
        return None
    return bool(abs((left + right) / 2 - terms.sum()) <= bend + 1e-5 * abs(terms).sum() + 1e-8 * size)


def numerical_gradients(function: Any, operands: Arrays, cotangents: Arrays, constants: Any) -> Arrays:
    grads, part = [np.zeros(x.shape) for x in operands], differentiable_part(function, operands, cotangents, constants)
    for i in set(range(len(operands))) - set(constants):
        for element in range(operands[i].size):
            direction = [np.zeros(x.shape) for x in operands]
            direction[i].flat[element] = 1
            grads[i].flat[element] = np.mean(slopes_along(function, operands, part, direction)[:2])
    return grads


def opaque(function: Any, shapes: Any, constants: Any, is_checked: bool) -> Any:
    """Its gradient is eager's, unless finite differences refute that. Then it is theirs, and eager differs."""

    def outside_jax(compute: Any, like: Any, *args: Any) -> Any:
        results = [jax.ShapeDtypeStruct(shape, np.float64) for shape in like]
        return jax.pure_callback(lambda *args: compute(*jax.tree.map(np.array, args)), results, *args)

    def gradients(operands: Arrays, cotangents: Arrays) -> Arrays:
        grads = eager_gradients(function, operands, cotangents, constants)
        if is_checked and is_derivative(function, operands, cotangents, constants, grads) is False:
            numerical = numerical_gradients(function, operands, cotangents, constants)
            # At some ties the slopes on both sides agree, though no gradient gives them.
            return numerical if is_derivative(function, operands, cotangents, constants, numerical) else grads
        return grads

    def forward(*operands: Any) -> Any:
        return outside_jax(lambda operands: results_at(function, operands), shapes, list(operands)), list(operands)

    def backward(operands: Any, cotangents: Any) -> Any:
        return tuple(outside_jax(gradients, [x.shape for x in operands], operands, cotangents))

    call = jax.custom_vjp(lambda *operands: forward(*operands)[0])
    call.defvjp(forward, backward)
    return call
