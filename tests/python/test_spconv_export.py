"""spconv models on the runtime."""

import pytest
import torch
from export_helpers import Of, assert_round_trip, assert_same, shaken
from spconv_helpers import cloud, hourglass

import voxact
import voxact.spconv.pytorch as spconv

pytestmark = pytest.mark.usefixtures("device")
SHAPE = 11, 12, 9


def make(count, samples, repeating=True):
    return cloud(2, SHAPE, count, samples, repeats=count // 7 * repeating)


def rebuilt(x):
    return spconv.SparseConvTensor(x.features, x.indices, x.spatial_shape, x.batch_size)


def backbone():
    return spconv.SparseSequential(
        spconv.SparseConv3d(2, 4, 3, 2, 1),
        torch.nn.BatchNorm1d(4),
        spconv.SubMConv3d(4, 4, (3, 1, 3), dilation=2),
        spconv.SparseConv3d(4, 3, (3, 1, 1), (2, 1, 1)),
    )


MODELS = {
    "hourglass": hourglass,
    "backbone": backbone,
    "pools": lambda: spconv.SparseSequential(
        spconv.SparseAvgPool3d(3, 1, 1), spconv.SparseMaxPool3d(2)
    ),
    "down and transposed": lambda: spconv.SparseSequential(
        backbone(), spconv.SparseConvTranspose3d(3, 2, 3, (2, 3, 2), 1)
    ),
    "global pools": lambda: Of(
        lambda m, x: (m.mean(x), m.most(m.net(x))),
        net=backbone(),
        mean=spconv.SparseGlobalAvgPool(),
        most=spconv.SparseGlobalMaxPool(),
    ),
    "rebuilt from members": lambda: Of(
        lambda m, x: m.last(rebuilt(m.net(rebuilt(x)))),
        net=backbone(),
        last=spconv.SparseConv3d(3, 2, 2),
    ),
    "returns indices": lambda: Of(
        lambda m, x: ((y := m.net(x)).features, y.indices), net=backbone()
    ),
    "tables": lambda: spconv.SparseSequential(
        spconv.ConcatTable().add(hourglass()).add(spconv.Identity()), spconv.JoinTable()
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_its_results_on_other_clouds_with_repeats(name):
    fewest = 9 if name == "global pools" else 0
    assert_round_trip(shaken(MODELS[name]()), lambda n, samples: make(max(n, fewest), samples))


def test_a_model_may_make_its_own_tensor():
    model = Of(lambda m, *pair: m.net(spconv.SparseConvTensor(*pair, SHAPE, 3)), net=backbone())
    assert_round_trip(shaken(model), lambda *size: ((x := make(*size)).features, x.indices))


def test_a_transposed_first_layer_needs_distinct_rows():
    model = shaken(spconv.SparseConvTranspose3d(2, 2, 2, 2))
    assert_round_trip(model, lambda *size: make(*size, repeating=False))
    with pytest.raises(ValueError, match="repeat the voxel"):
        voxact.compile(model, make(50, 2))


def test_rows_outside_the_shape_are_treated_as_the_model_treats_them():
    model, x = shaken(hourglass()), make(200, 2)
    compiled = voxact.compile(model, x)
    x.indices -= 1
    with torch.no_grad():
        assert_same(compiled(x), model(x))


def test_an_input_that_would_give_other_results_is_refused(tmp_path):
    x, model = make(100, 2, repeating=False), shaken(MODELS["global pools"]())
    voxact.export(model, x, tmp_path / "model", reduction="mean")
    loaded = voxact.load(tmp_path / "model")
    for message, other in {
        "exported for .*11, 12, 9": cloud(),
        "in sample 1, but batch_size is 1": spconv.SparseConvTensor(
            x.features, x.indices, SHAPE, 1
        ),
        "each of the samples 0 to 2": spconv.SparseConvTensor(x.features, x.indices, SHAPE, 3),
        "repeat a site": make(100, 2),
    }.items():
        with pytest.raises(ValueError, match=message):
            loaded(other)


def clamps_indices(m, x):
    x.indices.clamp_(min=0)
    return m.net(x)


@pytest.mark.parametrize(
    ("message", "function"),
    [
        ("edits a tensor's indices in place", clamps_indices),
        ("second cloud", lambda m, x: x.features / x.batch_size),
    ],
)
def test_what_cannot_be_recorded_is_named(message, function):
    with pytest.raises(ValueError, match=message):
        voxact.compile(Of(function, net=backbone()), make(100, 2))
