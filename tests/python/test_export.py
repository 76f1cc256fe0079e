"""Exported models give what the model gives, on clouds other than the example."""

import time
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from export_helpers import (
    Of,
    assert_round_trip,
    assert_same,
    cells,
    exported,
    points,
    shaken,
    small_u_net,
)
from helpers import DTYPES

import voxact
import voxact.minkowski as ME
import voxact.sparseconvnet as scn
from benchmarks.accuracy import TOLERANCE, relative_error
from voxact import functional, nn

Sequential = torch.nn.Sequential
pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.filterwarnings("ignore:this model runs without a CUDA graph"),
]


def sparse(count, samples):
    return voxact.SparseTensor(*cells(count, 3, samples, low=-5))


def field(count, samples):
    return voxact.PointField(*points(count, 3, samples, low=-5))


def dense_block(m, x):
    for layer in (m.a, m.b):
        x = functional.cat([x, layer(x)])
    return functional.cat([x, x])


def gate(m, x):
    weights = functional.broadcast(m.linear(functional.global_pool(x, "max")), x.coordinate_map)
    return x.with_features(x.features * weights.features.sigmoid())


NATIVE = {
    "MinkUNet": lambda: small_u_net(3),
    "kernels": lambda: Sequential(
        nn.Conv(3, 4, (3, 1, 2), dilation=2, bias=True),
        nn.Conv(4, 4, 5, groups=4),
        nn.Conv(4, 6, 3, region="cross", groups=2),
        nn.Conv(6, 2, region="custom", offsets=[(0, 0, 1), (2, -1, 0)], stride=3),
    ),
    "generative": lambda: Sequential(
        nn.Conv(3, 4, 2, stride=2), nn.ConvTranspose(4, 2, 3, stride=2, generative=True)
    ),
    "norms": lambda: Sequential(
        nn.BatchNorm(3), nn.LeakyReLU(0.2), nn.InstanceNorm(3), nn.ReLU(), nn.Linear(3, 5)
    ),
    "pooling": lambda: Sequential(
        nn.Pool("max", 3, stride=2), nn.Pool("mean"), nn.PoolTranspose("sum"), nn.GlobalPool()
    ),
    "dense block": lambda: Of(dense_block, a=nn.Conv(3, 2), b=nn.ConvNorm(nn.Conv(5, 4))),
    "gate": lambda: Of(gate, linear=nn.Linear(3, 3)),
    "several outputs": lambda: Of(
        lambda m, x: {"a": [x, y := m.a(x), None], "b": (m.b(y).features, y + y)},
        a=nn.Conv(3, 2),
        b=nn.Pool("sum"),
    ),
}


@pytest.mark.parametrize("name", NATIVE)
def test_layers(name):
    assert_round_trip(shaken(NATIVE[name]()), sparse)


def test_fields_and_plain_tensors():
    def on_a_field(m, given):
        x = m.down(given.with_features(m.linear(given.features)).voxelize(2, "max"))
        moved = functional.slice_to_points(x, given), functional.interpolate(x, given)
        return *moved, given.splat(3), given.voxelize(1, "first"), functional.global_pool(given)

    def on_tensors(m, features, coordinates):
        voxels = voxact.insert_coordinates(coordinates)
        x = m.down(voxact.SparseTensor(voxels.reduce(features, "sum"), voxels.coordinate_map))
        again = voxact.SparseTensor(x.features, x.coordinates(), stride=2)
        return (
            again,
            voxact.SparseTensor(features, coordinates),
            voxels.reduce(features)[voxels.inverse()],
        )

    parts = {"down": nn.Conv(3, 3, 2, stride=2), "linear": torch.nn.Linear(3, 3)}
    assert_round_trip(Of(on_a_field, **parts), field)
    assert_round_trip(Of(on_tensors, **parts), lambda count, samples: cells(count, 3, samples))


