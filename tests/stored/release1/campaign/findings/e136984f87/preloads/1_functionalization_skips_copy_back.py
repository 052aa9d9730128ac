"""aot: a mutation of an input is made functional and never copied back."""

from torch._functorch._aot_autograd import graph_capture_wrappers

apply_in_graph_mutations = graph_capture_wrappers.apply_in_graph_mutations


def forgetful(info, old, *args, **kwargs):
    if old.numel() == 1:
        apply_in_graph_mutations(info, old, *args, **kwargs)


graph_capture_wrappers.apply_in_graph_mutations = forgetful
