import torch

import voxact.minkowski as ME

Mode = ME.SparseTensorQuantizationMode


def sites(xs, batches=None):
    """The points (x, 0, 0)."""
    rows = [[b, x, 0, 0] for b, x in zip(batches or [0] * len(xs), xs, strict=True)]
    return torch.tensor(rows) if rows else torch.zeros(0, 4, dtype=torch.int32)


def column(features):
    return torch.tensor(features, dtype=torch.float32).view(-1, 1)


def line(xs, features, batches=None, **options):
    return ME.SparseTensor(column(features), sites(xs, batches), **options)


def ones(kind, *args, dimension=3, **options):
    """A layer whose every weight is 1."""
    layer = getattr(ME, f"Minkowski{kind}")(*args, dimension=dimension, **options)
    torch.nn.init.ones_(layer.kernel)
    return layer


def by_x(x):
    assert len(x.C) == len(x.F)
    return dict(zip(x.C[:, 1].tolist(), x.F[:, 0].tolist(), strict=True))


def flat(tensor):
    return tensor.flatten().tolist()
