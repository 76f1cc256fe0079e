"""Gradients through dense grids and torch's layers on them, accelerated against eager."""

import pytest
import torch
from accelerate_helpers import Twins, cloud
from torch import nn
from torch.nn import functional as F

import voxact
import voxact.spconv.pytorch as spconv
from voxact.spconv.pytorch.utils import PointToVoxel

SIZE = 6


@pytest.fixture(autouse=True)
def _without_tf32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


class Head(nn.Module):
    """`then(self, grid)` follows a sparse layer and its dense grid, which is [2, 3, 6, 6, 6]."""

    def __init__(self, then, **members):
        super().__init__()
        self.then, self.stem = then, spconv.SubMConv3d(3, 3, 3)
        self.members = nn.ModuleDict(members)

    def forward(self, features, rows):
        x = self.stem(spconv.SparseConvTensor(features, rows, [SIZE] * 3, 2))
        return self.then(self.members, x.dense())


def clouds():
    """The second repeats some sites, and the last has an empty sample."""
    features, rows = cloud(150, extent=SIZE)
    rows[:20] = rows[20:40]
    return cloud(60, extent=SIZE), (features, rows), cloud(30, extent=SIZE, samples=1)


def test_reshapes(device):
    for then in (
        lambda m, grid: grid.flatten(1, 2),
        lambda m, grid: grid.permute(0, 2, 3, 4, 1),
        lambda m, grid: grid[:, 1:, ::2].transpose(1, 3),
    ):
        Twins(Head(then)).assert_replays(*clouds())


def test_a_neck_with_norms_that_measure_the_batch(device):
    def then(m, grid):
        fine = m.fine(grid.flatten(1, 2))
        return m.head(torch.cat([fine, m.coarse(fine)], 1)).sigmoid()

    def normed(layer):
        return layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU(inplace=True)

    fine = nn.Sequential(nn.ZeroPad2d(1), *normed(nn.Conv2d(18, 8, 3, bias=False)))
    down, up = nn.Conv2d(8, 6, 3, 2, 1, groups=2), nn.ConvTranspose2d(6, 4, 2, 2, groups=2)
    coarse = nn.Sequential(*normed(down), *normed(up), nn.ConvTranspose2d(4, 4, 3, 1, 1))
    Twins(Head(then, fine=fine, coarse=coarse, head=nn.Conv2d(12, 2, 1))).assert_replays(*clouds())


@pytest.mark.gpu
def test_torchs_default_of_tf32_in_its_own_convolutions_does_not_stop_a_replay():
    with torch.device("cuda"), torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        head = nn.Sequential(nn.Conv2d(18, 64, 3), nn.Conv2d(64, 64, 3, bias=False))
        model = Head(lambda m, grid: m.head(grid.flatten(1, 2)), head=head)
        Twins(model).assert_replays(*clouds()[:2], tolerance=1e-2)


def test_resampling(device):
    def then(m, grid):
        y = m.linear(grid.flatten(1, 2) + 0.1 * torch.arange(SIZE))
        return [
            F.max_pool3d(grid, 3, 2, 1),
            F.avg_pool2d(y, 2),
            F.interpolate(y, scale_factor=1.5, mode="bilinear"),
            F.pad(y, (2, 1, 0, 1), "replicate"),
            y * y.mean((2, 3), keepdim=True),
        ]

    Twins(Head(then, linear=nn.Linear(SIZE, 4))).assert_replays(*clouds())


def test_gradients_stop_where_torch_stops_them(device):
    def then(m, grid):
        with torch.no_grad():
            gate = m.frozen(grid).sigmoid()
        return m.own(grid.detach()) + gate * grid.cos(), grid.detach().clone().exp() + grid

    model = Head(then, frozen=nn.Conv3d(3, 3, 1), own=nn.Conv3d(3, 3, 1))
    Twins(model).assert_replays(*clouds())


def test_back_to_rows(device):
    def then(m, grid):
        flat = (grid.flatten(1, 2)[:, :5] * 2).permute(0, 2, 3, 1)
        return m.after(spconv.SparseConvTensor.from_dense(flat)).features

    Twins(Head(then, after=spconv.SubMConv2d(5, 2, 3))).assert_replays(*clouds())


def test_a_batch_size_that_changes(device):
    class Batched(Head):
        def forward(self, batch):
            rows, samples = batch["coordinates"], batch["batch_size"]
            x = self.stem(spconv.SparseConvTensor(batch["features"], rows, [SIZE] * 3, samples))
            grid = x.dense()
            return self.members.norm(grid.view(grid.shape[0], -1, SIZE, SIZE))

    def batch(features, rows):
        return (
            {"features": features, "coordinates": rows, "batch_size": int(rows.max(0)[0][0]) + 2},
        )

    twins = Twins(Batched(None, norm=nn.BatchNorm2d(18)), batch)
    twins.assert_replays(*(cloud(90, extent=SIZE, samples=count) for count in (2, 1, 4)))


def test_a_shape_that_comes_from_the_coordinates_is_followed(device):
    class Fitted(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = voxact.nn.Conv(3, 2)

        def forward(self, features, rows):
            x = self.conv(voxact.SparseTensor(features, rows))
            return voxact.functional.to_dense(x, rows.amax(0) + 1)

    twins = Twins(Fitted())
    for extent, samples in ((5, 2), (4, 1), (6, 3)):
        twins.step(*cloud(50, extent=extent, samples=samples))


def test_autocast(device):
    def then(m, grid):
        return m.head(m.norm(m.conv(grid.flatten(1, 2))).relu()).float()

    layers = {"conv": nn.Conv2d(18, 8, 3), "norm": nn.BatchNorm2d(8), "head": nn.Conv2d(8, 2, 1)}
    twins = Twins(Head(then, **layers), dtype=torch.float32)
    given = [cloud(count, extent=SIZE, dtype=torch.float32) for count in (60, 150)]
    with torch.autocast(device.type, torch.bfloat16, cache_enabled=False):
        twins.assert_replays(*given, tolerance=2e-2)


def test_training_from_raw_points(device):
    class FromPoints(Head):
        generator = PointToVoxel([1, 1, 1], [0, 0, 0, SIZE, SIZE, SIZE], 3, 50, 2, device)

        def forward(self, points):
            voxels, cells, counts = self.generator(points)
            means = voxels.sum(1) / counts[:, None]
            return super().forward(means, F.pad(cells, (1, 0)))

    model = FromPoints(lambda m, grid: m.conv(grid.flatten(1, 2)), conv=nn.Conv2d(18, 2, 3))
    twins = Twins(model, lambda points, _: (points,), dtype=torch.float32)
    given = [(7 * torch.rand(count, 3), None) for count in (40, 300, 20)]
    twins.assert_replays(*given, learns_input=False, tolerance=1e-4)
