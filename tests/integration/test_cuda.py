"""What only a GPU can show. With GRADSIFT_DEVICE=cpu these are rehearsed on the emulated one."""

import os
import subprocess
import sys
from contextlib import closing

import pytest
import torch
from builders import FAULTS, call, chain, logging_in_backward, program
from msgspec.structs import replace

from gradsift.harness.run.checker import Case, Checker
from gradsift.harness.run.pipelines import PIPELINES, BackendConfig
from gradsift.harness.run.processes import Launcher
from gradsift.harness.run.target import Target
from gradsift.strategies.constructs.construct import Subclass
from gradsift.strategies.constructs.registry import of_kind
from gradsift.strategies.ir.program import Schedule, Settings

DEVICE = os.environ.get("GRADSIFT_DEVICE", "cuda")
pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="needs a GPU")

PLANTED = {
    "triton_minimum_is_maximum": program(call("t1 = minimum x1 x2"), outputs="t1", inputs=("x1", "x2"), shape=(2,)),
    "triton_masked_value_lost": program(call("t1 = pad x1", before=1, after=0, value=2), outputs="t1", shape=(2,)),
}


@pytest.fixture(scope="module")
def on_device():
    with closing(Launcher(Target(device=DEVICE))) as launcher:
        yield Checker(launcher)


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "float16"])
def test_kernels_agree_with_eager_and_jax(on_device, dtype):
    verdict = on_device.check(Case(chain("sin", "square", "sum_all", dtype=dtype), PIPELINES["triton"]))
    assert verdict.checked and verdict.triton_kernels and verdict.jax_checked and not verdict.mismatches
    assert on_device.launcher.build.interpreted == (DEVICE == "cpu")


def test_a_fresh_process_is_a_fork(on_device):
    assert on_device.launcher.build.forks


NOTE_THREADS = """
import threading
from torch._inductor.graph import GraphLowering

def run(self, *args, plain=GraphLowering.run):
    with open({file!r}, "a") as file:
        print(self.is_backward, threading.current_thread() is threading.main_thread(), file=file)
    return plain(self, *args)

GraphLowering.run = run
"""


def test_a_backward_is_compiled_and_its_effect_seen_on_the_devices_thread(planted, tmp_path):
    worker = planted(NOTE_THREADS.format(file=str(tmp_path / "threads")), pipeline="triton", device=DEVICE)
    # Compiled autograd would keep the backward on the caller's thread, and a CPU has none of its own.
    schedule = Schedule(actions=("thread",) if DEVICE == "cpu" else ())
    model = replace(logging_in_backward("record_ordered"), schedule=schedule)
    verdict = worker.checker.check(Case(model, BackendConfig("inductor", False, "triton")))
    assert verdict.checked and verdict.jax_checked and not verdict.mismatches
    assert (tmp_path / "threads").read_text().splitlines() == ["False True", "True False"]


@pytest.mark.parametrize("subclass", [each.name for each in of_kind(Subclass)])
def test_a_subclass_runs_on_the_device(on_device, subclass):
    model = chain("sin", schedule=Schedule(actions=(subclass,)))
    verdict = on_device.check(Case(model, BackendConfig("inductor", False, "triton")))
    assert verdict.checked and verdict.gpu_kernels and not verdict.mismatches


def test_each_of_the_autotuners_configs_can_be_chosen(on_device):
    for choice in (1, 2):
        model = chain("sin", shape=(130,), settings=Settings(flags=("build_kernels",), autotune_choice=choice))
        verdict = on_device.check(Case(model, PIPELINES["triton"]))
        assert verdict.checked and verdict.gpu_binaries and not verdict.mismatches


def test_cuda_graphs_are_recorded_on_a_gpu_alone(on_device):
    verdict = on_device.check(Case(chain("sin", "square"), PIPELINES["cudagraphs"]))
    assert verdict.checked == (DEVICE == "cuda") and not verdict.mismatches
    logging = program(call("t1 = sin x1"), call("record t1", tag=1), call("t2 = square t1"), outputs="t2")
    assert not on_device.check(Case(logging, PIPELINES["cudagraphs"])).mismatches


@pytest.mark.parametrize("fault", PLANTED)
def test_a_fault_in_triton_code_is_found_and_its_repro_shows_it(planted, fault):
    worker = planted(FAULTS / f"{fault}.py", pipeline="triton", device=DEVICE)
    (write_up,) = worker.examine(PLANTED[fault], "triton", [], set()).write_ups
    assert (write_up.finding.status, write_up.finding.stage, write_up.finding.device) == ("new", "inductor", DEVICE)


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_a_repro_from_the_emulation_runs_as_it_is_on_a_gpu(planted, tmp_path):
    fault = "triton_minimum_is_maximum"
    worker = planted(FAULTS / f"{fault}.py", pipeline="triton", device="cpu")
    (write_up,) = worker.examine(PLANTED[fault], "triton", [], set()).write_ups
    (tmp_path / "repro.py").write_bytes(write_up.files["repro.py"])
    run = subprocess.run([sys.executable, tmp_path / "repro.py"], capture_output=True, text=True)
    assert run.returncode == 1 and "cuda:0" in run.stdout, run.stderr


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_a_device_side_assertion_is_a_mismatch_and_the_next_program_runs(planted):
    fault = "import torch\ntorch.Tensor.erf = lambda x: x[torch.full((1,), 99, device=x.device)]"
    checker = planted(fault, device=DEVICE).checker
    assert "CUDA error" in checker.check(Case(chain("erf"), BackendConfig("aot_eager"))).mismatches[0].symptom.detail
    assert checker.check(Case(chain("sin"), BackendConfig("aot_eager"))).checked
