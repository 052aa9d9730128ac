# Eager's register_hook crashes on a view whose base has been written since its grad_fn was last read
import os, signal, subprocess, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
if "--child" not in sys.argv:
    code = subprocess.run([sys.executable, __file__, "--child"]).returncode
    print("expected: the process runs to its end")
    print("actual:  ", "it does" if code == 0 else f"it stopped with status {code}")
    sys.exit(0 if code == 0 else 1 if code not in (125, -signal.SIGINT) else 125)

import torch

def model(x1):
    t1 = x1 * 2
    t2 = t1.view_as(t1)
    t1.mul_(2)
    t2.register_hook(lambda g: g * 2)
    t3 = t2 * 2
    return t3


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    out = model(x1)


run(model)
