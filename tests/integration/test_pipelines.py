import pytest
from builders import call, chain, program

from gradsift.harness.run.checker import Case, Checker
from gradsift.harness.run.compiler_settings import beyond
from gradsift.harness.run.pipelines import PIPELINES, BackendConfig, bisection_order, config_for
from gradsift.harness.run.proof import gap_in
from gradsift.strategies.generate.seeded import seeded_program
from gradsift.strategies.generate.swarm import Selection
from gradsift.strategies.ir.program import Input, Settings
from gradsift.strategies.ir.steps import Call

MODEL = chain("sin", "square")


@pytest.mark.parametrize(("pipeline", "kernels"), [("triton", True), ("cpp", False), ("aot", False)])
@pytest.mark.slow
def test_each_pipeline_proves_what_ran(checker, pipeline, kernels):
    verdict = checker.check(Case(MODEL, PIPELINES[pipeline]))
    assert verdict.checked and verdict.jax_checked and verdict.compiled_autograd and not verdict.mismatches
    assert verdict.triton_kernels == kernels
    assert gap_in(checker, Case(MODEL, PIPELINES[pipeline]), verdict) is None


def test_without_compiled_autograd_nothing_is_captured(checker):
    verdict = checker.check(Case(MODEL, BackendConfig("inductor", False, "triton")))
    assert verdict.triton_kernels and not verdict.compiled_autograd


def test_an_uncompiled_backward_counts_no_kernels(planted):
    uncompiled = """
from torch._dynamo.compiled_autograd import AutogradCompilerInstance
start = AutogradCompilerInstance.__init__
AutogradCompilerInstance.__init__ = lambda self, compiler_fn: start(self, lambda graph: graph)
"""
    verdict = planted(uncompiled, pipeline="triton").checker.check(Case(MODEL, PIPELINES["triton"]))
    assert verdict.checked and not verdict.compiled_autograd and not verdict.triton_kernels


def test_a_fallback_to_eager_checks_nothing_and_a_launcher_that_cannot_fork_still_runs(planted):
    worker = planted("import torch\ntorch.ones(1, requires_grad=True).backward()\ntorch._dynamo.config.disable = True")
    verdict = worker.checker.check(Case(MODEL, BackendConfig("aot_eager")))
    assert verdict.jax_checked and not verdict.checked and not verdict.mismatches


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_the_interpreter_passes_runtime_scalars_as_a_gpu_would(checker, dtype):
    steps = [call("t1 = sqrt c1"), call("t2 = mul x1 t1"), call("t3 = index t2", dim=0, index=(1, 1, 0))]
    model = program(
        *steps, outputs="t3", inputs=("x1", Input("c1", (), "constant")), dtype=dtype, settings=Settings(True)
    )
    verdict = checker.check(Case(model, PIPELINES["triton_cpu"]))
    assert verdict.checked and not verdict.mismatches and not verdict.unsupported


def test_the_interpreter_adds_a_broadcast_constant_atomically(checker):
    steps = [call("fill_ c1", value=2), call("t1 = index_add x1 c1", dim=1, index=(0, 1, 0))]
    verdict = checker.check(Case(program(*steps, outputs="t1", inputs=("x1", "c1")), PIPELINES["triton"]))
    assert verdict.checked and not verdict.mismatches


def test_every_stage_has_one_config_in_the_bisection_order():
    configs = bisection_order(PIPELINES["cudagraphs"])
    assert [config_for(config.stage, config.compiled_autograd, configs[-1]) for config in configs] == configs
    assert [config.stage for config in bisection_order(PIPELINES["aot"])] == ["dynamo", "aot", "compiled_autograd"]


def test_torchscript_counts_a_program_only_if_it_differentiated_it(checker):
    verdict = checker.check(Case(chain("sin", "tanh", "relu", "exp"), PIPELINES["torchscript"]))
    assert verdict.checked and verdict.jax_checked and not verdict.mismatches and not verdict.compiled_autograd
    assert not checker.check(Case(chain("mish"), PIPELINES["torchscript"])).checked
    assert "TorchScript" in checker.check(Case(chain("permute"), PIPELINES["torchscript"])).unsupported


@pytest.mark.slow
def test_torchscript_can_express_what_is_generated_for_it(checker):
    generated = filter(None, (seeded_program(0, i, Selection(exclude=beyond("torchscript"))) for i in range(40)))
    verdicts = [checker.check(Case(model, PIPELINES["torchscript"]), with_jax=False) for model in generated]
    assert not [verdict.unsupported for verdict in verdicts if verdict.unsupported]
    assert sum(verdict.checked for verdict in verdicts) > 20


def test_a_model_that_cuda_graphs_skip_is_not_counted_as_checked(checker):
    verdict = checker.check(Case(MODEL, PIPELINES["cudagraphs"]))
    assert verdict.triton_kernels and not verdict.mismatches and not verdict.checked


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--pipeline=cudagraphs"], "needs a CUDA device"),
        (["--pipeline=torchscript", "--focus=reentrant"], "checkpoint is excluded, as it is from the torchscript"),
    ],
)
@pytest.mark.slow
def test_a_pipeline_says_what_it_cannot_do(gradsift, options, cause):
    result = gradsift("fuzz", "--device=cpu", "--workers=1", *options)
    assert result.returncode == 2 and cause in result.stderr


@pytest.mark.parametrize(
    ("shape", "sign"), [((3, 1100), "for r0_offset in"), ((9001,), "_1.run(")], ids=["loop", "split"]
)
def test_a_large_reduction_is_looped_or_split(checker, shape, sign):
    case = Case(program(call("t1 = sum x1", dim=-1, keepdim=False), outputs="t1", shape=shape), PIPELINES["triton"])
    verdict = checker.check(case)
    assert verdict.checked and not verdict.mismatches
    assert sign in next(text for name, text in checker.graphs(case) if name == "kernels")


@pytest.mark.slow
def test_a_fallback_that_inductor_registers_for_one_program_does_not_sway_the_next(launcher):
    # In a backward graph it gets contiguous operands, and in compiled autograd's graph it does not.
    padded = Call("pad_replicate", ("x1",), "t1", {"pad": (0, 1, 0, 1, 1, 1)})
    model = program(padded, outputs="t1", inputs=(Input("x1", (1, 2, 2, 2), layout="channels_last"),))
    checker, top = Checker(launcher), PIPELINES["triton"]
    alone = checker.check(Case(model, top), with_jax=False)
    if not alone.mismatches:
        pytest.skip("this torch does not have pad-backward-strides, by which the fallback's layouts show")
    checker.restart([Case(model, BackendConfig("inductor", kernels="triton"))])
    after = checker.check(Case(model, top), with_jax=False)
    assert [each.symptom for each in after.mismatches] == [each.symptom for each in alone.mismatches]
