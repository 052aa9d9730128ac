"""A program's collectives in a real group of two processes, where gradsift otherwise simulates the second."""

import subprocess
import sys

import pytest
import torch
from builders import call, function, program

from gradsift.oracles.render.torch_model import model_source
from gradsift.strategies.ops.stateful.collectives import OPS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(torch.__version__ < "2.14", reason="the collectives have no backward"),
]

MODEL = program(
    *(call("t1 = mul x1 w1"), call("t2 = all_gather t1"), call("t3 = sin t2"), call("t4 = all_to_all t3")),
    function([call("t5 = reduce_scatter t4")], "t5", "t6", [call("t7 = all_gather g1")], {"t4": "t7"}),
    *(call("t8 = mul t6 w1"), call("t9 = all_reduce t8")),
    outputs="t9",
    inputs=("x1", "w1"),
)
RANK = """
import sys
import torch
import torch.distributed._functional_collectives

rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", store=torch.distributed.FileStore(sys.argv[2], 2), rank=rank, world_size=2)
group = torch.distributed.group.WORLD
{names}

{model}

def run(model):
    x, w = (torch.linspace(rank - 1, end, 6, dtype=torch.float64).view(2, 3).requires_grad_() for end in (2, 3))
    out = model(x, w)
    out.backward(x.detach().cos())
    return out.detach(), x.grad, w.grad

expected, compiler = run(model), torch.compile(backend="aot_eager", fullgraph=True)
torch.testing.assert_close(run(compiler(model)), expected)
with torch._dynamo.compiled_autograd._enable(compiler):
    torch.testing.assert_close(run(compiler(model)), expected)
print(expected[0].tolist())
print(expected[1].tolist())
torch.distributed.destroy_process_group()
"""


def test_compiled_collectives_agree_with_eager_on_both_ranks_of_a_gloo_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    script = tmp_path / "rank.py"
    script.write_text(RANK.format(names=OPS[0].torch_prelude[-1], model=model_source(MODEL)))
    commands = [[sys.executable, script, str(rank), tmp_path / "store"] for rank in range(2)]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        printed = [rank.communicate(timeout=300)[0].splitlines()[-2:] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    (first_out, first_grad), (second_out, second_grad) = printed
    assert first_out == second_out and first_grad != second_grad
