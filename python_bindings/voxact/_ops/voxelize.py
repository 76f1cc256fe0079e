"""From points to a new cloud."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from voxact._engine import Handle, eager, ops, recorded_as
from voxact._engine.arguments import PerAxis, each, index_in, integers, number, require
from voxact._engine.torch_private import wants_gradient
from voxact._maps import CoordinateMap, IndexMap, Points, make_index_map
from voxact._ops.autograd import linear
from voxact._ops.pooling import along, pool
from voxact._tape import Arguments, Inverse, Match, Node, Tape, Unrecordable, records
from voxact._tape.rows import is_sites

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
    _point_count: int
    _map: CoordinateMap

    def __init__(self) -> None:
        raise TypeError("make Voxels with voxelize or insert_coordinates")

    @classmethod
    def _made_by(cls, operator: Any, points: Tensor, *arguments: object) -> "Voxels":
        self = cls.__new__(cls)
        self._handle, rows = Handle(), Handle()
        description = operator(points.detach(), *arguments, self._handle.id, rows.id)
        self._point_count = len(points)
        self._map = CoordinateMap._adopt(rows, description, points.device)
        return self

    @property
    def coordinate_map(self) -> CoordinateMap:
        return self._map

    @eager
    def inverse(self) -> Tensor:
        """Each point's row: int64 [points]."""
        out = torch.empty(self._point_count, dtype=torch.int64, device=self._map.device)
        ops.copy_inverse(self._handle.id, out)
        return out

    @eager
    def reduce(self, features: Tensor, reduction: Reduction = "mean") -> Tensor:
        """Combines the features of each voxel's points into [rows, channels].

        Args:
            features: [points, channels].
            reduction: "first", "sum", "mean" or "max". Integers allow only "first".
        """
        require("features", features, Tensor)
        index = reduction_index(reduction, features)
        if not features.is_floating_point() and features.itemsize < 4:
            return self.reduce(features.int(), reduction).to(features.dtype)
        if features.is_floating_point():
            self._map._reductions[reduction] = self._point_count
        if reduction == "max" and wants_gradient(features):
            return pool(self._index_map, features, "max")

        def apply(x: Tensor) -> Tensor:
            out = x.new_empty((len(self._map), *x.shape[1:]))
            ops.reduce_points(self._handle.id, x, index, out)
            return out

        def adjoint(gradient: Tensor) -> Tensor:
            map = self._firsts if reduction == "first" else self._index_map
            return along(map, "mean" if reduction == "mean" else "sum", True)(gradient)

        return linear(features, apply, adjoint)

    def _first_points(self) -> Tensor:
        """Each row's first point: int64 [rows]."""
        points = torch.arange(self._point_count, device=self._map.device)
        return self.reduce(points[:, None], "first")[:, 0]

    @cached_property
    def _index_map(self) -> IndexMap:
        """From the points to their rows."""
        return make_index_map(ops.voxel_index_map, self._map.device, self._handle.id)

    @cached_property
    def _firsts(self) -> IndexMap:
        return IndexMap(self._first_points(), self._point_count)

    def __repr__(self) -> str:
        return f"Voxels(points={self._point_count}, coordinate_map={self._map})"


@eager
def voxelize(
    points: Tensor, voxel_size: float | Sequence[float], *, batch: Tensor | None = None
) -> Voxels:
    """Puts points into voxels at floor(point / voxel_size), which is divided in float64.

    Args:
        points: [points, dimension].
        voxel_size: One size, or one for each axis.
        batch: Each point's sample. Without it, all are in sample 0.
    """
    require("points", points, Tensor)
    if batch is not None:
        require("batch", batch, Tensor)
    sizes = [number("voxel_size", size) for size in each(voxel_size)]
    return Voxels._made_by(ops.voxelize, points, batch, sizes)


@eager
def insert_coordinates(coordinates: Tensor, *, stride: PerAxis = 1) -> Voxels:
    """Numbers the distinct rows of `coordinates` in order of first appearance.

    Args:
        coordinates: [points, 1 + dimension], batch index first. Floats are rounded down.
        stride: The grid's spacing, of which every coordinate must be a multiple.
    """
    require("coordinates", coordinates, Tensor)
    return Voxels._made_by(ops.insert, coordinates, integers("stride", stride))


