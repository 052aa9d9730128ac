# AOTAutograd leaves wrong values in a tensor for an in-place write
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

# Set-up begins.
def preload(path: str) -> None:
    """Run a file as a module, which Dynamo needs in order to trace its functions."""
    import pathlib
    import sys
    import types

    # Many of the compiler's modules can be imported only after this one.
    import torch._dynamo

    module = types.ModuleType(f"preload{len(sys.modules)}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    exec(compile(pathlib.Path(path).read_bytes(), path, "exec"), vars(module))


preload('functionalization_skips_copy_back.py')
# Set-up ends.


def model(x1, c1):
    c1.mul_(2)
    return x1


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    c1 = torch.tensor([-1.0, -3.0], dtype=torch.float64)
    out = model(x1, c1)
    return c1


expected = run(model)
compiler = torch.compile(backend="aot_eager")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
sys.exit(0 if torch.allclose(actual, expected, rtol=1e-09, atol=1e-09) else 1)
