"""Each function's value and gradient in a recorded graph, against torch's."""

import math

import pytest
import torch
from accelerate_helpers import Twins, cloud
from torch import nn
from torch.nn import functional as F

import voxact

WIDTH = 72  # Rows are surveyed in parts of 32 channels.


def masked(x):
    """Its first part has no finite element."""
    return x + torch.tensor([-math.inf] * 40 + [0] * (x.shape[1] - 40), dtype=x.dtype)


FUNCTIONS = {
    "elements": lambda x: [
        f(3 * x)
        for f in (
            *(torch.abs, torch.cos, torch.exp, torch.sigmoid, torch.sin, torch.tanh),
            *(F.gelu, F.hardsigmoid, F.hardswish, F.mish, F.silu, F.selu, F.softplus),
        )
    ],
    "special": lambda x: [
        *(f(x) for f in (torch.erf, torch.erfc, torch.atan, torch.sinh, torch.cosh, torch.frac)),
        *(f(x.sigmoid()) for f in (torch.asin, torch.acos, torch.logit)),
        torch.atan2(x, x[:, 4:5]),
        torch.atan2(x[:, :8].relu(), x[:, 8:16].relu()),
        (x.abs() + 0.1) ** x[:, :1],
        masked(x).nan_to_num(neginf=-2),
        F.threshold(x, 0.1, 2) + F.hardshrink(x, 0.2) + F.softshrink(x, 0.3),
        x[:, :5].cumsum(1) + x[:, 5:10].cumprod(1) + x[:, :3].prod(1, keepdim=True),
    ],
    "parameters": lambda x: [
        F.gelu(x, approximate="tanh"),
        F.celu(x, 0.7),
        F.softplus(x, 3, 1),
        F.leaky_relu(x, -0.3),
        x.clamp(-0.2, 0.3),
        (x.abs() + 0.1).log(),
        (x.abs() + 0.1) ** -1.5,
    ],
    "pairs": lambda x: [
        x[:, :8] * x[:, 8:16],
        x * x[:, :1],
        x[:, 3:4] + x,
        x[:, 5:6] / (x.abs() + 1),
        torch.maximum(x[:, :9], x[:, 9:18]),
        torch.minimum(x, x[:, 2:3]),
        torch.where(x > 0.1, x * x, x[:, :1]),
    ],
    "rows": lambda x: [
        F.layer_norm(x + 100, [WIDTH]),
        F.layer_norm(x[:, 1:36], [35]),
        x.softmax(1),
        x.log_softmax(1),
        masked(x).softmax(1),
    ],
    "reductions": lambda x: [
        x.sum(1),
        x.mean(1),
        x.amax(1),
        x.norm(dim=1),
        torch.cat([x, x], 1).amax(1),
        x.relu()[:, :2].norm(dim=1),
    ],
}


class Applied(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.conv, self.function = voxact.nn.Conv(3, WIDTH), function

    def forward(self, features, rows):
        return self.function(self.conv(voxact.SparseTensor(features, rows)).features)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_are_torchs(name, device):
    Twins(Applied(FUNCTIONS[name])).assert_replays(cloud(30), cloud(50))
