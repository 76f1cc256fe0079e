"""Convolutions, grouped too, with their gradients on each path, against a gather in float64."""

import pytest
import torch
from helpers import (
    DTYPES,
    K2S2,
    K3,
    assert_matches,
    gathered,
    leaf,
    line,
    random_cloud,
    summed,
    windows,
    with_gradients,
)

import voxact
from benchmarks.accuracy import paths_for, relative_error
from voxact import KernelShape
from voxact.functional import conv


def check(x, shape, before, after, dtype, paths, groups=1):
    output = x.coordinate_map.after(shape)
    table = windows(x, shape, output)

    def reference(features, weight):
        rows = gathered(features, table).unflatten(2, (groups, -1))
        return torch.einsum("krgi,kigo->rgo", rows, weight.unflatten(2, (groups, -1))).flatten(1)

    def ours(features, weight):
        return conv(x.with_features(features), weight, shape, groups=groups).features

    inputs = leaf(len(x), before), leaf(len(table), before // groups, after)
    for path in paths:
        with voxact.options(path=path):
            assert_matches(ours, reference, inputs, dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("before", "after"), [(1, 1), (4, 32), (64, 64), (96, 19), (96, 96), (128, 96), (37, 136)]
)
def test_every_width(device, dtype, before, after):
    x = random_cloud(1, points=700, extent=9)
    check(x, K3, before, after, dtype, paths_for(device, dtype))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(
    "shape",
    [
        KernelShape(1),
        KernelShape(2),
        KernelShape(5),
        K2S2,
        KernelShape(3, stride=2, dilation=2),
        KernelShape(3, transposed=True),
        KernelShape(2, stride=2, transposed=True),
        KernelShape(3, stride=2, transposed=True, generative=True),
    ],
    ids=lambda s: f"{s.size}-{s.stride}-{s.transposed}",
)
def test_every_geometry(device, dtype, shape):
    x = random_cloud(1)
    x = summed(x, K2S2) if shape.transposed else x
    check(x, shape, 16, 24, dtype, paths_for(device, dtype))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("size", "before", "after", "groups"),
    [(7, 16, 16, 16), (3, 5, 5, 5), (3, 6, 12, 6), (2, 80, 40, 20), (3, 64, 96, 2), (3, 21, 30, 3)],
)
def test_groups(device, dtype, size, before, after, groups):
    x = random_cloud(1, points=200, extent=6)
    forced = paths_for(device, dtype) if groups <= 6 else []
    check(x, KernelShape(size), before, after, dtype, ["auto", "direct", *forced], groups)


def test_a_long_sum_of_pairs_is_cut_into_chunks(device):
    x = random_cloud(1, points=12_000, extent=24)
    check(x, K3, 8, 8, torch.float32, paths_for(device, torch.float32))
    check(x, K3, 8, 8, torch.float32, ["direct"], groups=8)


def test_narrow_groups_take_the_direct_path_and_the_full_level_checks_it(device):
    x = random_cloud(8)
    with voxact.options(verification="full"), voxact.trace() as records:
        y = voxact.nn.Conv(8, 8, groups=8, bias=True)(x)
        voxact.nn.Conv(8, 64, groups=2)(y).features.sum().backward()
    narrow = next(path for path in paths_for(device, torch.float32) if path != "wgmma")
    assert [record.path for record in records] == ["direct", narrow]


def test_groups_take_their_own_part_of_the_epilogue(device):
    x, residual = random_cloud(12), torch.randn(300, 12)
    for groups in (2, 4, 12):
        weight, scale, bias = torch.randn(27, 12 // groups, 12), torch.randn(12), torch.randn(12)
        added = x.with_features(residual[: len(x)])
        plain = conv(x, weight, K3, groups=groups).features
        fused = conv(
            x, weight, K3, groups=groups, scale=scale, bias=bias, residual=added, activation="relu"
        )
        torch.testing.assert_close(fused.features, (plain * scale + bias + added.features).relu())


def test_one_groups_nan_stays_out_of_the_others(device):
    x = random_cloud(8)
    x.features[:, :2] = torch.nan
    results = with_gradients(
        lambda f, w: conv(x.with_features(f), w, K3, groups=4).features,
        (x.features, torch.randn(27, 2, 8)),
        torch.float32,
    )
    assert all(result[..., 2:].isfinite().all() for result in results)


def test_the_gradient_of_a_sum_over_a_depthwise_layer(device):
    x = line([0, 1, 3], [1, 10, 100])
    both = x.features.repeat(1, 2).requires_grad_()
    y = conv(x.with_features(both), torch.ones(27, 1, 2), K3, groups=2).features
    y.sum().backward()
    assert (y[:, 0].tolist(), both.grad[:, 1].tolist()) == ([11, 11, 100], [2, 2, 1])


def test_gradients_may_have_any_strides(device):
    x, weight = random_cloud(8), torch.randn(8, 27, 8).permute(1, 2, 0).requires_grad_()
    y = conv(x.with_features(x.features.requires_grad_()), weight, K3).features
    upstream = torch.randn(16, len(x)).t()[:, ::2]
    strided, dense = (
        torch.autograd.grad(y, (x.features, weight), given, retain_graph=True)
        for given in (upstream, upstream.contiguous())
    )
    assert all(map(torch.equal, strided, dense))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_keeps_a_large_weight_gradient_finite_and_exact(device, dtype):
    x, layer = line(range(3300), [100] * 3300), voxact.nn.Conv(1, 1, 1, bias=True)
    with torch.autocast(device.type, dtype):
        y = layer(x).features
    y.backward(torch.ones_like(y))
    assert (y.dtype, layer.weight.grad.item(), layer.bias.grad.item()) == (dtype, 330_000, 3300)


@pytest.mark.gpu
def test_gradients_round_to_tf32_only_when_torch_allows_it(monkeypatch):
    with torch.device("cuda"):
        x = random_cloud(64)
        inputs = x.features, torch.randn(27, 64, 64)

        def run(dtype):
            return with_gradients(
                lambda f, w: conv(x.with_features(f), w, K3).features, inputs, dtype
            )

        expected = run(torch.float64)
        monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
        for found, right in zip(run(torch.float32), expected, strict=True):
            assert 1e-5 < relative_error(found, right) < 1e-3


@pytest.mark.parametrize(
    ("message", "call"),
    [
        (
            "3 groups do not divide the out channels",
            lambda x: conv(x, torch.ones(27, 2, 4), K3, groups=3),
        ),
        ("have 4 channels but .* take 8", lambda x: conv(x, torch.ones(27, 4, 4), K3, groups=2)),
        ("0 groups", lambda x: conv(x, torch.ones(27, 4, 4), K3, groups=0)),
        ("3 groups do not divide 4 and 6", lambda x: voxact.nn.Conv(4, 6, groups=3)),
    ],
)
def test_groups_that_do_not_fit_are_refused(message, call):
    with pytest.raises(ValueError, match=message):
        call(random_cloud(4))
