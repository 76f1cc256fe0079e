"""Between the caller's tensors of coordinates and the engine's rows."""

import weakref
from typing import Any

import torch
from torch import Tensor

from voxact._dialect import (
    CoordinateMap,
    Coordinates,
    Tape,
    Voxels,
    all_rows,
    insert_coordinates,
    is_sites,
    recorded_as,
    write_count,
)
from voxact.flex_gemm._arguments import Three


class Snapshot:
    """Coordinates as they were when a map was built."""

    __slots__ = ("_seen", "values")

    def __init__(self, coords: Tensor) -> None:
        self.values = coords.clone()
        self.trust(coords)

    def trust(self, coords: Tensor) -> None:
        """Notes a tensor that has these values. Comparing on a GPU waits, so there it is known
        again by its count of writes."""
        writes = write_count(coords) if coords.is_cuda else None
        self._seen = None if writes is None else (weakref.ref(coords), writes, coords.data_ptr())

    def matches(self, coords: Tensor) -> bool:
        seen = self._seen
        if seen and seen[0]() is coords and seen[1:] == (write_count(coords), coords.data_ptr()):
            return True
        same = torch.equal(coords, self.values.to(coords.device))
        if same:
            self.trust(coords)
        return same

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.values,)


def rows_at(coords: Tensor, stride: Three = (1, 1, 1)) -> CoordinateMap:
    """A row for each of `coords`, which count cells of `stride`."""
    places = coords
    if stride != (1, 1, 1):
        places = coords * torch.tensor((1, *stride), device=coords.device)
    return _every_row(insert_coordinates(places, stride=stride), coords)


def _record_rows(tape: Tape, rows: CoordinateMap, voxels: Voxels, coords: Tensor) -> CoordinateMap:
    """A layer's own output goes on as the same rows. Kernels count in cells, so it does not matter
    that those have a stride in the file and none here."""
    source = tape.rows_of(coords)
    if not is_sites(source):
        return all_rows(voxels)
    tape.sites[rows._identity] = source
    return rows


@recorded_as(_record_rows)
def _every_row(voxels: Voxels, coords: Tensor) -> CoordinateMap:
    rows = voxels.coordinate_map
    return rows if len(rows) == len(coords) else all_rows(voxels)


def _record_cells(tape: Tape, cells: Tensor, rows: CoordinateMap) -> Tensor:
    sites = tape.sites_of(rows._identity)
    tape.hold(cells, Coordinates(sites, tuple(cells.shape), in_cells=True))
    return cells


@recorded_as(_record_cells)
def cells_of(rows: CoordinateMap) -> Tensor:
    """The coordinates divided by their stride."""
    cells = rows.coordinates()
    if len(set(rows.stride)) > 1:
        return cells // cells.new_tensor((1, *rows.stride))
    # A number, unlike a list, is not copied to the device.
    cells[:, 1:].floor_divide_(rows.stride[0])
    return cells
