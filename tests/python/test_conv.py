import pytest
import torch
from helpers import K2S2, K3, assert_baseline_works, line, on_x, random_cloud, summed, values, xs_of

import voxact
from benchmarks.accuracy import paths_for, relative_error
from voxact import KernelShape, SparseTensor
from voxact.functional import conv


def block(side, channels, dtype=torch.float32):
    cells = torch.cartesian_prod(torch.tensor([0]), *[torch.arange(side)] * 3)
    return SparseTensor(torch.ones(side**3, channels, dtype=dtype), cells)


def test_strides_round_negative_coordinates_down(device):
    y = summed(line([-3, -2, -1, 0, 1], [1, 2, 4, 8, 16]), K2S2)
    assert (xs_of(y), values(y), y.coordinate_map.stride) == ([-4, -2, 0], [1, 6, 24], (2, 2, 2))


def test_strides_are_exact_beyond_float32(device):
    y = summed(line([33554434, 33554435], [1, 10]), K2S2)
    assert (xs_of(y), values(y)) == ([33554434], [11])


@pytest.mark.parametrize("xs", [(2**31 - 1, -(2**31)), (0, 1024), (0, 2**16), (0, 2**21)])
def test_distant_points_are_not_neighbours(device, xs):
    assert values(summed(line(xs, [1, 10]))) == [1, 10]


def test_rows_keep_their_order_and_their_samples(device):
    coordinates = torch.tensor([[0, 9, 0, 0], [47, 2, 0, 0], [0, 5, 0, 0], [0, 2, 0, 0]])
    x = SparseTensor(torch.tensor([[1.0], [2], [3], [4]]), coordinates)
    assert values(summed(x)) == [1, 2, 3, 4]
    assert xs_of(summed(x, K2S2)) == [8, 2, 4, 2]


def test_each_kernel_gets_its_own_cached_map(device):
    coordinates = torch.tensor([[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 2, 0, 0]])
    x = SparseTensor(torch.tensor([[1.0], [10], [100], [1000]]), coordinates)
    for _ in range(2):
        assert values(summed(x, KernelShape([3, 1, 1]))) == [11, 1011, 100, 1010]
        assert values(summed(x, KernelShape([1, 3, 1]))) == [101, 10, 101, 1000]
        assert values(summed(x, KernelShape(3, dilation=2))) == [1001, 10, 100, 1001]


def test_the_first_axis_varies_fastest_in_the_weights(device):
    assert values(conv(line([0, 1], [1, 10]), torch.arange(27.0).view(27, 1, 1), K3)) == [153, 142]


def test_a_transposed_layer_returns_to_the_rows_it_came_from(device):
    x = line([3, 0, 1], [100, 1, 10])
    weight = torch.arange(1.0, 9).view(8, 1, 1)
    y = conv(summed(x, K2S2), weight, KernelShape(2, stride=2, transposed=True))
    assert y.coordinate_map == x.coordinate_map
    assert values(y) == [200, 11, 22]


def test_lands_on_given_coordinates(device):
    target = voxact.insert_coordinates(on_x([2, 9, -1])).coordinate_map
    y = summed(line([0, 1, 3], [1, 10, 100]), onto=target, bias=torch.tensor([0.5]))
    assert (y.coordinate_map, values(y)) == (target, [110.5, 0.5, 1.5])


def test_cross_and_custom_kernels(device):
    assert values(summed(block(3, 1), KernelShape(3, region="cross")))[13] == 7
    shape = KernelShape(region="custom", offsets=[(3, 0, 0), (-1, 0, 0)])
    assert values(summed(line([0, 1, 3], [1, 10, 100]), shape)) == [100, 1, 0]


def test_a_large_kernel_on_odd_channels(device):
    sums = values(summed(block(5, 3), KernelShape(5)))
    assert (sums[62], sums[0]) == (375, 81)


