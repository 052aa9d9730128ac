"""The CUDA path, as far as stand-ins can show it without a GPU. test_cuda.py has the rest."""

import json
import os
import queue
import subprocess
import sys
from contextlib import closing

import pytest
import torch
from builders import PLAIN, call, chain, program
from msgspec.structs import replace

from gradsift.harness import check_model
from gradsift.harness.campaign.options import Options
from gradsift.harness.campaign.worker import Worker
from gradsift.harness.report.repro import repro_of, run_script
from gradsift.harness.run.checker import Case
from gradsift.harness.run.pipelines import EAGER, PIPELINES, BackendConfig
from gradsift.harness.run.processes import ChildProcess
from gradsift.harness.store import known_file
from gradsift.harness.under_test.noise import RoundingNoise
from gradsift.oracles.render.torch_model import preludes
from gradsift.strategies.ir.steps import Call
from gradsift.strategies.ops import OPS

pytestmark = pytest.mark.slow

AOT = BackendConfig("aot_eager")

# A machine with two GPUs, whose driver tells who has asked it.
TWO_GPUS = """
import os, sys, torch

def count():
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")
    return len(visible.split(",")) if visible else 0

def ask_driver():
    print("asked by", "the launcher" if os.getpid() == launcher else "a fork", flush=True)
    return count()

launcher = os.getpid()
torch.cuda._device_count_nvml, torch._C._cuda_getDeviceCount = count, ask_driver
from gradsift.harness.under_test import devices

device = devices.choose_device(sys.argv[1] or None, slot=1)
from gradsift.harness.under_test import torch_internals

torch_internals.configure()
torch_internals.warm_up(triton=True)
print(device, repr(os.environ["CUDA_VISIBLE_DEVICES"]), torch.cuda.is_available())
"""


@pytest.mark.parametrize(("wanted", "lines"), [("cpu", ["cpu '' False"]), ("", ["asked by a fork", "cuda '1' True"])])
def test_a_launcher_sees_one_gpu_or_none_and_never_asks_the_driver(wanted, lines):
    environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    run = subprocess.run([sys.executable, "-c", TWO_GPUS, wanted], capture_output=True, text=True, env=environment)
    assert run.stdout.splitlines() == lines, run.stderr


def test_a_repro_is_tried_on_its_workers_gpu(launcher, monkeypatch):
    script = {"repro.py": "import os; print(repr(os.environ['CUDA_VISIBLE_DEVICES']))"}
    assert run_script(launcher, script).stdout == "''\n"
    monkeypatch.setattr(launcher, "_build", replace(launcher.build, visible_gpus="3"))
    assert run_script(launcher, script).stdout == "'3'\n"


# After `poison`, every allocation in the process fails.
STICKY = """
import os, pathlib, torch

def poison(message="CUDA error: an illegal memory access was encountered"):
    def fail(*args, **kwargs):
        raise RuntimeError(message)

    torch.tensor = fail
    fail()

def takes_erf(model):
    return hasattr(model, "__code__") and "erf" in model.__code__.co_names

def is_long(model):
    return hasattr(model, "__code__") and len(model.__code__.co_names) > 2

def compile_badly_if(condition, plain=torch.compile, **how):
    def compiler(**options):
        return lambda model: lambda *args: poison(**how) if condition(model) else plain(model, **options)(*args)

    torch.compile = compiler
"""


def test_a_run_goes_on_after_a_sticky_error_that_shows_once(gradsift, tmp_path):
    (tmp_path / "once.py").write_text(
        # The program that proves the pipeline comes first, and names only two ops.
        STICKY + "compile_badly_if(lambda m: is_long(m) and os.path.exists('mark') and not os.remove('mark'))"
    )
    (tmp_path / "mark").touch()
    options = ["--pipeline=aot", "--device=cpu", "--known=none", "--seed=0", "--workers=1", "--max-examples=3", *PLAIN]
    result = gradsift("fuzz", "--preload=once.py", "--out=out", *options)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (result.returncode, summary["internal_errors"], summary["checked"]) == (0, 0, 2)
    assert "flaky" in result.stdout and "CUDA error: an illegal memory access" in result.stdout


@pytest.mark.parametrize(
    ("fault", "stage"),
    [
        ("compile_badly_if(takes_erf, message='kernel failed')", "dynamo"),
        ("torch.Tensor.erf = lambda x: poison()", "eager"),
    ],
)
def test_an_error_that_breaks_the_device_is_a_finding_and_retires_its_process(planted, fault, stage):
    worker = planted(STICKY + fault)
    (write_up,) = worker.examine(chain("sin", "erf"), "aot", [], set()).write_ups
    finding = write_up.finding
    assert (finding.status, finding.kind, finding.stage, finding.steps) == ("new", "error", stage, 1)
    assert "checked" in worker.examine(chain("sin"), "aot", [], set()).counted


def test_a_full_gpu_is_no_finding(planted):
    checker = planted(STICKY + "compile_badly_if(lambda _: True, message='CUDA error: out of memory')").checker
    verdict = checker.check(Case(chain("sin"), AOT))
    assert "out of memory" in verdict.unsupported and not verdict.mismatches


def test_cuda_graphs_do_not_capture_a_logging_op(launcher):
    logging = [name for name, op in OPS.items() if op.kind == "log"]
    model = program(*(Call(name, ("x1",), options={"tag": 1}) for name in logging), outputs="x1")
    checks = [f"assert torch.Tag.cudagraph_unsafe in torch.ops.demo.{name}.default.tags" for name in logging]
    run = run_script(launcher, {"repro.py": "\n".join(["import torch", *preludes(model), *checks])})
    assert logging and run.returncode == 0, run.stderr


