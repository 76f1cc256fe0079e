"""What a sparse tensor and a point field share with torch's tensors."""

import operator
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import random_cloud

import voxact
import voxact.minkowski as ME

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow]


@pytest.fixture(params=["tensor", "field"])
def x(request, device):
    x = random_cloud(3)
    x = x.with_features(x.features.abs() + 0.5)
    return x if request.param == "tensor" else voxact.PointField(x.features, x.coordinates())


def test_it_describes_and_converts_its_features(x, device):
    assert (x.shape, x.dtype, x.device, x.requires_grad) == (
        (len(x), 3),
        torch.float32,
        device,
        False,
    )
    assert [y.dtype for y in (x.half(), x.double(), x.half().float())] == [
        torch.half,
        torch.double,
        torch.float,
    ]
    assert not x.with_features(x.features.clone().requires_grad_()).detach().requires_grad
    assert x.cpu().features.equal(x.features.cpu())
    if device.type == "cuda":
        assert x.cpu().cuda().coordinates().equal(x.coordinates())


@pytest.mark.parametrize("function", ARITHMETIC)
def test_arithmetic_is_that_of_the_features(x, function):
    for other in (2, 0.5, np.float32(3), torch.tensor([1.0, 2, 3]), x * 0.25):
        plain = (
            float(other) if isinstance(other, np.floating) else getattr(other, "features", other)
        )
        torch.testing.assert_close(function(x, other).features, function(x.features, plain))
        torch.testing.assert_close(function(other, x).features, function(plain, x.features))
    assert sum([x, -x, x]).features.equal(x.features)


def test_tensors_of_two_subclasses_add(device):
    x = random_cloud(3)
    first, second = (
        type(name, (voxact.SparseTensor,), {})(x.features, x.coordinate_map) for name in "AB"
    )
    assert torch.equal((first + second).features, 2 * x.features)


def test_arithmetic_refuses_what_does_not_line_up(x):
    gate = x.with_features(x.features[:, :1])
    assert (x * gate).features.equal(x.features * gate.features)
    with pytest.raises(ValueError, match="add: the tensors have 3 and 1 channels"):
        x + gate
    with pytest.raises(ValueError, match=r"mul: got .*two different"):
        x * type(x)(x.features, x.coordinates())
    with pytest.raises(ValueError, match=r"must be \[rows, channels\]"):
        x + torch.ones(2, 1, 1)
    with pytest.raises(TypeError, match="unsupported operand"):
        x + None


def test_pointwise_applies_any_module(x):
    module = torch.nn.Sequential(torch.nn.LayerNorm(3), torch.nn.Linear(3, 5), torch.nn.GELU())
    layer = voxact.nn.Pointwise(module).eval()
    assert layer(x).features.equal(module(x.features))
    with pytest.raises(ValueError, match="rows"):
        voxact.nn.Pointwise(torch.nn.Flatten(0))(x)


def test_they_export():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.act = voxact.nn.Conv(3, 4), voxact.nn.Pointwise(torch.nn.SiLU())

        def forward(self, x):
            return 1 - self.act(self.conv(x / x.shape[1])) * 2

    model, x = Model().eval(), random_cloud(3)
    torch.testing.assert_close(
        voxact.compile(model, random_cloud(3))(x).features, model(x).features
    )


def test_a_tensor_of_the_wrong_dialect_is_named_in_full():
    x = random_cloud(2)
    with pytest.raises(
        TypeError, match=r"a voxact\.SparseTensor, not voxact\.minkowski\.SparseTensor"
    ):
        voxact.nn.Conv(2, 2)(ME.SparseTensor(x.features, x.coordinates()))


@torch.no_grad()
def test_pickles_of_whole_models_and_tensors_of_format_1_still_open(device):
    path = Path(__file__).parent / "data/native_v1.pt"
    saved = torch.load(path, map_location=device, weights_only=False)
    torch.testing.assert_close(saved["model"](saved["x"]).features, saved["scores"])
    torch.testing.assert_close(saved["layers"](saved["field"].voxelize()).features, saved["pooled"])
