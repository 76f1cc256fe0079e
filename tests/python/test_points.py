"""Point fields: voxelising, slicing, interpolating and splatting."""

import copy
import pickle

import pytest
import torch
from helpers import DTYPES, K2S2, assert_matches, line, random_cloud, summed, values, xs_of

from voxact import PointField
from voxact import functional as F


def field(xs, features=None):
    coordinates = torch.tensor([[0, x, 0, 0] for x in xs], dtype=torch.float64).view(-1, 4)
    return PointField(torch.tensor(features or [0] * len(xs)).float()[:, None], coordinates)


def test_points_return_from_any_level_to_the_cell_that_holds_them(device):
    points = field([2.5, -0.5, 3.2, 2.1], [1, 10, 100, 3])
    x = points.voxelize()
    assert (xs_of(x), values(x)) == ([2, -1, 3], [2, 10, 100])
    assert values(F.slice_to_points(summed(x, K2S2), points)) == [102, 10, 102, 102]
    assert values(points.voxelize(4, "max")) == [100, 10]


def test_a_point_with_no_row_gets_zeros(device):
    assert values(F.slice_to_points(line([0], [5]), field([0.5, 1.5, 1e30]))) == [5, 0, 0]
    assert values(F.interpolate(line([2**31 - 1], [8]), field([2**31 - 0.75, -1e30]))) == [6, 0]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_interpolation_matches_grid_sample(device, dtype):
    x = random_cloud(5, points=60, extent=8, dimension=2)
    x = summed(x, K2S2).with_features(torch.randn(len(x.coordinate_map.after(K2S2)), 5))
    positions = torch.rand(2, 50, 1, 2, dtype=torch.float64) * 10 - 2
    batch = torch.arange(2).repeat_interleave(50)[:, None]
    queries = PointField(torch.zeros(100, 1), torch.cat([batch, positions.view(100, 2)], dim=1))

    def reference(features):
        b, i, j = (x.coordinates() // torch.tensor([1, 2, 2])).t()
        grid = features.new_zeros(2, 4, 4, 5).index_put((b, i, j), features).permute(0, 3, 2, 1)
        sampled = torch.nn.functional.grid_sample(grid, positions / 3 - 1, align_corners=True)
        return sampled.permute(0, 2, 3, 1).reshape(100, 5)

    def ours(features):
        return F.interpolate(x.with_features(features), queries).features

    assert_matches(ours, reference, [x.features], dtype)


def test_splat_is_the_adjoint_of_interpolation_and_loses_nothing(device):
    coordinates = torch.cat([torch.randint(2, (40, 1)), torch.randn(40, 4) * 3], dim=1)
    points = PointField(torch.randn(40, 3, dtype=torch.float64), coordinates)
    spread = points.splat((1, 2, 3, 1))
    probe = spread.with_features(torch.randn_like(spread.features))
    torch.testing.assert_close(spread.features.sum(0), points.features.sum(0))
    torch.testing.assert_close(
        (spread.features * probe.features).sum(),
        (points.features * F.interpolate(probe, points).features).sum(),
    )


def test_a_field_keeps_its_own_coordinates_and_can_be_copied(device):
    coordinates = torch.tensor([[0, 0.5], [1, 2.5]])
    points = PointField(torch.tensor([[1.0], [2]]), coordinates)
    coordinates += 1
    points.coordinates().zero_()
    for twin in (points, copy.deepcopy(points), pickle.loads(pickle.dumps(points))):
        assert twin.voxelize().coordinates().tolist() == [[0, 0], [1, 2]]
        assert values(F.global_pool(twin, "max")) == [1, 2]


def test_no_points(device):
    none = field([])
    assert len(none.voxelize()) == len(none.splat()) == len(F.global_pool(none)) == 0
    assert len(F.interpolate(line([0], [1]), none)) == 0
    assert values(F.slice_to_points(line([], []), field([0.5]))) == [0]


BAD_CALLS = {
    r"point 1 is \(0, -?nan, 0, 0\), which is not finite": lambda x: F.interpolate(
        x, field([0, torch.nan])
    ),
    "batch index is not an int32": lambda x: F.global_pool(
        PointField(torch.ones(1, 1), torch.full((1, 4), 0.5))
    ),
    "need a batch index and 3 coordinates": lambda x: F.slice_to_points(
        x, PointField(torch.ones(1, 1), torch.ones(1, 3))
    ),
    "have 2 rows but the coordinates have 1": lambda x: PointField(
        torch.ones(2, 1), torch.ones(1, 4)
    ),
    "stride must be positive": lambda x: field([0]).voxelize(0),
    "row 0 .* not finite": lambda x: field([torch.inf]).voxelize(),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_input_is_refused(device, message):
    with pytest.raises(ValueError, match=message):
        BAD_CALLS[message](line([0], [1]))


def test_a_field_that_is_part_of_a_graph_can_be_deep_copied():
    points = torch.tensor([[0, 0.5]], requires_grad=True)
    twin = copy.deepcopy(PointField(2 * points, 3 * points))
    assert (twin.features.tolist(), twin.coordinates().tolist()) == ([[0, 1]], [[0, 1.5]])
