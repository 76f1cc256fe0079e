"""The right result for each defect in tests/conformance/minkowski/SEMANTICS.md, by its number."""

import copy
import pickle

import numpy as np
import pytest
import torch
from minkowski_helpers import Mode, by_x, column, flat, line, ones, sites

import voxact.minkowski as ME

pytestmark = pytest.mark.usefixtures("device")


def test_1_the_voxel_whose_labels_disagree_is_ignored():
    for wrap in (np.array, torch.tensor):
        _, labels = ME.utils.sparse_quantize(wrap([[0], [0], [1], [1]]), labels=wrap([5, 5, 6, 7]))
        assert labels.tolist() == [5, -100]


@pytest.mark.parametrize("mode", list(ME.PoolingMode)[3:])
def test_2_samples_come_in_order_and_get_their_own_values(mode):
    batches = [7, 3, 11, 0, 5, 9, 1, 2, 10, 4, 8, 6]
    x = line([0] * 12, batches, batches)
    summary = ME.MinkowskiGlobalPooling(mode)(x)
    assert flat(summary.F) == flat(summary.C[:, 0]) == list(range(12))
    assert flat(ME.MinkowskiBroadcast()(x, summary).F) == batches
    assert flat(ME.MinkowskiBroadcastConcatenation()(x, summary).F[:, 1]) == batches


def test_3_the_largest_row_of_one_sample_gets_the_gradient():
    features = torch.tensor([[1.0, 9], [5, 2], [3, 4]], requires_grad=True)
    ME.MinkowskiGlobalMaxPooling()(ME.SparseTensor(features, sites([0, 1, 2]))).F.sum().backward()
    assert features.grad.tolist() == [[0, 1], [1, 0], [0, 0]]


def test_4_a_strided_tensor_slices_onto_its_own_points():
    field = ME.TensorField(column([1, 10, 100, 1000]), sites([4.5, -0.5, 5.5, 0.5]))
    coarse = ones("Convolution", 1, 1, 2, 2)(field.sparse())
    assert flat(coarse.slice(field).F) == [101, 10, 101, 1000]
    assert coarse.cat_slice(field).F.tolist() == [[101, 1], [10, 10], [101, 100], [1000, 1000]]
    for mode, first in ((Mode.UNWEIGHTED_AVERAGE, 50.5), (Mode.RANDOM_SUBSAMPLE, 1)):
        again = field.sparse(coordinate_map_key=coarse.coordinate_map_key, quantization_mode=mode)
        assert by_x(again) == {4: first, -2: 10, 0: 1000}


def test_5_a_negative_maximum_stays_and_gets_the_gradient():
    features = column([-3, -1, -2]).requires_grad_()
    x = ME.TensorField(features, sites([0.1, 0.2, 0.3]), quantization_mode=Mode.MAX_POOL).sparse()
    x.F.sum().backward()
    assert (flat(x.F), flat(features.grad)) == ([-1], [0, 1, 0])


def test_6_max_pooling_keeps_nan_and_gives_zero_for_an_empty_window():
    features = column([1, torch.nan, -5]).requires_grad_()
    pool = ME.MinkowskiMaxPooling(3, dimension=3)
    y = pool(ME.SparseTensor(features, sites([0, 1, 9])), sites([0, 5, 9]))
    y.F.sum().backward()
    assert (str(flat(y.F)), flat(features.grad)) == ("[nan, 0.0, -5.0]", [0, 1, 1])


def test_7_rows_given_as_a_target_get_the_layers_stride_in_every_layer():
    x, target = line([0, 2], [1, 10], tensor_stride=2), sites([4, 0])
    for layer, stride, expected in (
        (ones("Convolution", 1, 1, 3, 2), 4, [10, 11]),
        (ME.MinkowskiSumPooling(3, 2, dimension=3), 4, [10, 11]),
        (ones("ChannelwiseConvolution", 1, 3), 2, [10, 11]),
        (ones("Convolution", 1, 1, 1), 2, [0, 1]),
    ):
        y = layer(x, target)
        assert (flat(y.C[:, 1]), flat(y.F), y.tensor_stride) == ([4, 0], expected, [stride] * 3)
    up = ones("ConvolutionTranspose", 1, 1, 2, 2)(x, sites([3, 1, 5]))
    assert (flat(up.F), up.tensor_stride) == ([10, 1, 0], [1, 1, 1])


