"""aot: an output that is a view of an input or of another output comes back as a copy."""

from torch._functorch._aot_autograd import runtime_wrappers

regenerate = runtime_wrappers.gen_alias_from_base

runtime_wrappers.gen_alias_from_base = lambda *args, **kwargs: regenerate(*args, **kwargs).clone()
