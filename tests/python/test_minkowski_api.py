"""The parts of MinkowskiEngine's API that the recorded cases do not reach."""

import copy
import gc
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from minkowski_helpers import by_x, column, flat, line, ones, sites

import voxact.minkowski as ME
from voxact._engine.library import ops
from voxact.minkowski.utils.gradcheck import gradcheck

DATA = Path(__file__).parent / "data"


def test_region_types_are_listed_as_pybind11_lists_them():
    members = [entry[0] for entry in ME.RegionType.__entries.values()]
    assert members == [ME.RegionType(number) for number in range(3)]
    assert (str(members[1]), int(members[1])) == ("RegionType.HYPER_CROSS", 1)


def test_a_four_dimensional_kernel_with_a_size_for_each_axis(device):
    generator = ME.KernelGenerator([3, 1, 1, 3], [1, 1, 1, 1], 1, axis_types=None, dimension=4)
    layer = ones("Convolution", 1, 1, [3, 1, 1, 3], kernel_generator=generator, dimension=4)
    coordinates = torch.tensor([[0, 0, 0, 0, 0], [0, 1, 0, 0, 1], [0, 0, 1, 0, 0]])
    assert flat(layer(ME.SparseTensor(column([1, 10, 100]), coordinates)).F) == [11, 11, 100]
    assert layer.kernel.shape == (9, 1, 1)


def test_sizes_come_in_every_form():
    for size in (3, 3.0, (3, 3), np.array([3, 3]), torch.IntTensor([3, 3]), np.int64(3)):
        assert ME.KernelGenerator(size, dimension=2).kernel_size == [3, 3]
    assert ME.get_kernel_volume(ME.RegionType.HYPER_CROSS, [3, 5], None, None, 2) == 7


def test_the_forks_depthwise_layer(device):
    layer = ones("DepthwiseConvolution", 2, 7, bias=True)
    assert {name: p.shape for name, p in layer.named_parameters()} == {
        "kernel": (343, 2),
        "bias": (1, 2),
    }
    x = ME.SparseTensor(torch.tensor([[1.0, 2], [10, 20], [100, 200]]), sites([0, 3, 7]))
    torch.testing.assert_close(
        layer(x).F - layer.bias, torch.tensor([[11.0, 22], [11, 22], [100, 200]])
    )


def test_initialisation_draws_the_kernel_then_the_bias():
    torch.manual_seed(1)
    layer = ME.MinkowskiConvolutionTranspose(3, 8, 2, 2, bias=True, dimension=3)
    torch.manual_seed(1)
    for parameter in (layer.kernel, layer.bias):
        assert torch.equal(parameter, torch.empty(parameter.shape).uniform_(-1 / 8, 1 / 8))


def test_saved_weights_keep_their_offsets_and_a_wrong_shape_is_named(device):
    layer = ones("Convolution", 1, 1, 3)
    layer.load_state_dict({"kernel": torch.arange(27.0).view(27, 1, 1)})
    assert flat(layer(line([0, 1], [1, 10])).F) == [153, 142]
    with pytest.raises(RuntimeError, match=r"kernel.*\[8, 1, 1\].*\[27, 1, 1\]"):
        layer.load_state_dict({"kernel": torch.ones(8, 1, 1)})


def test_layers_that_share_a_generator_keep_their_own_rows():
    shared, x = ME.KernelGenerator(3, dimension=3), line([0], [1])
    plain = ones("Convolution", 1, 1, kernel_generator=shared)
    expanding = ones("Convolution", 1, 1, kernel_generator=shared, expand_coordinates=True)
    assert (len(plain(x)), len(expanding(x))) == (1, 27)


def test_an_even_expanding_kernel_adds_its_offsets(device):
    layer = ones("Convolution", 1, 1, (2, 1, 1), expand_coordinates=True)
    assert by_x(layer(line([0], [1]))) == {0: 1, 1: 0}


def test_a_target_off_the_layers_grid_gets_a_finer_stride(device):
    y = ones("Convolution", 1, 1, 3, 2)(line([0, 1, 3], [1, 10, 100]), sites([1, 4]).cpu())
    assert (by_x(y), y.tensor_stride) == ({1: 11, 4: 100}, [1, 2, 2])


