import subprocess
import sys

import torch

import voxact

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
# Of one layer, by relative norm: a rounding to the dtype, or a long sum in it.
LAYER_TOLERANCE = {
    torch.float16: 5e-4,
    torch.bfloat16: 4e-3,
    torch.float32: 2e-6,
    torch.float64: 1e-14,
}
K3 = voxact.KernelShape(3)
K2S2 = voxact.KernelShape(2, stride=2)


def on_x(xs, dtype=torch.int32):
    return torch.tensor([[0, x, 0, 0] for x in xs], dtype=dtype).view(-1, 4)


def line(xs, features, **options):
    """One channel at the points (x, 0, 0) of sample 0."""
    return voxact.SparseTensor(
        torch.tensor(features, dtype=torch.float32)[:, None], on_x(xs), **options
    )


def summed(x, shape=K3, **options):
    """A convolution to one channel, with every weight 1."""
    volume = len(shape.list_offsets(x.coordinate_map.dimension))
    return voxact.functional.conv(
        x, x.features.new_ones(volume, x.features.shape[1], 1), shape, **options
    )


def values(x):
    return x.features.flatten().tolist()


def xs_of(x):
    return x.coordinates()[:, 1].tolist()


def assert_baseline_works():
    assert values(summed(line([0, 1, 3], [1, 10, 100]))) == [11, 11, 100]


def random_cloud(channels, dtype=torch.float32, *, points=300, extent=10, dimension=3):
    """In two samples, with coordinates from 0 to `extent` - 1."""
    coordinates = torch.cat(
        [torch.randint(2, (points, 1)), torch.randint(extent, (points, dimension))], dim=1
    )
    return voxact.SparseTensor(torch.randn(points, channels).to(dtype), coordinates)


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=torch.float64).to(dtype).requires_grad_()


def with_gradients(function, inputs, dtype):
    """The result and each input's gradient, for a fixed upstream gradient that 16 bits hold."""
    inputs = [tensor.detach().to(dtype).requires_grad_() for tensor in inputs]
    result = function(*inputs)
    upstream = (torch.arange(result.numel()) * 7919 % 63 - 31).view(result.shape) / 32
    return result.detach(), *torch.autograd.grad(result, inputs, upstream.to(result.dtype))


def assert_matches(function, reference, inputs, dtype, slack=1):
    """In value and gradients, against `reference` in float64 on the same rounded inputs."""
    inputs = [tensor.detach().to(dtype) for tensor in inputs]
    found = with_gradients(function, inputs, dtype)
    expected = with_gradients(reference, inputs, torch.float64)
    for index, (own, right) in enumerate(zip(found, expected, strict=True)):
        assert (own.dtype, own.shape) == (dtype, right.shape), index
        assert right.norm() > 0, index
        assert (own.double() - right).norm() <= slack * LAYER_TOLERANCE[dtype] * right.norm(), index


def windows(x, shape, output):
    """[offsets, output rows]: each input row, or -1. It looks them up in a dictionary."""
    row_of = {tuple(site): row for row, site in enumerate(x.coordinates().tolist())}
    rows = x.coordinate_map
    units = [-t for t in output.stride] if shape.transposed else rows.stride
    table = []
    for offset in shape.list_offsets(rows.dimension):
        delta = [0, *(o * shape.dilation * t for o, t in zip(offset, units, strict=True))]
        moved = (output.coordinates() + torch.tensor(delta)).tolist()
        table.append([row_of.get(tuple(site), -1) for site in moved])
    return torch.tensor(table)


def gathered(features, table, absent=0.0):
    """[offsets, output rows, channels]."""
    return torch.cat([features, features.new_full((1, features.shape[1]), absent)])[table]


def run_python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
