<?xml version='1.0' encoding='utf-8'?>
<testsuites>
  <testsuite name="gradsift" time="80.5" tests="3" failures="2" errors="0" skipped="0">
    <testcase classname="gradsift" name="programs are checked" />
    <testcase classname="gradsift.aot" name="8cc083a0bd: AOTAutograd leaves wrong values in a tensor for an in-place write">
      <failure message="AOTAutograd leaves wrong values in a tensor for an in-place write" type="state">findings/8cc083a0bd/repro.py

# AOTAutograd leaves wrong values in a tensor for an in-place write
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

# Set-up begins.
def preload(path: str) -&gt; None:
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
</failure>
    </testcase>
    <testcase classname="gradsift.compiled_autograd" name="e136984f87: Compiled autograd gives a wrong gradient for existing_grad">
      <failure message="Compiled autograd gives a wrong gradient for existing_grad" type="gradient">findings/e136984f87/repro.py

# Compiled autograd gives a wrong gradient for existing_grad
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

# Set-up begins.
def preload(path: str) -&gt; None:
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


def model(x1):
    return x1


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    x1.grad = x1.new_ones(x1.shape)
    out = model(x1)
    out_cotangent = torch.tensor([-2.0, 1.0], dtype=torch.float64)
    out.backward(out_cotangent)
    return x1.grad


expected = run(model)
compiler = torch.compile(backend="aot_eager")
with torch._dynamo.compiled_autograd._enable(compiler):
    actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
sys.exit(0 if torch.allclose(actual, expected, rtol=1e-09, atol=1e-09) else 1)
</failure>
    </testcase>
  </testsuite>
</testsuites>
