"""inductor: Triton code computes maximum where minimum was meant."""

from torch._inductor.codegen.triton import TritonOverrides

TritonOverrides.minimum = staticmethod(TritonOverrides.maximum)
