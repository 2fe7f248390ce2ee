import pytest
import torch
from torch import nn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def trained():
    """Gives BatchNorm layers statistics of their own: folding the initial ones would prove nothing."""

    def scramble(model):
        for norm in model.modules():
            if isinstance(norm, nn.BatchNorm2d):
                for tensor in (norm.weight, norm.bias, norm.running_mean):
                    if tensor is not None:
                        tensor.data.normal_(0, 0.7)
                if norm.running_var is not None:
                    norm.running_var.uniform_(0.5, 2)
        return model.eval()

    return scramble
