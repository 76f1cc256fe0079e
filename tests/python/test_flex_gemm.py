"""FlexGEMM's convolutions, against torch's dense ones."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import voxact
from tests.python.export_helpers import Of, exported
from voxact import flex_gemm
from voxact.flex_gemm.ops import spconv
from voxact.flex_gemm.ops.grid_sample import grid_sample_3d
from voxact.flex_gemm.ops.spconv import sparse_conv3d as strided
from voxact.flex_gemm.ops.spconv import sparse_submanifold_conv3d as submanifold

pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.filterwarnings("ignore:this model runs without a CUDA graph"),
]
SHAPE = torch.Size([2, 3, 9, 10, 11])


def random(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def cloud(count=60, samples=2):
    cells = torch.randperm(samples * 990)[:count]
    coords = torch.stack([cells // 990, cells // 110 % 9, cells // 11 % 10, cells % 11], 1)
    return random(count, 3), coords.int()


def dense(feats, coords, weight, bias=None, **options):
    grid = feats.new_zeros(2, *SHAPE[2:], feats.shape[1]).index_put(tuple(coords.T), feats)
    return F.conv3d(grid.movedim(-1, 1), weight.movedim(-1, 1), bias, **options).movedim(1, -1)


def assert_same_with_gradients(found, expected, *leaves):
    torch.testing.assert_close(found, expected)
    upstream = torch.randn_like(expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, leaves, upstream) for x in (found, expected))
    )


def three(*values):
    return st.tuples(*[st.sampled_from(values)] * 3)


@given(size=three(1, 3, 5), dilation=three(1, 2, 3))
def test_a_submanifold_convolution_is_the_dense_one_at_its_rows(size, dilation):
    (feats, coords), weight = cloud(200), random(4, *size, 3)
    out, _ = submanifold(feats, coords, SHAPE, weight, dilation=dilation)
    expected = dense(feats, coords, weight, padding="same", dilation=dilation)[tuple(coords.T)]
    assert_same_with_gradients(out, expected, feats, weight)


@given(size=three(1, 2, 3, 4), stride=three(1, 2, 3), padding=three(0, 1, 2), dilation=three(1, 2))
def test_a_strided_convolution_is_the_dense_one_where_a_window_holds_a_row(
    size, stride, padding, dilation
):
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    (feats, coords), weight, bias = cloud(), random(4, *size, 3), random(4)
    out, sites, _ = strided(feats, coords, SHAPE, weight, bias, **options)
    reached = dense(torch.ones_like(feats), coords, torch.ones_like(weight), **options)[..., 0]
    assert sites.dtype == torch.int32
    assert sorted(sites.tolist()) == (reached > 0.5).nonzero().tolist()
    expected = dense(feats, coords, weight, bias, **options)[tuple(sites.T)]
    assert_same_with_gradients(out, expected, feats, weight, bias)


@pytest.mark.parametrize("stride", [1, 2, (1, 2, 3)])
def test_out_coords_may_repeat_and_reach_nothing(stride):
    (feats, coords), weight, bias = cloud(), random(4, 3, 2, 3, 3), random(4)
    chosen = torch.cat([torch.randint(2, (80, 1)), torch.randint(3, (80, 3))], 1).int()
    out, sites, _ = strided(feats, coords, SHAPE, weight, bias, None, chosen, stride)
    assert sites is chosen
    expected = dense(feats, coords, weight, bias, stride=stride)[tuple(chosen.T)]
    assert_same_with_gradients(out, expected, feats, weight, bias)


def test_repeated_rows_read_the_first_and_rows_outside_only_themselves():
    coords = torch.tensor([[0, 7, 0, 0], [0, 8, 0, 0], [0, 7, 0, 0], [0, 9, 0, 0]])
    feats = torch.tensor([[1.0], [10], [100], [1000]])
    out, _ = submanifold(feats, coords, SHAPE, torch.ones(1, 3, 3, 3, 1))
    assert out.flatten().tolist() == [11, 11, 110, 1000]


def test_no_rows_give_no_rows():
    (feats, coords), weight = cloud(0), random(4, 3, 3, 3, 3)
    out, _ = submanifold(feats, coords, torch.Size([0, 3, 0, 0, 0]), weight)
    coarse, sites, _ = strided(feats, coords, SHAPE, weight)
    assert (out.shape, coarse.shape, sites.shape) == ((0, 4), (0, 4), (0, 4))
    (out.sum() + coarse.sum()).backward()
    assert not weight.grad.any()


def test_tensors_are_read_by_their_strides():
    feats, coords = cloud()
    weight = random(4, 3, 3, 3, 3).movedim(1, -1).transpose(1, 3)
    out, _ = submanifold(feats.T.contiguous().T, coords.T.contiguous().T, SHAPE, weight)
    expected = dense(feats, coords, weight, padding=1)[tuple(coords.T)]
    assert_same_with_gradients(out, expected, feats, weight)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_dtypes_and_autocast(device, dtype):
    feats, coords = cloud()
    narrow = [x.detach().to(dtype) for x in (feats, random(8, 3, 3, 3, 3), random(8))]
    wide = [x.double() for x in narrow]
    expected = dense(wide[0], coords, *wide[1:], padding=1)[tuple(coords.T)].to(dtype)
    torch.testing.assert_close(submanifold(narrow[0], coords, SHAPE, *narrow[1:])[0], expected)
    with torch.autocast(device.type, dtype):
        out, _ = submanifold(wide[0].float(), coords, SHAPE, wide[1].float(), wide[2].float())
    torch.testing.assert_close(out, expected)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_cache_serves_equal_rows_and_a_later_backward_pass(mode):
    (feats, coords), weight = cloud(), random(4, 3, 3, 3, 3)
    with mode():
        _, cache = submanifold(feats, coords.clone(), SHAPE, weight)
    out, again = submanifold(feats, coords.long(), list(SHAPE), weight, None, cache, [1, 1, 1])
    assert again is cache
    expected = dense(feats, coords, weight, padding=1)[tuple(coords.T)]
    assert_same_with_gradients(out, expected, feats, weight)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_cache_is_refused_for_other_rows(mode):
    with mode():
        (feats, coords), weight = cloud(), random(4, 3, 3, 3, 3)
        _, cache = submanifold(feats, coords, SHAPE, weight)
        with pytest.raises(ValueError, match="made for 60 rows of coords, not 59"):
            submanifold(feats[1:], coords[1:], SHAPE, weight, None, cache)
        with pytest.raises(ValueError, match="made for other values of coords"):
            submanifold(feats, coords.flip(0), SHAPE, weight, None, cache)
        coords[:, 1:] //= 2
        with pytest.raises(ValueError, match="made for other values of coords"):
            submanifold(feats, coords, SHAPE, weight, None, cache)


def test_a_cache_is_refused_for_another_kernel():
    (feats, coords), weight = cloud(), random(4, 3, 1, 5, 3)
    start = feats, coords, SHAPE
    _, cache = submanifold(*start, weight)
    with pytest.raises(ValueError, match=r"size \(3, 1, 5\).* but this .* size \(5, 1, 3\)"):
        submanifold(*start, weight.transpose(1, 3), None, cache)
    with pytest.raises(ValueError, match=r"but this .* dilation \(2, 2, 2\)"):
        submanifold(*start, weight, None, cache, 2)
    with pytest.raises(ValueError, match=r"for a submanifold .* but this is a strided"):
        strided(*start, weight, None, cache)
    *_, cache = strided(*start, weight)
    for option in ("stride", "padding"):
        with pytest.raises(ValueError, match=rf"but this .* {option} \(2, 2, 2\)"):
            strided(*start, weight, None, cache, **{option: 2})


def test_a_strided_cache_keeps_its_own_output_rows():
    (feats, coords), weight = cloud(), random(4, 3, 3, 3, 3)
    start = feats, coords, SHAPE, weight, None
    out, sites, cache = strided(*start, stride=2)
    kept = sites.clone()
    torch.testing.assert_close(strided(*start, cache, sites, 2)[0], out)
    sites += 1
    torch.testing.assert_close(strided(*start, cache, None, 2)[:2], (out, kept))
    with pytest.raises(ValueError, match="other values of out_coords"):
        strided(*start, cache, sites, 2)
    with pytest.raises(ValueError, match="other output rows"):
        strided(feats, coords, (2, 3, 20, 20, 20), weight, None, cache, None, 2)
    *_, chosen = strided(*start, None, kept[:5], 2)
    with pytest.raises(ValueError, match="other output rows"):
        strided(*start, chosen, None, 2)


def test_a_submanifold_cache_follows_the_shape_that_it_is_given():
    (feats, coords), weight, small = cloud(400), random(4, 3, 3, 3, 3), (2, 3, 4, 4, 4)
    whole, cache = submanifold(feats, coords, SHAPE, weight)
    cut, _ = submanifold(feats, coords, small, weight, None, cache)
    torch.testing.assert_close(cut, submanifold(feats, coords, small, weight)[0])
    assert not torch.allclose(cut, whole)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_cache_works_on_any_device_and_is_checked(duplicate):
    (feats, coords), weight = cloud(), random(4, 3, 3, 3, 3)
    out, _, cache = strided(feats, coords, SHAPE, weight)
    for given_cache in (cache, duplicate(cache)):
        again, *_ = strided(feats.cpu(), coords.cpu(), SHAPE, weight.cpu(), None, given_cache)
        torch.testing.assert_close(again, out.cpu())
        with pytest.raises(ValueError, match="other values of coords"):
            strided(feats, coords.flip(0), SHAPE, weight, None, given_cache)


def test_the_function_classes_take_the_cache_before_the_weight():
    start, weight, bias = (*cloud(), SHAPE), random(4, 3, 3, 3, 3), random(4)
    out, cache = submanifold(*start, weight, bias, None, 2)
    assert spconv.SubMConv3dFunction.apply(*start, cache, weight, bias, 2)[0].equal(out)
    out, _, cache = strided(*start, weight)
    assert spconv.SparseConv3dFunction.apply(*start, cache, weight)[0].equal(out)


@pytest.mark.parametrize(
    ("function", "change", "message"),
    [
        (submanifold, {"weight": (4, 2, 2, 2, 3)}, "must be odd"),
        (submanifold, {"weight": (4, 27, 3)}, r"\[out, kx, ky, kz, in\]"),
        (submanifold, {"weight": (4, 3, 3, 3, 5)}, "channels"),
        (submanifold, {"bias": (5,)}, "bias"),
        (submanifold, {"feats": (59, 3)}, "59"),
        (submanifold, {"coords": (60, 4)}, "coords must be int32 or int64"),
        (submanifold, {"shape": [9, 10, 11]}, r"\(batch, channels, X, Y, Z\)"),
        (submanifold, {"dilation": [1, 1]}, "one value or three"),
        (submanifold, {"dilation": 0}, "dilation"),
        (submanifold, {"neighbor_cache": {}}, "must be a NeighborCache"),
        (strided, {"stride": 0}, "stride"),
        (strided, {"stride": 1.5}, "stride must be an integer"),
        (strided, {"padding": -1}, "padding must not be negative"),
        (strided, {"dilation": 5}, "too small"),
        (strided, {"out_coords": (5, 3)}, "out_coords must be"),
    ],
)
def test_a_bad_argument_is_named(function, change, message):
    feats, coords = cloud()
    arguments = {"feats": feats, "coords": coords, "shape": SHAPE, "weight": random(4, 3, 3, 3, 3)}
    arguments |= {name: random(*x) if type(x) is tuple else x for name, x in change.items()}
    with pytest.raises((ValueError, TypeError), match=message):
        function(**arguments)


def test_settings_are_checked_and_what_is_left_out_is_named():
    with pytest.raises(ValueError, match="algorithm must be one of explicit_gemm"):
        spconv.set_algorithm("fastest")
    for module in (spconv, flex_gemm.ops.grid_sample):
        with pytest.raises(ValueError, match="positive"):
            module.set_hashmap_ratio(0)
    with pytest.raises(AttributeError, match=r"leaves out flex_gemm\.kernels"):
        _ = flex_gemm.kernels


def test_the_aliases_give_every_module_of_ops():
    program = """
