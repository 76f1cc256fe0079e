"""Every path against torch's dense convolution, in float64 on the CPU."""

import pytest
import torch
from helpers import DTYPES, LAYER_TOLERANCE, random_cloud

import voxact
from benchmarks.accuracy import paths_for, relative_error
from voxact import KernelShape

EXTENT = 12
SHIFT = torch.tensor([0, 6, 6, 6], device="cpu")  # So that half of the coordinates are negative.


def to_dense(x, stride=1):
    b, *cell = (x.coordinates().cpu().long() + SHIFT).T
    grid = torch.zeros(
        2, *[EXTENT // stride] * 3, x.features.shape[1], dtype=torch.float64, device="cpu"
    )
    grid[(b, *(axis // stride for axis in cell))] = x.features.cpu().double()
    return grid.movedim(-1, 1)


def dense_weight(weight, size):
    """[in, out, x, y, z]"""
    return weight.cpu().double().view(*reversed(size), *weight.shape[1:]).permute(3, 4, 2, 1, 0)


def assert_matches(y, grid, stride, margin=0):
    b, *cell = (y.coordinates().cpu().long() + SHIFT).T
    at = (b, *((axis + margin) // step for axis, step in zip(cell, stride, strict=True)))
    assert (
        relative_error(y.features.cpu(), grid.movedim(1, -1)[at])
        < LAYER_TOLERANCE[y.features.dtype]
    )


def centred(x, scale=1):
    coordinates = x.coordinates() * torch.tensor([1, scale, scale, scale]) - SHIFT.to(
        x.features.device
    )
    return voxact.SparseTensor(x.features, coordinates, stride=scale)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("size", "stride", "dilation", "channels"),
    [
        ((3, 3, 3), (1, 1, 1), (1, 1, 1), (64, 96)),
        ((5, 5, 5), (1, 1, 1), (1, 1, 1), (18, 33)),
        ((7, 7, 7), (1, 1, 1), (1, 1, 1), (1, 18)),
        ((2, 2, 2), (2, 2, 2), (1, 1, 1), (33, 1)),
        ((3, 2, 5), (2, 1, 3), (1, 3, 2), (4, 19)),
    ],
)
def test_convolution(device, dtype, size, stride, dilation, channels):
    x = centred(random_cloud(channels[0], dtype, points=900, extent=EXTENT))
    weight = torch.randn(size[0] * size[1] * size[2], *channels).to(dtype)
    padding = []
    for length, step in zip(size, dilation, strict=True):
        before = length // 2 * step if length % 2 else 0
        padding = [before, (length - 1) * step - before, *padding]
    expected = torch.nn.functional.conv3d(
        torch.nn.functional.pad(to_dense(x), padding),
        dense_weight(weight, size).transpose(0, 1),
        stride=stride,
        dilation=dilation,
    )
    for path in paths_for(device, dtype):
        with voxact.options(path=path):
            y = voxact.functional.conv(
                x, weight, KernelShape(size, stride=stride, dilation=dilation)
            )
        assert_matches(y, expected, stride)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("size", [2, 3])
def test_generative_transposed_convolution(device, dtype, size):
    x = centred(random_cloud(24, dtype, points=60, extent=EXTENT // 2), scale=2)
    weight = torch.randn(size**3, 24, 40).to(dtype)
    expected = torch.nn.functional.conv_transpose3d(
        to_dense(x, 2), dense_weight(weight, [size] * 3), stride=2
    )
    for path in paths_for(device, dtype):
        with voxact.options(path=path):
            y = voxact.functional.conv(
                x, weight, KernelShape(size, stride=2, transposed=True, generative=True)
            )
        assert len(y) == expected[:, 0].count_nonzero()
        assert_matches(y, expected, (1, 1, 1), margin=size % 2)
