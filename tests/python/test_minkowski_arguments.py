"""Each argument of MinkowskiEngine's API is honoured or refused, and no value is narrowed."""

import numpy as np
import pytest
import torch
from minkowski_helpers import by_x, column, flat, line, ones, sites

import voxact.minkowski as ME
from voxact.minkowski.utils.quantization import quantize_label

CUBE, CROSS, CUSTOM = ME.RegionType
PAIRS = np.float32([[1], [1], [2], [2], [3]])


def test_given_coordinates_decide_a_grids_rows(device):
    grid = torch.tensor([[[0.0, 2, 0, 5]]])
    cells = ME.dense_coordinates(grid.shape)
    for drop in (True, False):
        moved = ME.MinkowskiToSparseTensor(drop, cells + torch.tensor([0, 10]))(grid)
        assert by_x(moved) == {10: 0, 11: 2, 12: 0, 13: 5}
        assert by_x(ME.MinkowskiToSparseTensor(drop, cells[[3, 0]])(grid)) == {3: 5, 0: 0}
    assert flat(ME.to_sparse(grid.mT, "BXC", cells[[3, 0]].cpu()).F) == [5, 0]


def test_given_coordinates_decide_a_fields_rows(device):
    field = ME.TensorField(column([1, 3, 8]), sites([0.2, 0.7, 4.5]))
    assert by_x(ME.MinkowskiToSparseTensor(coordinates=sites([1, 0]))(field)) == {1: 0, 0: 2}


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize(
    ("dtype", "last", "ignored"),
    [
        (np.int64, 2**40 + 1, 255),
        (np.uint32, 2**32 - 1, -100),
        (np.uint8, 200, -100),
        (np.int32, 7, 2**40),
        (np.float32, 0.25, -1),
        (np.float64, 0.1, -0.5),
        (np.float16, 0.25, 65535),
    ],
)
def test_labels_keep_their_values(wrap, dtype, last, ignored):
    labels = wrap(np.array([4, 4, 8, 9, last], dtype))
    got = ME.utils.sparse_quantize(wrap(PAIRS), labels=labels, ignore_label=ignored)[1]
    assert got.tolist() == [4, ignored, last]
    assert quantize_label(wrap(PAIRS), labels, ignored)[2].tolist() == [4, ignored, last]


def test_float_labels_differ_by_a_fraction_and_nan_agrees_with_nan():
    labels = np.float32([np.nan, np.nan, 0.25, 0.75, np.nan])
    got = ME.utils.sparse_quantize(PAIRS, labels=labels)[1]
    np.testing.assert_array_equal(got, [np.nan, -100, np.nan])
    assert got.dtype == np.float32


def test_maps_alone_are_returned_with_labels_too():
    options = {"features": PAIRS, "labels": np.arange(5), "return_maps_only": True}
    assert ME.utils.sparse_quantize(PAIRS, **options).tolist() == [0, 2, 4]
    maps = ME.utils.sparse_quantize(PAIRS, return_inverse=True, **options)
    assert [each.tolist() for each in maps] == [[0, 2, 4], [0, 0, 1, 1, 2]]


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_stacked_samples_collate_as_a_list_does(wrap):
    points = wrap(np.float32([[[0.5], [3]], [[-0.5], [9]]]))
    rows, features, labels = ME.utils.sparse_collate(points, points, wrap(np.int64([6, 7])))
    assert rows.tolist() == [[0, 0], [0, 3], [1, -1], [1, 9]]
    assert (flat(features), list(labels)) == ([0.5, 3, -0.5, 9], [6, 7])
    assert ME.utils.batched_coordinates(points).equal(rows)


def test_an_integer_fields_coordinates_stay_exact(device):
    field = ME.TensorField(column([1]), sites([2**24 + 1]))
    assert flat(ME.MinkowskiReLU()(field).C) == [0, 2**24 + 1, 0, 0]


@pytest.mark.parametrize("region", [CUBE, CUSTOM])
def test_axis_types_give_the_hybrid_offsets_in_their_order(device, region):
    kinds = [CUBE, CROSS, CUBE]
    generator = ME.KernelGenerator(3, 1, 2, region_type=region, axis_types=kinds, dimension=3)
    box = [(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1)]
    offsets = 2 * torch.tensor([(x, 0, z) for x, z in box] + [(0, -1, 0), (0, 1, 0)])
    assert generator.get_kernel(4, False)[1].tolist() == (4 * offsets).tolist()
    layer = ones("Convolution", 11, 1, kernel_generator=generator)
    layer.load_state_dict({"kernel": torch.diag(2 ** torch.arange(11.0))[:, :, None]})
    x = ME.SparseTensor(torch.eye(11), torch.nn.functional.pad(offsets, (1, 0)))
    assert layer(x).F[0].item() == 2**11 - 1


