"""Voxels that a model makes from the positions in its points' features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from voxact._graph.model_file import needed_for
from voxact._graph.precision import name_of
from voxact._tape import (
    Arguments,
    Content,
    Coordinates,
    Match,
    Node,
    PointSamples,
    Table,
    Tape,
    Unrecordable,
    cut_axes,
    records,
)

_SAMPLE = 0  # A column of zeros. Those of the axes count from 1.


@dataclass
class VoxelCells(Content):
    """The generator's indices, on their way to getting a column for the sample."""

    rows: Node
    columns: list[int]

    def shown(self, tensor: Tensor) -> list[int]:
        if tensor.dim() > 2 or (len(tensor) > 1 and tensor.stride(0) != len(self.columns)):
            raise Unrecordable("it rearranges the voxels' indices")
        places = range(tensor.shape[1]) if tensor.dim() == 2 else [0]
        return [
            self.columns[int(tensor.storage_offset()) + at * tensor.stride(-1)] for at in places
        ]

    def view(self, tape: Tape, a: Arguments) -> None:
        if 0 in cut_axes(a):
            raise Unrecordable("it picks rows by their number")


rule = partial(records, library="aten", on=VoxelCells)


def _positions(tape: Tape, points: Tensor) -> Node:
    x = tape.read(points)
    if x.rows is not tape.points:
        raise Unrecordable("it makes voxels from other rows than the input's points")
    # Positions keep their digits in whatever dtype the model is loaded.
    for node in needed_for([x], tape.nodes):
        if node.channels and node.dtypes[0].is_floating_point:
            node.attributes["dtype"] = name_of(node.dtypes[0])
    return x


def record_generator(
    tape: Tape,
    made: Sequence[Tensor],
    points: Tensor,
    grid: dict[str, list[Any]],
    most_voxels: int,
    pads_with_mean: bool,
) -> None:
    """`made` is the voxels, their indices, their counts and each point's voxel. `grid` has the
    `low`, `voxel_size` and `size` of the points' first channels, which the indices list backwards.
    """
    voxels, indices, counts, voxel_of_point = made
    axes, x = len(grid["size"]), tape.read(points)
    tape.use_points("none", axes)
    positions = _positions(tape, points[:, :axes])
    sites = tape.rows("generate_voxels", positions, **grid, most_voxels=most_voxels)
    kept = partial(tape.add, "voxel_points", x, sites, on=sites, most_points=voxels.shape[1])
    for tensor in made:
        tape.forget(tensor)
    gives = "points_and_mean" if pads_with_mean else "points"
    tape.write(voxels, kept(channels=voxels.shape[1:].numel(), gives=gives))
    tape.settle(count := kept(channels=1, gives="count"), voxels.dtype)
    tape.write(counts, count)
    tape.hold(indices, VoxelCells(sites, list(range(1, 1 + axes))))
    tape.hold(voxel_of_point, Unrecordable("it uses the voxel of each point", tape.where))


@records("sum", "aten", on=Table)
def _sum_points(tape: Tape, a: Arguments) -> Any:
    """What a mean encoder begins with. The padded voxels are then never written."""
    given = a["self"]
    if given.dim() != 3 or a.get("dim") not in ([1], [-2]) or tape.axis(given):
        return NotImplemented
    cells = tape.cells(given)
    voxels, first = cells[0]
    if voxels.op != "voxel_points" or voxels.attributes["gives"] != "points":
        return NotImplemented
    (x, sites), (_, places, width) = voxels.inputs, given.shape
    wanted = [
        (voxels, first + x.channels * at + more) for at in range(places) for more in range(width)
    ]
    if cells != wanted or first + width > x.channels:
        return NotImplemented
    part = tape.joined([(x, first + at) for at in range(width)], x.dtypes[-1])
    return tape.add(
        "voxel_points", part, sites, on=sites, channels=width, most_points=places, gives="sum"
    )