def test_arrays_are_moved_and_in_place_layers_leave_the_input(device):
    x = ME.SparseTensor(np.float32([[1], [-2]]), np.int16([[0, 0], [0, 1]]), device=device)
    assert (x.device, x.C.device, x.C.dtype) == (device, device, torch.int32)
    features = column([1, -2])
    ME.MinkowskiReLU(inplace=True)(ME.SparseTensor(features, sites([0, 1])))
    assert flat(features) == [1, -2]


def test_writing_to_coordinates_reaches_no_map(device):
    x = line([0, 1, 3], [1, 10, 100])
    x.C[:, 1] = 1_000_000
    assert by_x(ones("Convolution", 1, 1, 3)(x)) == {0: 11, 1: 11, 3: 100}


def test_rows_by_sample(device):
    x = line([9, 2, 5, 2], [1, 2, 3, 4], [0, 1, 0, 0])
    assert [flat(rows) for rows in x._batchwise_row_indices] == [[0, 2, 3], [1]]
    assert (flat(x.features_at(0)), x.coordinates_at(5).shape) == ([1, 3, 4], (0, 3))
    field = ME.TensorField(column([1, 2, 3]), sites([0.5, 0.5, 0.7], [1, 0, 1]))
    assert [flat(each) for each in field.decomposed_features] == [[2], [1, 3]]


def test_global_poolings_of_one_manager_share_a_key(device):
    field = ME.TensorField(column([1, 3, 8]), sites([0.5, 2.5, 0.5], [0, 0, 1]))
    coarse = ME.MinkowskiSumPooling(4, 4, dimension=3)(field.sparse())
    both = ME.cat(ME.MinkowskiGlobalMaxPooling()(field), ME.MinkowskiGlobalAvgPooling()(coarse))
    assert (both.F.tolist(), both.tensor_stride) == ([[3, 4], [8, 8]], [0, 0, 0])
    assert both.coordinate_map_key == field.coordinate_manager.origin()
    assert flat(ones("Convolution", 2, 1, 1)(both).F) == [7, 16]


def test_the_managers_index_lists(device):
    a = line([0, 1], [1, 2])
    manager = a.coordinate_manager
    b = line([5, 1], [10, 20], coordinate_manager=manager)
    out = ME.CoordinateMapKey(4)
    maps = manager.union_map([a.coordinate_map_key, b.coordinate_map_key], out)
    assert [each.tolist() for each in maps] == [[[0, 1], [0, 1]], [[0, 1], [2, 1]]]
    assert flat(manager.get_coordinates(out)[:, 1]) == [0, 1, 5]
    found = manager.interpolation_map_weight(a.coordinate_map_key, sites([0.25]))
    assert list(map(flat, found)) == [[0, 1], [0, 0], [0.75, 0.25]]

    field = manager.insert_field(sites([3.5, 0.5, 2.5]), 1)
    key, lists = manager.field_to_sparse_insert_and_map(field, 2)
    assert manager.field_to_sparse_keys(field) == [key]
    assert list(map(flat, lists)) == [[0, 1], [0, 1, 0]]
    assert list(map(flat, manager.get_field_to_sparse_map(field, key))) == [[0, 1], [0, 1, 0]]
    assert flat(manager.get_coordinates(2)[:, 1]) == [2, 0]


def test_a_completion_network_finds_its_targets(device):
    manager = line([0], [1], tensor_stride=4).coordinate_manager
    seed = ME.SparseTensor(column([1]), None, 4, ME.CoordinateMapKey([4] * 3, ""), manager)
    target, _ = manager.insert_and_map(sites([3, 9]), string_id="target")
    grown = ones("GenerativeConvolutionTranspose", 1, 1, (2, 1, 1), 2)(seed)
    coarse = manager.stride(target, grown.tensor_stride[0])
    pairs = manager.kernel_map(grown.coordinate_map_key, coarse, kernel_size=1, region_type=1)
    assert coarse.get_key() == ([2, 2, 2], "target")
    assert flat(grown.C[pairs[0][0].long(), 1]) == [2]


