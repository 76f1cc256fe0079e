from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxact._engine import Handle, count_rows, eager, observers, ops, require
from voxact._maps.kernel_shape import KernelShape, describe_shape
from voxact._tape import Arguments, Coordinates, Tape, records


class CoordinateMap:
    """Distinct rows (batch, x, y, ...), numbered in order of first appearance. Immutable.

    It comes from `voxelize`, `insert_coordinates` or a `SparseTensor`. All maps derived from one
    set of points share a cache, which is freed with the last of them. Two are equal if they are
    the same map: equal coordinates inserted twice are not.
    """

    _handle: Handle
    _identity: int
    _count: int  # -1 until the device's count is fetched.
    _stride: tuple[int, ...]
    _device: torch.device
    # Spares most layers a call into the engine. It holds no CoordinateMap, so it forms no cycle.
    _maps_onto_itself: dict[str, Handle]
    # How points were combined into it, which export reads: each reduction, and how many it took.
    _reductions: dict[str, int]
    _points: Any = None  # Its rows as `Points`, once something has needed them.

    def __init__(self) -> None:
        raise TypeError("make a CoordinateMap with voxelize, insert_coordinates or a SparseTensor")

    @classmethod
    def _adopt(
        cls, handle: Handle, description: Sequence[int], device: torch.device
    ) -> "CoordinateMap":
        self = cls.__new__(cls)
        self._handle, self._device = handle, device
        self._maps_onto_itself, self._reductions = {}, {}
        self._identity, self._count, self._stride = *description[:2], tuple(description[2:])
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
        if observers:
            count_rows()
        if self._count < 0:
            self._fetch_count()
        return self._count

    @eager
    def _fetch_count(self) -> None:
        self._count = ops.fetch_rows(self._handle.id)

    @eager
    def coordinates(self) -> Tensor:
        """A copy of the rows: int32 [rows, 1 + dimension]."""
        out = torch.empty(len(self), 1 + self.dimension, dtype=torch.int32, device=self._device)
        ops.copy_coordinates(self._handle.id, out)
        return out

    @eager
    def after(self, shape: KernelShape) -> "CoordinateMap":
        """The rows that a layer of `shape` writes when it is given no others.

        Args:
            shape: The layer's kernel.
        """
        require("shape", shape, KernelShape)
        handle = Handle()
        description = ops.output_coordinates(self._handle.id, shape._encoded, handle.id)
        same = description[0] == self._identity
        return self if same else CoordinateMap._adopt(handle, description, self._device)

    def __deepcopy__(self, memo: object) -> "CoordinateMap":
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CoordinateMap) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @eager
    def __repr__(self) -> str:
        return f"CoordinateMap(rows={len(self)}, stride={self._stride}, device={self._device})"


def require_same_rows(operation: str, first: CoordinateMap, second: CoordinateMap) -> None:
    if first._identity != second._identity:
        raise ValueError(
            f"{operation}: got two different coordinate maps, {first} and {second}, whose rows "
            "need not match; share one, with `x.with_features(...)` or a convolution's `onto=`"
        )


@records("copy_coordinates")
def _record_copy(tape: Tape, a: Arguments) -> Coordinates:
    return Coordinates(tape.sites_at(a["map"]), a["out"].shape)


@records("output_coordinates")
def _record_after(tape: Tape, a: Arguments) -> None:
    sites = tape.sites.get(a["result"][0]) or tape.rows(
        "after", tape.sites_at(a["map"]), kernel=describe_shape(a["shape"])
    )
    tape.name_sites(a["new_coordinates"], a["result"], sites)