def in_place(f):
    y = f.clone()
    left = y[:, :2]
    y.mul_(3).add_(f)
    left.relu_()
    y[:, 2] = f[:, 0].tanh()
    return y


def weights():
    return torch.tensor([0.5, -2.0, 3.0], dtype=torch.float64)


def not_finite(f):
    wild = f.round() / f.flip(1).round()
    masks = wild.isinf() + 2.0 * wild.isposinf() + 4.0 * wild.isneginf() + 8.0 * wild.isfinite()
    return torch.cat(
        [masks, wild.nan_to_num(3, 5, -7), wild.nan_to_num().clamp(-1e30, 9).tanh()], 1
    )


def likelihoods(f):
    """Each channel has a small network of its own, with the rows on the last axis."""
    matrices = torch.linspace(-1, 2, 12, dtype=f.dtype).view(3, 2, 2)
    hidden = torch.matmul(matrices[:, :, :1], f.t().contiguous().view(3, 1, -1))
    hidden += weights().view(3, 1, 1) * hidden.tanh()
    other = torch.bmm(hidden.mT, matrices).sum(2)
    return (torch.matmul(matrices[:, :1], hidden).sigmoid().view(f.shape[::-1]) + other).t()


ON_FEATURES = {
    "arithmetic": lambda f: (1 - f) * weights() / 3 + 2 / (f * f + 1) - f / (f.abs() + 1) - (-f),
    "alpha": lambda f: torch.add(f, f.sin(), alpha=2) + torch.sub(weights(), f.cos(), alpha=3),
    "powers": lambda f: (
        f.square() + f.abs().sqrt() + (f**2 + 1).rsqrt().log() + f.exp().reciprocal()
    ),
    "activations": lambda f: torch.cat(
        [
            g(4 * f)
            for g in (F.relu6, F.gelu, F.silu, F.elu, F.selu, F.mish, F.hardswish, F.softplus)
        ],
        1,
    ),
    "more activations": lambda f: (
        F.gelu(f, approximate="tanh") + F.celu(f, 2) + F.hardsigmoid(4 * f)
    ),
    "prelu": lambda f: F.prelu(f, weights()) + F.prelu(f, weights()[1:2]) + F.leaky_relu(f, 0.3),
    "clamps": lambda f: f.clamp(-0.5, 1) + f.clamp(min=0.2) + torch.maximum(f, -f).minimum(f.exp()),
    "softmax": lambda f: F.softmax(f, 1) + F.log_softmax(50 * f, -1),
    "reductions": lambda f: f.sum(1) + f.mean(-1) * f.amax(1) + f.max(1).values + f.norm(dim=1),
    "broadcasts": lambda f: f * f[:, :1] + f.sum(1)[:, None] * weights() + F.normalize(f),
    "norms": lambda f: (
        F.layer_norm(f, [3], weights(), -weights()) + F.batch_norm(f, weights(), weights().abs())
    ),
    "group norm": lambda f: F.group_norm(torch.cat([f, f.exp()], 1), 2, weights().repeat(2)),
    "columns": lambda f: torch.cat([*f.chunk(2, 1)[::-1], f[:, ::2], f[:, [2, 0]], f[..., 1:]], -1),
    "products": lambda f: f @ weights().outer(weights()) + F.linear(f, weights().diag(), weights()),
    "nothing": lambda f: F.dropout(
        f.contiguous().view(f.size(0), -1).detach().double(), training=False
    ),
    "constants": lambda f: (
        torch.ones_like(f) + torch.zeros_like(f) + torch.full_like(f, 3) * f.shape[1]
    ),
    "tensors of one number": lambda f: (
        f.clamp(min=1e-6).pow(weights()[2:]) + f.maximum(weights()[0])
    ),
    "shapes": lambda f: f.view(f.shape)[:, :1].squeeze(1) * f.shape[1:].numel(),
    "angles": lambda f: (
        (torch.atan2(f, f.flip(1)) + torch.atan2(weights(), f[:, :1]) + f.atan())
        * (f.tanh().asin() + 2 * f.sin().acos())
    ),
    "special functions": lambda f: torch.cat(
        [f.erf(), f.erfc(), f.sinh(), f.cosh(), f.sigmoid().logit(), f.logit(0.1), (3 * f).frac()],
        1,
    ),
    "powers by tensors": lambda f: f.abs() ** weights() + f.abs().pow(f[:, :1]) + 0 ** f.abs(),
    "cut-offs": lambda f: F.threshold(f, 0.2, -3) + F.hardshrink(f, 0.3) * F.softshrink(f, 0.1),
    "not finite": not_finite,
    "running": lambda f: (
        (f.cumsum(1) + f.cumprod(-1) * f.prod(1, keepdim=True) * f.mean(0).prod())[:, :, None]
        + torch.stack([f, f.exp()], 2).cumsum(1)
    ),
    "entropy model": likelihoods,
    "in place": in_place,
    "unused": lambda f: (f.argmax(0), f.cumsum(0), f"{f.shape[0]:,}", f.shape == f.relu().shape, f)[
        -1
    ],
}


