"""`check_model`, against mistakes planted in real PyTorch and on models that must not alarm it."""

import copy
import dataclasses
import functools
import itertools
import random
import weakref

import pytest
import torch
import torch._dynamo
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._higher_order_ops import scan, while_loop
from torch.utils.checkpoint import checkpoint

from gradsift.harness import ModelMismatch, check_model
from gradsift.harness.store.folder import Folder

pytestmark = pytest.mark.slow

aten = torch.ops.aten


def register_wrong_cos(name, factor):
    def rewrite(graph, _):
        for node in graph.graph.find_nodes(op="call_function", target=aten.cos.default):
            node.target = lambda x: x.cos() * factor(x.dtype)
        graph.recompile()
        return make_boxed_func(graph)

    how = {"partition_fn": min_cut_rematerialization_partition, "keep_inference_input_mutations": True}
    torch._dynamo.register_backend(aot_autograd(fw_compiler=rewrite, **how), name)


register_wrong_cos("slightly_wrong_cos", lambda _: 1.001)
register_wrong_cos("wrong_cos_in_bfloat16", lambda dtype: 1.15 if dtype == torch.bfloat16 else 1)


def mismatch(model, *args, **how):
    with pytest.raises(ModelMismatch) as caught:
        check_model(model, *args, **{"pipeline": "aot", "max_time": 0, **how})
    return caught.value


def some(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).requires_grad_()


def test_a_small_error_in_a_backward_is_blamed_on_its_backend():
    found = mismatch(torch.sin, some(5), backend="slightly_wrong_cos")
    assert (found.kind, found.stage, found.needs_compiled_autograd) == ("gradient", "backend", False)
    assert "gradient of args[0]" in str(found) and "float64:" in str(found)


def test_a_lost_write_is_blamed_on_aotautograd(monkeypatch):
    def writes(x, counter):
        counter.add_(1)
        return x.sin()

    check_model(writes, some(2), torch.zeros(2), pipeline="aot")

    def without_writes(joint, *args, **kwargs):
        forward, backward = min_cut_rematerialization_partition(joint, *args, **kwargs)
        for node in forward.graph.find_nodes(op="call_function", target=aten.copy_.default):
            forward.graph.erase_node(node)
        forward.recompile()
        return forward, backward

    monkeypatch.setattr("torch._dynamo.backends.debugging.min_cut_rematerialization_partition", without_writes)
    found = mismatch(writes, some(2), torch.zeros(2))
    assert (found.kind, found.stage) == ("state", "aot")


def test_real_models_raise_no_alarm_and_are_left_untouched():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    outside, state = nn.Linear(8, 8), torch.get_rng_state()
    check_model(layer, some(2, 3, 8), kwargs={"src_mask": torch.zeros(3, 3)}, pipeline="aot", compiled_autograd=False)
    check_model(lambda x: {"y": outside(x).relu()}, some(2, 8), pipeline="aot")
    assert layer.linear1.weight.grad is outside.weight.grad is None and torch.get_rng_state().equal(state)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_that_updates_statistics_raises_no_alarm(reentrant):
    class Recomputed(nn.BatchNorm1d):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=reentrant).sin()

    assert check_model(Recomputed(3), some(4, 3), pipeline="aot", compiled_autograd=False) is None


def test_a_model_that_cannot_be_judged_says_why():
    counter = torch.compiler.disable(functools.partial(next, (number for number in itertools.count())))
    with pytest.raises(ValueError, match="two eager runs differ in output"):
        check_model(lambda x: x * counter(), some(2).double(), pipeline="aot")
    hidden = torch.compiler.disable(lambda x: x.sin())
    with pytest.raises(ValueError, match="compiled no graph"):
        check_model(lambda x: hidden(x), some(2), pipeline="aot", compiled_autograd=False)
    with pytest.raises(ValueError, match=r"one graph.*disable"):
        check_model(lambda x: hidden(x.cos()), some(2), pipeline="aot", fullgraph=True)
    with pytest.raises(ValueError, match="is for Inductor"):
        check_model(torch.sin, some(2), pipeline="aot", mode="max-autotune")
    with pytest.raises(ValueError, match="refuses these options"):
        check_model(torch.sin, some(2), mode="fastest")


