"""`check_model`, against mistakes planted in real PyTorch and on models that must not alarm it."""

import functools

import pytest
import torch
import torch._dynamo
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils.checkpoint import checkpoint

from gradsift.harness import ModelMismatch, check_model
from gradsift.harness.own_model.copying import Copy

pytestmark = pytest.mark.slow

aten = torch.ops.aten


@torch._dynamo.register_backend
def slightly_wrong_cos(module, inputs):
    def rewrite(graph, _):
        for node in graph.graph.find_nodes(op="call_function", target=aten.cos.default):
            node.target = lambda x: x.cos() * 1.001
        graph.recompile()
        return make_boxed_func(graph)

    return aot_autograd(fw_compiler=rewrite)(module, inputs)


def mismatch(model, *args, **how):
    with pytest.raises(ModelMismatch) as caught:
        check_model(model, *args, pipeline="aot", **how)
    return caught.value


def some(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).requires_grad_()


def test_a_copy_keeps_strides_aliases_views_and_history():
    whole = some(3, 4).clone()
    tied = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    tied[1].weight = tied[0].weight
    copy = Copy(tied, (whole, whole[1:, ::2], whole.detach()), {}, widen=True)
    base, view, detached = copy.args
    assert (view._base is base, view.stride(), view.storage_offset()) == (True, (4, 2), 4)
    assert base.dtype == torch.float64 and base.equal(whole.double()) and not base.is_leaf
    assert detached.data_ptr() == base.data_ptr() != whole.data_ptr()
    assert copy.model[0].weight is copy.model[1].weight is not tied[0].weight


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
    with pytest.warns(UserWarning, match="does not run in float64"):
        check_model(lambda x: {"y": outside(x).relu()}, some(2, 8), pipeline="aot")
    assert layer.linear1.weight.grad is outside.weight.grad is None and torch.get_rng_state().equal(state)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_that_updates_statistics_raises_no_alarm(reentrant):
    class Recomputed(nn.BatchNorm1d):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=reentrant).sin()

    assert check_model(Recomputed(3), some(4, 3), pipeline="aot", compiled_autograd=False) is None


def test_a_model_that_cannot_be_judged_says_why():
    total = torch.zeros(())
    with pytest.raises(ValueError, match="two eager runs differ"):
        check_model(lambda x: x + total.add_(1), some(2).double(), pipeline="aot")
    with pytest.raises(ValueError, match="requires a gradient"):
        check_model(torch.sin, torch.ones(2), pipeline="aot")
    hidden = torch.compiler.disable(lambda x: x.sin())
    with pytest.raises(ValueError, match="compiled no graph"):
        check_model(lambda x: hidden(x), some(2), pipeline="aot", compiled_autograd=False)


def test_what_a_callable_holds_is_compared_even_when_it_is_small():
    weight = nn.Parameter(torch.ones(3))
    model = functools.partial(lambda w, x: (w * x).sin() * 1e-3, weight)
    assert "outside leaf" in str(mismatch(model, torch.ones(3), backend="slightly_wrong_cos"))
