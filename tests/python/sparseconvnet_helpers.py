import torch

import voxact.sparseconvnet as scn


def column(features):
    return torch.tensor(features, dtype=torch.float32).view(-1, 1)


def line(xs, features, size=8):
    """One dimension, one sample and one plane. Coordinates are on the CPU, as is usual."""
    features = features if isinstance(features, torch.Tensor) else column(features)
    coordinates = torch.tensor(xs, dtype=torch.int64, device="cpu").view(-1, 1)
    return scn.InputLayer(1, size)([coordinates, features])


def ones(kind, *sizes):
    """One plane to one, in one dimension, with every weight 1."""
    layer = kind(1, 1, 1, *sizes, False)
    torch.nn.init.ones_(layer.weight)
    return layer


def by_x(x):
    places = x.get_spatial_locations()[:, 0].tolist()
    return dict(zip(places, x.features[:, 0].tolist(), strict=True))


def flat(tensor):
    return tensor.flatten().tolist()


def random_input(planes, dimension=3, size=8, points=150, dtype=torch.float32):
    """For an InputLayer, in two samples."""
    sites = torch.randint(size, (points, dimension), device="cpu")
    samples = torch.randint(2, (points, 1), device="cpu")
    return [torch.cat([sites, samples], 1), torch.randn(points, planes).to(dtype)]


def u_net():
    return scn.Sequential(
        scn.InputLayer(3, 8, 4),
        scn.SubmanifoldConvolution(3, 2, 4, 3, False),
        scn.UNet(3, 1, [4, 6], residual_blocks=True),
        scn.BatchNormReLU(4),
        scn.OutputLayer(3),
    )
