"""Operations that join, drop or rearrange rows."""

import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from voxact._engine import PerAxis, eager, integers, require
from voxact._engine.entry import read_sizes
from voxact._maps import CoordinateMap, IndexMap, pruned, require_same_rows
from voxact._ops.autocast import autocast
from voxact._ops.dense import gather_from_grid, occupied, scatter_to_grid
from voxact._ops.pooling import copy_rows
from voxact._ops.sparse_product import multiply_sparse
from voxact._ops.union import add_on_union
from voxact._ops.voxelize import insert_coordinates
from voxact._tensor import SparseTensor, on_rows


def _require_tensors(operation: str, tensors: Sequence[SparseTensor]) -> None:
    if not tensors:
        raise ValueError(f"{operation}: got no tensors")
    for x in tensors:
        require("each of tensors", x, SparseTensor)


def _per_axis(name: str, values: PerAxis, dimension: int) -> tuple[int, ...]:
    given = integers(name, values)
    if len(given) not in (1, dimension):
        raise ValueError(f"{name} has {len(given)} values, but there are {dimension} spatial axes")
    return given * (dimension // len(given))


@eager
def cat(tensors: Sequence[SparseTensor]) -> SparseTensor:
    """Joins the channels of tensors that share a coordinate map.

    Args:
        tensors: Tensors on one coordinate map.
    """
    _require_tensors("cat", tensors)
    for x in tensors:
        require_same_rows("cat", tensors[0].coordinate_map, x.coordinate_map)
    return on_rows(torch.cat([x._features for x in tensors], dim=1), tensors[0]._map)


@eager
def prune(x: SparseTensor, keep: Tensor) -> SparseTensor:
    """Keeps some rows, in their order.

    Args:
        x: The input.
        keep: Booleans [rows], which are true for the rows that stay.
    """
    require("x", x, SparseTensor)
    require("keep", keep, Tensor)
    if keep.dtype not in (torch.bool, torch.uint8):
        raise ValueError(f"prune: the mask must be boolean, not {keep.dtype}")
    rows, kept = pruned(x._map, keep)
    return SparseTensor(copy_rows(kept, x.features), rows)


@eager
def union(tensors: Sequence[SparseTensor]) -> SparseTensor:
    """Adds tensors on any rows. The result has every row, in order of first appearance.

    Args:
        tensors: Tensors with the same number of channels.
    """
    _require_tensors("union", tensors)
    channels = [x.features.shape[1] for x in tensors]
    if min(channels) != max(channels):
        raise ValueError(f"union: the tensors have {channels} channels")
    return SparseTensor(*add_on_union([(x.features, x._map) for x in tensors]))


@eager
def to_dense(x: SparseTensor, shape: Sequence[int] | None = None, *, origin: PerAxis = 0) -> Tensor:
    """A grid [batch, channels, x, ...] whose cells are one stride apart.

    A row outside the grid is an error.

    Args:
        x: The input.
        shape: The samples, and then the cells on each axis. By default it is the least that holds
            every row.
        origin: The coordinates of the first cell: one value, or one for each axis.
    """
    require("x", x, SparseTensor)
    read_sizes(shape, origin)
    rows = x._map
    first = _per_axis("origin", origin, rows.dimension)
    return scatter_to_grid(x.features, rows, shape, first, rows.stride)


@eager
def from_dense(
    grid: Tensor,
    *,
    onto: CoordinateMap | None = None,
    stride: PerAxis | None = None,
    origin: PerAxis = 0,
) -> SparseTensor:
    """A sparse tensor of the cells of a grid that are not all 0.

    Args:
        grid: [batch, channels, x, ...].
        onto: The rows to read, in place of those cells.
        stride: The distance between cells, which is 1 by default. Leave it out with `onto`.
        origin: The coordinates of the first cell: one value, or one for each axis.
    """
    require("grid", grid, Tensor)
    read_sizes(stride, origin)
    if onto is None:
        cells = occupied(grid)
        strides = _per_axis("stride", 1 if stride is None else stride, grid.dim() - 2)
        first = _per_axis("origin", origin, grid.dim() - 2)
        sites = cells * cells.new_tensor([1, *strides]) + cells.new_tensor([0, *first])
        onto = insert_coordinates(sites, stride=strides).coordinate_map
    elif stride is not None:
        raise ValueError("a CoordinateMap has its own stride; leave `stride` out")
    require("onto", onto, CoordinateMap)
    first = _per_axis("origin", origin, onto.dimension)
    return SparseTensor(gather_from_grid(grid, onto, first, onto.stride), onto)


@eager
def spmm(
    rows: Tensor, columns: Tensor, values: Tensor, size: Sequence[int], matrix: Tensor
) -> Tensor:
    """The product of a sparse matrix and a dense one. Repeated entries add.

    Args:
        rows: Each entry's row.
        columns: Each entry's column.
        values: Each entry's value.
        size: The sparse matrix's rows and columns.
        matrix: The dense matrix, [columns, channels].
    """
    given = {"rows": rows, "columns": columns, "values": values, "matrix": matrix}
    for name, tensor in given.items():
        require(name, tensor, Tensor)
    if len(size) != 2:
        raise ValueError(f"spmm: size must be (rows, columns), not {tuple(size)}")
    height, width = map(operator.index, size)
    if values.dtype != matrix.dtype:
        values, matrix = autocast(values), autocast(matrix)
    entries = IndexMap(columns, width, segment_ids=rows, num_segments=height)
    return multiply_sparse(entries, values, matrix)
