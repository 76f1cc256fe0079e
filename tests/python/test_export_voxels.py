"""Exported models that take raw points, and make their own voxels."""

import pytest
import torch
from export_helpers import Of, assert_same, exported, shaken
from torch.nn import functional as F

import voxact
import voxact.spconv.pytorch as spconv
from voxact.spconv.pytorch.utils import PointToVoxel

SHAPE = [2, 6, 8]


def cloud(count):
    """Some lie outside the generator's range."""
    return torch.rand(count, 4) * torch.tensor([5, 3.4, 1.2, 1]) - torch.tensor([2.3, 0.2, 0, 0])


def assigned(cells):
    indices = torch.zeros(cells.shape[0], 4, dtype=torch.int32)
    indices[:, 1:] = cells
    return indices


def padded(cells):
    return F.pad(cells, (1, 0))


def mean(voxels, counts):
    return voxels[:, :, :].sum(1) / torch.clamp_min(counts.view(-1, 1), 1.0).type_as(voxels)


def detector(device, encode=mean, index=padded, most_voxels=1000, empty_mean=False):
    generator = PointToVoxel([0.5] * 3, [-2, 0, 0, 2, 3, 1], 4, most_voxels, 3, device)

    def forward(m, points):
        voxels, cells, counts = generator(points, empty_mean=empty_mean)
        y = m.conv(spconv.SparseConvTensor(encode(voxels, counts), index(cells), SHAPE, 1))
        return y, y.dense()

    return shaken(Of(forward, conv=spconv.SubMConv3d(4, 3, 3))).float()


def assert_close(loaded, model, points):
    with torch.no_grad():
        (rows, grid), (expected_rows, expected_grid) = loaded(points), model(points)
    assert torch.equal(rows.indices, expected_rows.indices)
    torch.testing.assert_close(rows.features, expected_rows.features, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(grid, expected_grid, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"most_voxels": 30},
        {"encode": lambda voxels, counts: voxels.mean(1), "empty_mean": True},
        {"encode": lambda voxels, counts: voxels.amax(1) + voxels[:, 1]},
        {"encode": lambda voxels, counts: voxels[:, :2, 1:3].sum(1).repeat(1, 2)},
        {"index": lambda cells: torch.cat([torch.zeros_like(cells[:, :1]), cells], 1)},
        {"index": lambda cells: torch.cat([cells.new_zeros(len(cells), 1), cells], 1).int()},
        {"index": assigned},
    ],
)
def test_the_generator(options, device):
    model = detector(device, **options)
    loaded = voxact.compile(model, cloud(200))
    for count in (12, 700, 0):
        points = cloud(count)
        points[:1] = torch.nan
        assert_close(loaded, model, points)


def test_positions_keep_their_digits_when_the_layers_run_in_float16(tmp_path, device):
    model, points = detector(device), cloud(300)
    points[:, 0] = torch.randint(1, 4, (300,)) / 2 - 1e-4  # Rounding would cross into a voxel.
    voxact.export(model, cloud(200), tmp_path / "model")
    rows, grid = voxact.load(tmp_path / "model", dtype=torch.float16)(points)
    assert grid.dtype == torch.float16
    assert torch.equal(rows.indices, model(points)[0].indices)


@pytest.mark.parametrize(
    ("cause", "function"),
    [
        ("another sample than 0", lambda cells: F.pad(cells, (1, 0), value=1)),
        ("several clouds", lambda cells: padded(torch.cat([cells, cells]))[: len(cells)]),
    ],
)
def test_other_indices_than_the_generator_s_are_refused(cause, function):
    generator = PointToVoxel([0.5] * 3, [-2, 0, 0, 2, 3, 1], 4, 1000, 3)

    def forward(m, points):
        voxels, cells, _ = generator(points)
        return spconv.SparseConvTensor(voxels[:, 0], function(cells), SHAPE, 2).dense()

    with pytest.raises(ValueError, match=cause):
        voxact.compile(Of(forward), cloud(200))


@pytest.mark.parametrize("reduction", ["mean", "first", "max"])
def test_voxelize(reduction, device):
    def forward(m, given):
        points, batch = given["points"], given["batch"]
        voxels = voxact.voxelize(points[:, :3], (0.5, 0.4, 0.25), batch=batch)
        y = m.conv(voxact.SparseTensor(voxels.reduce(points, reduction), voxels.coordinate_map))
        return y, y.features[voxels.inverse()], voxact.functional.global_pool(y, "max")

    def make(count, samples):
        return {"points": cloud(count).double(), "batch": torch.randint(samples, (count,))}

    model = shaken(Of(forward, conv=voxact.nn.Conv(4, 3, 3)))
    loaded, _ = exported(model, make(200, 2))
    for given in (make(10, 1), make(600, 3)):
        with torch.no_grad():
            assert_same(loaded(given), model(given))
    given["points"][7, 1] = torch.inf
    with pytest.raises(ValueError, match=r"point 7 .* not finite"):
        loaded(given)
