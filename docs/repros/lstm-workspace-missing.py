# With allow_rnn, a float32 LSTM on the CPU fails if its weights require grad and its input does not
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch._dynamo.config

def model(c1, module1):
    t1 = module1(c1)[0]
    return t1


def run(model):
    w1 = torch.nn.Parameter(torch.tensor([[-3.0, -1.0, -1.0],
        [-2.0, 2.0, 1.0],
        [0.0, -2.0, 0.0],
        [0.0, 2.0, 1.0],
        [0.0, -1.0, 2.0],
        [-1.0, 0.0, -3.0],
        [-1.0, -2.0, -2.0],
        [-2.0, -1.0, -3.0],
        [0.0, 1.0, -2.0],
        [-2.0, 2.0, -2.0],
        [3.0, -3.0, -2.0],
        [-3.0, -1.0, -2.0]], dtype=torch.float32))
    c1 = torch.tensor([[-1.0, -3.0, 0.0], [-3.0, -1.0, 2.0], [1.0, -3.0, -3.0]], dtype=torch.float32)
    module1 = torch.nn.LSTM(3, 3, bidirectional=True, bias=False)
    module1.weight_ih_l0 = w1
    module1.weight_hh_l0 = w1
    module1.weight_ih_l0_reverse = w1
    module1.weight_hh_l0_reverse = w1
    out = model(c1, module1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._dynamo.config.patch(allow_rnn=True):
        run(compiler(model))
except Exception as error:
    if "'NoneType' object has no attribute '_is_view'" not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
