"""Local and global pooling, and broadcast."""

import pytest
import torch
from helpers import (
    DTYPES,
    K2S2,
    K3,
    assert_matches,
    gathered,
    line,
    random_cloud,
    summed,
    values,
    windows,
)

import voxact
from voxact import KernelShape, SparseTensor
from voxact import functional as F


def untied(rows, channels):
    """Each column holds distinct numbers that 16 bits hold exactly."""
    assert rows <= 250
    return (torch.rand(rows, channels).argsort(0) - 120.0) / 16


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("reduction", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    ("shape", "channels"),
    [(K3, 16), (K2S2, 3), (KernelShape(3, stride=2, transposed=True), 11)],
    ids=["size3", "halving", "transposed"],
)
def test_local_pooling_matches_a_gather(device, dtype, reduction, shape, channels):
    x = random_cloud(1, points=240, extent=7)
    x = summed(x, K2S2) if shape.transposed else x
    table = windows(x, shape, x.coordinate_map.after(shape))

    def reference(features):
        if reduction == "max":
            return gathered(features, table, -torch.inf).amax(0)
        total = gathered(features, table).sum(0)
        return total if reduction == "sum" else total / (table >= 0).sum(0)[:, None]

    def ours(features):
        return F.pool(x.with_features(features), shape, reduction).features

    assert_matches(ours, reference, [untied(len(x), channels)], dtype)


@pytest.mark.parametrize("reduction", ["sum", "mean", "max"])
def test_an_empty_window_gives_zero_and_no_gradient(device, reduction):
    x = line([1, 2], [-3, -5])
    x.features.requires_grad_()
    y = F.pool(x, KernelShape(1, stride=2), reduction)
    y.features.sum().backward()
    assert (values(y), x.features.grad.flatten().tolist()) == ([0, -5], [0, 1])


def test_a_maximum_keeps_nan_and_minus_infinity_and_has_one_winner(device):
    x = line(range(6), [1, torch.nan, -torch.inf, -torch.inf, 7, 7])
    x.features.requires_grad_()
    y = voxact.nn.Pool("max")(x)
    y.features.sum().backward()
    assert str(values(y)) == "[nan, -inf, 7.0]"
    assert x.features.grad.flatten().tolist() == [0, 1, 1, 0, 1, 0]


def test_the_transpose_returns_to_the_finer_rows(device):
    x = line([0, 1, 3], [1, 10, 100])
    y = voxact.nn.PoolTranspose("sum")(voxact.nn.Pool("mean")(x))
    assert (y.coordinate_map, values(y)) == (x.coordinate_map, [5.5, 5.5, 100])


def test_a_mean_does_not_overflow_float16(device):
    x = line([0, 1], [60_000, 60_000]).to(torch.float16)
    assert values(F.pool(x, K2S2, "mean")) == values(F.global_pool(x)) == [60_000]


def samples_of(sizes):
    """Sample b has sizes[b] rows, and the samples are interleaved."""
    batch = torch.tensor(list(sizes)).repeat_interleave(torch.tensor(list(sizes.values())))
    batch = batch[torch.randperm(len(batch))]
    coordinates = torch.stack([batch, torch.arange(len(batch))], dim=1)
    return batch, SparseTensor(torch.zeros(len(batch), 1), coordinates)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("reduction", ["sum", "mean", "max"])
def test_global_pooling_of_short_and_very_long_samples(device, dtype, reduction):
    sizes = {-(2**31): 3, -1: 64, 0: 1, 2: 70_001, 7: 2049, 2**31 - 1: 33}
    batch, x = samples_of(sizes)
    features = torch.randn(len(x), 9) / 8 + 0.25
    for number in sizes:
        rows = torch.nonzero(batch == number)[:, 0]
        features[rows[torch.randint(len(rows), (9,))], torch.arange(9)] = 3
    plain = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[reduction]
    assert_matches(
        lambda f: F.global_pool(x.with_features(f), reduction).features,
        lambda f: torch.stack([plain(f[batch == number], 0) for number in sizes]),
        [features],
        dtype,
    )
    assert F.global_pool(x).coordinates().tolist() == [[number, 0] for number in sizes]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_broadcast_gives_each_row_its_own_samples_values(device, dtype):
    batch, x = samples_of({0: 5, 1: 3000, 2: 70})
    summary = F.global_pool(x)
    assert_matches(
        lambda f: F.broadcast(summary.with_features(f), x.coordinate_map).features,
        lambda f: f[batch],
        [torch.randn(3, 8)],
        dtype,
    )


def test_broadcast_names_a_sample_that_the_summary_lacks(device):
    summary = F.global_pool(samples_of({0: 2, 2: 2})[1])
    with pytest.raises(ValueError, match="no row for sample 1"):
        F.broadcast(summary, samples_of({0: 1, 1: 1})[1].coordinate_map)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("must be one of 'sum', 'mean', 'max'", lambda x: F.pool(x, K3, "first")),
        ("must be one of", lambda x: voxact.nn.GlobalPool("median")),
        ("not int64", lambda x: F.pool(x.to(torch.int64), K3, "sum")),
        ("not int32", lambda x: F.global_pool(x.to(torch.int32))),
    ],
)
def test_bad_input_is_refused(device, message, call):
    with pytest.raises(ValueError, match=message):
        call(random_cloud(2))