# Replays as CUDA graphs would: only in a step that was marked, once two have gone before. `erf` is then wrong.
REPLAYS = """
import torch
from torch._inductor.cudagraph_trees import CUDAGraphTreeManager, MarkStepBox

CUDAGraphTreeManager.execute_node = lambda: None

def compiler(mode=None, **options):
    def compiled(model):
        start = MarkStepBox.mark_step_counter

        def run(*args):
            replays = mode and abs(MarkStepBox.mark_step_counter - start) > 2
            if replays:
                CUDAGraphTreeManager.execute_node()
            result = plain(model, backend="aot_eager")(*args)
            return result * 2 if replays and "erf" in model.__code__.co_names else result

        return run

    return compiled

plain, torch.compile = torch.compile, compiler
"""


def test_a_replay_is_proved_and_a_repro_gets_as_far_as_one(planted):
    checker, config = planted(REPLAYS).checker, replace(PIPELINES["cudagraphs"], compiled_autograd=False)
    assert checker.check(Case(chain("sin"), config)).checked
    mismatch = checker.check(case := Case(chain("erf"), config)).mismatches[0]
    repro = repro_of("replayed", case, mismatch, checker.launcher.build, checker.launcher.target.preloads)
    assert "cudagraph_mark_step_begin()" in repro.script()


def test_tf32_is_off_in_the_process_under_test_and_in_a_repro_for_a_gpu(planted):
    rounding = "import torch\nplain = torch.conv1d\n"
    rounding += "torch.nn.functional.conv1d = lambda x, w: plain(x, w) + torch.backends.cudnn.allow_tf32"
    checker = planted(rounding).checker
    model = program(call("t1 = conv1d x1 w1"), outputs="t1", inputs=("x1", "w1"), shape=(1, 2, 2), dtype="float32")
    verdict = checker.check(Case(model, EAGER))
    assert verdict.jax_checked and not verdict.mismatches

    checker = planted("import torch\ntorch.nn.functional.conv1d = lambda x, w: -torch.conv1d(x, w)").checker
    case, on_gpu = Case(model, EAGER), replace(checker.launcher.build, device="cuda")
    script = repro_of("against JAX", case, checker.check(case).mismatches[0], on_gpu).script()
    assert 'device="cuda"' in script and 'jax.config.update("jax_platforms", "cpu")' in script


def test_check_model_has_tf32_off_and_leaves_it_and_a_pending_cuda_seed_alone():
    # A check would put a list back as it was.
    seen = queue.SimpleQueue()

    @torch.compiler.disable
    def look():
        seen.put(torch.backends.cudnn.allow_tf32)

    torch.cuda.manual_seed_all(7)
    pending = torch.cuda._lazy_seed_tracker.get_calls()[:]
    check_model(lambda x: (look(), x.sin())[1], torch.ones(2, requires_grad=True), pipeline="aot")
    assert {seen.get() for _ in range(seen.qsize())} == {False} and torch.backends.cudnn.allow_tf32
    assert torch.cuda._lazy_seed_tracker.get_calls() == pending


# Eager's kernels as CUDA has them.
ROUNDED_SIXTH = """
import torch

library, sixth = torch.library.Library("aten", "IMPL"), torch.tensor(1 / 6).item()
library.impl("hardswish", lambda x: x * (x + 3).clamp(0, 6) * sixth, "CPU")
"""


def test_the_rounded_sixth_of_cuda_is_known_there_and_only_there(planted):
    worker = planted(ROUNDED_SIXTH, pipeline="triton", known_file=None)
    assert "cuda-sixth-rounded" not in worker.known_bugs.entries
    entries = [
        replace(k, entry=replace(k.entry, device=None)) for k in known_file.load(None) if k.entry.device == "cuda"
    ]
    as_on_cuda = Worker(Options(worker.options.target, ("triton",), None, tuple(entries)), worker.launchers)
    written = {known.entry.bug.signature for known in entries}
    for model in (chain("sin", "hardswish"), chain("by_requires_grad", "hardswish")):
        outcome = as_on_cuda.examine(model, "triton", [], written)
        assert {bug.status for bug in outcome.hits.values()} == {"known"}


def test_noise_leaves_cudnns_running_statistics_to_be_updated():
    def on_cpu(x, weight, bias, mean, variance, *settings):
        return *torch.native_batch_norm(x, weight, bias, mean, variance, *settings), torch.empty(0)

    x, ones, mean = torch.arange(4.0).reshape(2, 2), torch.ones(2), torch.zeros(2)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("cudnn_batch_norm", on_cpu, "CPU")
        with RoundingNoise(torch.float32, 0):
            torch.ops.aten.cudnn_batch_norm(x, ones, ones, mean, torch.ones(2), True, 0.5, 1e-5)
    assert mean.tolist() == pytest.approx([0.5, 1], abs=1e-5)


def test_loading_libraries_is_not_growth_and_allocating_is(launcher, tmp_path):
    (tmp_path / "library").write_bytes(b"x" * 2**28)
    job = {"preludes": [], "trials": [], "compile": None, "graphs": False, "cures": {}}
    load = (
        f"import mmap, sys\nfile = open({str(tmp_path / 'library')!r}, 'r+b')\nsys.kept = mmap.mmap(file.fileno(), 0)\n"
    )
    with closing(ChildProcess(launcher.fork)) as process:
        process.run({**job, "source": f"{load}run = model = len\nsys.kept.find(b'y')"}, 30)
        assert process.share_of_memory_limit < 0.01
        process.run({**job, "source": "import sys\nrun = model = len\nsys.copied = sys.kept[:]"}, 30)
        assert process.share_of_memory_limit > 0.05
