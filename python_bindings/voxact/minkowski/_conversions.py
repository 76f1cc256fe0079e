"""From a sparse tensor to torch's dense and sparse ones, by MinkowskiEngine's conventions."""

import warnings
from typing import Any

import torch
from torch import Tensor

from voxact._dialect import NativeTensor, extent, read_sizes, scatter_to_grid
from voxact.minkowski.MinkowskiCommon import convert_to_int_list


def _corner(given: Any, dimension: int) -> list[int]:
    corner = torch.as_tensor(given, device="cpu")
    return convert_to_int_list(corner.flatten() if corner.dim() else corner, dimension)


def _least(x: NativeTensor, given: Any) -> Tensor:
    """int32 [1, D]: `given`, or else the smallest coordinate on each axis."""
    rows = x.coordinate_map
    if given is None and len(rows):
        return rows.coordinates()[:, 1:].amin(0, keepdim=True)
    corner = _corner(0 if given is None else given, rows.dimension)
    return torch.tensor([corner], dtype=torch.int32, device=rows.device)


def to_grid(x: NativeTensor, shape: Any, minimum: Any, contract: bool) -> tuple[Tensor, Tensor]:
    read_sizes(shape, minimum)
    rows = x.coordinate_map
    origin = _corner(0 if minimum is None else minimum, rows.dimension)
    spacing = rows.stride if contract else (1,) * rows.dimension
    if shape is not None and len(shape) != 2 + rows.dimension:
        raise ValueError(f"shape must be (batch, channels) and {rows.dimension} sizes, not {shape}")
    least = _least(x, minimum)
    if minimum is None and bool((least < 0).any()):
        row = int(torch.nonzero((rows.coordinates()[:, 1:] < 0).any(1))[0])
        raise ValueError(
            f"dense: row {row} is {tuple(rows.coordinates()[row].tolist())}, but the grid starts "
            "at 0 and has no negative coordinates; give min_coordinate"
        )
    sizes = None
    if shape is not None:  # A recording's batch size is a kind of int, and stays one.
        sizes = [n if isinstance(n, int) else int(n) for n in (shape[0], *shape[2:])]
    return scatter_to_grid(x.features, rows, sizes, origin, spacing), least


def to_coo(x: NativeTensor, minimum: Any, maximum: Any, contract: bool) -> tuple[Tensor, Tensor]:
    rows, least = x.coordinate_map, _least(x, minimum)
    spacing = rows.stride if contract else (1,) * rows.dimension
    origin = least[0].tolist()
    sizes = extent(rows, origin, spacing)
    if maximum is not None:
        ends = zip(_corner(maximum, rows.dimension), origin, spacing, strict=True)
        sizes[1:] = [max(0, (last - first) // gap + 1) for last, first, gap in ends]
    sites = rows.coordinates().long()
    distances, gaps = sites - sites.new_tensor([0, *origin]), sites.new_tensor([1, *spacing])
    cells = distances // gaps
    outside = ((cells < 0) | (cells >= sites.new_tensor(sizes)) | (distances % gaps != 0)).any(1)
    if bool(outside.any()):
        row = int(torch.nonzero(outside)[0])
        raise ValueError(
            f"sparse: row {row} is {tuple(sites[row].tolist())}, which is not in the grid of "
            f"{tuple(sizes)} samples and cells from {tuple(origin)} in steps of {spacing}"
        )
    size = (*sizes, x.features.shape[1])
    # The indices were checked above; torch's own check would stop the GPU if it failed. Some of its
    # versions warn of that although they are told.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse invariant checks")
        coo = torch.sparse_coo_tensor(cells.t(), x.features, size, check_invariants=False)
    return coo, least // least.new_tensor(spacing)
