import copy
import pickle

import pytest
import torch
from helpers import K2S2, assert_baseline_works, line, on_x, summed, values, xs_of

import voxact
from voxact import SparseTensor


@pytest.mark.parametrize(
    ("reduction", "at_four"), [("first", 1), ("mean", 2), ("sum", 4), ("max", 3)]
)
def test_repeated_coordinates_are_combined(device, reduction, at_four):
    x = line([4, 7, 4], [1, 5, 3], reduction=reduction)
    assert (xs_of(x), values(x)) == ([4, 7], [at_four, 5])


def test_voxels_lead_back_to_their_points(device):
    points = torch.tensor([[0.45, -0.1], [0.7, 0.1], [0.41, -1.9], [0.45, -0.1]])
    voxels = voxact.voxelize(points, (0.1, 2), batch=torch.tensor([0, 0, 0, 1]))
    assert voxels.coordinate_map.coordinates().tolist() == [[0, 4, -1], [0, 6, 0], [1, 4, -1]]
    assert voxels.inverse().tolist() == [0, 1, 0, 2]
    assert voxels.reduce(torch.tensor([[7], [8], [9], [6]]), "first").tolist() == [[7], [8], [6]]


def test_a_real_scan_has_the_same_voxels_on_each_device(device, kitti_path):
    points = voxact.read_cloud(kitti_path).values.float()
    voxels = voxact.voxelize(points[:, :3].to(device), 0.05)
    assert len(voxels.coordinate_map) == 94_444
    cells = map(tuple, (points[:, :3].double() / 0.05).floor().long().tolist())
    assert voxels.coordinate_map.coordinates()[:, 1:].tolist() == list(
        map(list, dict.fromkeys(cells))
    )
    assert torch.equal(
        voxels.reduce(points.to(device)).cpu(), voxact.voxelize(points[:, :3], 0.05).reduce(points)
    )


def test_float_coordinates_are_rounded_down(device):
    assert xs_of(SparseTensor(torch.ones(2, 1), on_x([-0.5, 0.5], torch.float32))) == [-1, 0]


def test_coordinates_are_private_copies(device):
    coordinates = on_x([0, 1, 3])
    x = SparseTensor(torch.tensor([[1.0], [10], [100]]), coordinates)
    coordinates.data.fill_(7)
    x.coordinates().fill_(7)
    assert (xs_of(x), values(summed(x))) == ([0, 1, 3], [11, 11, 100])


def two(coordinates, **options):
    return SparseTensor(torch.ones(2, 1), coordinates, **options)


BAD_CALLS = {
    "have 3 rows but the coordinates have 2": lambda: line([0, 1], [1, 2]).with_features(
        torch.ones(3, 1)
    ),
    "have 2 rows but the coordinates have 3": lambda: two(on_x([0, 0, 1])),
    r"must be .rows, channels., not \[2\]": lambda: SparseTensor(torch.ones(2), on_x([0, 1])),
    r"batch index first, not \[2\]": lambda: two(torch.ones(2)),
    "row 1 is .0, 4294967301, 0, 0.*int32": lambda: two(on_x([5, 4294967301], torch.int64)),
    "row 1 is .0, nan.*not finite": lambda: two(on_x([0, float("nan")], torch.float32)),
    "row 0 is .0, -inf.*not finite": lambda: two(on_x([float("-inf"), 0], torch.float16)),
    "row 1 is .0, 3000000000.*int32": lambda: two(on_x([0, 3e9], torch.float32)),
    "row 1 is .0, 1, 0, 0.*stride .2, 2, 2": lambda: two(on_x([0, 1]), stride=2),
    "stride .* is outside int32": lambda: two(on_x([0, 1]), stride=2**70),
    "row 0 is .0.2, 1.*not a whole number": lambda: two(
        torch.tensor([[0.2, 1], [0.9, 1]], dtype=torch.float64)
    ),
    "can only be reduced by": lambda: SparseTensor(on_x([0]), on_x([0]), reduction="mean"),
    "has dtype Short": lambda: two(on_x([0, 1], torch.int16)),
    "reduction must be one of": lambda: two(on_x([0, 1]), reduction="min"),
    "has its own stride": lambda: two(line([0, 1], [1, 2]).coordinate_map, stride=2),
    "point 1 is .nan": lambda: voxact.voxelize(torch.tensor([[0], [float("nan")]]), 0.1),
    "voxel size has 2 values": lambda: voxact.voxelize(torch.ones(1, 3), (1, 1)),
    "have 2 rows but there are 1 points": lambda: voxact.voxelize(torch.ones(1, 3), 1).reduce(
        torch.ones(2, 1)
    ),
    "add: got two different coordinate maps.*share one": lambda: (
        line([0, 1], [1, 2]) + line([1, 0], [20, 10])
    ),
    "cat: got two different coordinate maps": lambda: voxact.functional.cat(
        [line([0], [1]), line([0], [1])]
    ),
    "have 1 and 2 channels": lambda: (x := line([0], [1])) + x.with_features(torch.ones(1, 2)),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_input_is_named_and_the_next_call_works(device, message):
    with pytest.raises(ValueError, match=message):
        BAD_CALLS[message]()
    assert_baseline_works()


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int16, torch.int64], ids=str)
def test_labels_of_any_type_take_the_first_point(device, dtype):
    x = SparseTensor(torch.tensor([[1], [0], [0]], dtype=dtype), on_x([4, 7, 4]))
    assert (x.features.dtype, values(x)) == (dtype, [1, 0])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_stays_in_its_cloud(device, duplicate):
    coarse = summed(line([0, 1], [1, 10]), K2S2)
    back = summed(duplicate(coarse) + coarse, voxact.KernelShape(2, stride=2, transposed=True))
    assert values(back) == [22, 22]


def test_wrong_types_are_named():
    assert len(voxact.voxelize(torch.ones(1, 3), torch.tensor(0.5)).coordinate_map) == 1
    with pytest.raises(TypeError, match="voxel_size must be a number, not '125'"):
        voxact.voxelize(torch.ones(1, 3), "125")
    with pytest.raises(TypeError, match="coordinates must be a Tensor, not list"):
        two([[0, 0], [0, 1]])
    with pytest.raises(TypeError, match="size must be an integer"):
        voxact.KernelShape(2.5)
    with pytest.raises(TypeError, match="must be a SparseTensor, not Tensor"):
        voxact.nn.Conv(1, 1)(torch.ones(2, 1))


def test_tensors_on_one_map_add_and_join(device):
    a = line([0, 1], [1, 2])
    b = summed(line([1, 0], [20, 10]), voxact.KernelShape(1), onto=a.coordinate_map)
    assert values(a + b) == [11, 22]
    assert values(voxact.functional.cat([a, b])) == [1, 10, 2, 20]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_outlive_their_original(device, duplicate):
    twin = duplicate(summed(line([0, 2, 6], [1, 10, 100]), K2S2))
    assert (twin.coordinate_map.stride, values(summed(twin))) == ((2, 2, 2), [11, 11, 100])
