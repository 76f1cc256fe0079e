"""From points to a new cloud."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, get_args

import torch
from torch import Tensor

from voxact._arguments import PerAxis, each, index_in, integers, number, require
from voxact._autograd import linear, wants_gradient
from voxact._combining import note_reduction
from voxact._coordinates import CoordinateMap
from voxact._links import Links, link_rows
from voxact._native import Handle, eager, ops
from voxact._pooling import pooling_index, sum_along
from voxact._recording import described

Reduction = Literal["first", "sum", "mean", "max"]


def reduction_index(reduction: Reduction, features: Tensor) -> int:
    """Checked whether or not any points coincide, so that errors do not depend on the data."""
    index = index_in("reduction", reduction, get_args(Reduction))
    if reduction != "first" and not features.is_floating_point():
        raise ValueError(f'{features.dtype} features can only be reduced by "first"')
    return index


class Voxels:
    """A new cloud, and which of its rows each point fell into."""

    _handle: Handle
    _points: int
    _map: CoordinateMap

    def __init__(self) -> None:
        raise TypeError("make Voxels with voxelize or insert_coordinates")

    @classmethod
    def _adopt(cls, id: int, points: Tensor) -> "Voxels":
        self = cls.__new__(cls)
        self._handle = Handle(id)
        self._points = len(points)
        self._map = CoordinateMap._adopt(ops.voxel_map(id), points.device)
        return self

    @property
    def coordinate_map(self) -> CoordinateMap:
        return self._map

    @eager
    def inverse(self) -> Tensor:
        """Each point's row: int64 [points]."""
        out = torch.empty(self._points, dtype=torch.int64, device=self._map.device)
        ops.copy_inverse(self._handle.id, out)
        return out

    @eager
    def reduce(self, features: Tensor, reduction: Reduction = "mean") -> Tensor:
        """Combines [points, channels] into [rows, channels]. Integers can only take "first"."""
        require("features", features, Tensor)
        index = reduction_index(reduction, features)
        if not features.is_floating_point() and features.itemsize < 4:
            return self.reduce(features.int(), reduction).to(features.dtype)
        if features.is_floating_point():
            note_reduction(self._map, reduction, self._points)

        if reduction == "max" and wants_gradient(features):
            return self._links.pool(features, "max")

        def apply(x: Tensor) -> Tensor:
            out = x.new_empty((len(self._map), *x.shape[1:]))
            ops.reduce_points(self._handle.id, x, index, out)
            return out

        def adjoint(gradient: Tensor) -> Tensor:
            links = self._first_links if reduction == "first" else self._links
            pooling = pooling_index("mean" if reduction == "mean" else "sum")
            return sum_along(links.handle, pooling, self._points, True)(gradient)

        return linear(features, apply, adjoint)

    @described
    def _combined(self, features: Tensor, reduction: Reduction) -> Tensor:
        """As `reduce`, but `features` itself where no points coincide."""
        # "first" is the default, so it says something only where points coincide.
        if reduction != "first":
            note_reduction(self._map, reduction, self._points)
        return features if len(self._map) == self._points else self.reduce(features, reduction)

    def _first_points(self) -> Tensor:
        """Each row's first point: int64 [rows]."""
        points = torch.arange(self._points, device=self._map.device)
        return self.reduce(points[:, None], "first")[:, 0]

    @cached_property
    def _links(self) -> Links:
        return Links(ops.voxel_links(self._handle.id), self._map.device)

    @cached_property
    def _first_links(self) -> Links:
        return link_rows(self._first_points(), self._points, None, len(self._map))

    def __repr__(self) -> str:
        return f"Voxels(points={self._points}, coordinate_map={self._map})"


@eager
def voxelize(
    points: Tensor, voxel_size: float | Sequence[float], *, batch: Tensor | None = None
) -> Voxels:
    """Puts `points` [points, dimension] into voxels at floor(point / voxel_size).

    The division is in float64. `batch` gives each point's sample; without it, all are in sample 0.
    """
    require("points", points, Tensor)
    if batch is not None:
        require("batch", batch, Tensor)
    sizes = [number("voxel_size", size) for size in each(voxel_size)]
    return Voxels._adopt(ops.voxelize(points.detach(), batch, sizes), points)


@eager
def insert_coordinates(coordinates: Tensor, *, stride: PerAxis = 1) -> Voxels:
    """Numbers the distinct rows of `coordinates` [points, 1 + dimension], batch index first.

    Floats are rounded down. Every coordinate must be a multiple of `stride`.
    """
    require("coordinates", coordinates, Tensor)
    return Voxels._adopt(ops.insert(coordinates.detach(), integers("stride", stride)), coordinates)
