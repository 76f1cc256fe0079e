"""What export cannot record is an error that names the module, and leaves no file."""

import gc
import itertools
import linecache
import math
import re
import weakref

import numpy as np
import pytest
import torch
from export_helpers import Of, cells, export_segmenter, points, small_u_net

import voxact
import voxact.minkowski as ME
import voxact.sparseconvnet as scn
from benchmarks.accuracy import relative_error
from voxact import functional, nn

BRANCH, COUNT = "reads a tensor's values", "uses a row count as a number"


def caught(x, f):
    try:
        return f * f.max().item()
    except ValueError:
        return f


def near(x):
    return voxact.kernel_map(x.coordinate_map, voxact.KernelShape(3))


CASES = [
    (BRANCH, lambda x, f: f if f.sum() > -1e9 else -f),
    (BRANCH, lambda x, f: f * float(f.mean())),
    (BRANCH, lambda x, f: f + f.tolist()[0][0]),
    (BRANCH, lambda x, f: f + torch.from_numpy(f.numpy())),
    (BRANCH, lambda x, f: f if torch.equal(f, f) else -f),
    (BRANCH, lambda x, f: f if x.coordinates().max() < 1000 else -f),
    (BRANCH, caught),
    (COUNT, lambda x, f: f / len(x)),
    (COUNT, lambda x, f: f / len(f)),
    (COUNT, lambda x, f: f / int(0.5 * min(len(f), 10**6))),
    (COUNT, lambda x, f: f if len(x.coordinate_map) < 10**6 else -f),
    (COUNT, lambda x, f: f if f.shape[0] < 10**6 else -f),
    (COUNT, lambda x, f: f if 0.5 * f.size(0) < 1e6 else -f),
    (COUNT, lambda x, f: f if math.sqrt(f.t().shape[1]) < 1e6 else -f),
    (COUNT, lambda x, f: f if f.numel() else -f),
    (COUNT, lambda x, f: f if near(x).table().shape[1] < 10**6 else -f),
    (COUNT, lambda x, f: f if torch.stack(near(x).pairs()[13]).size(1) < 10**6 else -f),
    (COUNT, lambda x, f: f if len(range(f.shape[0])) < 10**6 else -f),
    (COUNT, lambda x, f: f + torch.arange(f.shape[0])[:, None]),
    (COUNT, lambda x, f: f if f[f[:, 0] > 9].shape[0] == 0 else -f),
    ("picks rows by their number", lambda x, f: f[: 10**6]),
    ("picks rows by their number", lambda x, f: f - f[0]),
    ("squeezes their axis", lambda x, f: functional.global_pool(x).features.squeeze()),
    (COUNT, lambda x, f: f if f.nbytes < 10**9 else -f),
    (COUNT, lambda x, f: f if f.shape.numel() < 10**9 else -f),
    ("picks rows by a mask", lambda x, f: f[torch.tensor([0, 1])]),
    ("torch's cumsum runs across rows", lambda x, f: f.cumsum(0).relu() + f),
    ("torch's rand_like is an unknown", lambda x, f: f + torch.rand_like(f)),
    ("torch's rand is an unknown", lambda x, f: f + torch.rand(3)),
    ("computes across rows", lambda x, f: f.t() @ f),
    ("rearranges the rows", lambda x, f: f.view(-1).relu()),
    ("second result of max", lambda x, f: f.view(-1, 3, 1).max(2).indices),
    ("dense grid", lambda x, f: functional.to_dense(x)),
    ("dense grid", lambda x, f: f * (1 / functional.to_dense(x).size(2))),
    ("dense grid", lambda x, f: f * functional.to_dense(x).shape[-1]),
]


@pytest.mark.parametrize(("message", "function"), CASES)
def test_what_cannot_be_recorded(message, function, tmp_path):
    model = torch.nn.Sequential(nn.Conv(3, 3), Of(lambda _, x: function(x, x.features)))
    with pytest.raises(ValueError, match=rf"export cannot record 1 \(Of\): .*{message}"):
        voxact.export(model.double().eval(), voxact.SparseTensor(*cells()), tmp_path / "model")
    assert not list(tmp_path.iterdir())


