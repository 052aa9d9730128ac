"""What a repro's text says, for made-up mismatches. Nothing is compiled."""

import ast
import builtins

import numpy as np
import pytest
import torch
from builders import call, chain, program
from msgspec.structs import replace

from gradsift.harness.report.repro import repro_of
from gradsift.harness.run.checker import Case
from gradsift.harness.run.compiler_settings import set_up_for
from gradsift.harness.run.pipelines import EAGER, PIPELINES, BackendConfig
from gradsift.harness.run.target import Build
from gradsift.oracles.judge.compare import Baseline, compare
from gradsift.oracles.judge.observations import observations
from gradsift.oracles.judge.verdict import Failure, Mismatch, Symptom, Tensor
from gradsift.strategies.ir.program import Schedule, Settings
from gradsift.strategies.tracing.validate import trace

ON_CPU = Build("2.11.0", "", "3.6", "3.11", "linux", "cpu", "", True, "g++", True, True, ())
ON_GPU = replace(ON_CPU, device="cuda", interpreted=False)
SIN = chain("sin")
TUNED = chain("sin", settings=Settings(True, ("no_fusion", "memory_budget_0"), autotune_choice=2))
CACHED = chain("sin", schedule=Schedule(actions=("warm_cache",)))
ONE = Tensor(np.ones(1), "float64")


def wrong_output(model, **more):
    values = {"eager": ONE, "compiled": ONE, "float64": ONE}
    return Mismatch(Symptom("output"), "compiled", 0, observations(model, trace(model))[0], None, values, **more)


def against_jax(model):
    output = observations(model, trace(model))[0]
    return Mismatch(Symptom("output", in_eager=True), "eager", 0, output, None, {"jax": ONE})


def failure(kind):
    return Mismatch(Symptom(kind, "site"), "compiled", 0, failure=Failure(kind, "backward", "site", "fragment", ""))


def script(model, config, mismatch=None, build=ON_CPU, **more):
    return repro_of("title", Case(model, config), mismatch or wrong_output(model), build, **more).script()


FORMS = {
    "wrong number": lambda: script(SIN, PIPELINES["aot"]),
    "error": lambda: script(SIN, PIPELINES["cpp"], failure("error")),
    "crash": lambda: script(SIN, PIPELINES["cpp"], failure("crash")),
    "hang": lambda: script(SIN, PIPELINES["cpp"], failure("hang")),
    "JAX": lambda: script(SIN, EAGER, against_jax(SIN)),
    "JAX's answer": lambda: script(SIN, EAGER, against_jax(SIN), replace(ON_CPU, has_jax=False)),
    "emulated, with settings": lambda: script(TUNED, PIPELINES["triton"]),
    "interpreted": lambda: script(SIN, PIPELINES["triton_cpu"], preloads=["fault.py"]),
    "TorchScript": lambda: script(SIN, PIPELINES["torchscript"]),
    "disk cache": lambda: script(CACHED, PIPELINES["cpp"]),
    "history": lambda: script(SIN, PIPELINES["aot"], history=[Case(TUNED, PIPELINES["triton"])]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_repro_imports_or_defines_what_it_uses_and_imports_no_more(form):
    nodes = list(ast.walk(ast.parse(FORMS[form]())))
    imported = {node.asname or node.name.partition(".")[0] for node in nodes if isinstance(node, ast.alias)}
    used = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    defined = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    defined |= {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ExceptHandler)}
    defined |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    assert used - imported - defined - set(dir(builtins)) <= {"__file__"}
    # JAX's imports come as one.
    assert imported - used <= {"np"}


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_a_repro_has_the_set_up_that_the_process_under_test_runs(pipeline):
    config, text = PIPELINES[pipeline], script(TUNED, PIPELINES[pipeline])
    _, _, body = set_up_for(TUNED, config).source().partition("def set_up():\n")
    lines = [line.strip().removeprefix("yield lambda model: ") for line in body.splitlines()]
    assert len(lines) > 2 and [line for line in lines if line not in text] == []
    assert "import torch._functorch.config\n" in text


def test_the_disk_cache_is_off_unless_the_program_warms_it():
    off = 'os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"'
    assert off in script(SIN, PIPELINES["cpp"])
    assert off not in script(CACHED, PIPELINES["cpp"]) and off not in script(SIN, PIPELINES["aot"])


def test_tf32_is_off_for_a_float32_convolution_that_may_run_on_a_gpu():
    off = "torch.backends.cudnn.allow_tf32 = False"
    model = program(call("t1 = conv1d x1 w1"), outputs="t1", inputs=("x1", "w1"), shape=(1, 2, 2), dtype="float32")
    assert off in script(model, PIPELINES["aot"], build=ON_GPU) and off in script(model, PIPELINES["triton"])
    assert off not in script(model, PIPELINES["cpp"])
    assert off not in script(replace(model, dtype="float64"), PIPELINES["aot"], build=ON_GPU)
    assert off not in script(chain("sin", dtype="float32"), PIPELINES["aot"], build=ON_GPU)


@pytest.mark.parametrize(("noise", "exact"), [(0, False), (1.2345e-7, False), (0, True)])
def test_a_repro_accepts_exactly_what_the_judge_does(noise, exact):
    def tensor(error):
        return Tensor(np.array([1e-4, 0]) + error, "float32")

    baseline = Baseline(
        tensor(0 if exact else 1.2345e-9), tensor(0), "float32", lambda: [tensor(0), tensor(noise)], exact
    )
    model = chain("sin", dtype="float32")
    mismatch = wrong_output(model, tolerance=compare(tensor(1), baseline, "output").tolerance)
    condition = script(model, PIPELINES["aot"], mismatch).partition(":\n    sys.exit(1)")[0].rpartition("\nif ")[2]
    errors, expected = [0, *np.geomspace(1e-12, 1e-5, 2000)], torch.tensor(tensor(0).array)
    exit_code = compile(condition, "repro.py", "eval")
    codes = [eval(exit_code, {"torch": torch, "actual": expected + error, "expected": expected}) for error in errors]
    assert codes == [compare(tensor(error), baseline, "output").symptom is not None for error in errors]
    assert set(codes) == {0, 1}


@pytest.mark.parametrize(("actual", "wrong"), [(1, False), (2, False), (-2, True)])
def test_where_eager_is_wrong_too_a_repro_accepts_the_correct_number(actual, wrong):
    text = script(SIN, PIPELINES["aot"], wrong_output(SIN, also_right=Tensor(np.full(1, 2.0), "float64")))
    scope = {"torch": torch, "expected": torch.ones(1).double(), "actual": torch.full((1,), actual).double()}
    exec(next(line for line in text.splitlines() if line.startswith("correct = ")), scope)
    assert eval(text.partition(":\n    sys.exit(1)")[0].rpartition("\nif ")[2], scope) == wrong


@pytest.mark.parametrize(
    ("config", "label"),
    [
        (EAGER, "eager mode"),
        (BackendConfig("eager"), 'backend="eager"'),
        (PIPELINES["aot"], 'backend="aot_eager" + compiled autograd'),
        (PIPELINES["cudagraphs"], 'backend="inductor" (triton, CUDA graphs) + compiled autograd'),
        (BackendConfig("inductor", own="mine"), 'backend="mine"'),
        (PIPELINES["torchscript"], "TorchScript"),
    ],
)
def test_a_label_tells_a_backend_from_eager_mode(config, label):
    assert config.label == label
