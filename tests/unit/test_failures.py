"""Failures from made-up errors."""

import pytest

from gradsift.harness.run.failures import from_exception
from gradsift.harness.run.kernel_builds import with_build_failure
from gradsift.harness.under_test.messages import Error
from gradsift.oracles.judge.verdict import Failure, Run


def failure(site, **how):
    return Failure("error", "forward", site, "", "", **how)


UNBUILDABLE, GAP = failure("does not build", of_build=True), failure("gap", unsupported="a gap")


@pytest.mark.parametrize(
    ("first", "of_build", "kept"),
    [
        (None, UNBUILDABLE, False),
        (None, GAP, False),
        (failure("interpreter", unsupported="a gap"), UNBUILDABLE, False),
        (failure("interpreter", unsupported="a gap"), GAP, True),
        (failure("double backward", refusal="declined"), UNBUILDABLE, False),
        (failure("another bug"), UNBUILDABLE, True),
        (failure("another bug"), GAP, True),
    ],
)
def test_a_kernel_that_does_not_build_hides_no_other_error(first, of_build, kept):
    values = {"out": None}
    assert with_build_failure([Run(values, first), Run({})], of_build) == [
        Run(values, first if kept else of_build),
        Run({}),
    ]


@pytest.mark.parametrize(
    ("message", "site", "fragment"),
    [
        (
            "node mul_3 has no example value",
            "ValueError: node _ has no example value in a.py:f",
            "has no example value",
        ),
        (
            "Observed exception\n  with fake tensors: f(): got Error(\\'the tangent is wrong\\')')",
            "ValueError: the tangent is wrong in a.py:f",
            "the tangent is wrong",
        ),
        ("3 != 4", "ValueError: _ != _ in a.py:f", "ValueError"),
        ("CUDA error: misaligned address when calling f", "CUDA error: misaligned address", "misaligned address"),
        ("cuDNN error: 7", "CUDA error: _", "ValueError"),
    ],
)
def test_a_site_and_a_fragment_leave_out_what_varies(message, site, fragment):
    frames = [("/torch/a.py", "f"), ("/torch/_ops.py", "__call__")]
    error = Error(type="ValueError", message=message, frames=frames, traceback="", phase="forward", broke_device=False)
    found = from_exception(error, log="")
    assert (found.site, found.fragment, found.of_device) == (site, fragment, site.startswith("CUDA"))
