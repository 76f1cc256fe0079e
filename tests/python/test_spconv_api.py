"""The rest of the spconv dialect: what it refuses, old checkpoints, tables and voxel generators."""

import gc
import importlib
import pickle

import numpy as np
import pytest
import torch
from spconv_helpers import cloud

import voxact.spconv.pytorch as spconv
from voxact.cumm import tensorview as tv
from voxact.spconv import constants, utils
from voxact.spconv.pytorch.utils import PointToVoxel, gather_features_by_pc_voxel_id

pytestmark = pytest.mark.usefixtures("device")
GRID = [1, 1, 1], [0, 0, 0, 4, 3, 2]


def rebuilt(x, **changes):
    members = {"features": x.features, "indices": x.indices, "spatial_shape": x.spatial_shape}
    return spconv.SparseConvTensor(**members | {"batch_size": 2} | changes)


def subm(x, **options):
    return spconv.SubMConv3d(2, 2, 3, **options).double()(x)


def fused_in_training(x):
    layer = spconv.SubMConv3d(2, 2, 3).double()
    layer.act_type = tv.gemm.Activation.ReLU
    layer(x)


REFUSED = {
    "must be int32 or int64": lambda x: rebuilt(x, indices=x.indices.float()),
    "features must be .rows, channels": lambda x: rebuilt(x, features=x.features[0]),
    "batch_size must be 1 or more": lambda x: rebuilt(x, batch_size=0),
    "have 59 rows but the coordinates have 60": lambda x: subm(x.replace_feature(x.features[1:])),
    "have 1 rows but the coordinates have 60": lambda x: x.replace_feature(x.features[:1]).dense(),
    "has 2 axes, but spatial_shape": lambda x: spconv.SparseMaxPool2d(2)(x),
    "stride must be 1 or more": lambda x: spconv.SparseConv3d(2, 2, 3, 0),
    "padding must be 0 with size 1": lambda x: spconv.SparseConv3d(2, 2, 1, 1, 1),
    "groups is 3": lambda x: subm(x, groups=3),
    "is for evaluation": fused_in_training,
    "cannot combine": lambda x: spconv.AddTable()([x, cloud(count=5)]),
    "must be positive": lambda x: PointToVoxel([1, 0, 1], GRID[1], 3, 5, 5),
    "must be 1 or more, and num_point": lambda x: PointToVoxel(*GRID, 3, 0, 5),
    "must be .points, 4.": lambda x: PointToVoxel(*GRID, 4, 5, 5, x.features.device)(x.features),
    "was given 3 voxel sizes": lambda x: utils.Point2VoxelCPU2d(*GRID, 3, 5, 5).point_to_voxel(x),
}
LEFT_OUT = {
    "int8": lambda x: x.q_scale(),
    "benchmark": lambda x: rebuilt(x, benchmark=True),
    "enable_timer": lambda x: rebuilt(x, enable_timer=True),
    "rbbox_iou": lambda x: utils.rbbox_iou(),
    "implicit_gemm": lambda x: spconv.ops.implicit_gemm(),
}


@pytest.mark.parametrize("message", [*REFUSED, *LEFT_OUT])
def test_an_error_names_its_cause(message):
    with pytest.raises(ValueError if message in REFUSED else NotImplementedError, match=message):
        (REFUSED | LEFT_OUT)[message](cloud())


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_quantization_is_refused_by_name():
    with pytest.raises(ImportError, match="int8"):
        importlib.import_module("voxact.spconv.pytorch.quantization.fake_q")
    narrow = torch.quantize_per_tensor(torch.ones(60, 2, device="cpu"), 1.0, 0, torch.qint8)
    with pytest.raises(NotImplementedError, match="int8"):
        subm(cloud().replace_feature(narrow))


@pytest.mark.parametrize("layout", ["RSCK", "RSKC"])
def test_an_older_layout_is_converted_once(monkeypatch, layout):
    monkeypatch.setattr(constants, "SAVED_WEIGHT_LAYOUT", layout)
    wide, narrow = (spconv.SubMConv2d(2, 4, size, bias=False) for size in ((3, 5), 1))
    weight, matrix = torch.randn(4, 3, 5, 2), torch.randn(2, 4)
    wide.load_state_dict({"weight": weight.movedim(0, layout.index("K"))})
    assert wide.weight.equal(weight)
    narrow.load_state_dict({"weight": matrix.view(1, 1, *((2, 4) if layout == "RSCK" else (4, 2)))})
    x = cloud(shape=(9, 9), dtype=torch.float32)
    torch.testing.assert_close(narrow(x).features, x.features @ matrix)


