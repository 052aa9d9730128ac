"""Each false alarm that has been met is a case here."""

import math

import pytest
from builders import call, chain, function, program

from gradsift.harness.report.repro import run_script
from gradsift.harness.run.checker import Case
from gradsift.harness.run.pipelines import EAGER, PIPELINES, BackendConfig
from gradsift.harness.run.widening import check_widening
from gradsift.oracles.judge.compare import NONE_AGAINST_ZERO
from gradsift.oracles.judge.judge import TIE
from gradsift.oracles.judge.verdict import Symptom
from gradsift.strategies.constructs.declared.regions.checkpoint import Checkpoint
from gradsift.strategies.constructs.declared.regions.function import Function
from gradsift.strategies.ir.program import Input, Schedule, Settings

AOT = BackendConfig("aot_eager")

# Changes what a traced model computes, as a faulty compiler would.
REWRITE = """
import torch
from torch._dynamo.output_graph import OutputGraph

compile_graph = OutputGraph.call_user_compiler

def rewritten(self, module, *args):
    for node in module.graph.nodes:
        if node.target in REPLACEMENTS:
            node.op, node.target = "call_function", REPLACEMENTS[node.target]
    module.recompile()
    return compile_graph(self, module, *args)

OutputGraph.call_user_compiler = rewritten
REPLACEMENTS = {
    "sin": lambda x: x.sin() * 1.0001,
    "cos": lambda x: x.cos() * (1 + torch.finfo(x.dtype).eps),
    "atan": lambda x: x.atan().detach() + 0 * x,
    "erf": lambda x: x.erf().float(),
    "expm1": lambda x: x.expm1() * (1 + 2**-52 * x.requires_grad),
    torch.maximum: lambda a, b: torch.where(a >= b, a, b),
    "detach": lambda x: x.detach() + 0 * x,
    "square": lambda x: x.square() + 2**-16,
}
"""


AGREEING = {
    "write through a view of a view": program(
        call("t1 = sin x1"),
        call("t2 = transpose t1", first=0, second=1),
        call("t3 = select t2", dim=0, at=1),
        call("t4 = select t1", dim=0, at=0),
        call("scale_ t3", value=3),
        outputs="t1 t4",
    ),
    "write through detach": program(
        call("t1 = neg x1"), call("t2 = detach t1"), call("add_ t2 w1"), outputs="t1 t2", inputs=("x1", "w1")
    ),
    "one tensor returned twice": program(
        Function((call("t1 = neg x1"),), ("t1", "t1"), ("t2", "t3"), ("g1", "g2"), (), (("x1", "g1"),)), outputs="t2"
    ),
    "a log keeps float64": program(call("t1 = sin x1"), call("record t1", tag=1), outputs="t1"),
    "XLA rounds one value in two ways": program(
        call("t1 = mul x2 x1"),
        call("t2 = transpose t1", first=1, second=0),
        call("t3 = add t2 x2"),
        call("t4 = minimum x3 t3"),
        call("t5 = add_buffer t4 buf1"),
        outputs="t4 t5",
        inputs=(Input("x1", (5,)), "buf1", Input("x2", (1, 5), seed=1), Input("x3", (5, 5), seed=2)),
    ),
    "an underflow to zero in one library only": program(
        call("t1 = pow x1", power=3),
        call("t2 = gelu t1", approximate="none"),
        call("t3 = masked_fill t2", value=2),
        outputs="t3",
        integers=True,
    ),
    "a Function runs on zeros after one that was skipped": program(
        function([], "x1", "t1", [call("t2 = shift g1", value=2)], {"x1": "t2"}),
        Function(
            (call("t3 = neg t1"), call("t4 = sin t1")),
            ("t3", "t4"),
            ("t5", "t6"),
            ("g2", "g3"),
            (),
            (("t1", "g2"),),
            styles=("unmaterialized",),
        ),
        outputs="t5",
    ),
    **{
        f"gradients that start as views of one cotangent, {name}": program(
            *hooks,
            call("t1 = alias x1"),
            call("t2 = alias x2"),
            call("t3 = add t1 t2"),
            outputs="t3",
            inputs=("x1", "x2"),
            schedule=Schedule(actions=actions),
        )
        for name, hooks, actions in [("twice", [], ("retain_graph",)), ("hooked", [call("accumulated_scale x1")], ())]
    },
    "an empty index": program(
        call("t1 = index x1", dim=1, index=()),
        call("t2 = sin x2"),
        outputs="t1 t2",
        inputs=("x1", Input("x2", (0,), seed=1)),
    ),
    "one index for every row": program(call("t1 = gather x1", index=(1,)), outputs="t1"),
    "a zero gradient for the grid of nearest sampling": program(
        call("hook_watch x2", tag=1),
        call("t1 = grid_sample x1 x2", align_corners=True, mode="nearest"),
        outputs="t1",
        inputs=(Input("x1", (1, 1, 3, 5)), Input("x2", (1, 3, 3, 2), seed=1)),
    ),
    "kinks at zero": chain("abs", "relu", integers=True),
}