def test_reads_tensors_of_any_layout(device):
    features = torch.tensor([[1.0, 10], [2, 20]]).T
    coordinates = on_x([0, 4]).T.contiguous().T
    assert values(summed(SparseTensor(features, coordinates))) == [3, 30]

    x, weight = random_cloud(16), torch.randn(27, 16, 24)
    expected = conv(x, weight, K3).features
    every_other = x.with_features(x.features.repeat_interleave(2, dim=1)[:, ::2])
    unaligned = x.with_features(torch.nn.functional.pad(x.features, (1, 3))[:, 1:17])
    for other in (every_other, unaligned):
        assert torch.equal(conv(other, weight, K3).features, expected)
    for order in [(0, 2, 1), (2, 1, 0), (1, 0, 2)]:
        assert torch.equal(
            conv(x, weight.permute(order).contiguous().permute(order), K3).features, expected
        )
    repeated = weight[:1].expand(27, -1, -1)
    assert torch.equal(conv(x, repeated, K3).features, conv(x, repeated.contiguous(), K3).features)


def test_fuses_scale_bias_residual_and_activation_into_a_column_slice(device):
    x = line([0, 1, 3], [1, 10, 100])
    wide = torch.zeros(3, 3)
    y = summed(
        x,
        scale=torch.tensor([-2.0]),
        bias=torch.tensor([20.0], dtype=torch.float64),
        residual=x,
        activation="leaky_relu",
        negative_slope=0.5,
        out=wide[:, 1:2],
    )
    assert values(y) == [-0.5, 8, -40]
    assert wide.tolist() == [[0, -0.5, 0], [0, 8, 0], [0, -40, 0]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("training", [False, True])
def test_autocast_sums_in_float32(device, dtype, training):
    layer = voxact.nn.Conv(128, 1).train(training)
    torch.nn.init.ones_(layer.weight)
    for path in paths_for(device, dtype):
        with torch.autocast(device.type, dtype), voxact.options(path=path):
            y = layer(block(3, 128, dtype))
        assert (y.features.dtype, values(y)[13]) == (dtype, 3456)


def test_no_points(device):
    x = line([], [])
    for shape in (K3, K2S2, KernelShape(3, generative=True)):
        y = summed(x, shape)
        assert (y.features.shape, y.coordinates().shape) == ((0, 1), (0, 4))


@pytest.mark.gpu
def test_float32_is_rounded_to_tf32_only_when_torch_allows_it(monkeypatch):
    with torch.device("cuda"):
        x, weight = random_cloud(64), torch.randn(27, 64, 64)
    expected = conv(x.to(torch.float64), weight.double(), K3).features
    assert relative_error(conv(x, weight, K3).features, expected) < 1e-6
    if "mma_sync" in paths_for(weight.device, weight.dtype):
        monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
        assert 1e-5 < relative_error(conv(x, weight, K3).features, expected) < 1e-3


def test_a_trace_shows_each_path_and_why(device):
    x = random_cloud(8, torch.float16)
    with voxact.trace() as outer:
        summed(x)
        with (
            voxact.options(path="fallback"),
            voxact.options(verification="full"),
            voxact.trace() as inner,
        ):
            summed(x, K2S2)
    summed(x)
    assert [record.path for record in outer] == [paths_for(device, torch.float16)[0], "fallback"]
    assert inner == [
        voxact.ConvRecord(
            "size-2, stride-2 map from grid 1",
            "full",
            "fallback",
            "forced by the caller",
            len(x.coordinate_map.after(K2S2)),
            8,
            1,
            torch.float16,
        )
    ]


def other_rows():
    return line([1, 0], [20, 10])


BAD_CALLS = {
    "2 channels but the weights .27, 5, 3. take 5": lambda x, w: conv(x, torch.ones(27, 5, 3), K3),
    "have 27 offsets but the size-2, stride-2 map from grid 1 has 8": lambda x, w: conv(x, w, K2S2),
    r"weights must be .offsets, in channels, out channels., not \[2, 3\]": lambda x, w: conv(
        x, w[0], K3
    ),
    r"out channels., not \[3, 3, 3, 2, 3\]": lambda x, w: conv(x, w.view(3, 3, 3, 2, 3), K3),
    "the bias has too many axes: 5": lambda x, w: conv(x, w, K3, bias=torch.ones(1, 1, 1, 1, 3)),
    "features are float64 but the weights are float32": lambda x, w: conv(
        x.to(torch.float64), w, K3
    ),
    "features must be float16.* not int32": lambda x, w: conv(x.to(torch.int32), w.int(), K3),
    "weight must be a dense tensor": lambda x, w: conv(x, w.to_sparse(), K3),
    "has dtype Bool": lambda x, w: conv(x.to(torch.bool), w, K3),
    r"bias must be .out channels. = \[3\], not \[2\]": lambda x, w: conv(
        x, w, K3, bias=torch.ones(2)
    ),
    r"residual must be .* = \[2, 3\], not \[2, 2\]": lambda x, w: conv(x, w, K3, residual=x),
    "residual: got two different coordinate maps": lambda x, w: conv(
        x, w, K3, residual=other_rows()
    ),
    "KernelMap: got two different coordinate maps": lambda x, w: conv(
        x, w, voxact.kernel_map(other_rows().coordinate_map, K3)
    ),
    r"out must be .* = \[2, 3\], not \[3, 3\]": lambda x, w: conv(x, w, K3, out=torch.ones(3, 3)),
    "out shares memory with the features": lambda x, w: conv(x, w[:, :, :2], K3, out=x.features),
    "`out` cannot take part in autograd": lambda x, w: conv(
        x, w.requires_grad_(), K3, out=torch.ones(2, 3)
    ),
    "activation must be one of": lambda x, w: conv(x, w, K3, activation="gelu"),
    "stride must be positive": lambda x, w: conv(x, w, KernelShape(3, stride=0)),
    "kernel size has 2 values": lambda x, w: conv(x, w, KernelShape((3, 9))),
    "does not divide the input's stride": lambda x, w: conv(
        x, w, KernelShape(3, stride=2, transposed=True)
    ),
    "have 5 rows but the map was built for 2": lambda x, w: (
        x.features.resize_(5, 2),
        conv(x, w, K3),
    ),
    "needs 648 bytes, but its storage holds 0": lambda x, w: (
        w.untyped_storage().resize_(0),
        conv(x, w, K3),
    ),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_input_is_named_and_the_next_call_works(device, message):
    x = SparseTensor(torch.ones(2, 2), on_x([0, 1]))
    with pytest.raises(ValueError, match=message):
        BAD_CALLS[message](x, torch.ones(27, 2, 3))
    assert_baseline_works()


def test_a_path_that_cannot_serve_is_an_error(device):
    path = "cpu" if torch.device(device).type == "cuda" else "wgmma"
    with (
        pytest.raises(ValueError, match=f"{path} path cannot run this float32"),
        voxact.options(path=path),
    ):
        assert_baseline_works()
    with pytest.raises(ValueError, match="path must be one of"), voxact.options(path="fast"):
        pass
    assert_baseline_works()


@pytest.mark.large
@pytest.mark.gpu
@pytest.mark.parametrize(
    ("rows", "dtype"), [(4_194_305, torch.float32), (16_777_217, torch.float16)], ids=str
)
def test_the_last_row_is_right_past_32_bit_offsets(rows, dtype):
    if torch.cuda.mem_get_info()[0] < 32 * 2**30:
        pytest.skip("needs 32 GiB of GPU memory")
    with torch.device("cuda"):
        coordinates = torch.nn.functional.pad(
            torch.arange(rows, dtype=torch.int32)[:, None], (1, 0)
        )
        x = SparseTensor(torch.randn(rows, 128, dtype=dtype), coordinates)
        weight = torch.randn(3, 128, 128, dtype=dtype)
    expected = x.features[-2:].double().view(1, -1) @ weight[:2].double().view(-1, 128)
    for path in paths_for(weight.device, dtype):
        with voxact.options(path=path):
            assert relative_error(conv(x, weight, K3).features[-1:], expected) < 5e-4
