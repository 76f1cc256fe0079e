"""What an exported model may take and return: containers, constants and lists of samples."""

import dataclasses
from collections import namedtuple

import pytest
import torch
from export_helpers import Of, assert_round_trip, assert_same, cells

import voxact
import voxact.minkowski as ME
import voxact.sparseconvnet as scn
import voxact.spconv.pytorch as spconv

pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.filterwarnings("ignore:this model runs without a CUDA graph"),
]
Pair = namedtuple("Pair", ["values", "where"])


@dataclasses.dataclass(frozen=True)
class Batch:
    x: ME.SparseTensor
    gain: float


def with_conv(function, channels=3):
    return Of(function, conv=ME.MinkowskiConvolution(channels, 2, 2, 2, dimension=3))


CONTAINERS = {
    "a dict": (lambda f, c: {"f": f, "c": c}, lambda b: ME.SparseTensor(b["f"], b["c"])),
    "SparseConvNet's pair": (
        lambda f, c: scn.InputLayerInput(c, f),
        lambda b: ME.SparseTensor(b[1], b[0]),
    ),
    "beside a matrix": (
        lambda f, c: [f, torch.eye(3).double().flip(0), c],
        lambda b: ME.SparseTensor(b[0] @ b[1], b[2]),
    ),
    "a namedtuple": (Pair, lambda b: ME.SparseTensor(b.values, b.where)),
    "a dataclass": (lambda *cloud: Batch(ME.SparseTensor(*cloud), 0.5), lambda b: b.x * b.gain),
    "nested": (
        lambda f, c: {"lidar": [(c, {"values": f}), None], "mode": "test"},
        lambda b: b["mode"] and ME.SparseTensor(b["lidar"][0][1]["values"], b["lidar"][0][0]),
    ),
    "real coordinates": (
        lambda f, c: {"feats": f, "coords": c + torch.tensor([0, 0.5, 0.5, 0.5]).double()},
        lambda b: ME.TensorField(b["feats"], b["coords"]).sparse(),
    ),
    "several features": (
        lambda f, c: {"coords": c, "uv": f[:, None, :2], "n": c[:, 1] + 1},
        lambda b: ME.SparseTensor(
            torch.cat([b["uv"].sum(1) / b["n"][:, None], b["n"][:, None].double()], 1), b["coords"]
        ),
    ),
    "no features": (
        lambda f, c: c,
        lambda c: ME.SparseTensor(c.new_ones(len(c), 3, dtype=torch.float64), c),
    ),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_the_cloud_may_lie_in_containers(name):
    pack, unpack = CONTAINERS[name]
    model = with_conv(lambda m, given: m.conv(unpack(given)))
    assert_round_trip(model, lambda count, samples: pack(*cells(count, 3, samples)))


class Options(torch.nn.Module):
    def forward(self, x, gain, weights, *, flip=False):
        return x.features * weights * (-gain if flip else gain)


def test_constants_are_checked_in_each_call():
    x, y, weights = *(voxact.SparseTensor(*cells(n)) for n in (30, 50)), torch.rand(3).double()
    model = Options().eval()
    compiled = voxact.compile(model, (x, 2, weights), kwargs={"flip": True})
    assert_same(
        compiled(y, weights=weights + 0, flip=True, gain=2), model(y, 2, weights, flip=True)
    )
    for message, (args, kwargs) in {
        "gain being 2, but got 3": ((y, 3, weights), {"flip": True}),
        "weights being a torch.float64 tensor": ((y, 2, -weights), {"flip": True}),
        "with flip, which this call lacks": ((y, 2, weights), {}),
        "but got a int as other": ((y, 2, weights), {"flip": True, "other": 1}),
    }.items():
        with pytest.raises(ValueError, match=message):
            compiled(*args, **kwargs)


def test_only_the_entries_that_the_model_looks_up_matter():
    def batch(count, **more):
        features, coordinates = cells(count)
        return {"f": features, "c": coordinates, "labels": coordinates + 1, "id": object(), **more}

    model = with_conv(lambda m, b: m.conv(ME.SparseTensor(b["f"] * b.get("gain", 1), b["c"])))
    compiled, given = voxact.compile(model, batch(30)), batch(50, name="other")
    assert_same(compiled(given), model(given))
    with pytest.raises(ValueError, match=r"but got a int as arguments\[0\]\['gain'\]"):
        compiled(batch(50, gain=2))


def test_a_model_that_fills_in_its_dict_and_is_told_the_batch_size():
    def run(m, b):
        x = spconv.SparseConvTensor(
            b.pop("voxels"), b["voxel_coords"].int(), [12] * 3, b["batch_size"]
        )
        b.update(encoded=m.conv(x), stride=2, levels={8: x.features})
        return b

    def batch(count, samples):
        features, coordinates = cells(count, 3, samples)
        return {
            "voxels": features,
            "voxel_coords": coordinates.float(),
            "batch_size": samples + 1,
            "frame": str(count),
        }

    model, given = Of(run, conv=spconv.SparseConv3d(3, 2, 2, 2)), batch(90, 5)
    expected = model(dict(given))
    assert voxact.compile(model, batch(40, 2))(given) is given
    assert_same(given, expected)


def test_arguments_that_cannot_be_told_apart_or_compared():
    model, (features, coordinates) = Of(lambda _, *x: x[0]), cells(30)
    x = voxact.SparseTensor(features, coordinates)
    for error, message, example in [
        (TypeError, "takes one cloud", (x, x)),
        (TypeError, r"arguments\[1\] is a object", (x, object())),
        (ValueError, "cannot tell which", (features, coordinates, coordinates)),
    ]:
        with pytest.raises(error, match=message):
            voxact.compile(model, example)


def by_permutation(x):
    scores, boxes = [], []
    for rows in x.decomposition_permutations:
        scores.append(x.F[rows].softmax(1))
        boxes.append(torch.cat([x.F[rows][:, :1].exp(), x.F.new_ones(len(rows), 2)], 1))
    return scores, boxes


def by_number(x):
    parts = x.decomposed_features
    return tuple({"scores": parts[i] * 2, "best": parts[i].amax(1)} for i in range(len(parts)))


@pytest.mark.parametrize("samples", [1, 2])
@pytest.mark.parametrize("split", [lambda x: x.decomposed_features, by_permutation, by_number])
def test_lists_of_samples_serve_any_batch_size(split, samples):
    model = with_conv(lambda m, x: Pair([split(x), split(m.conv(x))], "levels"))
    compiled = voxact.compile(model, ME.SparseTensor(*cells(40, 3, samples)))
    for count, batch in ((30, 1), (90, 5), (0, 1)):
        features, coordinates = cells(count, 3, batch)
        coordinates[coordinates[:, 0] == 2, 0] = 0  # Leaves a sample empty.
        x = ME.SparseTensor(features, coordinates)
        assert_same(compiled(x), model(x))


def test_an_example_of_one_sample_shows_which_list_and_axis_are_the_samples():
    pool = ME.MinkowskiGlobalAvgPooling()
    model = Of(lambda _, x: ([x.decomposed_features], pool(x).F[None]))
    x = ME.SparseTensor(*cells(60, 3, 3))
    assert_same(voxact.compile(model, ME.SparseTensor(*cells(40, 3, 1)))(x), model(x))


def test_a_model_for_one_sample_alone_is_refused_at_its_line():
    pool = ME.MinkowskiGlobalAvgPooling()
    with pytest.raises(ValueError, match=r"one more sample: shape .*\n.*\n.*view\(1, 3\)"):
        voxact.compile(Of(lambda _, x: pool(x).F.view(1, 3)), ME.SparseTensor(*cells(40, 3, 1)))


@pytest.mark.parametrize(
    "split",
    [
        lambda x: x.decomposed_features[::-1],
        lambda x: x.decomposed_features[:2],
        lambda x: [f * at for at, f in enumerate(x.decomposed_features)],
    ],
)
def test_a_list_that_treats_samples_differently_is_refused(split):
    with pytest.raises(ValueError, match="treats every sample alike"):
        voxact.compile(Of(lambda _, x: split(x)), ME.SparseTensor(*cells(40)))