@pytest.mark.parametrize("name", AGREEING)
def test_jax_agrees_with_eager(checker, name):
    verdict = checker.check(Case(AGREEING[name], EAGER))
    assert verdict.jax_checked and not verdict.mismatches and not verdict.jax_abstained


def test_jax_abstains_on_shapes_that_only_pytorch_takes(checker):
    raises = program(call("t1 = cumsum x1", dim=0), outputs="t1", shape=())
    inputs = (Input("x1", (1, 2, 1, 1)), Input("w1", (1, 1), seed=1), Input("w2", (2, 1), seed=2))
    broadcasts = program(call("t1 = linear x1 w1 w2"), call("t2 = sum_all t1"), outputs="t2", inputs=inputs)
    for model in (raises, broadcasts):
        verdict = checker.check(Case(model, EAGER))
        assert "on these shapes" in verdict.jax_abstained and not verdict.mismatches


def test_an_effect_that_eager_recomputes_is_no_mismatch(checker):
    block = Checkpoint((call("t1 = sin x1"), call("tally t1 buf1"), call("record t1", tag=1), call("t2 = cos t1")))
    verdict = checker.check(Case(program(block, outputs="t2", inputs=("x1", "buf1")), AOT))
    assert verdict.checked and not verdict.mismatches


def test_an_argument_that_is_saved_in_another_layout_is_no_intermediate(checker):
    block = Checkpoint((call("t1 = sin x1"), call("t2 = conv2d t1 w1"), call("t3 = sin t2")))
    inputs = (Input("x1", (1, 2, 3, 3)), Input("w1", (2, 2, 2, 2), "parameter", seed=1))
    model = program(block, outputs="t3", inputs=inputs, schedule=Schedule(actions=("outer_saved_hooks",)))
    verdict = checker.check(Case(model, BackendConfig("inductor", kernels="triton")))
    assert verdict.checked and not verdict.mismatches


def test_a_traced_hook_does_not_erase_what_an_op_logged(checker):
    logging = function([], "x1", "t1", [call("record g1", tag=1)], {"x1": "g1"})
    model = program(logging, call("hook_watch t1", tag=2), outputs="t1", settings=Settings(flags=("eager_forward",)))
    verdict = checker.check(Case(model, PIPELINES["aot"]))
    assert verdict.compiled_autograd and not verdict.mismatches