def test_a_stated_limit_is_a_refusal_and_no_mismatch():
    def penalty(x):
        y = x.sin().sum()
        torch._dynamo.graph_break()
        return torch.autograd.grad(y, x, create_graph=True)[0].square()

    with pytest.raises(ValueError, match=r"does not support this.*(double backward|donated buffers)"):
        check_model(penalty, some(2), pipeline="aot")


def test_what_a_callable_holds_is_compared_even_when_it_is_small():
    weight = nn.Parameter(torch.ones(3))
    model = functools.partial(lambda w, x: (w * x).sin() * 1e-3, weight)
    assert "gradient of partial.args[0]" in str(mismatch(model, torch.ones(3), backend="slightly_wrong_cos"))


@torch._dynamo.register_backend
def rounding_up(module, inputs):
    """Correct to an ulp, and otherwise than eager."""
    for node in module.graph.find_nodes(op="call_method", target="exp"):
        node.op, node.target = "call_function", lambda x: x.exp() * (1 + torch.finfo(x.dtype).eps)
    module.recompile()
    return module


class ThroughFloat32(nn.Module):
    def forward(self, x):
        return x.float().to(x.dtype)


def under_autocast(x):
    with torch.autocast("cpu", torch.bfloat16):
        return (x @ x).sin()


@pytest.mark.parametrize(
    ("model", "dtype"), [(torch.sin, torch.bfloat16), (torch.sin, torch.float16), (under_autocast, torch.float32)]
)
def test_an_error_that_16_bits_hide_is_found_in_float64(model, dtype):
    x = some(4, 4).detach().to(dtype).requires_grad_()
    found = mismatch(model, x, backend="slightly_wrong_cos", compiled_autograd=False)
    assert (found.kind, found.stage) == ("gradient", "backend") and "in float64" in str(found)
    check_model(model, x, pipeline="aot", compiled_autograd=False)


def test_a_model_that_does_not_run_in_float64_is_widened_to_float32():
    def model(x):
        assert x.dtype != torch.float64
        return x.sin()

    with pytest.warns(UserWarning, match="does not run in float64"):
        found = mismatch(model, some(5).detach().bfloat16().requires_grad_(), backend="slightly_wrong_cos")
    assert "in float32" in str(found)


def test_what_only_noise_excuses_does_not_pass_because_float64_does():
    def model(x):
        for _ in range(8):
            x = x * 1.01
        return x.sin()

    x = (some(8).detach() / 4).bfloat16().requires_grad_()
    with pytest.raises(ValueError, match=r"cannot tell whether gradient of args\[0\]"):
        check_model(model, x, pipeline="aot", backend="wrong_cos_in_bfloat16", compiled_autograd=False)


def test_a_kink_is_settled_on_nearby_numbers_and_refused_where_it_stays():
    how = {"pipeline": "aot", "backend": "rounding_up", "compiled_autograd": False}
    x = some(4).detach().double().requires_grad_()
    check_model(lambda x, edge: (x.exp() - edge).relu(), x, x.detach().exp(), **how)
    with pytest.raises(ValueError, match="cannot tell"):
        check_model(lambda x: (x.exp() - torch.exp(x.detach())).relu(), x, **how)


@pytest.mark.parametrize("middle", [nn.Identity(), nn.Dropout(), ThroughFloat32()], ids=["plain", "random", "cast"])
def test_a_gradient_that_is_zero_but_for_rounding_is_no_reason_to_refuse(middle):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    model.insert(2 if isinstance(middle, nn.Dropout) else 1, middle)
    check_model(model, some(9, 3), pipeline="aot", backend="aot_eager_decomp_partition", compiled_autograd=False)


def test_gradients_that_are_all_nan_are_no_pass():
    with pytest.raises(ValueError, match="cannot tell"):
        check_model(lambda x: (-1 - x.square()).sqrt(), some(2), pipeline="aot", compiled_autograd=False)


