"""aot: the decompositions of recurrent layers run the reverse direction forwards."""

from torch._decomp import decompositions


def forwards(one_layer):
    return lambda *args, reverse=False, **options: one_layer(*args, **options)


for name in ("one_layer_rnn", "one_layer_lstm"):
    setattr(decompositions, name, forwards(getattr(decompositions, name)))