def test_precision_rules(planted):
    checker = planted(REWRITE).checker

    def verdict(model):
        return checker.check(Case(model, BackendConfig("eager")))

    def first(model):
        return next((mismatch.symptom for mismatch in verdict(model).mismatches), None)

    assert first(chain("sin")) == first(chain("sin", dtype="float32")) == Symptom("output")
    assert first(chain("sin", dtype="bfloat16")) is None
    assert first(chain("cos")) is first(chain("cos", dtype="float32")) is None
    assert first(chain("atan", schedule=Schedule("expanded"))) == Symptom("gradient")
    assert verdict(chain("atan")).mismatches[0].wrong_party == "compiled"
    assert first(chain("erf")) == Symptom("metadata", "dtype")
    # Too small for float32's tolerance, but integers allow none.
    assert first(chain("square", dtype="float32")) is None
    assert first(chain("square", dtype="float32", integers=True)) == Symptom("output")

    # A few ulps carry the difference over relu's kink, and either side of it is right.
    steps = [call("t1 = expm1 x1"), call("t2 = expm1 c1"), call("t3 = sub t1 t2"), call("t4 = relu t3")]
    kink = verdict(program(*steps, outputs="t4", inputs=("x1", Input("c1", (2, 3), "constant"))))
    assert kink.ill_conditioned and not kink.mismatches

    unused = verdict(program(call("t1 = detach x2"), call("t2 = add x1 t1"), outputs="t2", inputs=("x1", "x2")))
    assert not unused.mismatches and set(unused.unsettled) == {NONE_AGAINST_ZERO}

    tied = program(call("t1 = maximum x1 x2"), outputs="t1", inputs=("x1", "x2"), shape=(7, 7), integers=True)
    assert not verdict(tied).mismatches and set(verdict(tied).unsettled) == {TIE}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_low_precision_passes_through_the_interpreter(checker, dtype):
    verdict = checker.check(Case(chain("tanh", "square", "sum_all", dtype=dtype), PIPELINES["triton"]))
    assert verdict.checked and verdict.triton_kernels and not verdict.mismatches


@pytest.mark.parametrize(("factor", "mismatches"), [(1, False), (1.001, True)])
def test_data_that_tie_by_chance_excuse_a_subgradient_and_nothing_else(planted, factor, mismatches):
    # As in torch 2.11, the first operand gets all of the gradient at a tie.
    first = "(m := torch.where(a >= b, a, b))"
    fault = f"import torch\ntorch.fmax = lambda a, b: {first} + ({factor} - 1) * (m - m.detach())"
    inputs = (Input("x1", (2, 3)), Input("x2", (3,), seed=0))
    passing = function([call("t2 = neg t1")], "t2", "t3", [], {"t1": "g1"})
    model = program(call("t1 = fmax x1 x2"), passing, outputs="t3", inputs=inputs)
    verdict = planted(fault).checker.check(Case(model, EAGER))
    assert bool(verdict.mismatches) == mismatches and (mismatches or "by chance" in verdict.jax_abstained)


# Below 2 a cast to float16 leans upwards by less than an ulp of float32, and above by half of its own.
ROUNDS_UP = """
import torch

def to(x, dtype):
    leaning = x + 2**-24 + (x > 2) * 2**-9 if dtype == torch.float16 else x
    return torch._C.TensorBase.to(leaning, dtype)

torch.Tensor.to = to
"""


def test_a_cast_may_round_once_or_twice_but_not_the_wrong_way(planted):
    checker = planted(ROUNDS_UP).checker
    for value, wrong in {1 + 2**-11 + 2**-30: False, 4 + 2**-10: True}.items():
        steps = [call("fill_ c1", value=value), call("t1 = via_float16 c1"), call("t2 = mul x1 t1")]
        verdict = checker.check(Case(program(*steps, outputs="t2", inputs=("x1", "c1")), EAGER))
        assert bool(verdict.mismatches) == wrong and verdict.ill_conditioned != wrong


