"""Between rows and dense grids [batch, channels, x, y, ...]."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxact._engine import ops, recorded_as
from voxact._engine.arguments import integers, require_within_limit
from voxact._maps import CoordinateMap, IndexMap, make_index_map
from voxact._ops.pooling import copy_rows
from voxact._tape import AnyBatchSize, Coordinates, Tape, Unrecordable
from voxact._tape.grid import by_cell, grid_of, hold_from_grid, hold_grid
from voxact._tape.rows import selected


def _cells(rows: CoordinateMap, *grid: Sequence[int]) -> IndexMap:
    """`grid` is the shape, the origin and the spacing."""
    return make_index_map(ops.place_in_grid, rows.device, rows._handle.id, *grid)


def extent(rows: CoordinateMap, origin: Sequence[int], spacing: Sequence[int]) -> list[int]:
    """The samples, and the cells on each axis, of the smallest grid from `origin` that will do."""
    if len(rows) == 0:
        return [0] * (1 + rows.dimension)
    highest = rows.coordinates().amax(0).tolist()
    ends = zip(highest, (0, *origin), (1, *spacing), strict=False)
    return [max(0, (last - first) // gap + 1) for last, first, gap in ends]


def _record_scatter(
    tape: Tape, grid: Tensor, features: Tensor, rows: CoordinateMap, shape: Any, *where: Any
) -> Tensor:
    if shape is None:
        cause = "the size of its dense grid follows the data; give it a shape"
        tape.hold(grid, Unrecordable(cause, tape.where))
    else:
        hold_grid(tape, grid, features, rows, shape[0], *where)
    return grid


@recorded_as(_record_scatter)
def scatter_to_grid(
    features: Tensor,
    rows: CoordinateMap,
    shape: Sequence[int] | None,
    origin: Sequence[int],
    spacing: Sequence[int],
) -> Tensor:
    """`shape` leaves the channels out. With None it is the `extent`."""
    shape = extent(rows, origin, spacing) if shape is None else integers("shape", shape)
    flat = copy_rows(_cells(rows, shape, origin, spacing), features)
    return flat.view(*shape, features.shape[1]).movedim(-1, 1).contiguous()


def _record_gather(
    tape: Tape, features: Tensor, grid: Tensor, rows: CoordinateMap, *where: Any
) -> Tensor:
    hold_from_grid(tape, features, grid, tape.sites_of(rows._identity), *where)
    return features


@recorded_as(_record_gather)
def gather_from_grid(
    grid: Tensor, rows: CoordinateMap, origin: Sequence[int], spacing: Sequence[int]
) -> Tensor:
    cells = _cells(rows, (len(grid), *grid.shape[2:]), origin, spacing).reversed()
    return copy_rows(cells, grid.movedim(1, -1).flatten(0, -2))


def _record_samples(tape: Tape, samples: int, grid: Tensor) -> int:
    return AnyBatchSize(samples) if grid_of(tape, grid).box.samples is None else samples


@recorded_as(_record_samples)
def batch_size_of(grid: Tensor) -> int:
    """Its length, which a recording follows from call to call."""
    return len(grid)


def _record_occupied(tape: Tape, cells: Tensor, grid: Tensor) -> Tensor:
    sizes = tape.function("abs", by_cell(tape, grid))
    tape.settle(largest := tape.features("max", sizes, channels=1), grid.dtype)
    cells = cells.clone(memory_format=torch.contiguous_format)
    tape.hold(cells, Coordinates(selected(tape, largest), tuple(cells.shape), in_cells=True))
    return cells


@recorded_as(_record_occupied)
def occupied(grid: Tensor) -> Tensor:
    """The indices (batch, x, ...) of the cells that have a channel other than 0."""
    if grid.dim() < 3:
        raise ValueError(f"a grid must be [batch, channels, x, ...], not {list(grid.shape)}")
    require_within_limit(len(grid) * grid.shape[2:].numel(), "cells")
    return torch.nonzero((grid != 0).any(1))