def test_the_functions_set_their_output_keys_and_have_gradients(device):
    x = ME.SparseTensor(torch.randn(3, 2).double(), sites([0, 1, 3]), requires_grad=True)
    key, manager, modes = x.coordinate_map_key, x.coordinate_manager, ME.PoolingMode
    halving, kernel = ME.KernelGenerator(2, 2, dimension=3), torch.randn(8, 2, 1).double()
    calls = [
        (ME.MinkowskiConvolutionFunction(), 2, (kernel, halving, ME.ConvolutionMode.DEFAULT)),
        (ME.MinkowskiLocalPoolingFunction(), 2, (modes.LOCAL_MAX_POOLING, halving)),
        (ME.MinkowskiGlobalPoolingFunction(), 1, (modes.GLOBAL_AVG_POOLING_DEFAULT,)),
        (ME.MinkowskiPruningFunction(), 2, (torch.tensor([True, False, True]),)),
        (ME.MinkowskiInstanceNormFunction(), 1, ()),
    ]
    for function, rows, middle in calls:
        function.apply(x.F, *middle, key, out := ME.CoordinateMapKey(4), manager)
        assert manager.size(out) == rows
        assert gradcheck(function, (x.F, *middle, key, None, manager))
    links = torch.tensor([0, 1, 1, 2]), torch.tensor([0, 0, 0, 2])
    assert gradcheck(ME.MinkowskiDirectMaxPoolingFunction(), (*links, x.F, 3))


def test_the_hashes_have_minkowski_engines_values():
    rows = np.array([[0, 0, 1], [0, -2, -1], [3, 1, 2]])
    expected = []
    for row in rows.tolist():
        value = 14695981039346656037
        for number in row:
            value = (value * 1099511628211 ^ number) % 2**64
        expected.append(value)
    assert ME.utils.fnv_hash_vec(rows).tolist() == expected
    assert ME.utils.ravel_hash_vec(rows).tolist() == [10, 0, 63]


def test_collation_names_what_does_not_fit(caplog):
    samples = [(np.zeros((n, 3)), np.ones((n, 1)), n) for n in (2, 3)]
    assert ME.utils.SparseCollation(4)(samples)[2] == [2]
    assert "only 1 of 2 samples" in caplog.text
    with pytest.raises(ValueError, match="first sample has 2 points, but the limit is 1"):
        ME.utils.SparseCollation(1)(samples)
    with pytest.raises(ValueError, match=r"\[2, 3\] points but \[3, 2\] rows"):
        ME.utils.sparse_collate([s[0] for s in samples], [s[1] for s in reversed(samples)])


def test_a_summary_and_diagnostics_are_printed(capsys):
    class Net(ME.MinkowskiNetwork):
        def __init__(self):
            super().__init__(3)
            self.layers = torch.nn.Sequential(
                ones("Convolution", 1, 2, 3), ME.MinkowskiBatchNorm(2)
            )

        def forward(self, x):
            return self.layers(x)

    assert ME.utils.summary(Net(), line([0, 1], [1, 2])) == (58, 58)
    ME.print_diagnostics()
    printed = capsys.readouterr().out
    assert "MinkowskiBatchNorm  [2, 2]" in printed
    assert "Voxact" in printed


def up_and_added(coarse, fine):
    return by_x(ones("ConvolutionTranspose", 1, 1, 2, 2)(coarse) + fine)


def test_copied_tensors_keep_their_levels_and_their_manager(device):
    fine = line([0, 3, 1, 0], [1, 100, 10, 7])
    pair = ones("Convolution", 1, 1, 2, 2)(fine), fine
    for coarse, twin in (copy.deepcopy(pair), pickle.loads(pickle.dumps(pair))):
        assert up_and_added(coarse, twin) == {0: 12, 3: 200, 1: 21}
        assert flat(twin.slice(twin).F) == [1, 100, 10, 1]
        twin += twin
    assert flat(fine.F) == [1, 100, 10]


def test_pickles_of_format_1_still_open(device):
    saved = torch.load(DATA / "minkowski_v1.pt", map_location=device, weights_only=False)
    assert up_and_added(saved["coarse"], saved["fine"]) == {0: 12, 3: 200, 1: 21}
    assert flat(saved["fine"].slice(saved["field"]).F) == [1, 100, 10]
    torch.testing.assert_close(saved["model"](saved["fine"]).F, saved["scores"])


