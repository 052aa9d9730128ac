"""Tensor subclasses. The caller wraps every input and cotangent in one, and unwraps what it observes."""

from dataclasses import dataclass

from ..ir.program import Program

_TWO_TENSOR = """\
from torch.testing._internal.two_tensor import TwoTensor


def two_tensor(t):
    return TwoTensor(t, -t)"""

_DTENSOR = """\
from torch.distributed.tensor import DTensor, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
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


@dataclass(frozen=True)
class Subclass:
    # Defines a function, named as the subclass is, that wraps a tensor.
    prelude: str
    # The attributes that hold its plain tensors. JAX speaks for the first.
    parts: tuple[str, ...]
    # A layout is made inside it, because it cannot take such views itself.
    wraps_layout: bool = False


SUBCLASSES: dict[str, Subclass] = {
    "two_tensor": Subclass(_TWO_TENSOR, ("a", "b")),
    "dtensor": Subclass(_DTENSOR, ("_local_tensor",)),
    "jagged": Subclass(_JAGGED, ("_values",), wraps_layout=True),
}


def subclass_of(program: Program) -> str | None:
    return next((name for name in SUBCLASSES if name in program.schedule.actions), None)