import voxact
voxact.install_aliases("flex_gemm")
import flex_gemm.ops.serialize, voxact.flex_gemm as ours
from flex_gemm.ops.grid_sample.grid_sample import grid_sample_3d
from flex_gemm.ops.spconv.submanifold_conv3d import sparse_submanifold_conv3d
from flex_gemm.ops.spconv import sparse_conv3d
assert flex_gemm is ours and callable(sparse_conv3d) and callable(grid_sample_3d)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def network(self, feats, coords):
    a, b, c, d = self.weights
    x, cache = submanifold(feats, coords, SHAPE, a, self.norm.bias)
    x = x + submanifold(F.silu(self.norm(x)), coords, SHAPE, b, None, cache)[0]
    options = {"stride": (2, 2, 1), "padding": 1}
    y, sites, cache = strided(x, coords, SHAPE, c, **options)
    y = y + strided(feats, coords, SHAPE, d, None, cache, sites, **options)[0]
    y = y + strided(x, coords, SHAPE, a[:, :1, :1, :1], None, None, sites, (2, 2, 1))[0]
    y, _ = submanifold(y.relu(), sites, (2, 3, 5, 5, 11), b, dilation=2)
    z, last, _ = strided(y, sites, (2, 3, 5, 5, 11), d[:, :2, :2, :2], stride=2)
    return x, sites, y, z, last.long()


