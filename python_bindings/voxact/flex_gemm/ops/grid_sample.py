"""Reads sparse features at real-valued places."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from voxact._dialect import (
    Points,
    Unrecordable,
    copy_rows,
    insert_coordinates,
    interpolate,
    recorded_as,
    require,
)
from voxact.flex_gemm._arguments import Three, checked_ratio, extent_of, require_coordinates

HASHMAP_RATIO = 2.0
_LEAST_WEIGHT = 1e-12  # FlexGEMM's floor under the sum of a point's weights.


def set_hashmap_ratio(ratio: float) -> None:
    """Sets `HASHMAP_RATIO`, which changes no result.

    Args:
        ratio: A positive number.
    """
    global HASHMAP_RATIO
    HASHMAP_RATIO = checked_ratio(ratio)


def _check(feats: Tensor, coords: Tensor, grid: Tensor, mode: str) -> None:
    if mode not in ("trilinear", "nearest"):
        raise ValueError(f"mode must be 'trilinear' or 'nearest', not {mode!r}")
    require("feats", feats, Tensor)
    require_coordinates("coords", coords)
    if feats.dim() != 2 or len(feats) != len(coords):
        raise ValueError(f"feats must be [{len(coords)} rows, channels], not {list(feats.shape)}")
    if mode == "trilinear" and not feats.is_floating_point():
        raise ValueError(f"{feats.dtype} features can only be sampled in the mode 'nearest'")
    if grid.shape[2:] != (3,) or not grid.is_floating_point():
        raise ValueError(
            f"grid must be floating [batch, points, 3], not {grid.dtype} {list(grid.shape)}"
        )
    if not feats.device == coords.device == grid.device:
        raise ValueError(
            f"feats, coords and grid must share a device, but they are on {feats.device}, "
            f"{coords.device} and {grid.device}"
        )


def _inside(coords: Tensor, extent: Three) -> Tensor:
    """Moves the rows outside the grid to sample -1, which no point is in."""
    cells = coords[:, 1:]
    outside = ((cells < 0) | (cells >= cells.new_tensor(extent))).any(1, keepdim=True)
    return coords.masked_fill(outside, -1)


def _points(grid: Tensor, extent: Three, shift: float, dtype: torch.dtype) -> Points:
    # A place that is further out reads nothing either, but may not fit the engine's integers.
    places = (grid.to(dtype) - shift).clamp(-2, min(2 * max(extent) + 1, 2**31 - 2**8))
    samples = torch.arange(len(grid), dtype=dtype, device=grid.device)[:, None, None]
    return Points(torch.cat([samples.expand(*grid.shape[:2], 1), places], 2).flatten(0, 1))


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise Unrecordable("it calls grid_sample_3d; export the part of the model before that")


@recorded_as(_refuse)
def grid_sample_3d_torch(
    feats: Tensor, coords: Tensor, shape: Any, grid: Tensor, mode: str = "trilinear"
) -> Tensor:
    """As `grid_sample_3d`, but a trilinear sample has a gradient for `grid` too.

    Args:
        feats: [rows, channels].
        coords: Integers [rows, 4], as (batch, x, y, z).
        shape: (batch, channels, X, Y, Z).
        grid: The places, as [batch, points, 3] in cells.
        mode: "trilinear" or "nearest".
    """
    require("coords", coords, Tensor)
    require("grid", grid, Tensor)
    coords, extent = coords if coords.dtype is torch.int64 else coords.int(), extent_of(shape)
    _check(feats, coords, grid, mode)
    voxels = insert_coordinates(_inside(coords, extent))
    rows = voxels.coordinate_map
    first = feats if len(rows) == len(feats) else voxels.reduce(feats, "first")
    # Small weights would vanish in 16 bits before they are renormalised.
    wide = torch.float64 if torch.float64 in (feats.dtype, grid.dtype) else torch.float32
    if mode == "nearest":
        out = copy_rows(_points(grid, extent, 0, wide).locate(rows, "cell"), first)
    else:
        points, first = _points(grid, extent, 0.5, wide), first.to(wide)
        weights = interpolate(points, first.new_ones(len(first), 1), rows)
        out = interpolate(points, first, rows) / weights.clamp_min(_LEAST_WEIGHT)
    return out.to(feats.dtype).view(*grid.shape[:2], feats.shape[1])


def grid_sample_3d(
    feats: Tensor, coords: Tensor, shape: Any, grid: Tensor, mode: str = "trilinear"
) -> Tensor:
    """The features at each place of `grid`: [batch, points, channels].

    Args:
        feats: [rows, channels]. The gradient goes to these alone.
        coords: Integers [rows, 4], as (batch, x, y, z). A row lies at its coordinates plus 0.5.
        shape: (batch, channels, X, Y, Z). A row outside X, Y and Z is not read.
        grid: [batch, points, 3], in cells.
        mode: "trilinear" renormalises its weights over the corners that exist, and "nearest" reads
            the cell that holds the place. A place with nothing to read gives zeros.
    """
    require("grid", grid, Tensor)
    return grid_sample_3d_torch(feats, coords, shape, grid.detach(), mode)


class GridSample3dFunction:
    """`grid_sample_3d`, under the name of FlexGEMM's autograd function. Use it through `apply`."""

    apply = staticmethod(grid_sample_3d)