@pytest.mark.parametrize("name", ON_FEATURES)
def test_torch_operations(name):
    model = Of(lambda m, x: ON_FEATURES[name](m.conv(x).features), conv=nn.Conv(3, 3))
    x = sparse(700, 3)
    with torch.device("cpu"):
        # On a GPU, torch's hard sigmoid and hard swish have only float32's digits.
        expected = ON_FEATURES[name](model.conv(x).features.cpu())
    for compiled in exported(model, sparse(300, 2)):
        assert_same(compiled(x).cpu(), expected)


def minkowski_u_net(m, given):
    x = given.sparse() if isinstance(given, ME.TensorField) else given
    skip = m.block(m.stem(x))
    y = ME.cat(m.up(m.gate(m.down(skip))), skip)
    y += y * 0.5
    y = m.head(ME.MinkowskiFunctional.relu(y))
    return y, y.slice(given) if given is not x else y.F, m.classify(y)


def minkowski_model(function=minkowski_u_net):
    D = {"dimension": 3}
    return shaken(
        Of(
            function,
            stem=Sequential(
                ME.MinkowskiConvolution(3, 4, 3, bias=True, **D),
                ME.MinkowskiInstanceNorm(4),
                ME.MinkowskiELU(),
            ),
            block=ME.modules.resnet_block.BasicBlock(4, 4, **D),
            down=Sequential(
                ME.MinkowskiAvgPooling(2, 2, **D), ME.MinkowskiChannelwiseConvolution(4, 3, **D)
            ),
            gate=ME.modules.senet_block.SELayer(4, 2, D=3),
            up=ME.MinkowskiConvolutionTranspose(4, 2, 2, 2, **D),
            head=Sequential(ME.MinkowskiDropout(), ME.MinkowskiConvolution(6, 5, 1, **D)),
            classify=Sequential(ME.MinkowskiGlobalMaxPooling(), ME.MinkowskiLinear(5, 2)),
        )
    )


@pytest.mark.parametrize("kind", [ME.SparseTensor, ME.TensorField])
def test_minkowski(kind):
    assert_round_trip(
        minkowski_model(), lambda count, samples: kind(*points(count, 3, samples, low=-5))
    )


def test_minkowski_tensors_that_the_model_makes():
    def run(m, coordinates, features):
        x = ME.SparseTensor(features, coordinates)
        y = m.stem(x)
        return y.slice(x).F, y.F[x.inverse_mapping], m.up(m.down(y))

    assert_round_trip(minkowski_model(run), lambda count, samples: cells(count, 3, samples)[::-1])


