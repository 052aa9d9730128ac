"""A model of your own: pytest examples/test_own_model.py"""

import torch
from torch import nn

from gradsift.harness import check_model


def test_the_model_compiles_correctly():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 2))
    check_model(model, torch.randn(5, 4, requires_grad=True), pipeline="aot")
