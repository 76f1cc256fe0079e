from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from voxact._arguments import require
from voxact._kernel_shape import KernelShape
from voxact._native import Handle, eager, ops
from voxact._options import settings
from voxact._recording import state

if TYPE_CHECKING:
    from voxact._points import Points


class CoordinateMap:
    """Distinct rows (batch, x, y, ...), numbered in order of first appearance. Immutable.

    It comes from `voxelize`, `insert_coordinates` or a `SparseTensor`. All maps derived from one
    set of points share a cache, which is freed with the last of them. Two are equal if they are
    the same map: equal coordinates inserted twice are not.
    """

    _handle: Handle
    _identity: int
    _stride: tuple[int, ...]
    _device: torch.device
    _rows: int | None
    # Spares most layers two calls into the engine. It holds no CoordinateMap, so it forms no cycle.
    _maps_onto_itself: dict[tuple[int, ...], Handle]
    _points: "Points | None"

    def __init__(self) -> None:
        raise TypeError("make a CoordinateMap with voxelize, insert_coordinates or a SparseTensor")

    @classmethod
    def _adopt(cls, description: Sequence[int], device: torch.device) -> "CoordinateMap":
        self = cls.__new__(cls)
        self._handle = Handle(description[0])
        self._identity = description[1]
        self._stride = tuple(description[2:])
        self._device = device
        self._rows = None
        self._maps_onto_itself = {}
        self._points = None
        return self

    @property
    def stride(self) -> tuple[int, ...]:
        """The grid's spacing on each axis. Every coordinate is a multiple of it."""
        return self._stride

    @property
    def dimension(self) -> int:
        return len(self._stride)

    @property
    def device(self) -> torch.device:
        return self._device

    def __len__(self) -> int:
        """The number of rows. The first call may wait for the device."""
        if state.listener is not None:
            state.listener.count_rows()
        if self._rows is None:
            self._rows = self._fetch_rows()
        return self._rows

    @eager
    def _fetch_rows(self) -> int:
        return int(ops.fetch_rows(self._handle.id))

    @eager
    def coordinates(self) -> Tensor:
        """A copy of the rows: int32 [rows, 1 + dimension]."""
        out = torch.empty(len(self), 1 + self.dimension, dtype=torch.int32, device=self._device)
        ops.copy_coordinates(self._handle.id, out)
        return out

    @eager
    def after(self, shape: KernelShape) -> "CoordinateMap":
        """The rows that a layer of `shape` writes when it is given no others."""
        require("shape", shape, KernelShape)
        description = ops.output_coordinates(self._handle.id, shape._encoded)
        output = CoordinateMap._adopt(description, self._device)
        return self if output == self else output

    def _route(
        self, shape: KernelShape, onto: "CoordinateMap | None"
    ) -> tuple[Handle, "CoordinateMap"]:
        """The kernel map of a layer, and the rows it writes."""
        require("shape", shape, KernelShape)
        known = self._maps_onto_itself.get(shape._encoded)
        if known is not None and (onto is None or onto is self):
            return known, self
        output = onto if onto is not None else self if shape._keeps_rows else self.after(shape)
        require("onto", output, CoordinateMap)
        # Counted first, so that the map is sized for the rows and not for their bound.
        len(output)
        full = settings.get().full
        handle = Handle(ops.kernel_map(self._handle.id, output._handle.id, shape._encoded, full))
        if output is self and shape._keeps_rows:
            self._maps_onto_itself[shape._encoded] = handle
        return handle, output

    def _wait(self) -> None:
        """Reads the verdicts of all kernel maps in the cloud, so that no layer has to wait."""
        ops.wait(self._handle.id)

    def __deepcopy__(self, memo: object) -> "CoordinateMap":
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CoordinateMap) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        return f"CoordinateMap(rows={len(self)}, stride={self._stride}, device={self._device})"
