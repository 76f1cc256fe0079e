"""Long sums give the same bits in every run, whatever the libraries behind the fallback do."""

import pytest
import torch
from helpers import LAYER_TOLERANCE, line, with_gradients

import voxact

RUNS = 20


def full_block(side, channels):
    cells = torch.cartesian_prod(torch.arange(1), *[torch.arange(side)] * 3)
    return voxact.SparseTensor(torch.randn(len(cells), channels), cells)


def assert_equal(found, expected):
    for index, (a, b) in enumerate(zip(found, expected, strict=True)):
        assert torch.equal(a, b), index


def assert_close(found, expected, slack):
    for index, (a, b) in enumerate(zip(found, expected, strict=True)):
        assert (a - b).norm() <= slack * LAYER_TOLERANCE[torch.float32] * b.norm(), index


def test_spmm_with_long_rows_and_columns(device):
    size = (100, 50)
    rows = torch.arange(size[0]).repeat(1000)
    columns = torch.randint(size[1], rows.shape)
    inputs = [torch.randn(len(rows)), torch.randn(size[1], 32)]

    def product(values, matrix):
        return voxact.functional.spmm(rows, columns, values, size, matrix)

    def dense(values, matrix):
        return values.new_zeros(size).index_put((rows, columns), values, accumulate=True) @ matrix

    first = with_gradients(product, inputs, torch.float32)
    assert_close(first, with_gradients(dense, inputs, torch.float64), slack=1)
    for _ in range(RUNS - 1):
        assert_equal(with_gradients(product, inputs, torch.float32), first)


@pytest.mark.gpu
def test_the_fallback_with_a_kernel_of_size_11():
    with torch.device("cuda"):
        x, shape = full_block(14, 32), voxact.KernelShape(11)
        inputs = [x.features, torch.randn(11**3, 32, 32)]

        def convolved(features, weights):
            return voxact.functional.conv(x.with_features(features), weights, shape).features

        with voxact.options(path="direct"):
            expected = with_gradients(convolved, inputs, torch.float64)
        with voxact.options(path="fallback"):
            first = with_gradients(convolved, inputs, torch.float32)
            assert_close(first, expected, slack=2)
            for _ in range(RUNS - 1):
                assert_equal(with_gradients(convolved, inputs, torch.float32), first)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_the_fallback_on_any_stream_and_at_any_address(dtype):
    with torch.device("cuda"), voxact.options(path="fallback"):
        x, shape = full_block(24, 40), voxact.KernelShape(3)
        inputs = [x.features, torch.randn(27, 40, 19) / 8]

        def convolved(features, weights):
            return voxact.functional.conv(x.with_features(features), weights, shape).features

        first = with_gradients(convolved, inputs, dtype)
        torch.cuda.synchronize()
        results, padding = [], []
        for run in range(6):
            with torch.cuda.stream(torch.cuda.Stream()):
                padding.append(torch.empty(1000 * run + 1))
                results.append(with_gradients(convolved, inputs, dtype))
        torch.cuda.synchronize()
        for result in results:
            assert_equal(result, first)


@pytest.mark.large
@pytest.mark.parametrize("channels", [1, 2**16 + 3, 2**20])
def test_the_fallback_writes_every_channel_up_to_the_limit(device, channels):
    x, weights = line([0, 1], [1, 10]), torch.arange(channels).float().expand(3, 1, -1)
    with voxact.options(path="fallback"):
        found = voxact.functional.conv(x, weights, voxact.KernelShape((3, 1, 1))).features
    assert torch.equal(found, 11 * weights[:2, 0])
