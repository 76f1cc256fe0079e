"""Padded and bounded windows, large pools, repeated rows and the voxel generator."""

import weakref

import pytest
import torch
import torch.nn.functional as F
from export_helpers import Of, assert_round_trip, points

import voxact
import voxact.minkowski as ME
import voxact.sparseconvnet as scn
from voxact import KernelShape, SparseTensor, functional, nn
from voxact._dialect import all_rows, generate_voxels

pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.filterwarnings("ignore:this model runs without a CUDA graph"),
]


def window(size, **options):
    return KernelShape(size, region="window", **options)


def cells(count, extent):
    """In two samples, and with repeats."""
    return torch.cat([torch.randint(2, (count, 1)), torch.randint(extent, (count, 2))], 1)


def on_all_rows(features, coordinates):
    return SparseTensor(features, all_rows(voxact.insert_coordinates(coordinates)))


@pytest.mark.parametrize(
    ("size", "stride", "padding", "dilation"), [(3, 2, 1, 1), (2, 2, 0, 1), (4, 3, 2, 2)]
)
def test_a_bounded_window_is_torchs_convolution(size, stride, padding, dilation):
    x = SparseTensor(torch.randn(40, 3, dtype=torch.float64), cells(40, 11))
    weight = torch.randn(5, 3, size, size, dtype=torch.float64)
    grid = torch.zeros(2, 11, 11, 3, dtype=torch.float64)
    grid[tuple(x.coordinates().T)] = x.features
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    expected = F.conv2d(grid.movedim(-1, 1), weight, **options).movedim(1, -1)
    shape = window(size, generative=True, bounds=expected.shape[1:3], **options)
    y = functional.conv(x, weight.flatten(2).permute(2, 1, 0), shape)
    found = torch.zeros_like(expected)
    found[tuple((y.coordinates() // torch.tensor([1, stride, stride])).T)] = y.features
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(("size", "stride"), [(5, 2), (9, 4), (17, 8), (33, 16)])
def test_a_large_average_pool_is_the_mean_of_its_window(size, stride):
    coordinates = F.pad(torch.randint(-30, 30, (200, 3)), (1, 0)).unique(dim=0).int()
    features = torch.randn(len(coordinates), 2, dtype=torch.float64, requires_grad=True)
    pool = ME.MinkowskiAvgPooling(size, stride, dimension=3)
    y = pool(ME.SparseTensor(features, coordinates))
    inside = ((y.C[:, None] - coordinates).abs() <= size // 2).all(2).double()
    expected = inside @ features / inside.sum(1, keepdim=True)
    torch.testing.assert_close(y.F, expected)
    upstream = torch.randn_like(expected)
    gradients = (torch.autograd.grad(z, features, upstream)[0] for z in (y.F, expected))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(("size", "stride"), [(33, 33), (64, 64), (35, 7)])
def test_sparseconvnets_large_pools_are_torchs(size, stride):
    extent = size + stride
    coordinates = torch.randint(extent, (60, 3)).unique(dim=0)
    x = scn.InputLayer(3, extent)([coordinates, torch.randn(len(coordinates), 1)])
    grid = scn.SparseToDense(3, 1)
    averages = scn.AveragePooling(3, size, stride)(x)
    expected = F.avg_pool3d(grid(x).double(), size, stride).float()
    torch.testing.assert_close(grid(averages), expected, rtol=1e-4, atol=1e-9)
    maxima = grid(scn.MaxPooling(3, size, stride)(x))
    assert torch.equal(maxima, F.max_pool3d(grid(x), size, stride).clamp(min=0))
    covering = averages.get_spatial_locations()[:, :3].to(coordinates.device) * stride
    apart = coordinates[:, None] - covering
    inside = ((apart >= 0) & (apart < size)).all(2).float()
    spread = scn.UnPooling(3, size, stride)(averages).features
    torch.testing.assert_close(spread, inside @ averages.features, rtol=1e-4, atol=1e-9)


def _minkowski(features, coordinates):
    return ME.SparseTensor(features, coordinates.floor().int())


LARGE_POOLS = {
    "native": (
        lambda: [nn.Pool("mean", 33, stride=16), nn.Pool("max", 7, stride=1)],
        SparseTensor,
    ),
    "minkowski": (
        lambda: [
            ME.MinkowskiAvgPooling(33, 16, dimension=3),
            ME.MinkowskiPoolingTranspose(33, 16, dimension=3),
            ME.MinkowskiMaxPooling(35, 35, dimension=3),
        ],
        _minkowski,
    ),
    "sparseconvnet": (
        lambda: [
            scn.InputLayer(3, 42),
            scn.MaxPooling(3, 35, 7),
            scn.UnPooling(3, 35, 7),
            scn.OutputLayer(3),
        ],
        lambda features, coordinates: [coordinates.long().roll(-1, 1), features],
    ),
}


@pytest.mark.parametrize("api", LARGE_POOLS)
def test_large_pools_are_exported(api):
    layers, make = LARGE_POOLS[api]
    model = Of(lambda self, x: self.layers(x), layers=torch.nn.Sequential(*layers()))
    assert_round_trip(model, lambda count, samples: make(*points(count, 3, samples, extent=42)))


def test_repeated_rows_read_themselves_and_the_first_rows_of_their_neighbours():
    x = on_all_rows(torch.tensor([[1.0], [10], [100]]), torch.tensor([[0, 0], [0, 1], [0, 0]]))
    y = functional.conv(x, torch.ones(3, 1, 1), KernelShape(3))
    assert y.features.flatten().tolist() == [11, 11, 110]


class Hourglass(torch.nn.Module):
    """Through every kind of window, from repeated rows and back."""

    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.randn(3, 9, 2, 2) / 3)

    def forward(self, features, coordinates):
        x = on_all_rows(features, coordinates)
        fine = functional.conv(x, self.weights[0], window(3, padding=1, bounds=5))
        down = window(3, stride=2, padding=1, generative=True, bounds=3)
        coarse = functional.pool(functional.conv(fine, self.weights[1], down), window(201), "mean")
        up = window(3, stride=2, padding=1, transposed=True)
        return functional.conv(coarse, self.weights[2], up).features + fine.features


def test_gradients_through_repeated_rows_are_exact():
    model, coordinates = Hourglass().double(), cells(30, 6)
    features = torch.randn(30, 2, dtype=torch.float64, requires_grad=True)
    assert len(coordinates.unique(dim=0)) < 30

    def run(x, weights):
        return torch.func.functional_call(model, {"weights": weights}, (x, coordinates))

    assert torch.autograd.gradcheck(run, (features, model.weights))


@pytest.mark.parametrize("example_repeats", [False, True])
def test_an_exported_model_keeps_repeated_rows_and_bounds(example_repeats, tmp_path):
    model, example = Hourglass().eval(), cells(30, 6)
    example = example if example_repeats else example.unique(dim=0)
    voxact.export(model, (torch.randn(len(example), 2), example), tmp_path / "model")
    given = torch.randn(200, 2), cells(200, 9) - torch.tensor([0, 1, 1])
    torch.testing.assert_close(voxact.load(tmp_path / "model")(*given), model(*given))


def test_the_voxel_generator_keeps_the_earliest_voxels_and_points():
    points = torch.tensor([[1.5, 1], [9, 2], [0.5, 3], [1.25, 4], [1.75, 5], [2.5, 6]])
    voxels, places, counts, voxel_of_point = generate_voxels(points, [0], [1], [3], 2, 2, False)
    assert voxels.tolist() == [[[1.5, 1], [1.25, 4]], [[0.5, 3], [0, 0]]]
    assert (places.tolist(), counts.tolist()) == ([[1], [0]], [2, 1])
    assert voxel_of_point.tolist() == [0, -1, 1, 0, 0, -1]
    assert generate_voxels(points, [0], [1], [3], 100, 2, False)[0].shape == (3, 2, 2)
    assert generate_voxels(points[:0], [0], [1], [3], 100, 2, False)[0].shape == (0, 2, 2)


@pytest.mark.parametrize("samples", [(), (2, 3), 1.5])
def test_samples_is_one_integer(samples):
    with pytest.raises(TypeError, match="samples must be an integer"):
        voxact.KernelShape(3, samples=samples).check(3)


def test_a_kernel_map_can_key_a_weak_cache():
    rows = voxact.insert_coordinates(torch.zeros(1, 4, dtype=torch.int32)).coordinate_map
    map = voxact.kernel_map(rows, voxact.KernelShape(3))
    cache = weakref.WeakKeyDictionary({map: 1})
    del map
    assert not cache
