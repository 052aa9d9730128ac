"""aot: the partitioner saves what a checkpoint asked it to recompute."""

from torch._functorch import partitioners

partitioners.must_recompute = lambda node: False
