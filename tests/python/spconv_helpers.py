import torch
from torch import nn

import voxact.spconv.pytorch as spconv


def cloud(channels=2, shape=(7, 6, 8), count=60, samples=2, dtype=torch.float64, repeats=0):
    """Distinct rows in any order, and then `repeats` of them again."""
    cells = torch.randperm(samples * torch.Size(shape).numel())[:count]
    indices = torch.stack(torch.unravel_index(cells, (samples, *shape)), dim=1).int()
    indices = torch.cat([indices, indices[:repeats]])
    features = torch.randn(len(indices), channels, dtype=torch.float64).to(dtype)
    return spconv.SparseConvTensor(features, indices, shape, samples)


def fresh(x):
    """The same values, sharing nothing."""
    return spconv.SparseConvTensor(
        x.features.clone(), x.indices.clone(), x.spatial_shape, x.batch_size
    )


def assert_same_tensor(found, expected):
    assert (found.spatial_shape, found.batch_size) == (expected.spatial_shape, expected.batch_size)
    assert found.indices.device == found.features.device
    assert found.indices.tolist() == expected.indices.tolist()
    torch.testing.assert_close(found.features, expected.features)


class Block(spconv.SparseModule):
    def __init__(self, width, key):
        super().__init__()
        self.conv = spconv.SubMConv3d(width, width, 3, indice_key=key)
        self.norm = nn.BatchNorm1d(width)

    def forward(self, x):
        y = self.conv(x)
        return y.replace_feature(self.norm(y.features).relu()) + x


def hourglass():
    return spconv.SparseSequential(
        spconv.SubMConv3d(2, 4, 3, bias=False, indice_key="fine"),
        nn.BatchNorm1d(4),
        nn.ReLU(),
        spconv.SparseConv3d(4, 5, 3, 2, (0, 1, 1), indice_key="down"),
        Block(5, "coarse"),
        spconv.SparseInverseConv3d(5, 4, 3, "down"),
        Block(4, "fine"),
        spconv.SubMConv3d(4, 3, 1),
    ).double()
