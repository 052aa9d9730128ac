"""Tensor subclasses. Every input and cotangent is one."""

from collections.abc import Iterator

from ...ir.program import Program
from ..construct import Subclass
from .families import BASIC

_TWO_TENSOR = """\
from torch.testing._internal.two_tensor import TwoTensor


def two_tensor(t):
    return TwoTensor(t, -t)"""

ONE_PROCESS = """\
from torch.distributed.tensor import init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)"""

_DTENSOR = """\
from torch.distributed.tensor import DTensor

meshes = {}


def dtensor(t):
    if t.device not in meshes:
        meshes[t.device] = init_device_mesh(t.device.type, (1,))
    return DTensor.from_local(t, meshes[t.device])"""

# Two jagged tensors have one shape only if they share their offsets.
_JAGGED = """\
offsets = {}


def jagged(t):
    ends = offsets.setdefault(len(t), torch.tensor([0, 1, len(t)], device=t.device))
    return torch.nested.nested_tensor_from_jagged(t, ends).detach()"""


def _jagged_rules(program: Program, *_: object) -> Iterator[str]:
    first, *others = {spec.shape for spec in program.inputs if spec.role != "scalar"}
    if others or len(first) != 2 or first[0] < 2:
        yield "jagged inputs are matrices of one shape, with a row for each of two sequences"


_CONFLICTS = {"a subclass has no address by which to tell what was saved": ("recompute",)}
_COMPANIONS = ("unused_output", "view", "no_compiled_autograd")

CONSTRUCTS = [
    Subclass(
        "two_tensor",
        "PyTorch's own wrapper of two tensors",
        rate=5,
        companions=_COMPANIONS,
        conflicts=_CONFLICTS,
        only_families=[
            *BASIC,
            "matmul",
            "indexing",
            "nonlinearity",
            "product",
            "norm",
            "convolution",
            "pooling",
            "padding",
        ],
        prelude=_TWO_TENSOR,
        parts=["a", "b"],
    ),
    Subclass(
        "dtensor",
        "A replicated DTensor, in a fake group of one process",
        properties=["no_dispatch_mode"],
        rate=2,
        companions=_COMPANIONS,
        conflicts={**_CONFLICTS, "DTensor refuses it": ["op:as_strided"]},
        only_families=[*BASIC, "matmul"],
        since_torch=(2, 11),
        process_preludes=[ONE_PROCESS],
        prelude=_DTENSOR,
        parts=["_local_tensor"],
    ),
    Subclass(
        "jagged",
        "A jagged nested tensor, which compiled autograd refuses",
        properties=["no_dispatch_mode", "one_shape"],
        rate=1,
        needs=["no_compiled_autograd"],
        conflicts={
            **_CONFLICTS,
            "a jagged tensor takes no such view": ["strided", "offset", "transposed", "new_strides", "aliased_inputs"],
            "eager cannot add to a jagged `.grad`": ["existing_grad", "retain_graph", "per_output"],
            "eager cannot make zeros for a jagged cotangent": ["non_differentiable"],
        },
        only_families=["pointwise", "graph_break"],
        rules=_jagged_rules,
        since_torch=(2, 11),
        prelude=_JAGGED,
        parts=["_values"],
        wraps_layout=True,
    ),
]
