"""Properties of the PyTorch under test. `--gradsift-python` and the other options aim them."""

import os

import pytest

pytestmark = pytest.mark.live

SHARDS = max(8, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))


@pytest.mark.parametrize("shard", [0, *(pytest.param(shard, marks=pytest.mark.slow) for shard in range(1, SHARDS))])
def test_compiled_agrees_with_eager_and_jax(shard, _gradsift_session):
    _gradsift_session.check_shard(shard, SHARDS)
