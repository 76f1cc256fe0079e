"""Failures that users of other engines meet. docs/reliability.md lists the tests of the rest."""

import pytest
import torch
from helpers import run_python
from minkowski_helpers import by_x, column, flat, line, ones, sites

import voxact.minkowski as ME
import voxact.sparseconvnet as scn

AMONG_TORCHS_SORTS = """
import sys
{}
import {}
torch.set_default_device(sys.argv[1])
keys = torch.randperm(100_000)
for _ in range(2):
    assert torch.equal(keys.sort().values, torch.arange(100_000))
    assert len(keys.masked_select(keys < 10)) == len((keys < 10).nonzero()) == 10
    features = torch.tensor([[1.0], [10], [100]], requires_grad=True)
    layer = ME.MinkowskiChannelwiseConvolution(1, 3, dimension=1)
    torch.nn.init.ones_(layer.kernel)
    y = layer(ME.SparseTensor(features, torch.tensor([[0, 0], [0, 1], [0, 3]]))).F
    y.sum().backward()
    print(y.flatten().tolist(), features.grad.flatten().tolist())
"""


@pytest.mark.parametrize("step", [1, -1], ids=["torch first", "voxact first"])
def test_torchs_sorts_and_scans_work_in_either_order_of_imports(device, step):
    first, second = ["torch", "voxact.minkowski as ME"][::step]
    result = run_python("-c", AMONG_TORCHS_SORTS.format(f"import {first}", second), device)
    assert result.stdout == 2 * "[11.0, 11.0, 100.0] [2.0, 2.0, 1.0]\n", result.stderr


@pytest.mark.parametrize(
    ("size", "rows"),
    [
        ([2048] * 3, [[0, 0, 0, 0], [1024, 0, 0, 0]]),
        ([41, 1600, 1408], [[40, 1599, 1407, 0], [40, 1599, 1407, 47]]),
    ],
)
def test_a_grid_of_more_cells_than_32_bits_count(device, size, rows):
    layer = scn.SubmanifoldConvolution(3, 1, 1, 3, False)
    torch.nn.init.ones_(layer.weight)
    y = layer(scn.InputLayer(3, size)([torch.tensor(rows), column([1, 10])]))
    assert (flat(y.features), y.get_spatial_locations().tolist()) == ([1, 10], rows)


@pytest.mark.parametrize("dialect", [ME, scn], ids=["minkowski", "sparseconvnet"])
def test_transposed_views_are_read_by_their_strides(device, dialect):
    def transposed(x):
        return x.t().contiguous().t()

    features = transposed(torch.tensor([[1.0, 2], [10, 20]])).requires_grad_()
    if dialect is ME:
        x, layer = (
            ME.SparseTensor(features, transposed(sites([0, 4]))),
            ones("Convolution", 2, 2, 3),
        )
    else:
        x = scn.InputLayer(3, 8)([transposed(sites([0, 4]).roll(-1, 1)), features])
        layer = scn.SubmanifoldConvolution(3, 2, 2, 3, False)
        torch.nn.init.ones_(layer.weight)
    y = layer(x).features
    y.backward(transposed(torch.tensor([[1.0, 2], [10, 20]])))
    assert y.tolist() == features.grad.tolist() == [[3, 3], [30, 30]]


def test_a_prune_that_keeps_nothing_leaves_a_network_that_trains(device):
    norm = ME.MinkowskiBatchNorm(2)
    model = torch.nn.Sequential(
        ones("Convolution", 1, 2, 3),
        ones("Convolution", 2, 2, 2, 2),
        ME.MinkowskiMaxPooling(2, 2, dimension=3),
        ME.MinkowskiInstanceNorm(2),
        norm,
    )
    y = model(ME.MinkowskiPruning()(line([0, 1], [1, 2]), torch.tensor([False, False])))
    y.F.sum().backward()
    assert y.F.shape == (0, 2)
    assert not any(weight.grad.any() for weight in model.parameters())
    assert (flat(norm.bn.running_mean), flat(norm.bn.running_var)) == ([0, 0], [1, 1])


def test_tensors_add_by_coordinate_or_not_at_all(device):
    a = line([0, 1], [1, 2])
    shared = line([1, 0], [20, 10], coordinate_manager=a.coordinate_manager)
    assert by_x(a + shared) == {0: 11, 1: 22}
    with pytest.raises(ValueError, match="coordinate_manager"):
        a + line([1, 0], [20, 10])


def test_a_point_outside_a_dense_grid_is_named(device):
    outside = ME.SparseTensor(column([1]), torch.tensor([[0, 0, 0, 4]]))
    with pytest.raises(ValueError, match=r"\(0, 0, 0, 4\).*4, 4, 4"):
        outside.dense(torch.Size([1, 1, 4, 4, 4]))
    with pytest.raises(ValueError, match="-1"):
        line([-1], [1]).dense()


def test_a_new_cloud_never_gets_a_freed_ones_map(device):
    layer = ones("Convolution", 1, 1, 3)
    for _ in range(20):
        assert flat(layer(line([0, 1, 3], [1, 10, 100])).F) == [11, 11, 100]
        assert flat(layer(line([0, 2, 3], [1, 10, 100])).F) == [1, 110, 110]
