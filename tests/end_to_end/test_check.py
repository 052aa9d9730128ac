"""`gradsift check` on scripts as users write them."""

import json
import subprocess
import sys
import zipfile

import psutil
import pytest

pytestmark = pytest.mark.slow

HEAD = """
import copy, multiprocessing, os, sys, time
import torch
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd

def wrong_cos(graph, _):
    for node in graph.graph.find_nodes(op="call_function", target=torch.ops.aten.cos.default):
        node.target = lambda x: x.cos() * 1.01
    graph.recompile()
    return make_boxed_func(graph)

faulty = aot_autograd(fw_compiler=wrong_cos)
"""

TRAINING = """
from helper import WIDTH
assert sys.argv[1:] == ["--out", "mine"] and __name__ == "__main__"
print("started")
model = nn.Sequential(nn.Linear(WIDTH, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
head = nn.Sequential(nn.Tanh())
head.compile(backend="aot_eager")
compiled = torch.compile(model, backend="aot_eager")
assert "_orig_mod.0.weight" in compiled.state_dict()
optimizer = torch.optim.AdamW(model.parameters())

@torch.compile(backend="aot_eager")
def loss_of(guess, y):
    return (guess - y).square().mean()

data = torch.utils.data.TensorDataset(torch.randn(22, WIDTH), torch.randn(22, 1))
try:
    while True:
        for x, y in torch.utils.data.DataLoader(data, 4, num_workers=1):
            with torch.autocast("cpu", torch.bfloat16):
                guess = head(compiled(x))
            loss_of(guess.float(), y).backward()
            optimizer.step()
            optimizer.zero_grad()
finally:
    open("checkpoint", "w").close()
"""


@pytest.fixture
def check(gradsift, tmp_path):
    def run(body, *options, arguments=()):
        (tmp_path / "my script.py").write_text(HEAD + body)
        result = gradsift("check", *options, "my script.py", *arguments, timeout=600)
        files = sorted(tmp_path.glob("gradsift-out/findings/*/finding.json"))
        result.findings = {(each := json.loads(file.read_text()))["signature"].split(" | ")[2]: each for file in files}
        return result

    return run


def test_a_clean_training_loop_agrees_runs_once_and_is_stopped_where_it_stands(check, tmp_path):
    (tmp_path / "helper.py").write_text("WIDTH = 3")
    result = check(TRAINING, arguments=["--out", "mine"])
    assert result.returncode == 0, result.stdout + result.stderr
    # The last batch of an epoch has another size.
    assert "loss_of: 4 calls agree" in result.stdout and "Sequential: 8 calls agree" in result.stdout
    assert (tmp_path / "gradsift-out/script.log").read_text().count("started") == 1
    assert not (result.findings or (tmp_path / "checkpoint").exists())
    assert not [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(tmp_path)]


EACH_DIFFERS = """
def some():
    return torch.randn(3, requires_grad=True)

def later(x):
    return x.sin()

def right(x):
    return x.sin()

def hooked(x):
    inner = x * 2
    return inner, inner * 3

def unused(x):
    return x.sin(), x * 2

def twice(x):
    return x * 2, x.sin()

def inner(x):
    torch._dynamo.graph_break()
    return x.sin()

nested = torch.compile(inner, backend=faulty)

def outer(x):
    return nested(x * 2)

class Averaged(nn.Module):
    def forward(self, x, late=False):
        return x.sin() if late else x * 2

def forked(x):
    return x.sin()

fork = multiprocessing.get_context("fork").Process(target=lambda: torch.compile(forked, backend=faulty)(some()))
fork.start()
fork.join()
average = copy.deepcopy(torch.compile(Averaged(), backend=faulty))
for step in range(5):
    average(some(), late=step == 4).sum().backward()
torch.compile(outer, backend="aot_eager")(some()).sum().backward()
first, second = torch.compile(twice, backend=faulty)(some())
first.sum().backward(retain_graph=True)
second.sum().backward()
for _ in range(60):
    torch.compile(right, backend="aot_eager")(some()).sum().backward()
torch.compile(later, backend=faulty)(some()).sum().backward()
torch.compile(unused, backend=faulty)(some())[1].sum().backward()
first, second = torch.compile(hooked, backend="aot_eager")(some())
first.register_hook(lambda grad: -grad)
(first + second).sum().backward()
"""