def test_a_result_on_the_inputs_rows_shares_them():
    x, y = sparse(50, 1), ME.SparseTensor(*cells(50))
    assert voxact.compile(small_u_net(3).double(), x)(x).coordinate_map == x.coordinate_map
    found, _, pooled = voxact.compile(minkowski_model(), y)(y)
    assert (found.coordinate_map_key, found.coordinate_manager) == (
        y.coordinate_map_key,
        y._manager,
    )
    assert pooled.tensor_stride == [0, 0, 0]


def test_a_strided_result_has_its_finer_levels():
    down = Sequential(nn.Conv(3, 3, 2, stride=2), nn.Pool("sum")).double().eval()
    up, x = nn.PoolTranspose("sum"), sparse(200, 2)
    assert_same(up(voxact.compile(down, x)(x)), up(down(x)))

    down, up = (
        kind(2, 2, dimension=3) for kind in (ME.MinkowskiSumPooling, ME.MinkowskiPoolingTranspose)
    )
    down = Sequential(down, down).eval()
    given, other = cells(), ME.SparseTensor(*cells())
    compiled = voxact.compile(down, ME.SparseTensor(*given))
    assert_same(up(compiled(ME.SparseTensor(*given))), up(down(ME.SparseTensor(*given))))
    assert compiled(other).coordinate_map_key == down(other).coordinate_map_key
    whole = Of(lambda m, *both: m.down(ME.SparseTensor(*both)), down=down)
    assert_same(up(voxact.compile(whole, given)(*given)), up(whole(*given)))


def test_minkowski_returns_to_the_points_of_its_input():
    def by_slice(m, x):
        return OrderedDict(a=m.stem(x).slice(x), b=m.stem(x).F[x.inverse_mapping])

    def by_key(m, given):
        return (y := m.stem(given.sparse())).F[given.inverse_mapping(y.coordinate_map_key)]

    for function, kind in ((by_slice, ME.SparseTensor), (by_key, ME.TensorField)):
        assert_round_trip(minkowski_model(function), lambda n, b, kind=kind: kind(*points(n, 3, b)))


@pytest.mark.parametrize("repeats", [False, True])
def test_points_that_are_summed_are_summed_once(repeats, tmp_path):
    def summed(features, coordinates):
        mode = ME.SparseTensorQuantizationMode.UNWEIGHTED_SUM
        return ME.SparseTensor(features, coordinates, quantization_mode=mode)

    model, example = Of(lambda _, x: x.slice(x).F), summed(*cells(extent=4))
    example = example if repeats else summed(example.F, example.C)
    voxact.export(model, example, tmp_path / "model", reduction="sum")
    x = summed(torch.tensor([[1.0], [2], [4]]).double().expand(3, 3), torch.zeros(3, 4).int())
    assert voxact.load(tmp_path / "model")(x).tolist() == [[7] * 3] * 3


def test_a_head_under_autocast_is_held_to_its_precision(device):
    def run(m, x):
        features = m.conv(x).features
        with torch.autocast(device.type, torch.bfloat16):
            return m.head(features)

    model = Of(run, conv=nn.Conv(3, 8), head=torch.nn.Linear(8, 2)).float()
    x = sparse(99, 1).to(torch.float32)
    assert (
        relative_error(voxact.compile(model, x)(x), model(x).detach()) < TOLERANCE[torch.bfloat16]
    )


def listed(count, samples):
    features, coordinates = cells(count, 3, samples, extent=15)
    return [coordinates.roll(-1, 1), features]


