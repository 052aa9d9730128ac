"""What only a GPU can show. With GRADSIFT_DEVICE=cpu these are rehearsed in Triton's interpreter."""

import os
from contextlib import closing

import pytest
import torch
from models import FAULTS, call, chain, logging_in_backward, program

from gradsift.harness.checker import Case, Checker
from gradsift.harness.pipelines import PIPELINES
from gradsift.harness.processes import Launcher
from gradsift.harness.target import Target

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


def test_an_effect_is_seen_from_the_thread_that_runs_the_backward(on_device):
    verdict = on_device.check(Case(logging_in_backward("record"), PIPELINES["triton"]))
    assert verdict.checked and verdict.jax_checked and not verdict.mismatches


def test_cuda_graphs_are_recorded_on_a_gpu_alone(on_device):
    verdict = on_device.check(Case(chain("sin", "square"), PIPELINES["cudagraphs"]))
    assert verdict.checked == (DEVICE == "cuda") and not verdict.mismatches


@pytest.mark.parametrize("fault", PLANTED)
def test_a_fault_in_triton_code_is_found_and_its_repro_shows_it(planted, fault):
    worker = planted(FAULTS / f"{fault}.py", pipeline="triton", device=DEVICE)
    (dossier,) = worker.examine(PLANTED[fault], "triton", [], set()).dossiers
    assert (dossier.finding.status, dossier.finding.stage, dossier.finding.device) == ("new", "inductor", DEVICE)
