"""From rows to a dense grid, which is the only large tensor that is made; and back."""

import torch
from torch import Tensor

from voxact._dialect import Tape, hold_from_grid, hold_grid, recorded_as
from voxact.spconv.pytorch._indices import Level, Size, cells_of


def _require_inside(cells: Tensor, size: Size) -> None:
    outside = ((cells < 0) | (cells >= cells.new_tensor(size))).any(1)
    if outside.any():
        raise IndexError(
            f"dense: the indices {cells[outside][0].tolist()} lie outside batch_size {size[0]} and "
            f"spatial_shape {list(size[1:])}"
        )


def _record(
    tape: Tape, grid: Tensor, features: Tensor, level: Level, size: Size, channels_first: bool
) -> Tensor:
    view, rows = grid if channels_first else grid.movedim(-1, 1), level.rows
    hold_grid(tape, view, features, rows, size[0], (0,) * rows.dimension, rows.stride)
    return grid


@recorded_as(_record)
def to_dense(features: Tensor, level: Level, size: Size, channels_first: bool) -> Tensor:
    """`size` is the batch size and the spatial shape. A site that repeats gets its first row."""
    rows = level.rows
    if level.voxels is not None:
        features, rows = level.voxels.reduce(features, "first"), level.voxels.coordinate_map
    cells = cells_of(rows).to(torch.int64)
    if level.within != size:
        _require_inside(cells, size)
    place: list[Tensor | slice] = [*cells.unbind(1)]
    shape, axis = list(size), 1 if channels_first else len(size)
    place.insert(axis, slice(None))
    shape.insert(axis, features.shape[1])
    grid = features.new_zeros(shape)
    grid[tuple(place)] = features
    return grid


def _record_cells(tape: Tape, features: Tensor, grid: Tensor, cells: Tensor) -> Tensor:
    axes, features = grid.dim() - 2, features.contiguous()
    hold_from_grid(tape, features, grid.movedim(-1, 1), tape.rows_of(cells), [0] * axes, [1] * axes)
    return features


@recorded_as(_record_cells)
def at_cells(grid: Tensor, cells: Tensor) -> Tensor:
    """The rows of [batch, *shape, channels] at distinct `cells`."""
    return grid[cells.unbind(1)]