def test_a_missing_conjugate_is_found():
    @torch._dynamo.register_backend
    def conjugating(module, inputs):
        return aot_autograd(
            fw_compiler=lambda graph, _: make_boxed_func(graph),
            bw_compiler=lambda graph, _: make_boxed_func(lambda *args: graph(*(a.conj_physical() for a in args))),
        )(module, inputs)

    x = some(3).detach().to(torch.complex64).requires_grad_()
    assert mismatch(lambda x: 2 * x, x, backend="conjugating", compiled_autograd=False).kind == "gradient"


def test_a_mistake_that_every_dispatch_mode_shares_is_not_taken_for_noise():
    class TwoFormulas(torch.autograd.Function):
        """As the backward of a complex `pinv` does, it takes another formula under any mode."""

        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return grad * (1.01 if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() else 1)

    assert mismatch(lambda x: TwoFormulas.apply(x), some(3).detach().double().requires_grad_()).kind == "gradient"


def test_a_leaf_that_only_autograd_leads_to_is_compared_and_left_alone():
    weight = some(3)
    hidden = weakref.ref(weight)
    with pytest.warns(UserWarning, match="does not run in float64"):
        found = mismatch(lambda x: (x @ hidden()).sin(), torch.ones(3), backend="slightly_wrong_cos")
    assert "outside leaf 1" in str(found) and weight.grad is None


Result = dataclasses.make_dataclass("Result", ["loss"])
STORED = {}
SHAPES_OF_CODE = {
    "cond": lambda x: torch.cond(x.sum() > -9, lambda y: y.sin(), lambda y: y * 2, (x,)).sin(),
    "scan": lambda x: scan(lambda c, y: (c + y, c * y), torch.ones(()), x)[1].sin(),
    "while_loop": lambda x: while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * 2), (torch.tensor(0), x))[1].sin(),
    "forward mode": lambda x: torch.func.jvp(torch.sin, (x.detach(),), (torch.ones(3),))[1],
    "no gradient": lambda x: x.detach().cos(),
    "dataclass": lambda x: Result(x.sin().sum()),
    "number": lambda x: x.detach().cos().sum().item(),
    "odd keys and arrays": lambda x: {("a", 0): x.detach().cos().numpy(), "b": x * 2},
    "stored loss": lambda x: (STORED.update(loss=x.sin()), x * 2)[1],
    "dropout": lambda x: nn.functional.dropout(x.repeat(4)).sin(),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SHAPES_OF_CODE)
def test_each_kind_of_code_passes_and_a_fault_in_it_does_not(name):
    torch.manual_seed(0)
    check_model(SHAPES_OF_CODE[name], some(3), pipeline="aot", compiled_autograd=name == "cond")
    assert mismatch(SHAPES_OF_CODE[name], some(3), backend="slightly_wrong_cos").stage == "backend"


def test_only_a_known_error_of_compiled_autograd_excuses_control_flow(monkeypatch):
    with pytest.warns(UserWarning, match="only without compiled autograd"):
        check_model(SHAPES_OF_CODE["cond"], some(3), pipeline="aot")

    def fail(*_):
        raise RuntimeError("a second fault")

    monkeypatch.setattr("torch._dynamo.compiled_autograd.AutogradCompilerInstance.end_capture", fail)
    assert mismatch(SHAPES_OF_CODE["cond"], some(3)).stage == "compiled_autograd"


@pytest.mark.parametrize("recomputes", [False, True])
def test_a_train_step_is_compared_in_its_weights_and_state_and_leaves_them_alone(recomputes, tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9), []
    before = copy.deepcopy(model.state_dict()), torch.get_rng_state(), random.getstate()

    def step(x):
        optimizer.zero_grad()
        loss = (checkpoint(model, x, use_reentrant=False) if recomputes else model(x)).sin().sum()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
        return loss

    check_model(step, some(5, 4).detach(), pipeline="aot", compiled_autograd=False)
    mismatch(step, some(5, 4).detach(), backend="slightly_wrong_cos", out=tmp_path)
    (finding,) = Folder(tmp_path).findings.values()
    wrong = ["gradient of model.1.weight", "model.1.weight", "optimizer.state[model.1.weight]['momentum_buffer']"]
    assert {f"{name} after the call" for name in wrong} <= finding.errors.keys(), finding.values
    assert all(value.equal(before[0][name]) for name, value in model.state_dict().items())
    assert not (optimizer.state or losses) and model[0].weight.grad is None
    assert torch.get_rng_state().equal(before[1]) and random.getstate() == before[2]