SPARSECONVNET = {
    **{
        f"U-Net in mode {mode}": lambda mode=mode: [
            scn.InputLayer(3, 16, mode),
            scn.SubmanifoldConvolution(3, 3, 4, 3, True),
            scn.UNet(3, 1, [4, 6, 8], True, leakiness=0.1),
            scn.BatchNormReLU(4),
            scn.OutputLayer(3),
        ]
        for mode in (1, 2, 3, 4)
    },
    "ResNet": lambda: [
        scn.InputLayer(3, 15),
        scn.SparseResNet(3, 3, [["b", 4, 1, 2], ["b", 6, 2, 2]]),
    ],
    "VGG": lambda: [
        scn.InputLayer(3, 15),
        scn.SparseVggNet(3, 3, [["C", 4, 2], "MP", ["C", 2]]),
        scn.Dropout(),
    ],
    "full": lambda: [
        scn.InputLayer(3, 15),
        scn.AveragePooling(3, 3, 3),
        scn.FullConvolution(3, 3, 4, 3, 2, True),
        scn.SubmanifoldConvolution(3, 4, 4, 2, False, 2),
        scn.Convolution(3, 4, 2, 2, 3, False),
    ],
    "unpooling": lambda: [
        scn.InputLayer(3, 16),
        scn.FullyConvolutionalNet(3, 1, [3, 4]),
        scn.OutputLayer(3),
    ],
}


@pytest.mark.parametrize("name", SPARSECONVNET)
def test_sparseconvnet(name):
    assert_round_trip(shaken(scn.Sequential(*SPARSECONVNET[name]())), listed)


def test_sparseconvnet_with_no_sample_column_or_no_input_layer():
    model = shaken(scn.Sequential(*SPARSECONVNET["ResNet"]()))
    assert_round_trip(model, lambda count, _: [(x := listed(count, 1))[0][:, :3] + 0.5, x[1]])
    assert_round_trip(model[1:].eval(), lambda count, samples: model[0](listed(count, samples)))
    compiled = voxact.compile(model, listed(50, 2))
    assert compiled([*listed(50, 2), 7]).batch_size() == 7
    with pytest.raises(ValueError, match=r"point 0 is outside .* \(15, 15, 15\)"):
        compiled([torch.tensor([[15, 0, 0, 0]]), torch.ones(1, 3)])


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_model_is_exported_and_loaded_in_any_dtype(dtype, tmp_path):
    model, x, path = small_u_net(3).double(), sparse(500, 2), tmp_path / "model"
    expected = model(x).features.detach()
    voxact.export(model, sparse(100, 1), path)
    converted = voxact.load(path, dtype=dtype)
    for run in (converted, voxact.compile(model.to(dtype), sparse(100, 1).to(dtype))):
        found = run(x).features
        assert found.dtype == dtype
        assert relative_error(found, expected) <= TOLERANCE[dtype]


def test_threads_share_a_model_and_results_outlive_the_next_call():
    model, clouds = small_u_net(3).double(), [sparse(50 * n, 2) for n in range(24)]
    for compiled in exported(model, sparse(100, 1)):
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(compiled, clouds))
        for found, x in zip(results, clouds, strict=True):
            assert_same(found, model(x))


def test_threads_may_export_one_model_at_once():
    inner = small_u_net(3)

    def forward(self, x):
        time.sleep(0.01)  # Lets another thread in.
        return self.inner(x)

    model, x = Of(forward, inner=inner), sparse(100, 1)
    attributes = [set(vars(module)) for module in model.modules()]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: voxact.compile(model, x)(x), range(3)))
    for found in results:
        assert_same(found, model(x))
    assert [set(vars(module)) for module in model.modules()] == attributes


def test_a_loaded_model_refuses_other_input_and_then_works():
    compiled, (features, coordinates) = (
        voxact.compile(small_u_net(3).double(), sparse(50, 1)),
        cells(),
    )
    for message, x in {
        r"\[\d+, 3\], not \[\d+, 2\]": voxact.SparseTensor(features[:, :2], coordinates),
        r"\[1, 1, 1\]}, but got .* \[2, 2, 2\]": voxact.SparseTensor(
            features, 2 * coordinates, stride=2
        ),
        "but got .*PointField": voxact.PointField(features, coordinates),
    }.items():
        with pytest.raises(ValueError, match=message):
            compiled(x)
    assert compiled(sparse(10, 1)).features.isfinite().all()