def test_uncentred_hybrid_offsets_start_at_zero():
    found = ME.convert_region_type(CUSTOM, 4, 3, 2, 1, None, [CUBE], 1, center=False)
    assert (flat(found[1]), found[2]) == ([0, 2, 4], 3)


def test_axis_types_that_repeat_the_region_keep_its_order():
    assert ME.KernelGenerator(3, axis_types=[CUBE] * 3, dimension=3).region_type == CUBE


def test_a_cross_overrules_axis_types_and_says_so():
    with pytest.warns(UserWarning, match="overrules axis_types"):
        cross = ME.KernelGenerator(3, region_type=CROSS, axis_types=[CUBE] * 3, dimension=3)
    assert cross.kernel_volume == 7


def test_a_pool_takes_custom_offsets_whatever_its_size(device):
    generator = ME.KernelGenerator(1, region_type=CUSTOM, region_offsets=[[2, 0, 0]], dimension=3)
    pool = ME.MinkowskiSumPooling(1, kernel_generator=generator)
    assert by_x(pool(line([0, 2], [1, 10]))) == {0: 10, 2: 0}


def test_a_transposed_pool_expands_with_a_generator_too(device):
    shared = ME.KernelGenerator((2, 1, 1), (2, 1, 1), dimension=3)
    coarse = ME.MinkowskiSumPooling(-1, kernel_generator=shared)(line([0], [1]))
    layers = [ME.MinkowskiPoolingTranspose(-1, 1, 1, shared, expand) for expand in (True, False)]
    assert [by_x(layer(coarse)) for layer in layers] == [{0: 1, 1: 1}, {0: 1}]


def test_a_large_pool_is_built_without_listing_its_offsets():
    pool = ME.MinkowskiAvgPooling(2001, 16, dimension=3)
    assert pool.kernel_generator.kernel_volume == 2001**3


@pytest.mark.parametrize("arguments", [("Convolution", 1, 1, 3), ("ChannelwiseConvolution", 1, 3)])
def test_a_sparse_weight_is_convolved_and_gets_a_gradient(device, arguments):
    layer = ones(*arguments)
    layer.kernel = torch.nn.Parameter(layer.kernel.detach().to_sparse())
    y = layer(line([0, 1, 3], [1, 10, 100]))
    y.F.sum().backward()
    assert (flat(y.F), layer.kernel.grad.to_dense().sum().item()) == ([11, 11, 100], 122)


def beside(x, **options):
    key, manager = x.coordinate_map_key, x.coordinate_manager
    return ME.SparseTensor(x.F, coordinate_map_key=key, coordinate_manager=manager, **options)


def test_a_key_may_come_with_its_own_stride():
    x = line([0], [1], tensor_stride=2)
    assert beside(x, tensor_stride=x.tensor_stride).tensor_stride == [2, 2, 2]


REFUSED = {
    "tensor_stride=4 beside a key": lambda x: beside(x, tensor_stride=4),
    "tensor_stride=2 beside a key": lambda x: ME.TensorField(
        x.F, x.C, coordinate_manager=x.coordinate_manager
    ).sparse(2, x.coordinate_map_key),
    "dimension=3, but its kernel_generator has 2": lambda x: ones(
        "Convolution", 1, 1, kernel_generator=ME.KernelGenerator(3, dimension=2)
    ),
    "region_offsets needs": lambda x: ME.KernelGenerator(3, region_offsets=[[1]], dimension=1),
    "axis_types must be": lambda x: ME.KernelGenerator(3, axis_types=[CUBE], dimension=2),
    "string_id 'a' needs": lambda x: ME.CoordinateMapKey(4, "a"),
    "pooling_mode cannot be": lambda x: ME.MinkowskiPooling.MinkowskiPoolingBase(
        1, is_transpose=True, pooling_mode=ME.PoolingMode.LOCAL_MAX_POOLING, dimension=3
    )(x),
    "gpooling_mode must be": lambda x: ME.MinkowskiInstanceNormFunction.apply(
        x.F, x.coordinate_map_key, None, x._manager, ME.PoolingMode.GLOBAL_SUM_POOLING_KERNEL
    ),
    "ignore_label 0.5 does not fit": lambda x: quantize_label(PAIRS, np.arange(5), 0.5),
    "labels must be below": lambda x: quantize_label(PAIRS, np.uint64([2**63] * 5), 0),
    "has 4 items": lambda x: ME.utils.batch_sparse_collate([(PAIRS, PAIRS, 0, "name")]),
    "labels for 2 samples": lambda x: ME.utils.sparse_collate([PAIRS], [PAIRS], [0, 1]),
    "stacked coords must be": lambda x: ME.utils.batched_coordinates(PAIRS),
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_argument_that_cannot_be_honoured_is_named(message):
    with pytest.raises(ValueError, match=message):
        REFUSED[message](line([0], [1]))
