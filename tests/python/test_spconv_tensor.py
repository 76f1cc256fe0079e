"""The spconv dialect's tensor: its indices, its keys and its copies."""

import copy
import gc
import io
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from spconv_helpers import assert_same_tensor, cloud, fresh, hourglass

import voxact.spconv.pytorch as spconv
from voxact._engine.library import ops

pytestmark = pytest.mark.usefixtures("device")
DATA = Path(__file__).parent / "data"


def mirror(indices):
    indices[:, 1] = 2 - indices[:, 1]


EDITS = {
    "in place": lambda x: mirror(x.indices),
    "through a twin": lambda x: mirror(x.shadow_copy().indices),
    "through data": lambda x: mirror(x.indices.data),
    "assigned": lambda x: setattr(x, "indices", x.indices.flip(0)),
}


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
@pytest.mark.parametrize("made_by_a_layer", [False, True])
@pytest.mark.parametrize("key", [None, "a"])
@pytest.mark.parametrize("edit", EDITS)
def test_a_layer_never_follows_a_stale_map(device, edit, key, made_by_a_layer, mode):
    # On a GPU, a stored key is checked by torch's count of edits, which `.data` goes around.
    key = None if edit == "through data" and device.type == "cuda" else key
    layer = spconv.SubMConv3d(2, 2, 3, indice_key=key).double()
    with mode():
        x = cloud(shape=(6, 8, 8)) if made_by_a_layer else cloud(shape=(3, 4, 4))
        x = layer(spconv.SparseMaxPool3d(2)(x) if made_by_a_layer else x)
        before = layer(x).features
        EDITS[edit](x)
        assert_same_tensor(layer(x), layer(fresh(x)))
        assert not layer(x).features.allclose(before)
        assert x.dense().equal(fresh(x).dense())


def test_an_inverse_reads_its_input_as_it_is_and_writes_the_rows_as_they_were():
    x, up = cloud(), spconv.SparseInverseConv3d(2, 2, 3, "a").double()
    y = spconv.SparseAvgPool3d(3, 2, 1, indice_key="a")(x)
    expected = fresh(up(y))
    y.features, y.indices = y.features.flip(0), y.indices.flip(0)
    x.indices += 1
    assert_same_tensor(up(y), expected)


def test_an_inverse_goes_by_position_once_its_input_has_other_sites():
    up = spconv.SparseInverseConv3d(2, 2, 2, "a").double()
    y = spconv.SparseAvgPool3d(2, indice_key="a")(cloud())
    expected = up(y)
    y.indices[:, 1:] *= 2
    assert_same_tensor(up(y), expected)


def test_a_tensor_that_is_rebuilt_with_its_keys_builds_no_map_again():
    layer = spconv.SubMConv3d(2, 2, 3, indice_key="a").double()
    x = layer(cloud())
    gc.collect()
    before, results = ops.live_objects(), []
    for indices in (x.indices, x.indices.clone()):
        y = spconv.SparseConvTensor(x.features, indices, x.spatial_shape, 2, None, None)
        y.indice_dict = x.indice_dict
        results.append(layer(y))
    assert ops.live_objects() == before


def test_the_maps_are_freed_with_the_last_tensor_and_no_collector():
    network = hourglass()
    gc.collect()
    before = ops.live_objects()
    gc.disable()
    try:
        network(cloud(repeats=3)).dense()
        assert ops.live_objects() == before
    finally:
        gc.enable()


def test_a_copy_has_a_shape_of_its_own():
    x = cloud()
    x.replace_feature(x.features).spatial_shape[0] = 99
    assert x.spatial_shape == [7, 6, 8]


def saved_and_loaded(x):
    torch.save(x, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_a_copy_keeps_its_keys(duplicate):
    network = hourglass().eval()
    first, rest = (spconv.SparseSequential(*part) for part in ([*network][:5], [*network][5:]))
    x = first(cloud(repeats=5))
    twin = duplicate(x)
    assert twin.indices.data_ptr() != x.indices.data_ptr()
    assert_same_tensor(rest(twin), rest(x))


def test_a_stored_model_and_tensor_still_open(device):
    x, expected = torch.load(DATA / "spconv_tensor_v1.pt", map_location=device)
    network = torch.load(DATA / "spconv_model_v1.pt", map_location=device, weights_only=False)
    torch.testing.assert_close(network(x).features, expected)


def test_dense_keeps_the_first_repeat_in_any_dtype():
    indices = torch.tensor([[0, 1], [1, 0], [0, 1]]).int()
    for dtype in (torch.bfloat16, torch.int64, torch.uint8):
        x = spconv.SparseConvTensor(torch.tensor([[1], [2], [3]], dtype=dtype), indices, [2], 2)
        assert (x.dense().dtype, x.dense().flatten().tolist()) == (dtype, [0, 1, 2, 0])
    distinct = spconv.spatial.RemoveDuplicate()(x)
    assert (distinct.indices.tolist(), distinct.features.tolist()) == ([[0, 1], [1, 0]], [[1], [2]])


@pytest.mark.parametrize("row", [[0, -1], [0, 4], [-1, 0], [2, 0]])
def test_dense_names_a_row_outside(row):
    x = spconv.SparseConvTensor(torch.ones(2, 1), torch.tensor([[0, 0], row]).int(), [4], 2)
    with pytest.raises(IndexError, match=rf"\{row} lie outside"):
        x.dense()


def test_dense_checks_a_layers_rows_against_a_shape_that_was_assigned():
    y = spconv.SparseMaxPool3d(2)(cloud())
    y.spatial_shape = [1, 1, 1]
    with pytest.raises(IndexError, match="lie outside"):
        y.dense()


@pytest.mark.large
def test_dense_reaches_past_2_to_the_31_elements():
    indices, side = torch.tensor([[0, 2**15 - 1, 2**15 - 1]]).int(), 2**15
    features = torch.tensor([[1, 2, 3]], dtype=torch.uint8)
    grid = spconv.SparseConvTensor(features, indices, [side, side], 1).dense()
    assert grid[0, :, -1, -1].tolist() == [1, 2, 3]


def test_a_sum_keeps_the_order_and_keys_of_an_operand_with_every_site():
    add, up = spconv.functional.sparse_add, spconv.SparseInverseConv3d(2, 2, 2, "a").double()
    y = spconv.SparseMaxPool3d(2, indice_key="a")(cloud())
    some = torch.tensor([5, 2, 3])
    doubled = y.replace_feature(y.features.index_add(0, some, y.features[some]))
    assert_same_tensor(up(add(y.select_by_index(some), y)), up(doubled))
    # As many rows as the sum has, but not its sites.
    repeating, other = (y.select_by_index(torch.tensor(rows)) for rows in ([0, 0], [1]))
    assert sorted(add(repeating, other).indices.tolist()) == sorted(y.indices[:2].tolist())
