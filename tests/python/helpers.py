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
