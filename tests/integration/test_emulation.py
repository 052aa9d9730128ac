"""GPU kernels without a GPU: what is generated, what is found only that way, and what is set aside."""

import os
import re
import subprocess
import sys

import pytest
from builders import STORED_INTERPRETED, call, chain, program
from msgspec.structs import replace

from gradsift.harness.campaign.replay import rerun
from gradsift.harness.run import emulation
from gradsift.harness.run.checker import Case
from gradsift.harness.run.pipelines import PIPELINES
from gradsift.harness.store.folder import one_finding, store
from gradsift.harness.triage.bisect import with_needed_autotune_choice
from gradsift.strategies.constructs.declared.regions.checkpoint import Checkpoint
from gradsift.strategies.generate.seeded import seeded_program
from gradsift.strategies.ir.program import Input, Program, Schedule, Settings

pytestmark = pytest.mark.slow

TRITON = PIPELINES["triton"]
BUILT = Settings(flags=("build_kernels",))

# Makes Triton code for one device spell an op in another way.
RESPELL = """
import torch
from torch._inductor.codegen.triton import TritonKernelOverrides
from torch._inductor.virtualized import V

def respell(name, spelling, device="cuda"):
    plain = getattr(TritonKernelOverrides, name)
    def faulty(*args):
        return spelling(*args) if V.graph.get_current_device_or_throw().type == device else plain(*args)
    setattr(TritonKernelOverrides, name, staticmethod(faulty))
"""


def kernels_of(checker, model, config=TRITON):
    return "".join(text for name, text in checker.graphs(Case(model, config)) if name == "kernels")


def exit_code(script):
    without_gpu = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run([sys.executable, script], capture_output=True, env=without_gpu).returncode


def only_finding(worker, model, place):
    (write_up,) = worker.examine(model, "triton", [], set()).write_ups
    store(place, write_up)
    return write_up.finding


def test_kernels_are_an_h100s_with_its_padding(checker):
    steps = [call("t1 = softmax x1", dim=1), call("t2 = cumsum t1", dim=0), call("t3 = mean t2", dim=1, keepdim=False)]
    model = program(*steps, outputs="t3", shape=(9, 1100))
    verdict = checker.check(Case(model, TRITON))
    assert verdict.checked and verdict.gpu_kernels and not verdict.gpu_binaries and not verdict.mismatches
    assert "type='cuda', index=0, multi_processor_count=132, cc=90" in (code := kernels_of(checker, model))
    assert "empty_strided_cuda((9, 1100), (1104, 1)" in code


def test_triton_code_for_a_cpu_is_not_counted_as_a_gpus(checker):
    verdict = checker.check(Case(chain("sin", settings=BUILT), PIPELINES["triton_cpu"]))
    assert verdict.triton_kernels and not verdict.gpu_kernels and not verdict.gpu_binaries


LIBRARY_CALLS = {
    "constant": program(call("t1 = index x1", dim=0, index=(1, 1, 0) * 4), outputs="t1"),
    "convolution": program(
        call("t1 = conv2d x1 w1"),
        call("t2 = sin t1"),
        outputs="t2",
        inputs=(Input("x1", (2, 3, 4, 4), layout="channels_last"), Input("w1", (2, 3, 2, 2), "parameter", seed=1)),
    ),
    "random": program(Checkpoint((call("t1 = times_rand x1"), call("t2 = sin t1"))), outputs="t2"),
    "inline PTX": chain("atan", dtype="float32"),
    "misaligned": chain("sin", inputs=(Input("x1", (2, 3), layout="offset"),)),
    "disk cache": chain("sin", schedule=Schedule(actions=("warm_cache",))),
    "wrapped number": program(
        call("t1 = scale x1", value=3), outputs="t1", settings=Settings(flags=("eager_forward",))
    ),
}


@pytest.mark.parametrize("name", LIBRARY_CALLS)
def test_what_a_gpu_would_do_for_itself_is_emulated(checker, name):
    verdict = checker.check(Case(LIBRARY_CALLS[name], TRITON))
    assert verdict.checked and verdict.gpu_kernels and not verdict.mismatches and not verdict.unsupported
    assert "DeviceProperties(type='cpu'" not in kernels_of(checker, LIBRARY_CALLS[name])


def test_kernel_settings_are_generated_for_a_share_and_stored():
    generated = [model for index in range(60) if (model := seeded_program(0, index))]
    assert len({model.settings.autotune_choice for model in generated}) > 4
    assert 3 < sum("build_kernels" in model.settings.flags for model in generated) < 35
    assert all(Program.from_json(model.to_json()).settings == model.settings for model in generated)


