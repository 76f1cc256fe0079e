"""Random geometry, on coordinates of any size, against a dictionary."""

import torch
from hypothesis import given
from hypothesis import strategies as st

import voxact
from benchmarks.accuracy import paths_for


@st.composite
def layers(draw):
    dimension = draw(st.integers(1, 6))
    per_axis = lambda most: draw(st.tuples(*[st.integers(1, most)] * dimension))  # noqa: E731
    shape = voxact.KernelShape(
        per_axis(4 if dimension < 4 else 2), stride=per_axis(3), dilation=per_axis(2)
    )
    origin = draw(st.sampled_from([0, 2**24 + 1, 2**31 - 3, -(2**31) + 4]))
    point = st.tuples(st.sampled_from([0, 5]), *[st.integers(origin - 2, origin + 2)] * dimension)
    return dimension, shape, draw(st.lists(point, max_size=40)), draw(st.integers(1, 9))


def each_axis(value, dimension):
    return (value,) * dimension if isinstance(value, int) else value


@given(layers())
def test_any_layer_gives_exact_sums_in_first_appearance_order(device, layer):
    dimension, shape, points, channels = layer
    offsets = shape.list_offsets(dimension)
    stride, dilation = each_axis(shape.stride, dimension), each_axis(shape.dilation, dimension)
    features = torch.randint(-8, 9, (len(points), channels)).float()
    weight = torch.randint(-8, 9, (len(offsets), channels, 3)).float()

    first = {}
    for row, point in enumerate(points):
        first.setdefault(point, row)
    outputs = list(
        dict.fromkeys(
            (b, *(c // s * s for c, s in zip(cell, stride, strict=True))) for b, *cell in first
        )
    )
    expected = torch.zeros(len(outputs), 3, device="cpu")
    products = torch.einsum("ni,kio->nko", features.cpu(), weight.cpu())
    for row, (b, *cell) in enumerate(outputs):
        for index, offset in enumerate(offsets):
            source = (b, *(c + o * d for c, o, d in zip(cell, offset, dilation, strict=True)))
            if source in first:
                expected[row] += products[first[source], index]

    x = voxact.SparseTensor(
        features, torch.tensor(points, dtype=torch.int64).view(-1, 1 + dimension)
    )
    for path in paths_for(device, torch.float32):
        with voxact.options(path=path, verification="full"):
            y = voxact.functional.conv(x, weight, shape)
        assert list(map(tuple, y.coordinates().tolist())) == outputs
        assert torch.equal(y.features.cpu(), expected)
