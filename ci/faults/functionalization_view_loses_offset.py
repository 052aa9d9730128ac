"""aot: a returned view is rebuilt from its base without its storage offset."""

from torch._functorch._aot_autograd import functional_utils, runtime_wrappers

gen_alias_from_base = functional_utils.gen_alias_from_base


def without_offset(base, *args, **kwargs):
    view = gen_alias_from_base(base, *args, **kwargs)
    if view.storage_offset() == base.storage_offset() or not view.requires_grad:
        return view
    return base.as_strided(view.shape, view.stride(), base.storage_offset())


functional_utils.gen_alias_from_base = runtime_wrappers.gen_alias_from_base = without_offset