def test_later_batches_run_on_what_the_earlier_ones_compiled():
    @torch._dynamo.register_backend
    def wrong_when_dynamic(module, inputs):
        is_dynamic = any(isinstance(each, torch.SymInt) for each in inputs)
        return lambda *args: [result * (2 if is_dynamic else 1) for result in module(*args)]

    how = {"pipeline": "aot", "backend": "wrong_when_dynamic", "compiled_autograd": False}
    check_model(lambda x: x.sin(), some(2), batches=[some(3)], dynamic=False, **how)
    assert "in call 3" in str(mismatch(lambda x: x.sin(), some(2), batches=[some(2), (some(3),)], **how))
    assert "in the call" in str(mismatch(lambda x: x.sin(), some(2), dynamic=True, **how))


def test_a_difference_that_does_not_show_again_is_neither_a_pass_nor_a_mismatch():
    factors = [2]

    @torch._dynamo.register_backend
    def wrong_once(module, inputs):
        factor = factors.pop() if factors else 1
        return lambda *args: [result * factor for result in module(*args)]

    with pytest.raises(ValueError, match="did not show again"):
        check_model(lambda x: x.sin(), some(2), pipeline="aot", backend="wrong_once", max_time=0)


def test_parts_that_are_compiled_already_run_eagerly_in_the_reference():
    class Sine(nn.Module):
        def forward(self, x):
            return x.sin()

    first, second = Sine(), torch.compile(Sine(), backend="slightly_wrong_cos")
    first.compile(backend="slightly_wrong_cos")
    for model in (first, nn.Sequential(second)):
        assert mismatch(model, some(2), backend="slightly_wrong_cos").kind == "gradient"
    check_model(first, some(2), pipeline="aot", compiled_autograd=False)


def test_a_large_index_that_is_off_by_one_is_found():
    @torch._dynamo.register_backend
    def next_index(module, inputs):
        return lambda *args: [each if each.is_floating_point() else each + 1 for each in module(*args)]

    def model(x, ids):
        return x.sin(), ids * 2

    check_model(model, some(2), torch.tensor([90_000]), pipeline="aot", compiled_autograd=False)
    assert mismatch(model, some(2), torch.tensor([90_000]), backend="next_index").kind == "output"


@torch.compiler.disable
def new_key():
    return object()


class Keeps(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.twice, self.history, self.by_address = None, None, [], {}

    def forward(self, x):
        self.last = self.twice = x.sin()
        self.history.append(x.detach() * 2)
        self.by_address[new_key()] = x.detach() * 3
        return x * 2


def test_a_tensor_that_compiled_code_does_not_store_is_found(monkeypatch):
    check_model(Keeps(), some(2), pipeline="aot", compiled_autograd=False)
    monkeypatch.setattr(torch._dynamo.side_effects.SideEffects, "codegen_update_mutated", lambda *args, **kwargs: None)
    found = mismatch(Keeps(), some(2))
    assert (found.kind, found.stage) == ("state", "dynamo")


def test_the_globals_of_a_submodule_are_left_untouched(tmp_path, monkeypatch):
    (tmp_path / "own_package").mkdir()
    (tmp_path / "own_package/state.py").write_text("import torch, own_package\ncount = torch.zeros(1)")
    monkeypatch.syspath_prepend(tmp_path)
    scope = {}
    exec("import own_package.state\ndef model(x):\n    own_package.state.count.add_(1)\n    return x.sin()", scope)
    check_model(scope["model"], some(2), pipeline="aot", compiled_autograd=False)
    assert scope["own_package"].state.count == 0


def test_the_options_of_a_compiled_model_are_said_to_be_unused():
    with pytest.warns(UserWarning, match="not those that it was compiled with"):
        check_model(torch.compile(nn.Tanh(), backend="slightly_wrong_cos"), some(2), pipeline="aot")
