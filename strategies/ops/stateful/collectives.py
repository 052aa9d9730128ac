"""Functional collectives, in a group whose second rank is simulated.

In a group of one, each would be the identity. Here each changes its numbers, and its result is wrong until `wait`.
"""

from typing import Any

from ..op import Op

GROUP = """\
import torch.distributed._functional_collectives


class Pending(torch.distributed.Work):
    def __init__(self, result, numbers):
        super().__init__()
        self.result, self.numbers = result.data.fill_(77), numbers

    def wait(self, timeout=None):
        self.result.copy_(self.numbers)
        return True


class TwoRanks(torch.distributed.ProcessGroup):
    # The other rank's numbers are made up from this one's.
    group_name = "two_ranks"

    def allreduce(self, tensors, options):
        return Pending(tensors[0], 2 * tensors[0].data)

    def allgather_into_tensor_coalesced(self, results, tensors, options):
        return Pending(results[0], torch.cat([tensors[0].data, -tensors[0].data]))

    def reduce_scatter_tensor_coalesced(self, results, tensors, options):
        return Pending(results[0], torch.sub(*tensors[0].data.chunk(2)))

    def alltoall_base(self, result, tensor, *splits_and_options):
        first, second = tensor.data.chunk(2)
        return Pending(result, torch.cat([first, -second]))


group = TwoRanks(0, 2)
torch._C._distributed_c10d._register_process_group(group.group_name, group)"""
_NAMES = "collectives = torch.ops._c10d_functional"


def collective(name: str, call: str, meaning: str, **more: Any) -> Op:
    """`meaning` is over a library's `cat`, and the two halves of the operand."""
    fields = {"first": "{0}[: len({0}) // 2]", "second": "{0}[len({0}) // 2 :]", "x": "{0}"}
    return Op(
        name,
        f"collectives.wait_tensor(collectives.{call.format('{0}.contiguous()', 'group.group_name')})",
        meaning.format(cat="jnp.concatenate", **fields),
        stand_in=f"({meaning.format(cat='torch.cat', **fields)}).contiguous()",
        exact=True,
        freezes=True,
        torch_prelude=(GROUP, _NAMES),
        **more,
    )


def _splits_evenly(tensor: Any) -> bool:
    return tensor.dim() > 0 and len(tensor) % 2 == 0


_HALVES = "[len({{0}}) // 2] * 2"
OPS = [
    collective("all_reduce", 'all_reduce({}, "sum", {})', "2 * {x}"),
    collective("all_gather", "all_gather_into_tensor({}, 2, {})", "{cat}([{x}, -{x}])", min_rank=1),
    collective(
        "reduce_scatter",
        'reduce_scatter_tensor({}, "sum", 2, {})',
        "{first} - {second}",
        accepts=_splits_evenly,
        suits=(2, 3),
    ),
    collective(
        "all_to_all",
        f"all_to_all_single({{}}, {_HALVES}, {_HALVES}, {{}})",
        "{cat}([{first}, -{second}])",
        accepts=_splits_evenly,
        suits=(2, 3),
    ),
    # Dynamo rewrites it as the functional one and a copy. Autograd does not see it.
    Op(
        "all_reduce_",
        "torch.distributed.all_reduce({0}, group=group)",
        "2 * {0}",
        kind="write",
        accepts=lambda tensor: not tensor.requires_grad and tensor.is_contiguous(),
        stand_in="{0}.mul_(2)",
        exact=True,
        torch_prelude=(GROUP,),
    ),
]
