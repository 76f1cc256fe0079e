import copy
import pickle

import pytest
import torch
from helpers import line, random_cloud, values
from torch.nn.utils import prune

import voxact
from benchmarks.accuracy import lively, relative_error
from voxact import nn


def fused_layer(device, activation="relu"):
    with torch.device("cpu"):
        layer = lively(nn.ConvNorm(nn.Conv(8, 8), activation, negative_slope=0.2))
    return layer.to(device)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("activation", "slope"), [("relu", 0), ("leaky_relu", 0.2), (None, 1)])
def test_conv_norm_is_its_parts_in_turn(device, training, activation, slope):
    layer, x = fused_layer(device, activation).train(training), random_cloud(8)
    expected = nn.LeakyReLU(slope)(layer.norm(layer.conv(x)) + x)
    out = torch.empty_like(x.features)
    with torch.no_grad():
        layer(x, residual=x, out=out)
    assert relative_error(out, expected.features.detach()) < 1e-6


@torch.no_grad()
def test_conv_norm_sees_writes_through_data(device):
    layer, x = fused_layer(device, None), random_cloud(8)
    before = layer(x).features
    layer.norm.bias.data += 1
    assert relative_error(layer(x).features, before + 1) < 1e-6
    layer.conv.weight.data.zero_()
    assert layer(x).features.std(dim=0).max() < 1e-6


@torch.no_grad()
def test_conv_norm_runs_the_hooks_and_bias_of_its_parts(device):
    layer, x = fused_layer(device, None), random_cloud(8)
    prune.l1_unstructured(layer.conv, "weight", 0.5)
    layer.conv.weight_orig.neg_()
    assert torch.equal(layer(x).features, layer.norm(layer.conv(x)).features)
    layer.conv = nn.Conv(8, 8, bias=True)
    assert torch.equal(layer(x).features, layer.norm(layer.conv(x)).features)


def test_pickles_of_layers_name_nothing_private():
    layer = nn.Conv(1, 1)
    layer(line([0], [1]))
    assert b"_encoded" not in pickle.dumps(layer)
    assert b"voxact._" not in pickle.dumps(layer)


def test_bad_layers_are_refused():
    with pytest.raises(ValueError, match="stride must be positive"):
        nn.Conv(1, 1, stride=0)
    with pytest.raises(ValueError, match="dilation has 2 values"):
        nn.Conv(1, 1, dilation=(1, 2))
    for layer in (nn.BatchNorm(4), nn.Linear(4, 2)):
        with pytest.raises(ValueError, match="takes 4 channels, but got 1"):
            layer(line([0, 1], [1, 2]))
    with pytest.raises(TypeError, match="negative_slope must be a number"):
        nn.ConvNorm(nn.Conv(1, 1), negative_slope=None).eval()(line([0], [1]))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("hooked", [False, True])
def test_conv_norm_names_a_bad_setting_that_was_made_later(training, hooked):
    layer, x = nn.ConvNorm(nn.Conv(1, 1)).train(training), line([0, 1], [1, 2])
    if hooked:
        layer.norm.register_forward_hook(lambda *_: None)
    layer.activation = "gelu"
    with pytest.raises(ValueError, match=r"activation must be one of .*, not 'gelu'"):
        layer(x)
    layer.activation, layer.negative_slope = "leaky_relu", "steep"
    with pytest.raises(TypeError, match="negative_slope must be a number, not 'steep'"):
        layer(x)
    assert layer.norm.num_batches_tracked == 0


def test_no_points_leave_running_statistics_alone(device):
    layer = nn.ConvNorm(nn.Conv(1, 3))
    assert layer(line([], [])).features.shape == (0, 3)
    assert (layer.norm.running_mean.tolist(), layer.norm.running_var.tolist()) == ([0] * 3, [1] * 3)


def test_modules_compose_and_survive_copying(device):
    model = torch.nn.Sequential(
        nn.Conv(1, 4, 2, stride=2, bias=True),
        nn.BatchNorm(4),
        nn.ReLU(),
        nn.ConvTranspose(4, 2, 2, stride=2),
        nn.Linear(2, 1),
    ).eval()
    x = line([0, 1, 3], [1, 10, 100])
    y = model(x)
    assert y.coordinate_map == x.coordinate_map
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert values(twin(x)) == values(y)


def test_a_layer_of_another_dimension_is_refused(device):
    x = voxact.SparseTensor(torch.ones(1, 1), torch.zeros(1, 3))
    with pytest.raises(ValueError, match=r"dimension=3.* 2 spatial axes"):
        nn.Conv(1, 1, 1)(x)