def test_a_fault_in_one_config_of_gpu_code_gets_a_short_repro_that_chooses_it(planted, tmp_path):
    worker = planted(RESPELL + "respell('erf', lambda x: f'libdevice.erf({x}) + (XBLOCK < xnumel)')", pipeline="triton")
    model = chain("erf", "neg", shape=(130,))
    assert not worker.checker.check(Case(model, TRITON)).mismatches
    finding = only_finding(worker, replace(model, settings=Settings(autotune_choice=6)), tmp_path / "found")
    assert (finding.status, finding.stage, finding.needs_triton) == ("new", "inductor", True)
    assert (finding.steps, finding.program.settings.autotune_choice) == (1, 2)
    assert "emulated H100" in finding.ran_on and finding.ran_on in (tmp_path / "found/report.md").read_text()

    repro = tmp_path / "found/repro.py"
    script = repro.read_text()
    assert "with autotuner_choosing(2):" in script and "device=device" in script and "TRITON_INTERPRET" not in script
    assert len(re.sub(r"# Set-up begins.*# Set-up ends", "", script, flags=re.DOTALL).splitlines()) < 40
    assert exit_code(repro) == 1
    (tmp_path / "found" / emulation.FILE).unlink()
    assert exit_code(repro) == 125


def test_a_repro_names_the_first_config_only_if_a_gpu_might_choose_one_that_hides_the_bug(planted):
    faults = "respell('erf', lambda x: f'libdevice.erf({x}) + (XBLOCK == 256)')\nrespell('atan', lambda x: x)"
    checker = planted(RESPELL + faults, pipeline="triton").checker
    for op, choice in {"erf": 1, "atan": 0}.items():
        case = Case(chain(op, shape=(130,)), replace(TRITON, compiled_autograd=False))
        symptom = checker.check(case).mismatches[0].symptom
        assert with_needed_autotune_choice(checker, case, symptom).program.settings.autotune_choice == choice


def test_a_kernel_that_only_the_real_compiler_refuses_is_a_finding(planted, tmp_path):
    # The interpreter takes any dtype here.
    fault = "respell('erf', lambda x: f'libdevice.erf({x}) + libdevice.sin({x}.to(tl.float16)) * 0')"
    worker = planted(RESPELL + fault, pipeline="triton")
    assert not worker.checker.check(Case(chain("erf"), TRITON)).mismatches
    assert worker.checker.check(Case(chain("tanh", settings=BUILT), TRITON)).gpu_binaries
    finding = only_finding(worker, chain("erf", "neg", settings=BUILT), tmp_path / "found")
    assert (finding.status, finding.kind, finding.stage, finding.steps) == ("new", "error", "inductor", 1)
    assert "Triton's real compiler" in finding.ran_on and "libdevice.sin" in finding.detail
    assert "build_kernels" in finding.program.settings.flags and finding.patterns == (("op:erf",),)
    (tmp_path / "fault0.py").write_text("")
    assert exit_code(tmp_path / "found/repro.py") == 0


def test_a_failed_pass_of_triton_is_told_by_its_diagnostic_and_the_numbers_are_still_judged(planted):
    worker = planted(RESPELL + "respell('erf', lambda x: f'{x}.to(tl.float8e5).to(tl.float64)')", pipeline="triton")
    verdict = worker.checker.check(Case(chain("erf", settings=BUILT), TRITON))
    failure, wrong, *_ = verdict.mismatches
    assert "Unsupported conversion" in failure.symptom.detail and wrong.symptom.kind == "output"
    assert not verdict.gpu_binaries


GAPS = """
respell("erf", lambda x: f"libdevice.cbrt({x})")
respell("atan", lambda x: torch.cuda.init())
respell("asinh", lambda x: torch.cuda.get_device_properties(0).pci_bus_id)
respell("expm1", lambda x: f"libdevice.expm1({x}) + tl.arange(0, 3)")
respell("tanh", lambda x: {}[x])

from torch._inductor.codegen.triton import TritonKernel
check = TritonKernel.indirect_assert
TritonKernel.indirect_assert = lambda self, index, lower, upper, *mask: check(self, index, lower, "1", *mask)
"""


def test_a_gap_in_the_emulation_is_unsupported_and_a_fault_beside_it_is_not(planted):
    checker = planted(RESPELL + GAPS, pipeline="triton").checker
    for op, reason in {"erf": "interpreter", "atan": "asked for the real one", "asinh": "pci_bus_id"}.items():
        verdict = checker.check(Case(chain(op), TRITON))
        assert reason in verdict.unsupported and not verdict.mismatches and not verdict.checked
    # The interpreter fails on this one too, and so the real compiler is asked.
    for op, cause in {"expm1": "power of", "tanh": "KeyError"}.items():
        verdict = checker.check(Case(chain(op), TRITON))
        assert cause in verdict.mismatches[0].symptom.detail and not verdict.unsupported
    verdict = checker.check(Case(LIBRARY_CALLS["constant"], TRITON))
    assert verdict.mismatches[0].failure.fragment == "device-side assert triggered"


def test_a_finding_of_the_first_release_replays_on_the_code_that_it_was_found_in(planted):
    checker = planted(RESPELL + "respell('erf', lambda x: f'-{x}', device='cpu')", pipeline="triton").checker
    finding = one_finding(STORED_INTERPRETED)[1]
    assert rerun(checker, finding).symptom == finding.symptom
    assert rerun(checker, replace(finding, ran_on="an emulated H100")) == "gone"