def test_8_size_one_takes_its_stride_in_one_dimension():
    layer = ones("Convolution", 1, 1, 1, 2, dimension=1)
    y = layer(ME.SparseTensor(column([1, 10, 100]), sites([0, 1, 3])[:, :2]))
    assert (layer.kernel.shape, y.tensor_stride, by_x(y)) == ((1, 1, 1), [2], {0: 1, 2: 0})


def test_9_expanded_negative_coordinates_lie_on_the_grid():
    layer = ones("Convolution", 1, 1, 3, 3, expand_coordinates=True)
    assert by_x(layer(line([-4, -2], [1, 10]))) == {-3: 11}


def test_10_coordinates_are_exact_or_refused():
    assert by_x(ones("Convolution", 1, 1, 2, 2)(line([2**25 + 2, 2**25 + 3], [1, 10]))) == {
        2**25 + 2: 11
    }
    assert flat(ones("Convolution", 1, 1, 3)(line([2**31 - 1, -(2**31)], [1, 10])).F) == [1, 10]
    for message, call in {
        "row 1 .* outside the int32": lambda: line([5, 2**32 + 5], [1, 2]),
        "row 0 .* not finite": lambda: line([torch.nan], [1]),
        "point 0 .* not finite": lambda: ME.utils.sparse_quantize(np.array([[np.inf]])),
        "row 0 of sample 1": lambda: ME.utils.batched_coordinates(
            [np.ones((1, 1)), np.array([[3e9]])]
        ),
        "stride must be positive": lambda: ones("Convolution", 1, 1, 3, 0),
        "the stride must be positive": lambda: line([0], [1], tensor_stride=0),
        r"row 1 .* not a multiple of the stride \(2, 2, 2\)": lambda: line(
            [0, 1], [1, 2], tensor_stride=2
        ),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_11_each_pruned_tensor_strides_onto_its_own_rows():
    x, halve = line([0, 5], [1, 10]), ones("Convolution", 1, 1, 2, 2)
    first, second = (halve(ME.MinkowskiPruning()(x, x.C[:, 1] == keep)) for keep in (0, 5))
    assert (by_x(first), by_x(second)) == ({0: 1}, {4: 10})


def test_12_an_absent_side_is_zero_in_products_and_quotients():
    a = line([0, 1], [3, 8])
    b = line([1, 2], [2, 5], coordinate_manager=a.coordinate_manager)
    assert by_x(a * b) == {0: 0, 1: 16, 2: 0}
    assert by_x(a / b) == {0: torch.inf, 1: 4, 2: 0}


def test_13_conversions_neither_shift_nor_wrap():
    x = line([2, 3], [1, 10])
    assert flat(x.sparse()[0].to_dense()) == [1, 10]
    assert flat(x.C[:, 1]) == [2, 3]
    with pytest.raises(ValueError, match=r"row 0 is \(0, 2, 0, 0\), which is not in the grid"):
        x.dense(min_coordinate=torch.IntTensor([3, 0, 0]))


def test_14_features_and_coordinates_have_one_length():
    x = line([4, 7, 4], [1, 5, 3], quantization_mode=Mode.MAX_POOL)
    assert by_x(x) == {4: 3, 7: 5}
    key = {"coordinate_map_key": x.coordinate_map_key, "coordinate_manager": x.coordinate_manager}
    with pytest.raises(ValueError, match="3 rows but the coordinates have 2"):
        ME.SparseTensor(column([1, 2, 3]), **key)
    with pytest.raises(ValueError, match="row 2 repeats the coordinates of row 0"):
        line([4, 7, 4], [1, 5, 3], quantization_mode=Mode.NO_QUANTIZATION)


def test_15_averages_zeros_and_a_lone_voxel():
    thirds = torch.tensor([[1.0], [0], [0]], dtype=torch.float64)
    x = ME.SparseTensor(thirds, sites([0, 0, 0]), quantization_mode=Mode.UNWEIGHTED_AVERAGE)
    assert x.F.item() == 1 / 3
    grid = torch.tensor([[[0.0, 2, 0]]])
    assert [len(ME.MinkowskiToSparseTensor(drop)(grid)) for drop in (True, False)] == [1, 3]
    assert ME.utils.sparse_quantize(np.zeros((3, 3)), np.ones((3, 2)))[1].shape == (1, 2)


def test_16_what_killed_the_process():
    for kind in (ME.MinkowskiAvgPooling, ME.MinkowskiMaxPooling, ME.MinkowskiSumPooling):
        assert kind(2, 2, dimension=3)(line([], [])).shape == (0, 1)
    with pytest.raises(ValueError, match="batch index -1 is negative"):
        _ = line([0], [1], [-1]).decomposed_features
    up = ME.MinkowskiPoolingTranspose(3, 3, dimension=3)(line([3], [5], tensor_stride=3))
    assert (len(up), by_x(up)) == (27, {3: 5, 4: 5, 5: 5})


def test_17_one_row_per_sample_and_gaps():
    lone = line([0, 0], [1, 2], [0, 1])
    assert flat(ME.MinkowskiGlobalMaxPooling()(lone).F) == [1, 2]
    assert [flat(each) for each in lone.decomposed_features] == [[1], [2]]
    x = line([0, 1, 0, 0], [1, 3, 7, 10], [0, 0, 1, 2])
    x = ME.MinkowskiPruning()(x, x.C[:, 0] != 1)
    summary = ME.MinkowskiGlobalAvgPooling()(x)
    assert (flat(summary.C[:, 0]), flat(summary.F)) == ([0, 2], [2, 10])
    assert [len(each) for each in x.decomposed_coordinates] == [2, 0, 1]
    assert len(x.dense()[0]) == 3


def test_18_ordinary_input_is_taken():
    strided = sites([0, 1, 3]).int().t().contiguous().t()
    for dtype in (torch.float16, torch.bfloat16):
        x = ME.SparseTensor(column([1, 10, 100]).to(dtype), strided)
        y = ones("Convolution", 1, 1, 3).to(dtype)(x)
        assert flat(((2 * y + 2 - 4) / 2).F) == [10, 10, 99]
    labels = ME.utils.sparse_quantize(torch.zeros(2, 3), labels=torch.tensor([2**40] * 2))[1]
    assert labels.tolist() == [2**40]


def test_19_custom_and_cross_kernels():
    x = line([0, 1, 3], [1, 10, 100])
    offsets = torch.IntTensor([[0, 0, 0], [2, 0, 0]])
    custom = ME.KernelGenerator(
        region_type=ME.RegionType.CUSTOM, region_offsets=offsets, dimension=3
    )
    assert flat(ones("Convolution", 1, 1, kernel_generator=custom)(x).F) == [1, 110, 100]
    cross = ME.KernelGenerator(3, region_type=ME.RegionType.HYPER_CROSS, dimension=3)
    assert flat(ones("ChannelwiseConvolution", 1, kernel_generator=cross)(x).F) == [11, 11, 100]


def test_19_the_stable_norm_and_the_gated_blocks():
    x = line([0, 1, 0, 1], [0, 0.002, 5, 9], [0, 0, 1, 1])
    expected = [-(0.5**0.5), 0.5**0.5, -1, 1]
    assert flat(ME.MinkowskiStableInstanceNorm(1)(x).F) == pytest.approx(expected, abs=1e-5)
    x = ME.SparseTensor(torch.randn(4, 8), x.C)
    for block in (
        ME.modules.senet_block.SEBasicBlock(8, 8, reduction=2, D=3),
        ME.modules.senet_block.SEBottleneck(8, 2, reduction=2),
    ):
        # A closed gate leaves the shortcut alone.
        torch.nn.init.constant_(block.se.fc[2].linear.bias, -1e4)
        assert torch.equal(block(x).F, x.F.relu())


def test_19_arithmetic_slices_and_bounds():
    field = ME.TensorField(column([1, 3]), sites([0.1, 0.2]))
    assert flat((field + field).F) == [2, 6]
    x = line([4, 7, 4], [1, 5, 3])
    assert flat((x**2).F) == [1, 25]
    assert (x * 2).cat_slice(x).F.tolist() == [[2, 1], [10, 5], [2, 1]]
    assert x.sparse(max_coords=torch.IntTensor([9, 1, 0]))[0].shape == (1, 6, 2, 1, 1)
    assert flat(x.dense(min_coordinate=0)[0]) == [0, 0, 0, 0, 1, 0, 0, 5]


def test_20_a_copied_convolution_runs():
    layer, x = ones("Convolution", 1, 1, 3), line([0, 1, 3], [1, 10, 100])
    layer(x)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert flat(twin(x).F) == [11, 11, 100]
