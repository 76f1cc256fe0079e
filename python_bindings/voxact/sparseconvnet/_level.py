"""The active sites at one resolution."""

from typing import Any

import torch
from torch import Tensor

import voxact
from voxact import CoordinateMap, KernelShape
from voxact._native import Handle, ops
from voxact._points import Points, related
from voxact._pooling import run_pooling
from voxact._recording import described
from voxact.sparseconvnet._sizes import Size, strided


class Level:
    """SparseConvNet divides coordinates by the stride, and the engine does not. So a level is a
    coordinate map at any stride, and is inserted again where a layer needs another, or another
    device. Rows keep their order in each."""

    def __init__(self, rows: CoordinateMap) -> None:
        self._first = rows
        self.stride = rows.stride
        self._maps = {(rows.device, rows.stride): rows}
        self._coarser: dict[tuple[Size, Size], Level] = {}
        self._pairs: dict[object, int] = {}

    @staticmethod
    def at(sites: Tensor) -> "Level":
        """From distinct rows (sample, x, y, ...)."""
        return Level(voxact.insert_coordinates(sites).coordinate_map)

    def __len__(self) -> int:
        return len(self._first)

    def __reduce__(self) -> tuple[Any, ...]:
        return Level.at, (self.sites().cpu(),)

    def __deepcopy__(self, memo: object) -> "Level":
        return self

    def sites(self) -> Tensor:
        """int64 [rows, 1 + D]: (sample, x, y, ...), in this level's own units."""
        coordinates = self._first.coordinates().long()
        return coordinates // coordinates.new_tensor([1, *self.stride])

    @described
    def rows(self, device: torch.device, stride: Size | None = None) -> CoordinateMap:
        stride = stride or self.stride
        if (device, stride) not in self._maps:
            sites = self.sites().to(device)
            voxels = voxact.insert_coordinates(
                sites * sites.new_tensor([1, *stride]), stride=stride
            )
            self._maps[device, stride] = voxels.coordinate_map
        return self._maps[device, stride]

    def rows_above(self, finer: "Level", stride: Size, device: torch.device) -> CoordinateMap:
        """In the units of `finer`, which is `stride` times finer."""
        return self.rows(device, tuple(t * s for t, s in zip(finer.stride, stride, strict=True)))

    def coarser(self, window: Size, stride: Size, size: Size, device: torch.device) -> "Level":
        """The sites within `size` whose window holds one of these. Cached."""
        if (window, stride) not in self._coarser:
            rows = self.rows(device).after(strided(window, stride, False, window != stride))
            if any(k > s for k, s in zip(window, stride, strict=True)):
                rows = _cropped(rows, size)
            self._coarser[window, stride] = Level(rows)
        return self._coarser[window, stride]

    @described
    def has_the_sites_of(self, other: "Level") -> bool:
        """In any order."""
        if len(self) != len(other):
            return False
        rows = self._first
        theirs = Points.of(other.rows(rows.device, rows.stride))
        return theirs.locate(rows, "cell").links == len(self)

    def pairs(self, shape: KernelShape, route: tuple[Handle, CoordinateMap]) -> int:
        """How many pairs a map from this level has. Cached."""
        handle, output = route
        key = shape._encoded, output._identity
        if key not in self._pairs:
            ones = torch.ones(len(self), 1, dtype=torch.float64, device=output.device)
            self._pairs[key] = int(run_pooling(handle, ones, len(output), "sum").sum())
        return self._pairs[key]


@described
def _cropped(rows: CoordinateMap, size: Size) -> CoordinateMap:
    sites = Level(rows).sites()[:, 1:]
    inside = ((sites >= 0) & (sites < sites.new_tensor(size))).all(1)
    return related(ops.prune(rows._handle.id, inside.int()), rows.device)[0]
