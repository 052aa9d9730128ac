"""Properties of the PyTorch under test. `--gradsift-python` and the other options aim them."""

import os
import warnings

import pytest
from hypothesis import HealthCheck, given, settings

from gradsift.strategies.seeded import seeded_bytes

pytestmark = pytest.mark.live

SHARDS = max(8, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))


@pytest.mark.parametrize("shard", range(SHARDS))
def test_compiled_agrees_with_eager_and_jax(shard, _gradsift_session, pytestconfig):
    session, outcomes = _gradsift_session, []
    pipeline = session.pipelines[shard % len(session.pipelines)]

    @settings(database=None, deadline=None, suppress_health_check=list(HealthCheck), print_blob=False)
    @given(session.programs[pipeline])
    def agrees(program):
        outcome, findings = session.examine(program, pipeline)
        outcomes.append(outcome)
        if findings:
            pytest.fail("\n\n".join(findings), pytrace=False)

    # Left to itself, Hypothesis would spend so few examples on near-copies of the smallest program.
    examples = range(shard, max(SHARDS, pytestconfig.getoption("gradsift_max_examples")), SHARDS)
    for index in examples:
        agrees.hypothesis.fuzz_one_input(seeded_bytes(pytestconfig.getoption("gradsift_seed"), index))
    # One or two programs may all be set aside for good reasons.
    assert len(examples) < 3 or any("checked" in outcome.counted or outcome.hits for outcome in outcomes)
    if session.stale:
        warnings.warn(f"stale known findings, whose witnesses pass here: {', '.join(session.stale)}", stacklevel=1)
