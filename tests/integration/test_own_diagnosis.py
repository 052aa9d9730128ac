"""From a difference in a user's model to its submodule, a short script, its cause and a way round."""

import json
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from gradsift.harness import ModelMismatch, check_model
from gradsift.harness.own_model.attempts import Case
from gradsift.harness.own_model.calls import Backward, Call, Contexts
from gradsift.harness.own_model.compiling import Settings
from gradsift.harness.own_model.judging import Judge
from gradsift.harness.own_model.reference import reference_of
from gradsift.harness.own_model.running import observe
from gradsift.harness.own_model.shrinking import edits
from gradsift.harness.own_model.shrinking.capturing import graphs_of
from gradsift.harness.own_model.shrinking.executing import call_of, values_of
from gradsift.harness.own_model.snapshot import Snapshot
from gradsift.harness.store.folder import Folder

pytestmark = pytest.mark.slow
has_the_bugs = pytest.mark.skipif(not torch.__version__.startswith("2.14."), reason="they are bugs of torch 2.14")


class Block(nn.Module):
    def __init__(self, decay):
        super().__init__()
        self.norm, self.up, self.down, self.decay = nn.LayerNorm(8), nn.Linear(8, 12), nn.Linear(12, 8), decay
        self.register_buffer("centre", torch.randn(12))

    def forward(self, x):
        hidden = (self.up(self.norm(x)) + self.centre).square()
        if self.decay:
            self.centre.mul_(self.decay)
        return x + self.down(hidden)


@has_the_bugs
def test_a_buried_bug_is_placed_shrunk_named_and_avoided(tmp_path, gradsift_here):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.Sequential(Block(0), Block(0.9), Block(0)), nn.Linear(8, 1))
    with pytest.raises(ModelMismatch) as caught:
        check_model(model, torch.randn(6, 8), pipeline="aot", out=tmp_path)
    found, (place,) = caught.value, tmp_path.glob("findings/*")
    stored = json.loads((place / "finding.json").read_text())
    assert (found.module, found.stage, stored["known_as"]) == ("1.1", "aot", "recomputed-from-mutated-input")
    assert stored["steps"] == 3 and "get_submodule('1.1')" in stored["workaround"] and stored["upstream"]
    assert "self.centre.mul_(self.decay)" in stored["source_lines"].values()
    rows = [line for line in (place / "report.md").read_text().splitlines() if line.startswith("| `gradient")]
    wrong = [row.split("`")[1] for row in rows if "wrong" in row]
    assert rows[0].startswith("| `gradient of 2.") and wrong[0].startswith("gradient of 1.1.up.")
    assert len(found.repro.splitlines()) <= 40 and "torch.randn" in found.repro and not (place / "inputs.pt").exists()
    mended = found.repro.replace("aot_eager", "eager")
    assert subprocess.run([sys.executable, "-c", mended], capture_output=True).returncode == 0

    # The other verbs take a finding that has no program.
    assert Folder(tmp_path).findings and gradsift_here("report", tmp_path).returncode == 0
    assert gradsift_here("merge", tmp_path, "--out", "joined").returncode == 0
    for verb in ("accept", "shrink"):
        refused = gradsift_here(verb, place)
        assert refused.returncode == 2 and "has no program" in refused.stderr


@has_the_bugs
def test_a_bug_that_no_graph_holds_gets_a_repro_of_the_users_code_that_says_so():
    class Hooked(nn.Linear):
        def forward(self, x):
            hidden, scale = super().forward(x) * 2, x.detach() + 2
            hidden.register_hook(lambda grad: grad * scale)
            scale = scale + 5
            return hidden.sin()

    with pytest.raises(ModelMismatch, match="holds your own definitions") as caught:
        check_model(nn.Sequential(nn.Tanh(), Hooked(2, 2)), torch.randn(3, 2), pipeline="aot")
    assert (caught.value.module, caught.value.stage) == ("1", "dynamo") and "class Hooked" in caught.value.repro


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x)
        ctx.scale = scale
        return x * scale, x.cos()

    @staticmethod
    def backward(ctx, first, second):
        return first * ctx.scale - 3 * second * ctx.saved_tensors[0], None


def of_everything(x, part, counter):
    first, second = Scaled.apply(x, counter + 1)
    hidden = checkpoint(lambda y: F.gelu(y) * second, first, use_reentrant=False)
    with torch.no_grad():
        counter += 1
    hidden[0, 1:] = -2.0
    hidden.register_hook(lambda grad: grad * 3)
    with torch.autocast("cpu", torch.bfloat16):
        product = hidden @ part.T
    left, right = product.float().reshape(x.shape[0], -1).chunk(2)
    return (-2) ** left.detach().round().clamp(max=2) * right, torch.cond(x.sum() > 0, torch.sin, torch.cos, (hidden,))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_graph_as_source_computes_what_the_model_does(dynamic):
    x = torch.randn(4, 5, requires_grad=True).clone()
    call = Call(Snapshot(of_everything, (x, x[1:3], torch.ones(())), {}), Contexts())
    settings = Settings.of({"backend": "aot_eager", "dynamic": dynamic}, "cpu", False)
    (graph,) = graphs_of(Case(Judge(reference_of(call), Backward()), settings))
    source = "\n".join(line for lines in graph.model() for line in lines)
    assert all(
        word in source for word in ("checkpoint(", "autograd.Function", "no_grad()", "autocast(", "register_hook")
    )
    expected = observe(call, Backward()).seen
    actual = observe(call_of(edits.with_cotangents(graph, values_of(graph)), call.use), Backward()).seen
    (gradient,) = (seen.value for name, seen in actual.items() if seen.kind == "gradient" and seen.value is not None)
    torch.testing.assert_close(gradient, expected["gradient of args[0]"].value)
    for name in ("output[0]", "output[1]"):
        torch.testing.assert_close(actual[name].value, expected[name].value)
