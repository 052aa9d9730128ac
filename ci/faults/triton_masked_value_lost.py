"""inductor: in Triton code, what lies outside a mask is zero whatever was asked for."""

from torch._inductor.codegen.triton import TritonKernelOverrides

masked = TritonKernelOverrides.masked
TritonKernelOverrides.masked = staticmethod(lambda mask, body, other: masked(mask, body, type(other)(0)))
