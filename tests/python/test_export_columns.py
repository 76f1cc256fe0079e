"""Writes to columns, and views of features that have more axes or their rows elsewhere."""

import math

import pytest
import torch
import torch.nn.functional as F
from export_helpers import Of, assert_same, cells, shaken

import voxact
import voxact.minkowski as ME
from voxact import nn

pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.filterwarnings("ignore:this model runs without a CUDA graph"),
]


def vector(count):
    return torch.linspace(-1, 2, count, dtype=torch.float64)


def numbers(f):
    f[:, 0] = -1e4
    f[:, 1].fill_(3)
    f[..., 4:].zero_()
    return f


def listed(f):
    f[:, [0, 5]] = vector(2)
    f[:, [3, 1]] = f[:, 1:3].exp()
    f[:, [2]] += 1
    f[:, vector(6) > 1.5] = 7
    return f.index_fill(1, torch.tensor([1]), 0.5) + f


def sliced(f):
    f[:, 1:4] = vector(3)
    f[:, ::2] = f[:, 5:]
    f[:, 3:] *= 2
    return f


def built(f):
    y = f.new_zeros(len(f), 4)
    y[:, 0], y[:, 2:] = f.sum(1), f[:, :2].sigmoid()
    z = torch.empty((f.shape[0], 2), dtype=f.dtype)
    z[:, 0], z[:, 1] = 1, f[:, 3]
    return torch.cat([y, z, torch.full([len(f), 9], 0.1), vector(2).repeat(f.size(0), 1)], 1)


def masked(f):
    f[:, 0] = -math.inf
    return f, f.softmax(1)


ON_FEATURES = {
    **{function.__name__: function for function in (numbers, listed, sliced, built, masked)},
    "constant columns": lambda f: torch.cat(
        [f, vector(2).expand(len(f), 2), f.new_ones(len(f), 1)], 1
    ),
    "transposed": lambda f: (
        (f.t().contiguous() * vector(6)[:, None]).softmax(0).t() + f.t().sum(0)[:, None]
    ),
    "a product from the left": lambda f: (vector(12).view(2, 6) @ f.t()).relu(),
    "heads": lambda f: (f.view(-1, 2, 3).softmax(1) * f[:, :2, None] + vector(3)).flatten(1),
    "sums of groups": lambda f: (
        f.view(-1, 2, 3).mean(1) + f.view(-1, 3, 2).amax(2) + f.view(-1, 3, 2).norm(dim=2)
    ),
    "a shuffle": lambda f: f.view(-1, 2, 3).transpose(1, 2).reshape(-1, 6).flip(1).roll(2, 1),
    "stacked": lambda f: (
        torch.stack([f, -f], -1),
        torch.stack([f, f.exp()]),
        f[:, :2].repeat(1, 2),
    ),
    "padded": lambda f: torch.cat(
        [F.pad(f, (1, 2), value=3), F.pad(f[:, None], (2, 1), "reflect")[:, 0]], 1
    ),
    "norms of views": lambda f: (
        F.layer_norm(f.view(-1, 2, 3), [3], vector(3)).view(-1, 6)
        + F.group_norm(f[:, :, None], 2, vector(6)).squeeze()
    ),
    "a linear layer on groups": lambda f: F.linear(
        f.view(-1, 2, 3), vector(12).view(4, 3), vector(4)
    ).amax(1),
    "more functions": lambda f: (
        f.abs().log2() + f.abs().log10() + f.exp2() + F.logsigmoid(f) + f.tan(),
        F.glu(f),
    ),
    "more reductions": lambda f: (
        f.var(1) + f.std(1, correction=0) + f.logsumexp(1) + f.norm(1, 1) + f.norm(math.inf, 1)
    ),
    "root mean square": lambda f: F.rms_norm(f, [6], vector(6)) + F.normalize(f, 3),
    "labels": lambda f: (*f.max(1), *f.min(1, keepdim=True)),
    "products of each row": lambda f: (
        f.view(-1, 2, 3) @ f.view(-1, 3, 2),
        vector(4).view(2, 2).expand(len(f), 2, 2).bmm(f.view(-1, 2, 3)),
        torch.einsum("nc,cd->nd", f, vector(12).view(6, 2))
        + torch.einsum("nc,nc->n", f, f)[:, None],
    ),
    "three operands": lambda f: (
        f.addcmul(f[:, :1], vector(6), value=2)
        + f.addcdiv(f, f.exp()).lerp(-f, 0.3)
        + f.clamp(f[:, :1])
    ),
    "small arguments": lambda f: f.abs().log1p() + f.expm1() + 2**f,
    "similarity": lambda f: F.cosine_similarity(f, vector(6)[None]),
    "bounds for each channel": lambda f: f.clamp(min=vector(6) - 1).minimum(vector(6)) @ vector(6),
}