def model_of(function):
    weights = torch.nn.ParameterList(torch.randn(3, 3, 3, 3, 3) / 4 for _ in range(4))
    return Of(function, weights=weights, norm=torch.nn.LayerNorm(3))


def on_computed_rows(self, feats, coords):
    """The halved coordinates repeat."""
    keep = feats[:, 0] > -1
    return submanifold(feats[keep], coords[keep] // 2, SHAPE, self.weights[0])[0]


@pytest.mark.parametrize("function", [network, on_computed_rows])
def test_an_exported_model_gives_the_same_features_and_coordinates(function):
    model = model_of(function)
    exact, narrow = exported(model, cloud(200))
    for count, samples in ((30, 1), (900, 4), (0, 1)):
        feats, coords = cloud(count, samples)
        coords[: count // 10] = coords[count - count // 10 :]
        with torch.no_grad():
            expected = model(feats, coords)
        torch.testing.assert_close(exact(feats, coords), expected)
        torch.testing.assert_close(
            narrow(feats, coords), expected, check_dtype=False, rtol=1e-2, atol=1e-2
        )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda m, x, c: grid_sample_3d(x, c, SHAPE, torch.ones(2, 5, 3)), "calls grid_sample_3d"),
        (lambda m, x, c: submanifold(x, c, [1, 3, *[int(c.max())] * 3], m.weights[0])[0], "values"),
    ],
)
def test_export_refuses_what_a_file_cannot_hold(function, message):
    with pytest.raises(ValueError, match=f"export cannot record .*{message}"):
        voxact.compile(model_of(function), cloud())


def test_torch_compile_gives_the_same_results():
    model, given_cloud = model_of(network), cloud()
    torch.testing.assert_close(
        torch.compile(model, backend="eager")(*given_cloud), model(*given_cloud)
    )
