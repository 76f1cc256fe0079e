"""Random padding, bounds, repeats and sizes, against dense matrices."""

import itertools

import dense_reference as dense
import torch
from hypothesis import given
from hypothesis import strategies as st

import voxact
from voxact import KernelShape, SparseTensor, functional
from voxact._dialect import all_rows

GRID = 12  # Every stride below divides it.


@st.composite
def layers(draw, sizes):
    """A shape with a value for each axis, and sites that may repeat or lie outside its bounds."""
    dimension = draw(st.sampled_from(sorted(sizes)))

    def per_axis(values):
        return draw(st.tuples(*[values] * dimension))

    transposed = draw(st.booleans())
    stride = per_axis(st.integers(1, draw(st.sampled_from([1, 4]))))
    options = {
        "size": per_axis(st.integers(*sizes[dimension])),
        "stride": stride,
        "dilation": per_axis(st.integers(1, 3)),
        "padding": per_axis(st.integers(0, 4)),
        "bounds": per_axis(st.integers(1, 9)) if draw(st.booleans()) else (),
        "samples": draw(st.integers(0, 2)),
        "region": draw(st.sampled_from(["window", "cube"])),
        "transposed": transposed,
        "generative": draw(st.booleans()) or (transposed and max(stride) > 1),
    }
    cell = st.integers(-1, 8 // dimension).map(lambda x: x * GRID)
    site = st.tuples(st.sampled_from([0, 0, 1, -1]), *[cell] * dimension)
    sites = draw(st.lists(site, min_size=draw(st.sampled_from([10, 10, 0])), max_size=14))
    return dimension, options, sites + sites[: draw(st.integers(0, 3))]


def expected_layer(sites, size, stride, dilation, padding, bounds, samples, **kind):
    """The output's sites, and 1 at [offset, output row, input row] for each pair."""
    transposed = kind["transposed"]
    grid = [GRID // s if transposed else GRID * s for s in stride]
    unit = [-g if transposed else GRID for g in grid]
    window = kind["region"] == "window"
    deltas = [
        [(o * d - p) * u for o, d, p, u in zip(offset, dilation, padding, unit, strict=True)]
        for offset in (itertools.product(*map(range, size)) if window else dense.offsets_of(size))
    ]

    def cell(site):
        return site[0], *(x // g * g for x, g in zip(site[1:], grid, strict=True))

    def inside(site):
        within = all(0 <= x < n * g for x, n, g in zip(site[1:], bounds, grid, strict=False))
        return within and (not samples or 0 <= site[0] < samples)

    def column(values):
        return torch.tensor(list(values), dtype=torch.float64)

    keeps_rows = not kind["generative"] and max(stride) == 1
    reached = (dense.moved(site, delta, -1) for site in sites for delta in deltas)
    made = (x for x in reached if cell(x) == x) if kind["generative"] else map(cell, sites)
    outputs = sites if keeps_rows else dense.distinct(filter(inside, made))
    matrices = dense.adjacency(sites, outputs, deltas)
    matrices *= column(sites.index(site) == row for row, site in enumerate(sites))
    if keeps_rows:
        kept = column(map(inside, sites))
        matrices *= kept * kept[:, None]
        matrices[column(not any(delta) for delta in deltas).bool()] = torch.eye(len(sites)).double()
    return outputs, matrices


def assert_like_dense(layer, sparse_layer, dense_layer):
    """Both take the features and the weight. Whole numbers make maxima tie."""
    dimension, options, sites = layer
    outputs, matrices = expected_layer(sites, **options)
    features, weight = (
        torch.randint(-3, 4, shape).double().requires_grad_()
        for shape in ((len(sites), 2), (len(matrices), 2, 3))
    )
    coordinates = torch.tensor(sites, dtype=torch.int32).view(-1, 1 + dimension)
    x = SparseTensor(features, all_rows(voxact.insert_coordinates(coordinates, stride=GRID)))
    expected = dense_layer(matrices, features, weight)
    upstream = torch.randn_like(expected)
    with voxact.options(verification="full"):
        y = sparse_layer(x, weight, KernelShape(**options))
        assert list(map(tuple, y.coordinates().tolist())) == outputs
        torch.testing.assert_close(y.features, expected)
        found, wanted = (
            torch.autograd.grad(z, (features, weight), upstream, materialize_grads=True)
            for z in (y.features, expected)
        )
    torch.testing.assert_close(found, wanted)


@given(layers({1: (1, 5), 2: (1, 4), 3: (1, 3), 4: (1, 2)}))
def test_any_convolution_and_its_gradients(device, layer):
    assert_like_dense(layer, functional.conv, lambda *operands: dense.convolve(*operands, 1))


@given(layers({1: (50, 200), 2: (2, 14)}), st.sampled_from(["sum", "mean", "max"]))
def test_any_pool_and_its_gradient(device, layer, reduction):
    assert_like_dense(
        layer,
        lambda x, _, shape: functional.pool(x, shape, reduction),
        lambda matrices, features, _: dense.pool(matrices.sum(0), features, reduction),
    )
