"""Exported unions, pruning, rankings, coordinates as features and reductions across rows."""

import math

import pytest
import torch
from export_helpers import Of, assert_round_trip, assert_same, cells, points, shaken
from row_helpers import as_a_codec, as_a_detector, centred, layers, named, prune, response_norm

import voxact
import voxact.minkowski as ME
import voxact.sparseconvnet as scn
import voxact.spconv.pytorch as spconv
from voxact import functional, nn
from voxact.spconv.pytorch.functional import sparse_add

pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.filterwarnings("ignore:this model runs without a CUDA graph"),
]


def native(count, samples):
    return voxact.SparseTensor(*cells(count, samples=samples, low=-4))


def minkowski(count, samples):
    return ME.SparseTensor(*cells(count, samples=samples, low=-4))


def field(count, samples):
    return ME.TensorField(*points(count, samples=samples, low=-4))


def indexed(count, samples):
    x = voxact.SparseTensor(*cells(count, samples=samples))
    return spconv.SparseConvTensor(x.features, x.coordinates(), [12] * 3, samples)


def assert_serves_other_clouds(model, make):
    """For models whose own Python cannot take an empty cloud."""
    compiled = voxact.compile(model, make(300, 2))
    for count, samples in ((60, 1), (900, 4)):
        x = make(count, samples)
        with torch.no_grad():
            assert_same(compiled(x), model(x))


def written(tensor, index, value):
    tensor = tensor.clone()
    tensor[index] = value
    return tensor