@eager
def generate_voxels(
    points: Tensor,
    low: Any,
    size: Any,
    grid: Any,
    max_voxels: int,
    max_points: int,
    mean: bool,
) -> tuple[Tensor, ...]:
    """The voxels, cells, counts and each point's voxel, as voxel_generator.h describes them."""
    room, cells = min(max_voxels, len(points)), integers("grid", grid)
    by_voxel = [points.new_empty(room, max_points, points.shape[-1])]
    by_voxel += (points.new_empty(x, dtype=torch.int32) for x in ((room, len(cells)), (room,)))
    by_point = points.new_empty(len(points), dtype=torch.int64)
    count = ops.generate_voxels(points.detach(), low, size, cells, mean, *by_voxel, by_point)
    # Copies, which do not keep the unused rows in memory or in a pickle.
    return *(x[:count].clone() for x in by_voxel), by_point


def _record_cells(tape: Tape, voxels: Voxels, points: Points, _: PerAxis) -> Voxels:
    rows, made = tape.rows_of(points.coordinates), voxels.coordinate_map
    tape.sites[made._identity] = sites = tape.rows("voxelize", rows, stride=list(made.stride))
    tape.maps[voxels._handle.id] = Match(sites, rows, inward=True)
    return voxels


@recorded_as(_record_cells)
def voxels_of(points: Points, stride: PerAxis) -> Voxels:
    """The cells of `stride` that hold a point."""
    voxels = insert_coordinates(points.cells(stride)[0], stride=stride)
    points.meet(voxels.coordinate_map)
    return voxels


def _record_combine(tape: Tape, out: Tensor, voxels: Voxels, features: Tensor, how: str) -> Tensor:
    """Even where no points of the example coincide."""
    if not out.shape[1]:  # A tensor that is made for its rows alone.
        return out
    out = out.clone(memory_format=torch.contiguous_format)
    tape.forget(out)
    tape.write(out, tape.move(features, tape.map_at(voxels._handle.id), how))
    return out


@recorded_as(_record_combine)
def combine(voxels: Voxels, features: Tensor, reduction: Reduction) -> Tensor:
    """As `Voxels.reduce`, but `features` itself where no points coincide."""
    # "first" is the default, so it says something only where points coincide.
    if reduction != "first":
        voxels._map._reductions[reduction] = voxels._point_count
    return (
        features if len(voxels._map) == voxels._point_count else voxels.reduce(features, reduction)
    )


def _record_all_rows(tape: Tape, rows: CoordinateMap, voxels: Voxels) -> CoordinateMap:
    """Even where no points of the example coincide, these are other rows than the voxels."""
    match = tape.maps.get(voxels._handle.id)
    if not isinstance(match, Match) or is_sites(match.rows):
        cause = "it keeps repeated rows of a layer's coordinates"
        tape.sites[rows._identity] = Unrecordable(cause, tape.where)
        return rows
    if rows == voxels._map:
        rows = insert_coordinates(rows.coordinates(), stride=rows.stride).coordinate_map
    tape.sites[rows._identity] = tape.rows("all_rows", match.sites)
    return rows


@recorded_as(_record_all_rows)
def all_rows(voxels: Voxels) -> CoordinateMap:
    """A row for each point, so that points in one voxel repeat a site. See voxelize.h."""
    if len(voxels._map) == voxels._point_count:
        return voxels._map
    handle = Handle()
    description = ops.all_rows(voxels._handle.id, handle.id)
    return CoordinateMap._adopt(handle, description, voxels._map.device)


@records("insert")
def _record_insert(tape: Tape, a: Arguments) -> None:
    rows, description = tape.rows_of(a["coordinates"]), a["result"]
    sites = tape.rows("voxelize", rows, stride=description[2:])
    tape.name_sites(a["new_coordinates"], description, sites)
    tape.maps[a["new_voxels"]] = Match(sites, rows, inward=True)


@records("copy_inverse")
def _record_inverse(tape: Tape, a: Arguments) -> Inverse:
    match = tape.map_at(a["voxels"])
    return Inverse(match.sites, match.rows, a["out"].shape)


@records("reduce_points")
def _record_reduce(tape: Tape, a: Arguments) -> Node:
    return tape.move(a["features"], tape.map_at(a["voxels"]), get_args(Reduction)[a["reduction"]])