def _columns(tape: Tape, tensor: Tensor) -> tuple[Node, list[int]]:
    content = tape.content(tensor)
    if isinstance(content, VoxelCells):
        return content.rows, content.shown(tensor)
    cells = tape.cells(tensor) if isinstance(content, Table) else []
    if not cells or any(x.op != "fill" or x.attributes["parameters"] != [0] for x, _ in cells):
        raise Unrecordable("it gives the generator's voxels another sample than 0")
    return cells[0][0].rows, [_SAMPLE] * len(cells)


def _indices(tensor: Tensor, rows: Node, columns: list[int]) -> Content:
    if tensor.itemsize < 4 or not tensor.is_contiguous():
        raise Unrecordable(f"it rounds the voxels' indices to {tensor.dtype}, or transposes them")
    if columns == list(range(1 + len(rows.attributes["size"]))):
        return Coordinates(rows, tuple(tensor.shape), in_cells=True)
    return VoxelCells(rows, columns)


@rule("clone _to_copy")
def _clone(tape: Tape, a: Arguments) -> Content:
    return _indices(a["result"], *_columns(tape, a["self"]))


@rule("zeros_like full_like mul")
def _zeros(tape: Tape, a: Arguments) -> Any:
    value = a.get("fill_value", a.get("other", 0))
    if isinstance(value, Tensor) or value != 0:
        return NotImplemented
    rows, columns = _columns(tape, a["self"])
    return _indices(a["result"], rows, [_SAMPLE] * len(columns))


@rule("constant_pad_nd")
def _pad(tape: Tape, a: Arguments) -> Content:
    (rows, columns), (before, after, *others) = _columns(tape, a["self"]), a["pad"]
    if a["value"] != 0 or a["self"].dim() != 2 or any(others) or min(before, after) < 0:
        raise Unrecordable("it gives the generator's voxels another sample than 0")
    return _indices(a["result"], rows, [_SAMPLE] * before + columns + [_SAMPLE] * after)


@rule("cat")
def _cat(tape: Tape, a: Arguments) -> Content:
    parts = [_columns(tape, tensor) for tensor in a["tensors"]]
    if a["result"].dim() != 2 or a["dim"] % 2 == 0 or len({rows for rows, _ in parts}) > 1:
        raise Unrecordable("it joins the voxels of several clouds, but a recorded model takes one")
    return _indices(a["result"], parts[0][0], [at for _, columns in parts for at in columns])


@rule("copy")
def _copy(tape: Tape, a: Arguments) -> Content:
    """Into some columns of a matrix of zeros."""
    target, table = a["self"], tape.content(a["self"])
    if not isinstance(table, Table) or target.shape != a["src"].shape:
        raise Unrecordable("it writes to the voxels' indices")
    whole = target.as_strided((table.count, len(table.columns)), (len(table.columns), 1), 0)
    (rows, columns), (own, given) = _columns(tape, whole), _columns(tape, a["src"])
    if rows is not own:
        raise Unrecordable("it matches the rows of two tensors by their order alone")
    for at, column in zip(table.places(target), given, strict=True):
        columns[at] = column
    return _indices(whole, rows, columns)


@records("voxelize")
def _voxelize(tape: Tape, a: Arguments) -> None:
    x, description = _positions(tape, a["points"]), a["result"]
    if a["batch"] is not None:
        if not isinstance(tape.content(a["batch"]), PointSamples):
            raise Unrecordable("the batch that it gives voxelize must be an argument named batch")
        tape.whole(a["batch"], PointSamples)
    tape.use_points("none", x.channels)
    sizes = list(a["voxel_size"]) * (x.channels // len(a["voxel_size"]))
    sites = tape.rows("voxelize_features", x, voxel_size=sizes)
    tape.name_sites(a["new_coordinates"], description, sites)
    tape.maps[a["new_voxels"]] = Match(sites, tape.rows("all_rows", sites), inward=True)