# The backward of each op in FACTORS is scaled, after the partitioner. With a dtype, only there.
SCALES_BACKWARD = """
import torch
from torch._functorch import partitioners

aten, extract = torch.ops.aten, partitioners._extract_fwd_bwd_modules
FACTORS = {
    aten.hardsigmoid_backward.default: (-1, None),
    aten.tanh_backward.default: (1.001, None),
    aten.sigmoid_backward.default: (1.12, torch.bfloat16),
    aten.cos.default: (1.5, torch.bfloat16),
}

def scaled(*args, **kwargs):
    forward, backward = extract(*args, **kwargs)
    for node in list(backward.graph.nodes):
        factor, dtype = FACTORS.get(node.target, (None, None))
        if factor and dtype in (None, node.meta["val"].dtype):
            with backward.graph.inserting_after(node):
                wrong = backward.graph.call_function(aten.mul.Tensor, (node, factor))
            wrong.meta = dict(node.meta)
            node.replace_all_uses_with(wrong, lambda user: user is not wrong)
    backward.recompile()
    return forward, backward

partitioners._extract_fwd_bwd_modules = scaled
"""
# Eager's derivative of tanh is 1% too large, and Inductor's decomposition of it is right.
WRONG_ONLY_IN_EAGER = """
import torch

library = torch.library.Library("aten", "IMPL")
library.impl("tanh_backward", lambda grad, result: grad * (1 - result * result) * 1.01, "CPU")
"""


def parties(verdict):
    return {(mismatch.symptom.kind, mismatch.wrong_party) for mismatch in verdict.mismatches}


def test_a_mistake_of_eagers_is_no_second_mismatch_with_or_without_jax(planted):
    checker = planted(WRONG_ONLY_IN_EAGER).checker
    case = Case(chain("tanh"), BackendConfig("aot_eager_decomp_partition"))
    assert parties(checker.check(case)) == {("gradient", "eager")}
    assert checker.check(case, with_jax=False).checked and not checker.check(case, with_jax=False).mismatches


def test_neither_eagers_mistake_nor_rounding_hides_a_wrong_gradient(planted):
    worker = planted(SCALES_BACKWARD)
    checker, case = worker.checker, Case(chain("hardsigmoid"), AOT)
    assert parties(checker.check(case)) == {
        ("gradient", "compiled"),
        *parties(checker.check(Case(case.program, EAGER))),
    }
    assert parties(checker.check(case, with_jax=False)) == {("gradient", "compiled")}

    def checks(*ops, scale=1):
        steps = [*chain(*ops).steps, call(f"t99 = scale t{len(ops)}", value=scale)]
        return check_widening(checker, Case(program(*steps, outputs="t99", dtype="bfloat16"), AOT))

    # A fault of bfloat16 alone shows there, however small the gradient is.
    assert parties(checks("sin", "tanh", scale=1e-6)[0].verdict) == {("gradient", "compiled")}
    # Noise excuses a smaller one, which the pass in float32 does not settle.
    narrow, wide = (check.verdict for check in checks("sigmoid", *["neg"] * 8))
    assert narrow.inconclusive and wide.checked and not (narrow.checked or narrow.mismatches or wide.mismatches)

    narrow, wide = checks("tanh")
    assert not narrow.verdict.mismatches and parties(wide.verdict) == {("gradient", "compiled")}
    assert wide.case.program.dtype == "float32" and wide.history[-1] == narrow.case
    pending = worker.check(narrow.case.program, "aot", [], set(), math.inf).pending
    assert (pending.finding.kind, pending.finding.program.dtype) == ("gradient", "float32")
    assert run_script(checker.launcher, {"repro.py": pending.files["repro.py"].decode()}).returncode == 1


def test_a_wider_dtype_settles_an_overflow(checker):
    steps = [call("t1 = scale x1", value=1e-6), call("t2 = scale t1", value=1e6)]
    narrow, wide = check_widening(checker, Case(program(*steps, outputs="t2", dtype="float16"), AOT))
    assert checker.check(narrow.case).inconclusive and not checker.check(narrow.case).checked
    assert narrow.verdict.checked and narrow.verdict.jax_checked and wide.verdict.checked
    assert not narrow.verdict.inconclusive
