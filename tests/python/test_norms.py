"""Batch and instance normalisation, against torch's in float64."""

import copy

import pytest
import torch
from helpers import DTYPES, assert_matches, line, random_cloud, values
from torch.func import functional_call
from torch.nn import functional as plain

import voxact
from voxact.nn import BatchNorm

ACTIVATIONS = {
    None: lambda x: x,
    "relu": torch.relu,
    "leaky_relu": lambda x: plain.leaky_relu(x, 0.2),
}


def rows(count):
    return voxact.SparseTensor(torch.zeros(count, 1), torch.arange(2 * count).view(-1, 2))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("count", "channels", "residual", "activation"),
    [
        (7, 3, False, None),
        (2500, 32, False, "relu"),
        (131, 19, True, "relu"),
        (333, 8, True, "leaky_relu"),
        (70_001, 8, True, None),
        (90, 1100, False, "relu"),
    ],
)
def test_fused_batch_norm_matches_torch(
    device, dtype, training, count, channels, residual, activation
):
    x, norm = rows(count), BatchNorm(channels).train(training)
    running = norm.running_mean.normal_().double(), norm.running_var.uniform_(1, 2).double()

    def ours(features, weight, bias, *added):
        options = {"activation": activation, "negative_slope": 0.2}
        options["residual"] = x.with_features(*added) if added else None
        state = {"weight": weight, "bias": bias}
        return functional_call(norm, state, (x.with_features(features),), options).features

    def reference(features, weight, bias, *added):
        y = plain.batch_norm(features, *running, weight, bias, training)
        return ACTIVATIONS[activation](y + sum(added))

    inputs = [torch.randn(count, channels) * 2 + 1, torch.randn(channels), torch.randn(channels)]
    # The scale's gradient is a sum of terms that cancel.
    slack = 10 if dtype.itemsize > 2 else 1
    assert_matches(
        ours, reference, inputs + [torch.randn(count, channels)] * residual, dtype, slack
    )


@pytest.mark.parametrize(
    "options", [{}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}], ids=str
)
def test_running_moments_follow_torchs(device, options):
    ours, theirs = BatchNorm(5, **options), torch.nn.BatchNorm1d(5, **options)
    for training in (True, True, True, False):
        x = random_cloud(5, points=20)
        found, expected = ours.train(training)(x).features, theirs.train(training)(x.features)
        torch.testing.assert_close(found, expected)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_large_mean_costs_no_precision(device):
    features = torch.randn(100_000, 4) + 1000
    y = BatchNorm(4)(rows(100_000).with_features(features)).features
    expected = plain.batch_norm(features.double(), None, None, training=True)
    assert (y - expected).abs().max() < 1e-4


def test_no_rows_leave_the_running_moments_and_give_zero_gradients(device):
    norm = BatchNorm(3)
    before = copy.deepcopy(norm.state_dict())
    y = norm(rows(0).with_features(torch.zeros(0, 3)), activation="relu")
    y.features.sum().backward()
    torch.testing.assert_close(norm.state_dict(), before)
    assert norm.weight.grad.tolist() == norm.bias.grad.tolist() == [0, 0, 0]


def test_one_row_cannot_be_trained_on_but_can_be_evaluated(device):
    norm = BatchNorm(1, eps=0)
    with pytest.raises(ValueError, match="more than 1 row"):
        norm(line([0], [5]))
    assert values(norm.eval()(line([0], [5]))) == [5]


def test_backward_leaves_the_gradient_it_is_given(device):
    x = random_cloud(8)
    y = BatchNorm(8)(x, residual=x.with_features(x.features.requires_grad_()), activation="relu")
    upstream = torch.randn_like(y.features)
    y.features.backward(given := upstream.clone())
    assert torch.equal(given, upstream)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("channels", [5, 16])
def test_instance_norm_treats_each_sample_alone(device, dtype, channels):
    batch = torch.tensor([5] * 3000 + [0] * 40 + [2] * 7)[torch.randperm(3047)]
    x = voxact.SparseTensor(torch.zeros(3047, 1), torch.stack([batch, torch.arange(3047)], dim=1))

    def ours(features, weight, bias):
        return voxact.functional.instance_norm(x.with_features(features), weight, bias).features

    def reference(features, weight, bias):
        out = torch.zeros_like(features)
        for number in (0, 2, 5):
            own = batch == number
            out[own] = plain.batch_norm(features[own], None, None, weight, bias, training=True)
        return out

    features = torch.randn(3047, channels) + batch[:, None]
    inputs = features, torch.randn(channels), torch.randn(channels)
    assert_matches(ours, reference, inputs, dtype, 10 if dtype.itemsize > 2 else 1)


def test_a_sample_of_one_row_becomes_the_bias(device):
    norm = voxact.nn.InstanceNorm(1)
    torch.nn.init.constant_(norm.bias, 3)
    assert values(norm(line([4], [9]))) == [3]


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("takes 3 channels, but got 2", lambda x: BatchNorm(3)(x)),
        ("takes 3 channels, but got 2", lambda x: voxact.nn.InstanceNorm(3)(x)),
        ("two different coordinate maps", lambda x: BatchNorm(2)(x, residual=random_cloud(2))),
        ("residual is float64", lambda x: BatchNorm(2)(x, residual=x.to(torch.float64))),
        (
            r"scale must be .* not \[3\]",
            lambda x: voxact.functional.instance_norm(x, torch.ones(3)),
        ),
        ("activation must be one of", lambda x: BatchNorm(2)(x, activation="gelu")),
    ],
)
def test_bad_input_is_refused(device, message, call):
    with pytest.raises(ValueError, match=message):
        call(random_cloud(2))


def test_a_refused_call_leaves_the_module_as_it_was(device):
    norm, x = BatchNorm(2), random_cloud(2)
    before = copy.deepcopy(norm.state_dict())
    with pytest.raises(ValueError, match="residual"):
        norm(x, residual=x.with_features(x.features[:, :1]))
    torch.testing.assert_close(norm.state_dict(), before)