@pytest.mark.parametrize("name", ON_FEATURES)
def test_columns(name):
    model = Of(lambda m, x: ON_FEATURES[name](m.conv(x).features), conv=nn.Conv(3, 6))
    compiled = voxact.compile(model, voxact.SparseTensor(*cells(40)))
    for count in (6, 90):
        x = voxact.SparseTensor(*cells(count))
        with torch.no_grad():
            assert_same(compiled(x), model(x))


def conv_norm(*args, **kwargs):
    conv = torch.nn.Conv1d(*args, **kwargs)
    return torch.nn.Sequential(conv, torch.nn.BatchNorm1d(conv.out_channels), torch.nn.PReLU())


ONE_DIMENSIONAL = {
    "across channels": (lambda k, f: k(f.unsqueeze(1)).squeeze(1), (1, 1, 3, 1, 1)),
    "transposed twice": (
        lambda k, f: k(f.unsqueeze(-1).transpose(-1, -2)).transpose(-1, -2).squeeze(-1),
        (1, 1, 5, 1, 2),
    ),
    "with a stride": (lambda k, f: k(f.view(-1, 2, 3)).flatten(1), (2, 4, 2, 2, 1, 1, 2)),
    "circular": (lambda k, f: k(f[:, None])[:, 0], (1, 1, 3, 1, 1, 1, 1, True, "circular")),
    "a trailing axis": (lambda k, f: k(f[..., None])[..., 0], (6, 4, 1)),
    "rows as the length": (lambda k, f: k(f.t()[None]).squeeze(0).t(), (6, 4, 1)),
}


@pytest.mark.parametrize("samples", [0, 1, 4], ids=["of rows", "of one sample", "of samples"])
@pytest.mark.parametrize("name", ONE_DIMENSIONAL)
def test_one_dimensional_layers(name, samples):
    function, sizes = ONE_DIMENSIONAL[name]
    pool = ME.MinkowskiGlobalAvgPooling() if samples else torch.nn.Identity()
    model = shaken(Of(lambda m, x: function(m.k, m.pool(x).F), k=conv_norm(*sizes), pool=pool))
    compiled = voxact.compile(model, ME.SparseTensor(*cells(40, 6, samples or 2)))
    x = ME.SparseTensor(*cells(90, 6, 3))
    assert_same(compiled(x), model(x).detach())


@pytest.mark.parametrize(
    ("message", "function"),
    [
        ("computes across rows", lambda f: F.conv1d(f.t()[None], vector(9).view(1, 3, 3))),
        ("computes across rows", lambda f: f.flip(0)),
        ("rows against channels", lambda f: f[:, :1] * f[:, 0]),
        ("picks rows by their number", lambda f: (f[1:].zero_(), f)[1]),
        ("not written", lambda f: f.new_empty(len(f), 2) * f[:, :2]),
        ("row count as a number", lambda f: f * f.new_ones(2 * len(f)).sum()),
    ],
)
def test_what_would_reach_other_rows_is_refused(message, function):
    with pytest.raises(ValueError, match=message):
        voxact.compile(Of(lambda _, x: function(x.features)), voxact.SparseTensor(*cells(40)))