def test_each_compiled_thing_is_judged_by_what_its_caller_really_did(check, tmp_path):
    result = check(EACH_DIFFERS, "--max-time=0")
    assert (
        result.returncode == 1 and "right: 3 calls agree" in result.stdout and "unused: 1 call agrees" in result.stdout
    )
    assert result.findings.keys() == {"forked", "Averaged", "outer", "twice", "later", "hooked"}
    assert (result.findings["later"]["stage"], result.findings["hooked"]["stage"]) == ("backend", "aot")
    later = result.findings["later"]
    assert later["errors"] == {"gradient of args[0]": 0.01} and not later["standalone"]
    repro = [sys.executable, tmp_path / "gradsift-out/findings" / later["id"] / "repro.py"]
    assert subprocess.run(repro, capture_output=True).returncode == 1


DIES = """
def dying(module, inputs):
    if "sin" in module.code:
        {}
    return module

class Inner(nn.Module):
    def forward(self, x):
        return x.sin()

torch.compile(nn.Sequential(nn.Linear(2, 2), Inner()), backend=dying)(torch.ones(2)).sum().backward()
"""


def test_a_crash_is_a_finding_and_is_placed(check):
    result = check(DIES.format("os.abort()"), "--max-time=30")
    (finding,) = result.findings.values()
    assert (result.returncode, finding["kind"], finding["stage"], finding["module"]) == (1, "crash", "backend", "1")


def test_a_hang_is_a_finding_with_its_stack(check, tmp_path):
    result = check(DIES.format("time.sleep(1000)"), "--hang-after=6")
    (finding,) = result.findings.values()
    assert (result.returncode, finding["kind"]) == (1, "hang")
    assert "in dying" in next(tmp_path.glob("gradsift-out/findings/*/report.md")).read_text()


CALL = 'torch.compile(lambda x: x.sin(), backend="eager")(torch.ones(2))\n'
CANNOT_TELL = {
    "called neither torch.compile": "",
    "the script raised KeyError: 'lr'": CALL + "{}['lr']",
    "not called before the script was stopped": f"evaluate = torch.compile(abs)\n{CALL}time.sleep(1000)",
    "torch.func transform": "f = torch.compile(torch.sin)\nwhile True: torch.vmap(f)(torch.ones(2))",
    "the compiler's stance is force_eager": f"torch.compiler.set_stance('force_eager')\n{CALL}",
}


@pytest.mark.parametrize("reason", CANNOT_TELL)
def test_what_was_not_checked_is_no_pass(check, reason):
    result = check(CANNOT_TELL[reason], "--patience=1")
    assert (result.returncode, result.findings) == (2, {}) and reason in result.stderr


SAVES_SLOWLY = f"""
log = open("log", "w")
{CALL}
class Slow:
    def __reduce__(self):
        time.sleep(4)
        return int, ()

torch.save([Slow(), torch.ones(2)], "checkpoint")
time.sleep(1000)
"""


def test_the_stop_waits_for_a_checkpoint_and_not_for_a_log(check, tmp_path):
    result = check(SAVES_SLOWLY, "--patience=1")
    assert result.returncode == 0 and "was stopped" in result.stdout
    assert zipfile.ZipFile(tmp_path / "checkpoint").read("checkpoint/data/0")


ENDS = f"""
import atexit, concurrent.futures
from torch import compile as make_fast

{CALL}
first = make_fast(torch.tanh, backend="eager")
for _ in range(60):
    first(torch.ones(2))
make_fast(torch.exp, backend="eager")(torch.ones(2))
log = open("log", "w")
log.write("unflushed")
atexit.register(lambda: open("handler", "w").close())
concurrent.futures.ThreadPoolExecutor().submit(lambda: (time.sleep(3), open("pool", "w").close()))
"""


def test_a_script_is_followed_to_a_compile_of_another_name_and_exits_as_in_python(check, tmp_path):
    result = check(ENDS)
    assert result.returncode == 0 and "ran to its end" in result.stdout and "exp: 1 call agrees" in result.stdout
    assert (tmp_path / "log").read_text() == "unflushed"
    assert (tmp_path / "handler").exists() and (tmp_path / "pool").exists()


def test_a_crash_that_does_not_recur_is_neither_a_pass_nor_a_bug(check):
    result = check(DIES.format("os.path.exists('died') or (open('died', 'w'), os.abort())"))
    assert result.returncode == 2 and "died once, and not again" in result.stderr
    assert [finding["status"] for finding in result.findings.values()] == ["flaky"]


def test_a_missing_script_is_refused(gradsift_here):
    result = gradsift_here("check", "absent.py")
    assert result.returncode == 2 and "absent.py" in result.stderr