def test_a_long_lived_manager_does_not_grow(device):
    a = line([0, 1], [1, 2])
    layer = ones("Convolution", 1, 1, 2, 2)

    def in_use():
        b = line([1, 2], [1, 2], coordinate_manager=a.coordinate_manager)
        y = layer(ME.MinkowskiPruning()(a + b, torch.tensor([True, True, False])))
        ME.MinkowskiGlobalAvgPooling()(y).F.sum().backward()
        del b, y
        return ops.live_objects()

    in_use()
    gc.collect()
    gc.disable()
    try:
        assert len({in_use() for _ in range(4)}) == 1
    finally:
        gc.enable()


def test_autocast_checkpointing_and_compile(device):
    block = ME.modules.resnet_block.BasicBlock(8, 8, dimension=3)
    net = torch.nn.Sequential(ME.MinkowskiConvolution(1, 8, 3, dimension=3), block)
    x = line(range(20), torch.randn(20).tolist())
    expected = net(x).F
    checkpointed = torch.utils.checkpoint.checkpoint(net, x, use_reentrant=False).F
    gradients = (torch.autograd.grad(y.sum(), net[0].kernel)[0] for y in (expected, checkpointed))
    assert torch.equal(*gradients)
    torch.testing.assert_close(torch.compile(net, backend="aot_eager")(x).F, expected)
    with torch.autocast(device.type, torch.float16):
        torch.testing.assert_close(net(x).F, expected.half(), atol=0.02, rtol=0)


def two_keys(x):
    return x, line([1, 0], [20, 10], coordinate_manager=x.coordinate_manager)


BAD_CALLS = {
    "different coordinate managers; make one with": lambda x: x + line([1, 0], [20, 10]),
    "must share a key": lambda x: ME.cat(*two_keys(x)),
    "must share a key, but": lambda x: x.__iadd__(two_keys(x)[1]),
    "has no coordinates at": lambda x: x.coordinate_manager.size(ME.CoordinateMapKey([2] * 3, "")),
    "either coordinates, or both": lambda x: ME.SparseTensor(x.F),
    "made with dimension=2, but its input has 3": lambda x: ones(
        "Convolution", 1, 1, 3, dimension=2
    )(x),
    "does not divide the tensor stride": lambda x: ones("ConvolutionTranspose", 1, 1, 2, 2)(x),
    "have 1 channels but the weights": lambda x: ones("Convolution", 2, 1, 3)(x),
    "float64 but the weights are float32": lambda x: ones("Convolution", 1, 1, 3)(x.double()),
    "`dimension`; got None": lambda x: ME.MinkowskiConvolution(1, 1, 3),
    "kernel size must be positive": lambda x: ME.MinkowskiConvolution(1, 1, dimension=3),
    r"row 0 is \(0, -1, 0, 0\).*give min_coordinate": lambda x: line([-1], [1]).dense(),
    "row 1 .* not in the grid": lambda x: x.sparse(max_coords=torch.IntTensor([0, 0, 0])),
    "must be .rows, 4.": lambda x: x.features_at_coordinates(torch.ones(1, 3)),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_input_is_refused(device, message):
    with pytest.raises(ValueError, match=message):
        BAD_CALLS[message](line([0, 1], [1, 2]))


def test_features_swapped_for_too_few_rows_reach_no_kernel(device):
    x = line([0, 1, 3], [1, 10, 100])
    x._F = column([1, 10])
    for layer in (
        ones("Convolution", 1, 1, 3),
        ME.MinkowskiMaxPooling(3, dimension=3),
        ME.MinkowskiGlobalSumPooling(),
        ME.MinkowskiInstanceNorm(1),
        ME.MinkowskiToDenseTensor(),
    ):
        with pytest.raises(ValueError, match=r"2 rows but .* 3"):
            layer(x)


def test_what_is_left_out_is_named():
    with pytest.raises(AttributeError, match="has no MinkowskiKernelMap; docs/minkowski"):
        _ = ME.MinkowskiKernelMap
    with pytest.raises(NotImplementedError, match="CoordsManager"):
        ME.CoordsManager(D=3)