def test_a_hash_table_behaves_as_a_dictionary(device):
    table, known = spconv.hash.HashTable(device, torch.int64, torch.float32), {}
    choices = torch.tensor([-(2**63), 2**63 - 1, -1, 0, 2**22, 2**44, 2**32, 1])
    for count in (0, 5, 5, 20):
        values, missing = table.query(choices)
        assert missing.tolist() == [key not in known for key in choices.tolist()]
        assert values.tolist() == [known.get(key, 0) for key in choices.tolist()]
        keys, values = choices[torch.randint(8, (count,))], torch.randn(count)
        table.insert(keys, values)
        known.update(zip(keys.tolist(), values.tolist(), strict=True))
    keys, values, count = table.items()
    assert dict(zip(keys.tolist(), values.tolist(), strict=True)) == known
    assert count.item() == len(known)


def test_the_voxel_generators_agree_and_take_no_points(device):
    points = torch.rand(50, 4) * 4
    generator = pickle.loads(pickle.dumps(PointToVoxel(*GRID, 4, 9, 2, device)))
    expected = generator(points, empty_mean=True)
    given = tv.from_numpy(np.asfortranarray(points.cpu().numpy()))
    if device.type == "cpu":
        found = utils.Point2VoxelCPU3d(*GRID, 4, 9, 2).point_to_voxel_empty_mean(given)
    else:
        found = utils.Point2VoxelGPU3d(*GRID, 4, 9, 2).point_to_voxel_hash(given, empty_mean=True)
    assert [x.numpy().tolist() for x in found] == [x.tolist() for x in expected]
    assert [x.shape for x in generator(points[:0])] == [(0, 2, 4), (0, 3), (0,)]


def test_a_voxel_id_that_is_out_of_range_is_named():
    with pytest.raises(IndexError, match="from -1 to 2, but there are 2 voxels"):
        gather_features_by_pc_voxel_id(torch.ones(2, 3), torch.tensor([-1, 2]))


def test_a_tensorview_keeps_its_array_alive_and_numpy_copies():
    view = tv.from_numpy(np.arange(6.0).reshape(2, 3))
    gc.collect()
    view.numpy()[0], view.numpy_view()[1] = 7, 9
    assert (view.numpy().tolist(), view.shape) == ([[0, 1, 2], [9, 9, 9]], [2, 3])
    assert tv.zeros([2], np.int32).dtype == tv.int32


def test_a_flat_range_has_no_voxels(device):
    generator = PointToVoxel([1, 1, 1], [0, 0, 0, 4, 3, 0], 3, 5, 5, device)
    voxels, _, _, ids = generator.generate_voxel_with_id(torch.zeros(2, 3))
    assert (voxels.shape, ids.tolist()) == ((0, 5, 3), [-1, -1])


def test_sizes_may_be_floats_that_are_whole():
    assert spconv.SparseConv2d(2, 2, [3.0, 1], padding=np.array([2, 0]) / 2).padding == [1, 0]
    with pytest.raises(TypeError, match="padding must be an integer"):
        spconv.SparseConv2d(2, 2, 3, padding=[1.5, 1])


def test_a_member_may_be_cleared_and_is_checked_when_it_is_read():
    x = subm(cloud(), indice_key="a")
    x.indice_dict = None
    y = subm(x.shadow_copy(), indice_key="b")
    assert list(y.indice_dict) == ["b"]
    y = spconv.SparseMaxPool3d(2)(y)
    y.indices = None
    assert y.indices is None
    with pytest.raises(TypeError, match="indices must be a Tensor, not NoneType"):
        subm(y)


def test_a_subclass_may_pass_its_own_weight():
    x, layer = cloud(), spconv.SubMConv3d(2, 2, 3, bias=False).double()
    doubled = layer._conv_forward(True, x, 2 * layer.weight, None)
    torch.testing.assert_close(doubled.features, 2 * layer(x).features)