class Faulty(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = torch.nn.ModuleList(nn.Conv(3, 3) for _ in range(2))

    def forward(self, x):
        for conv in self.convs:
            x = conv(x)
            x = x.with_features(x.features.cumsum(0))
        f = x.features if x.features.sum() > -1e9 else -x.features
        f = f - f[0]
        f.cumprod(0)
        f = torch.nn.functional.dropout(f) + f.cummax(0).values
        return f * len(x), f.view(-1)


def test_every_cause_is_reported_at_once_with_the_users_line():
    with pytest.raises(ValueError, match="things stop export") as raised:
        voxact.compile(Faulty().double().eval(), voxact.SparseTensor(*cells()))
    entry = (
        rf'record Faulty: (.*)\n  File "{re.escape(__file__)}", line (\d+), in forward\n    (.*)'
    )
    found, first = re.findall(entry, str(raised.value)), Faulty.forward.__code__.co_firstlineno
    expected = [
        (3, "torch's cumsum runs across rows"),
        (4, BRANCH),
        (5, "picks rows by their number"),
        (7, "torch's dropout is"),
        (7, "torch's cummax is"),
        (8, COUNT),
        (8, "rearranges the rows"),
    ]
    assert str(raised.value).startswith(f"{len(expected)} things")
    for (cause, number, source), (offset, words) in zip(found, expected, strict=True):
        assert (int(number), words in cause) == (first + offset, True)
        assert source == linecache.getline(__file__, first + offset).strip()


def test_the_models_own_file_is_left_as_it_was():
    names = set(globals())
    with pytest.raises(ZeroDivisionError):
        voxact.compile(Of(lambda _, x: 1 / 0), voxact.SparseTensor(*cells()))
    assert set(globals()) == names


def test_the_dialects_row_counts_are_guarded_too():
    for count in (
        len,
        lambda x: x.shape[0],
        lambda x: len(x.unique_index),
        lambda x: len(x.decomposed_features),
        lambda x: len([{"scores": f} for f in x.decomposed_features]),
        lambda x: x.coordinate_manager.number_of_unique_batch_indices(),
    ):
        with pytest.raises(ValueError, match=COUNT):
            voxact.compile(
                Of(lambda _, x, n=count: x if n(x) > 1 else -x), ME.SparseTensor(*cells())
            )


def test_sparseconvnets_batch_size_is_a_count():
    features, coordinates = cells()
    example, layer = [coordinates.roll(-1, 1), features, 2], scn.InputLayer(3, 16)
    for function in (lambda m, x: m.a(x).features * x[2], lambda m, x: x[1] * m.a(x).batch_size()):
        with pytest.raises(ValueError, match=COUNT):
            voxact.compile(Of(function, a=layer), example)
    compiled = voxact.compile(layer.eval(), example)
    assert compiled([coordinates[:, 1:], features]).batch_size() == 1
    with pytest.raises(ValueError, match="negative sample"):
        compiled([example[0] - torch.tensor([0, 0, 0, 1]), features])


def test_a_model_that_needs_what_its_example_came_from():
    down = ME.MinkowskiAvgPooling(2, 2, dimension=3)
    up = ME.MinkowskiConvolutionTranspose(3, 3, 2, 2, dimension=3).double().eval()
    with pytest.raises(ValueError, match="such as a finer level"):
        voxact.compile(up, down(ME.SparseTensor(*cells())))
    features, coordinates = cells()
    x = scn.InputLayer(3, 16)([coordinates.roll(-1, 1), features])
    with pytest.raises(ValueError, match="must begin with their InputLayer"):
        voxact.compile(scn.OutputLayer(3).eval(), x)


def test_a_model_of_integer_coordinates_takes_no_others():
    features, coordinates = cells()
    model = Of(lambda _, f, c: voxact.SparseTensor(f, c.int()))
    with pytest.raises(ValueError, match="exported for integer coordinates"):
        voxact.compile(model, (features, coordinates))(features, coordinates - 0.5)


def test_a_model_that_truncates_its_coordinates_takes_none_that_this_rounds_up():
    features, coordinates = points()
    model = Of(lambda _, b: voxact.SparseTensor(b["f"], b["coordinates"].int()))
    compiled = voxact.compile(model, {"f": features, "coordinates": coordinates})
    with pytest.raises(ValueError, match="rounds negative ones up"):
        compiled({"f": features, "coordinates": coordinates - torch.tensor([0, 5, 5, 5])})


def test_a_row_count_that_another_library_rejects_is_reported_with_its_line():
    with pytest.raises(ValueError, match=rf"{COUNT}.*\n.*\n.*np.sqrt"):
        voxact.compile(Of(lambda _, x: x / np.sqrt(len(x))), voxact.SparseTensor(*cells()))


def test_state_that_changes_between_calls_is_found_on_the_second_cloud():
    calls = itertools.count(1)
    model = Of(lambda m, x: m.inner(x), inner=Of(lambda _, x: x.features * next(calls)))
    with pytest.raises(ValueError, match=r"inner \(Of\): it does something else on a second cloud"):
        voxact.compile(model, voxact.SparseTensor(*cells()))


def test_training_mode_and_batch_moments():
    model, x = small_u_net(3).double(), voxact.SparseTensor(*cells())
    model.stem[1].norm.train()
    with pytest.raises(ValueError, match=r"stem.1.norm \(BatchNorm\): it is in training mode"):
        voxact.compile(model, x)
    with pytest.raises(ValueError, match="measures the batch"):
        voxact.compile(nn.BatchNorm(3, track_running_stats=False).double().eval(), x)


def test_a_file_that_differs_from_the_model_does_not_replace_the_old_one(tmp_path, monkeypatch):
    from voxact._tape import RULES

    (path := tmp_path / "model").write_text("old")
    monkeypatch.setitem(RULES["aten"], "tanh", RULES["aten"]["sin"])
    with pytest.raises(RuntimeError, match="does not give the model's results: output 0 is off"):
        voxact.export(Of(lambda _, x: x.features.tanh()), voxact.SparseTensor(*cells()), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_loaded_model_tells_what_is_no_cloud_from_another_kind_of_cloud():
    features, coordinates = cells()
    compiled = voxact.compile(nn.Conv(3, 3).double().eval(), voxact.SparseTensor(*cells()))
    for wrong in ("scan.bin", features, features.numpy(), None):
        with pytest.raises(TypeError, match="exported for"):
            compiled(wrong)
    with pytest.raises(ValueError, match="exported for"):
        compiled(features, coordinates)


def amplifying():
    """Each norm takes away a large mean, so float16's rounding grows from layer to layer."""
    parts = (x for _ in range(22) for x in (nn.Conv(16, 16, 1), nn.BatchNorm(16), nn.ReLU()))
    model = Of(lambda m, x: m.layers(x).features.tanh(), layers=torch.nn.Sequential(*parts))
    x = voxact.SparseTensor(*cells(channels=16))
    for norm in model.layers[1::3]:
        norm.momentum = 1
    model.train()(x)
    return model.half().eval(), x.with_features(x.features.half())


@torch.no_grad()
def test_a_model_that_amplifies_its_rounding_exports():
    model, x = amplifying()
    found, given = voxact.compile(model, x)(x), model(x)
    exact = model.double()(x.with_features(x.features.double()))
    assert relative_error(found, given.double()) > 1e-2
    assert relative_error(found, exact) < 1.5 * relative_error(given, exact)


def test_amplified_rounding_does_not_excuse_a_wrong_graph(monkeypatch):
    from voxact._tape import RULES

    monkeypatch.setitem(RULES["aten"], "tanh", RULES["aten"]["sin"])
    with pytest.raises(RuntimeError, match="does not give the model's results: output 0 is off"):
        voxact.compile(*amplifying())


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("voxel_size must be positive", {"voxel_size": 0}),
        ("fields has 1 names for 2 channels", {"fields": ["z"]}),
        ("classes has 2 names for 3 channels", {"classes": ["a", "b"]}),
        ("a list of names", {"fields": "xy"}),
    ],
)
def test_bad_settings(message, options, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        export_segmenter(tmp_path / "model", **options)


def test_bad_examples_and_results():
    model, x = Of(lambda _, x: x), voxact.SparseTensor(*cells())
    with pytest.raises(ValueError, match="8 or more rows"):
        voxact.compile(model, voxact.SparseTensor(*cells(3)))
    with pytest.raises(TypeError, match=r"got \['str', 'int'\]"):
        voxact.compile(model, ("scan.bin", 3))
    with pytest.raises(ValueError, match=COUNT):
        voxact.compile(Of(lambda _, x: (x, x.shape)), x)
    with pytest.raises(TypeError, match="returns a str"):
        voxact.compile(Of(lambda _, x: "x"), x)
    with pytest.raises(ValueError, match="is not finite"):
        voxact.compile(Of(lambda _, x: x.features.log()), x)


def test_a_custom_operator_does_not_take_the_rule_of_torchs_of_the_same_name():
    @torch.library.custom_op("voxact_tests::relu", mutates_args=())
    def relu(self: torch.Tensor) -> torch.Tensor:
        return self.clamp(0, 1000)  # Like torch's on any example, but not on every input.

    with pytest.raises(ValueError, match="relu is an unknown operation"):
        voxact.compile(Of(lambda _, x: relu(x.features)), voxact.SparseTensor(*cells()))


def test_export_does_not_keep_the_model_until_a_collection():
    model = nn.Conv(3, 2).double().eval()
    weight = weakref.ref(model.weight)
    voxact.compile(nn.Conv(3, 2).double().eval(), voxact.SparseTensor(*cells()))
    gc.disable()
    try:
        voxact.compile(model, voxact.SparseTensor(*cells()))
        del model
        assert weight() is None
    finally:
        gc.enable()


def test_the_offsets_that_a_managers_kernel_map_has_are_not_frozen():
    model = Of(lambda _, x: x * len(x.coordinate_manager.kernel_map(1, 1, kernel_size=3)))
    with pytest.raises(ValueError, match="reads a kernel map's pairs"):
        voxact.compile(model, ME.SparseTensor(*cells()))


def test_a_model_that_voxelises_a_slice_refuses_another_quantization_mode():
    model, x = Of(lambda _, x: x.slice(x).sparse()), ME.SparseTensor(*cells())
    compiled, summing = voxact.compile(model, x), ME.SparseTensorQuantizationMode.UNWEIGHTED_SUM
    assert compiled(x).F.equal(x.F)
    with pytest.raises(ValueError, match="not exported for UNWEIGHTED_SUM"):
        compiled(ME.SparseTensor(*cells(), quantization_mode=summing))


@pytest.mark.parametrize(
    "make",
    [torch.tensor, torch.as_tensor, torch.Tensor, torch.LongTensor, torch.ones(1).new_tensor],
)
def test_a_value_that_a_constructor_takes_from_a_list_is_refused(make):
    class Scaled(torch.nn.Module):
        def forward(self, x):
            # It is the same for the example and for the second cloud.
            most = x.features.abs().max().clamp(min=50).long()
            return x.features * make([most]).to(x.features)

    example = voxact.SparseTensor(torch.randn(50, 2), torch.randint(8, (50, 4)))
    with pytest.raises(ValueError, match="reads a tensor's values in Python"):
        voxact.compile(Scaled().eval(), example)
