"""The runs that measure rounding."""

import math

import pytest
import torch

from gradsift.harness.under_test.noise import RoundingNoise


def with_noise(function):
    x = torch.tensor([0.3, -1.7, 1.1], dtype=torch.float64, requires_grad=True)
    with RoundingNoise(torch.float32, sample=2):
        result = function(x)
        result.backward()
    return result.item(), x.grad.tolist()


@pytest.mark.parametrize(
    ("function", "gradient"),
    [(torch.max, [0, 0, 1]), (torch.median, [1, 0, 0]), (lambda x: torch.linalg.vector_norm(x, math.inf), [0, -1, 0])],
)
def test_the_backward_of_an_op_that_selects_still_finds_its_element(function, gradient):
    assert with_noise(function)[1] == pytest.approx(gradient, abs=1e-5)


def test_another_reduction_moves():
    assert 1e-12 < abs(with_noise(torch.sum)[0] + 0.3) < 1e-5


def test_so_does_a_norm_that_selects_nothing_of_a_transposed_tensor():
    result, _ = with_noise(lambda x: torch.linalg.vector_norm(torch.stack([x, x]).mT, 1))
    assert 1e-12 < abs(result - 6.2) < 1e-5
