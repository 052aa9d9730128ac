"""Short ways to write a program by hand."""

from pathlib import Path

from gradsift.strategies.constructs.application import Application
from gradsift.strategies.constructs.declared.regions.function import Function
from gradsift.strategies.generate.swarm import RATED
from gradsift.strategies.ir.edits import with_schedule
from gradsift.strategies.ir.program import Input, Program
from gradsift.strategies.ir.steps import Call
from gradsift.strategies.ops import LAYERS

ROOT = Path(__file__).parents[1]
FAULTS = ROOT / "ci" / "faults"
# Options that leave small, cheap programs, which meet few of PyTorch's own bugs.
PLAIN = [
    f"--exclude={name}"
    for name in (*(each.name for each in RATED), *LAYERS, "write", "checkpoint", "function", "effect")
]
# A finding as the first release stored it, of the fault compiled_autograd_drops_effect and not yet fully shrunk.
STORED = Path(__file__).parent / "stored" / "format1"
# And one of Triton code that negates where it should take erf, which that release generated for a CPU.
STORED_INTERPRETED = STORED.with_name("interpreted1")
# Each has a known finding in eager PyTorch itself.
WRONG_IN_EAGER = {"as_strided_scatter", "hardsigmoid", "interpolate_bicubic", "rrelu"}
# Only where it antialiases to a single column, and where it clamps a norm.
AT_TIMES_WRONG_IN_EAGER = {"interpolate_antialiased", "cosine_similarity"}


def call(text, **options):
    """`t1 = add x1 x2`, or `add_ t1 x2`."""
    out, _, rest = text.rpartition(" = ")
    op, *args = rest.split()
    return Call(op, tuple(args), out or None, options)


def function(forward, result, out, backward, gradients, grad="g1", stash=False):
    return Function(tuple(forward), (result,), (out,), (grad,), tuple(backward), tuple(gradients.items()), stash)


def applied(function, operands, variables, steps, results, outs, **options):
    """The names are separated by spaces."""
    operands, variables, results, outs = (tuple(names.split()) for names in (operands, variables, results, outs))
    return Application(function, operands, variables, tuple(steps), results, outs, options)


def program(*steps, outputs, inputs=("x1",), shape=(2, 3), **fields):
    """An input is an Input, or a name whose letters give its role."""
    roles = {"x": "input", "w": "parameter", "c": "constant", "buf": "buffer"}

    def spec(seed, name):
        role = roles[name.rstrip("0123456789")]
        return Input(name, (1,) if role == "buffer" else shape, role, seed=seed)

    specs = tuple(item if isinstance(item, Input) else spec(seed, item) for seed, item in enumerate(inputs))
    return Program(1, specs, tuple(steps), tuple(outputs.split()), **fields)


def chain(*ops, **fields):
    """Ops without options, one after the other."""
    steps = [call(f"t{i + 1} = {op} {f't{i}' if i else 'x1'}") for i, op in enumerate(ops)]
    return program(*steps, outputs=f"t{len(ops)}", **fields)


def logging_in_backward(op):
    backward = [call(f"{op} g1", tag=1), call("t2 = scale g1", value=3)]
    return program(function([call("t1 = sin x1")], "t1", "t3", backward, {"x1": "t2"}), outputs="t3")


def acting(model, *actions, **fields):
    return with_schedule(model, actions=actions, **fields)


SCANNED = program(
    applied(
        "scan", "x1", "t1 t2", [call("t3 = add t1 t2"), call("t4 = mul t3 w1"), call("t5 = tanh t4")], "t5 t4", "t6 t7"
    ),
    outputs="t7",
    inputs=("x1", Input("w1", (3,), "parameter", seed=1)),
)
LAYERED = program(
    applied("nested_compile_region", "x1 w1 w2", "t1 t2", [call("t3 = mul t1 t2"), call("t4 = sin t3")], "t4", "t5"),
    outputs="t5",
    inputs=("x1", "w1", "w2"),
)
FORWARD_MODE = program(
    applied("jvp", "x1 x2", "t1", [call("t2 = sin t1")], "t2", "t3 t4"), outputs="t4", inputs=("x1", "x2")
)
# Applied as a cure is, so only to compiled runs.
SLIGHTLY_WRONG_GRADIENT = """
import torch

@wrap(torch.autograd, "_engine_run_backward")
def run_backward(original, outputs, cotangents, *args, **kwargs):
    return original(outputs, tuple(1.001 * each for each in cotangents), *args, **kwargs)
"""
FLEX = program(
    applied("flex_attention", "x1 x2 x3", "t1", [call("t2 = tanh t1")], "t2", "t3", mask="causal"),
    outputs="t3",
    inputs=("x1", "x2", "x3"),
    shape=(1, 2, 3, 16),
    dtype="float32",
)
WEIGHTED = program(
    *(call("t1 = mul x1 w1"), call("t2 = sin t1"), call("t3 = mul t2 w2"), call("t4 = exp t3")),
    outputs="t4",
    inputs=("x1", "w1", "w2"),
)


def refused(result, cause):
    assert result.returncode == 2
    assert cause in result.stderr and result.stderr.count("\n") == 1, result.stderr