@named(
    {
        "add": lambda m, x: m.conv(x + m.grow(m.down(x))),
        "subtract, multiply": lambda m, x: ((y := m.grow(m.down(x))) - x, x * y),
        "three strides": lambda m, x: ME.MinkowskiUnion()(m.down(x), x, m.down(m.down(x))),
        "prune": lambda m, x: m.down(m.conv(prune(x, m.conv(x).F[:, 0] > 0))),
        "prune twice": lambda m, x: prune(y := prune(x, x.F[:, 0] < 1), (y.F > 0).any(1)) + x,
        "prune and return": lambda m, x: m.up(prune(y := m.down(x), y.F[:, :1].squeeze() >= 0)),
        "by hand": lambda m, x: m.conv(ME.SparseTensor(x.F[k := x.F[:, 1] > 0], x.C[k])),
        "samples left": lambda m, x: (m.pool(x), m.pool(m.norm(prune(x, x.C[:, 0] != 1)))),
        "onto pruned": lambda m, x: m.conv(x, prune(x, x.F[:, 0] > 0)),
        "onto coordinates": lambda m, x: m.conv(x, x.C[x.F[:, 0] > 0]),
        "pool onto": lambda m, x: ME.MinkowskiMaxPooling(3, dimension=3)(x, m.grow(m.down(x))),
        "interpolate": lambda m, x: m.down(x).features_at_coordinates(x.C.float()),
        "interpolate between": lambda m, x: (
            x
            + x.features_at_coordinates(x.C + torch.tensor([0, 0.5, 0.25, -1], dtype=torch.float64))
        ),
        "coarser by hand": lambda m, x: m.norm(
            ME.SparseTensor(x.F, torch.cat([x.C[:, :1] * 2, x.C[:, 1:] // 3], 1))
        ),
        "end to end": lambda m, x: m.conv(
            ME.SparseTensor(
                torch.cat([x.F, (y := m.down(x)).F, -x.F]),
                torch.cat([x.C, y.C, x.C + x.C.new_tensor([0, 1, 0, 0])]),
                quantization_mode=ME.SparseTensorQuantizationMode.UNWEIGHTED_SUM,
            )
        ),
        "by batch index": lambda m, x: x.F - m.pool(x).F[x.C[:, 0].long()],
        "one sample": lambda m, x: x.coordinates_and_features_at(1),
        "moved in place": lambda m, x: m.conv(
            ME.SparseTensor(x.F, written(x.C, (slice(None), 3), 0))
        ),
    }
)
def test_minkowski_rows(function):
    assert_round_trip(shaken(Of(function, **layers())), minkowski)


@named(
    {
        "union": lambda m, x: m.conv(functional.union([x, m.down(x), x])),
        "prune": lambda m, x: m.down(functional.prune(x, x.features.sum(1) > 0)),
    }
)
def test_native_rows(function):
    modules = {"conv": nn.Conv(3, 3), "down": nn.Conv(3, 3, 2, stride=2)}
    assert_round_trip(shaken(Of(function, **modules)), native)


def by_masks(x):
    best, keep = [], torch.zeros(len(x.features), dtype=torch.bool)
    for sample in range(x.batch_size):
        own = x.features[mask := x.indices[:, 0] == sample]
        best.append((own[ids := own[:, 0].topk(9).indices], x.indices[mask][ids, 1:]))
        keep[mask.nonzero()[:, 0][ids]] = True
        keep[mask] |= own[:, 1] > own[:, 1].mean()
    return best, x.select_by_index(keep)


@named(
    {
        "the larger comes first": lambda m, x: m.subm(sparse_add(x, m.spread(x))),
        "neither holds all": lambda m, x: sparse_add(m.shift(x), x, m.subm(x)),
        "same rows": lambda m, x: m.subm(sparse_add(x, m.subm(x))),
        "pruned input": lambda m, x: m.subm(x.select_by_index(x.features[:, 0] > 0)),
        "pruned level": lambda m, x: m.subm(
            (y := m.down(x)).select_by_index(y.features[:, 0] > y.features[:, 1])
        ),
        "samples by their masks": lambda m, x: by_masks(m.down(x)),
        "indices": lambda m, x: (y := m.down(x)).features * y.indices[:, [3, 2, 1]],
    }
)
def test_spconv_rows(function):
    modules = {
        "subm": spconv.SubMConv3d(3, 3, 3),
        "spread": spconv.SparseConv3d(3, 3, 3, padding=1),
        "shift": spconv.SparseConv3d(3, 3, (1, 1, 3), padding=(0, 0, 2), dilation=(1, 1, 2)),
        "down": spconv.SparseConv3d(3, 3, 2, 2),
    }
    assert_serves_other_clouds(shaken(Of(function, **modules)), indexed)


def test_sparseconvnet_sparsifies_and_adds_coordinates():
    def make(count, samples):
        features, coordinates = cells(count, samples=samples)
        return [coordinates.roll(-1, 1), features]

    down, conv = (
        scn.Convolution(3, 3, 3, 2, 2, False),
        scn.SubmanifoldConvolution(3, 6, 3, 3, False),
    )
    model = scn.Sequential(scn.InputLayer(3, 12), down, scn.AddCoords(), scn.SparsifyFCS(3), conv)
    assert_serves_other_clouds(shaken(Of(lambda m, x: m.a(x).features, a=model)), make)


def masks(f, c):
    a, b = f[:, 0] > 0, f[:, 1] <= f[:, 2]
    both = [a & b, a | b, a ^ b, ~a, a + b, a * b, torch.logical_and(f[:, 0], b), c[:, 1] == 2]
    return torch.stack(both, 1), (f > 0).sum(1), (f < 1).all(1), f.bool(), f.sqrt().isnan()


@named(
    {
        "masks": masks,
        "where": lambda f, c: (
            torch.where(f > 0, f, 0.25 * f),
            torch.where(f[:, :1] < 0, 1.0, f),
            f.masked_fill(f != f.amax(1, keepdim=True), -math.inf),
            f * (f > torch.tensor([0.0, 1, -1])),
        ),
        "roundings": lambda f, c: (f.round(), f.floor(), f.ceil(), (3 * f).long(), f.sign()),
        "winners": lambda f, c: (f.argmax(1), f.round().argmin(1), f.amin(1), f.min(1).values),
        "coordinates": lambda f, c: (
            c[:, 1:] * 0.5,
            torch.cat([f, c[:, 1:].double()], 1),
            c[:, 1:] // 3,
            c % 3,
            torch.div(c, 2, rounding_mode="trunc"),
            c,
        ),
        "picks": lambda f, c: (
            f[keep := f[:, 0] > 0],
            torch.cat([f[keep], f[keep, 3:]], 1),
            c[keep, 1:],
            f[keep.nonzero().squeeze(1)] * f.index_select(0, torch.where(keep)[0]),
            f[:, 2].masked_select(keep),
        ),
        "writes": lambda f, c: (
            written(f, keep := f[:, 0] > 0, 7),
            written(f, keep, f[keep].exp()),
            written(f, keep, torch.tensor([1.0, 2, 3], dtype=f.dtype)),
            written(f, (keep, 1), -1),
            written(f, f < 0, 0),
        ),
        "broadcast": lambda f, c: (f - f.mean(0), f * f.norm(dim=0, keepdim=True), f + f.sum()),
    }
)
@pytest.mark.parametrize("make", [minkowski, field])
def test_plain_tensors(function, make):
    assert_serves_other_clouds(Of(lambda _, x: function(x.F, x.C)), make)


@named(
    {
        "by channel": lambda m, f: (
            f.sum(0),
            f.mean(0, keepdim=True),
            f.amax(0),
            f.min(0).values,
            f.var(0),
            f.norm(1, dim=0),
            f.logsumexp(0),
            *torch.std_mean(f, 0, correction=0),
        ),
        "of all": lambda m, f: (f.sum(), f.max(), f.std(), f.norm(), (f > 0).sum(), (f > 9).any()),
        "back": lambda m, f: (
            (f - f.mean(0)) / (f.std(0) + 1e-5),
            (f - f.min()) / (f.max() - f.min()),
            f.softmax(0),
            f.clamp(-f.std(0), f.std()) * f.count_nonzero(),
            f[:, 0].log_softmax(0),
            response_norm(f),
            f[f[:, 0] > f[:, 0].mean()],
        ),
        "through layers": lambda m, f: (
            f * m.linear(f.mean(0)).sigmoid(),
            m.linear(f.amax(0, keepdim=True)).softmax(1)[0, 1:],
            torch.cat([f.mean(0), f.amax(0)]).max(),
            torch.cat([f, f.mean(0, keepdim=True).expand(f.shape[0], -1)], 1),
            torch.cat([f, f.amax(0).repeat(len(f), 1)], 1),
        ),
        "rankings": lambda m, f: (
            f[f[:, 0].topk(10).indices],
            f[:, 1].topk(len(f) // 3, largest=False).values,
            f[f[:, 2].argsort(descending=True)[: int(len(f) * 0.3)]],
            f[:, 0].sort().values,
            f[f[:, 0] >= f[:, 0].topk(12).values[-1]],
            f.gather(0, f[:, :1].topk(5, dim=0).indices.expand(-1, 3)),
            f[f[:, 0] >= f[:, 0].kthvalue(20).values],
            torch.zeros(len(f), dtype=torch.bool).scatter_(0, f[:, 0].topk(5).indices, True),
        ),
    }
)
def test_across_rows(function):
    model = Of(lambda m, x: function(m, x.features), linear=torch.nn.Linear(3, 3))
    assert_serves_other_clouds(model, native)


def collated(x):
    parts = zip(*x.decomposed_coordinates_and_features, strict=True)
    kept = [(c[keep := f[:, 0] > 0] / 2, f[keep]) for c, f in parts]
    return ME.SparseTensor(*ME.utils.batch_sparse_collate(kept, device=x.device)[::-1])


def filled_in_turn(x):
    out = torch.empty_like(x.F)
    for rows, f in zip(x.decomposition_permutations, x.decomposed_features, strict=True):
        out[rows] = f.softmax(0)
    return out


@named(
    {
        "detector": lambda m, x: m.conv(as_a_detector(x, m.conv(x).F[:, :1])),
        "detector that keeps the example": lambda m, x: as_a_detector(x, x.F[:, :1], 190),
        "codec": lambda m, x: as_a_codec(
            m.grow(m.down(x)), [len(c) for c in x.decomposed_coordinates], 0.7
        ),
        "codec with stated counts": lambda m, x: as_a_codec(x, [30, 50, 20]),
        "codec for one sample": lambda m, x: as_a_codec(x, [30]),
        "thresholds": lambda m, x: [
            f[f[:, 0] <= f[:, 0].topk(7, largest=False).values[-1]] for f in x.decomposed_features
        ],
        "collated": lambda m, x: m.conv(collated(x)),
        "in place": lambda m, x: (centred(x), filled_in_turn(x)),
        "lists": lambda m, x: (
            [x.C[rows][:, 1:] * 0.5 for rows in x.decomposition_permutations],
            x.decomposed_coordinates,
            [f[f[:, 0] > 0] for f in x.decomposed_features],
            [f[f[:, 0].topk(max(1, len(f) // 4)).indices] for f in x.decomposed_features],
            [f.amax(0) for f in x.decomposed_features],
        ),
        "joined": lambda m, x: (
            torch.stack([f.mean(0) for f in x.decomposed_features]),
            torch.cat([f - f.mean(0) for f in x.decomposed_features]),
            x.F[torch.cat([p[x.F[p][:, 0].topk(5).indices] for p in x.decomposition_permutations])],
        ),
    }
)
def test_each_sample(function):
    assert_serves_other_clouds(shaken(Of(function, **layers())), minkowski)


def test_samples_on_the_same_sites_may_be_added_to_other_rows():
    x = indexed(100, 1)
    indices = x.indices.repeat_interleave(2, 0)
    indices[1::2, 0] = 1
    x = spconv.SparseConvTensor(x.features.repeat(2, 1), indices, [12] * 3, 2)
    model = Of(lambda m, x: sparse_add(x, m.a(x)), a=spconv.SparseConv3d(3, 3, 3, padding=1))
    assert_same(voxact.compile(model, x)(x), model(x))


def test_a_list_has_an_entry_for_each_sample_of_the_stated_batch():
    model = Of(lambda _, x: [x.features[x.indices[:, 0] == b] for b in range(x.batch_size)])
    compiled, x = voxact.compile(model, indexed(300, 2)), indexed(100, 3)
    x.batch_size = 5
    assert_same(compiled(x), model(x))


def test_a_sample_may_have_nothing_above_a_threshold_in_the_example():
    def forward(_, x):
        found = [f[f[:, 0] > 4] for f in x.decomposed_features]
        best = [f[f[:, 1].topk(int(min(len(f), 5))).indices].exp() for f in found]
        return best, torch.cat(found), torch.stack([f.sum(0) for f in found])

    features, coordinates = cells(300, samples=3)
    features[(coordinates[:, 0] == 1) & (torch.arange(300) > 100), 0] += 4
    model = Of(forward)
    compiled = voxact.compile(model, ME.SparseTensor(features, coordinates))
    x = minkowski(500, 4) * 4
    assert_same(compiled(x), model(x))


def test_ties_fall_to_the_lower_row():
    model = Of(lambda _, x: x.features[x.features[:, 0].round().topk(30).indices])
    x = native(500, 2)
    order = x.features[:, 0].round().argsort(descending=True, stable=True)
    assert voxact.compile(model, native(300, 2))(x).equal(x.features[order[:30]])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_scores_that_rounding_reorders_do_not_fail_the_check(dtype):
    def forward(m, x):
        y = m.norm(m.conv(x))
        kept = as_a_detector(y, y.F[:, :1], 300)
        return m.conv(prune(kept, kept.F[:, 1] > 0.1)), y.F[y.F[:, 2].topk(200).indices]

    modules = {"conv": layers()["conv"], "norm": ME.MinkowskiBatchNorm(3)}
    model = shaken(Of(forward, **modules)).to(dtype)
    x = ME.SparseTensor(*cells(2000, dtype=dtype))
    found, expected = voxact.compile(model, x)(x), model(x)
    assert found[1].shape == expected[1].shape
    assert abs(len(found[0]) - len(expected[0])) < 0.05 * len(expected[0])
    torch.testing.assert_close(found[1][:, 2], expected[1][:, 2], rtol=0.05, atol=0.05)


def test_a_file_that_decides_by_other_values_fails_the_check(monkeypatch):
    from voxact._tape import RULES

    monkeypatch.setitem(RULES["aten"], "tanh", RULES["aten"]["sin"])
    model = Of(lambda _, x: functional.prune(x, x.features.tanh()[:, 0] > 0.9))
    with pytest.raises(RuntimeError, match="decides by other values"):
        voxact.compile(model, native(300, 2))


@pytest.mark.parametrize("exported_in", [torch.float16, torch.float32])
def test_coordinates_and_sums_keep_their_digits_in_float16(exported_in, tmp_path):
    def forward(m, x):
        y = m.conv(x)
        return y.C[:, 1:] * 0.01, y.C[:, 1:] + 2**25, (100 * y.F).norm(dim=0)

    features, coordinates = cells(2000, low=70001, dtype=exported_in)
    model = Of(forward, conv=layers()["conv"]).to(exported_in)
    voxact.export(model, x := ME.SparseTensor(features, coordinates), tmp_path / "model")
    found, expected = voxact.load(tmp_path / "model", dtype=torch.float16)(x), model(x)
    torch.testing.assert_close(found[:2], expected[:2])
    torch.testing.assert_close(found[2].float(), expected[2].float(), rtol=5e-3, atol=0)


def first_sample_only(x):
    keep, rows = torch.zeros(len(x), dtype=torch.bool), x.decomposition_permutations[0]
    keep[rows[x.F[rows][:, 0].topk(9).indices]] = True
    return prune(x, keep)


@pytest.mark.parametrize(
    ("message", "function"),
    [
        ("by their order alone", lambda x: x.F[x.F[:, 0] > 0].sum(1) + x.F[x.F[:, 0] > 0].sum(1)),
        ("single elements", lambda x: x.F[x.F > 0]),
        ("several channels", lambda x: x.F.topk(3, dim=0).values),
        ("for more than indexing", lambda x: x.F[:, 0].topk(3).indices * 2),
        ("keeps every row", lambda x: x.F[x.F[:, 0].argsort()[:5000]]),
        ("bits of integers", lambda x: x.C & 1),
        ("one sample's summary", lambda x: x.F - x.decomposed_features[0].mean(0)),
        ("does not give the model's results", first_sample_only),
    ],
)
def test_what_has_no_graph_is_refused(message, function):
    with pytest.raises((ValueError, RuntimeError), match=message):
        voxact.compile(Of(lambda _, x: function(x)), minkowski(300, 2))
