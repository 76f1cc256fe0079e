"""Pruning, union, dense grids and sparse products."""

import pytest
import torch
from helpers import DTYPES, K2S2, assert_matches, line, random_cloud, summed, values, xs_of

import voxact
from voxact import functional as F
from voxact._engine.library import ops


def test_pruning_keeps_order_stride_and_the_way_back_up(device):
    fine = line([9, 2, 5, 0, 3], [1, 2, 4, 8, 16])
    kept = F.prune(summed(fine, K2S2), torch.tensor([True, True, False, True]))
    assert (xs_of(kept), values(kept), kept.coordinate_map.stride) == (
        [8, 2, 0],
        [1, 18, 8],
        (2, 2, 2),
    )
    back = summed(kept, voxact.KernelShape(2, stride=2, transposed=True))
    assert (back.coordinate_map, values(back)) == (fine.coordinate_map, [1, 18, 0, 8, 18])


def test_pruning_takes_integer_features_and_may_keep_nothing(device):
    x = line([0, 1], [7, 9])
    assert values(F.prune(x.to(torch.int64), torch.tensor([False, True]))) == [9]
    x.features.requires_grad_()
    nothing = summed(F.prune(x, torch.tensor([False, False])))
    nothing.features.sum().backward()
    assert (nothing.features.shape, x.features.grad.tolist()) == ((0, 1), [[0], [0]])


def test_pruning_one_cloud_again_and_again_holds_nothing_back(device):
    x = random_cloud(1)

    def in_use():
        summed(F.union([x, summed(F.prune(x, torch.rand(len(x)) < 0.5))]))
        return ops.live_objects(), torch.cuda.memory_allocated() if device.type == "cuda" else 0

    assert len({in_use() for _ in range(4)}) == 1


def test_a_union_adds_by_coordinate_on_the_finest_grid(device):
    total = F.union(
        [line([4, 0], [1, 2], stride=4), line([2, 4], [10, 20], stride=2), line([], [], stride=8)]
    )
    assert (xs_of(total), values(total), total.coordinate_map.stride) == (
        [4, 0, 2],
        [21, 2, 10],
        (2, 2, 2),
    )


def test_a_dense_grid_and_back(device):
    coordinates = torch.tensor([[2, -2, 4], [0, 0, 0]])
    x = voxact.SparseTensor(torch.tensor([[1.0, 0], [3, 4]]), coordinates, stride=2)
    grid = F.to_dense(x, origin=(-2, 0))
    expected = torch.zeros(3, 2, 2, 3)
    expected[2, 0, 0, 2], expected[0, 0, 1, 0], expected[0, 1, 1, 0] = 1, 3, 4
    assert torch.equal(grid, expected)
    assert grid.is_contiguous()
    back = F.from_dense(grid, stride=2, origin=(-2, 0))
    assert torch.equal(back.coordinates(), coordinates.flip(0).int())
    assert torch.equal(back.features, x.features.flip(0))


def test_no_rows_make_an_empty_or_a_zero_grid(device):
    assert F.to_dense(line([], [])).shape == (0, 1, 0, 0, 0)
    grid = F.to_dense(line([], []), (1, 2, 2, 2))
    assert (grid.count_nonzero(), len(F.from_dense(grid))) == (0, 0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("channels", [1, 33])
def test_a_sparse_product_adds_repeated_entries(device, dtype, channels):
    rows, columns = torch.randint(40, (3000,)) * 2, torch.randint(50, (3000,), dtype=torch.int32)

    def reference(entries, matrix):
        return (
            entries.new_zeros(90, 51).index_put((rows, columns), entries, accumulate=True) @ matrix
        )

    inputs = torch.randn(3000), torch.randn(channels, 51).t()
    assert_matches(lambda v, m: F.spmm(rows, columns, v, (90, 51), m), reference, inputs, dtype)


def test_a_sparse_product_with_no_entries_is_zero(device):
    none = torch.zeros(0, dtype=torch.int64)
    assert F.spmm(none, none, torch.ones(0), (2, 3), torch.ones(3, 1)).tolist() == [[0], [0]]


def product(rows=(0, 1), columns=(0, 2), dtype=torch.float32, height=3):
    indices = torch.tensor(rows), torch.tensor(columns)
    return F.spmm(*indices, torch.ones(2, dtype=dtype), (2, 3), torch.ones(height, 1))


BAD_CALLS = {
    r"mask must be .rows. = \[2\], not \[3\]": lambda x: F.prune(x, torch.ones(3).bool()),
    "mask must be boolean": lambda x: F.prune(x, torch.tensor([1, 0])),
    r"have \[1, 2\] channels": lambda x: F.union([x, F.cat([x, x])]),
    "with 3 and 2 spatial axes": lambda x: F.union([x, random_cloud(1, dimension=2)]),
    r"row 1 is \(0, 4, 0, 0\), which is not in the grid of \(1, 4, 4, 4\)": lambda x: F.to_dense(
        x, (1, 4, 4, 4)
    ),
    r"row 0 is \(0, -1, 0, 0\), which is not in": lambda x: F.to_dense(line([-1], [1])),
    "must have 0 to 1073741824 cells": lambda x: F.to_dense(x, (1, 2048, 2048, 2048)),
    r"row 1 .* not in the grid": lambda x: F.from_dense(
        torch.ones(1, 1, 4, 1, 1), onto=x.coordinate_map
    ),
    "entry 1 of the source index is 3, which is out of range for 3 rows": lambda x: product(
        columns=(0, 3)
    ),
    "entry 0 of the target index is -1,": lambda x: product(rows=(-1, 0)),
    "is 4294967296, which": lambda x: product(rows=(0, 2**32)),
    "got 2 sources but 1 targets": lambda x: product(rows=(0,)),
    "features are float32 but the values are float64": lambda x: product(dtype=torch.float64),
    "have 2 rows but the map was built for 3": lambda x: product(height=2),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_input_is_refused_and_the_next_call_works(device, message):
    with pytest.raises(ValueError, match=message):
        BAD_CALLS[message](line([0, 4], [1, 2]))
    assert product().tolist() == [[1], [1]]
