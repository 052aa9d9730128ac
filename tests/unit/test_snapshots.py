"""What a run of a user's model works on, and that the user's own objects come through it unchanged."""

import collections
import dataclasses
import functools
import itertools
import random

import numpy as np
import pytest
import torch
from torch import nn

from gradsift.harness.own_model import reach
from gradsift.harness.own_model.copying import Variant
from gradsift.harness.own_model.snapshot import MODEL, Snapshot
from gradsift.harness.own_model.values import deciding, distance, observed
from gradsift.oracles.judge.compare import Baseline, compare

STEPS = 0
TOTAL = torch.zeros(())


def test_a_copy_keeps_strides_aliases_views_history_and_marks():
    whole = torch.randn(3, 4, requires_grad=True).clone()
    torch._dynamo.mark_dynamic(whole, 0)
    tied = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    weight = tied[1].weight = tied[0].weight
    conjugate = torch.randn(2, dtype=torch.complex64).conj()
    with Snapshot(tied, (whole, whole[1:, ::2], whole.detach(), conjugate), {}).restored(
        Variant(torch.float64)
    ) as live:
        base, view, detached, lazy = live.roots["args"]
        assert (view._base is base, view.stride(), view.storage_offset()) == (True, (4, 2), 4)
        assert base.dtype == torch.float64 and base.equal(whole.double()) and not base.is_leaf
        assert detached.data_ptr() == base.data_ptr() != whole.data_ptr()
        assert vars(base) == vars(whole) and lazy.is_conj() and lazy.equal(conjugate.to(lazy.dtype))
        assert tied[0].weight is tied[1].weight is not weight
    assert tied[0].weight is weight


def test_a_batch_is_copied_without_the_data_set_that_it_is_a_slice_of():
    batch = torch.randn(2**11, 2**10)[5:7]
    copy = Snapshot(None, (batch,), {}).tensors["args[0]"]
    assert copy.equal(batch) and copy.untyped_storage().nbytes() == batch.nbytes


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    held: torch.Tensor


class Counted:
    calls = 0

    def __call__(self, state, frozen, pair):
        global STEPS
        STEPS += 1
        Counted.calls += 1
        for tensor in (TOTAL, frozen.held, pair.left, state["queue"][0], state["bound"].args[0]):
            tensor.add_(1)
        state["array"] += 1
        state["new"] = state["queue"].append(TOTAL)
        draws = torch.rand(1, generator=state["generator"]), torch.rand(1), random.random(), np.random.rand()
        return STEPS, Counted.calls, float(TOTAL), state["array"].tolist(), *map(float, draws)


def test_every_run_starts_from_the_snapshot_and_leaves_the_present_as_it_was():
    tensors = [torch.zeros(()) for _ in range(4)]
    state = {
        "queue": collections.deque([tensors[0]]),
        "bound": functools.partial(torch.add, tensors[1]),
        "array": np.zeros(2),
        "generator": torch.Generator(),
    }
    args = state, Frozen(tensors[2]), collections.namedtuple("Pair", "left")(tensors[3])
    snapshot = Snapshot(Counted(), args, {})
    real = Counted()(*args)
    generator = torch.get_rng_state()
    for _ in range(2):
        with snapshot.restored(Variant()) as live:
            assert "new" not in state and live.call(live.roots[MODEL]) == real
    assert (STEPS, Counted.calls, TOTAL, *tensors) == (1,) * 7
    assert state["array"].tolist() == [1, 1] and len(state["queue"]) == 2 and torch.get_rng_state().equal(generator)


def test_weights_are_named_by_their_module_and_state_by_its_weight():
    model = nn.Sequential(nn.Linear(2, 2, bias=False))
    adam = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    adam.step()
    names = Snapshot(lambda: (adam, model), (), {}).tensors
    assert {"model.0.weight", "adam.state[model.0.weight]['exp_avg']"} < names.keys()


def test_what_cannot_be_copied_is_refused_by_name(monkeypatch):
    with pytest.raises(ValueError, match="weight is not initialised"):
        Snapshot(nn.LazyLinear(2), (), {})
    monkeypatch.setattr(reach, "MAX_OBJECTS", 50)
    with pytest.raises(ValueError, match=r"over 50 Python objects, such as args\[0\]"):
        Snapshot(None, ([[] for _ in range(60)],), {})


@pytest.mark.parametrize("error", [0, 1e-5, 3e-4, 1, float("nan"), float("inf")])
@pytest.mark.parametrize("place", [0, 70_001, -1])
def test_the_deciding_elements_of_a_large_tensor_get_the_verdict_of_the_whole(error, place):
    right = torch.randn(140_000, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    eager, compiled = right.float(), right.float()
    eager[5], compiled[5] = torch.inf, 0
    compiled[place] += error
    few, whole = deciding(compiled, eager, right, 2e-5), [observed(each) for each in (compiled, eager, right)]
    first, second = (compare(ours, Baseline(*rest, "float32", list), "gradient") for ours, *rest in (few, whole))
    assert first == second and bool(first.symptom) == (error not in (0, 1e-5)) and few[0].array.size < 20
    assert distance(compiled, eager) == pytest.approx(np.nan_to_num(error, nan=np.inf, posinf=np.inf), abs=1e-6)


data = [[] for _ in range(60)]


@pytest.mark.filterwarnings("ignore")
def test_scripted_buffers_counters_and_attributes_of_weights_are_copied_too():
    norm, counter, weight = torch.jit.script(nn.BatchNorm1d(2)), itertools.count(), torch.ones(2)
    weight.average, by_id, absent = torch.zeros(2), {id(weight): 3}, torch.empty(2, device="meta")

    def model():
        norm(torch.randn(3, 2))
        return weight.average.add_(weight.data).tolist(), next(counter), by_id[id(weight)], absent.dim()

    snapshot = Snapshot(model, (), {})
    for _ in range(2):
        with snapshot.restored(Variant()):
            assert model() == ([1, 1], 0, 3, 1)
    assert (norm.num_batches_tracked, next(counter), weight.average.sum()) == (0, 0, 0) and not snapshot.lists
