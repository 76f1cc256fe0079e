"""From torch's operators that make, move and write columns to nodes."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxact._graph.channel_rules import row_shape
from voxact._graph.row_counts import COUNTED
from voxact._graph.torch_rules import copied, in_each_row, rule, spread_to
from voxact._tape import (
    Arguments,
    Cell,
    Coordinates,
    Count,
    Node,
    Table,
    Tape,
    Unrecordable,
    either,
    records,
)

_VALUES = {"zeros": 0, "zero": 0, "ones": 1}


def _cells_of(node: Node) -> list[Cell]:
    return [(node, at) for at in range(node.channels)]


def _filled(tape: Tape, rows: Node, channels: int, value: Any) -> Node:
    if isinstance(value, Tensor) and value.numel() == 1:
        value = value.reshape(1).expand(channels)
    return tape.filled(rows, channels, value)


def _value(a: Arguments) -> Any:
    """What a new tensor is filled with; None if it is left empty."""
    value = a.get("fill_value", _VALUES.get(a["op"].removeprefix("new_").removesuffix("_like")))
    return value if value is None else _in_dtype(value, a["result"].dtype)


def _in_dtype(value: Any, dtype: torch.dtype) -> Any:
    """Rounded as a tensor of that dtype holds it."""
    if isinstance(value, Tensor):
        return value if value.dtype == dtype else value.to(dtype)
    return float(torch.tensor(value, dtype=torch.float64, device="cpu").to(dtype))


def _counted_axis(tape: Tape, sizes: list[int]) -> tuple[int, Node] | None:
    for axis, size in enumerate(sizes):
        if (count := tape.count_of(size)) is not None:
            count = count[1] if isinstance(count, tuple) and count[0] == "int" else count
            if not (isinstance(count, Count) and isinstance(count.rows, Node)):
                origin = getattr(count, "rows", None)
                raise origin if isinstance(origin, Unrecordable) else Unrecordable(COUNTED)
            return axis, count.rows
    return None


def _new(tape: Tape, made: Tensor, rows: Node, axis: int, value: Any) -> Node | None:
    tape.hold(made, tape.blank(made, rows, made.shape[axis], axis))
    return None if value is None else _filled(tape, rows, made.numel() // made.shape[axis], value)


@rule("zeros ones full empty new_zeros new_ones new_full new_empty")
def _make(tape: Tape, a: Arguments) -> Node | None:
    """It has rows if one of its sizes is their count, and is a constant otherwise."""
    found = _counted_axis(tape, a["size"])
    return found and _new(tape, a["result"], found[1], found[0], _value(a))


@rule("zeros_like ones_like full_like empty_like")
def _make_like(tape: Tape, a: Arguments) -> Node | None:
    x, value = tape.flat(a["self"]), _value(a)
    if value is None:
        return _new(tape, a["result"], x.rows, tape.axis(a["self"]), None)
    return _overwritten(tape, x, value)


def _overwritten(tape: Tape, x: Node, value: Any) -> Node:
    if isinstance(value, Tensor) or not math.isfinite(value):
        return tape.affine(tape.function("fill", x, 0), bias=value)
    return tape.function("fill", x, value)


def _assigned(tape: Tape, target: Tensor, value: Any) -> Any:
    """What a view holds once the value is written to it."""
    if tape.content(value) is not None:
        return copied(tape, spread_to(tape, value, target.shape), target.dtype)
    table = tape.content(target)
    if isinstance(table, Table):
        rows, channels = table.rows, len(table.places(target))
    else:
        rows, channels = (x := tape.flat(target)).rows, x.channels
    return _filled(tape, rows, channels, _in_dtype(in_each_row(tape, value, target), target.dtype))


@rule("fill zero copy")
def _assign(tape: Tape, a: Arguments) -> Any:
    target, value = a["self"], either({"zero": 0, **a}, "src", "value", "zero")
    node = _assigned(tape, target, value)
    if not isinstance(node, Node) and target.nbytes < target.untyped_storage().nbytes():
        return tape.flat(value)
    are_tables = all(isinstance(tape.content(x), Table) for x in (value, target))
    if are_tables and tape.axis(target) != tape.axis(value.expand(target.shape)):
        raise Unrecordable("it broadcasts rows against channels")
    return node


def _numbered(shape: list[int], first: int = 0) -> Any:
    return first + np.arange(math.prod(shape)).reshape(shape)


def _constant_index(tape: Tape, a: Arguments) -> tuple[Any, list[int]] | None:
    """For NumPy, and the axes that it picks from; None unless it is a constant pick of columns."""
    given = a["self"]
    indices = a.get("indices") or [None] * (a["dim"] % given.dim()) + [a["index"]]
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    if any(tape.content(index) is not None for index in indices) or tape.content(given) is None:
        return None
    # Axes that are picked together, with others between them, would move in front of the rows.
    apart = len(axes) != axes[-1] - axes[0] + 1
    if apart or (tape.axis(given) in axes and given.shape[tape.axis(given)] > 1):
        return None
    picks = (slice(None) if x is None else np.array(tape.listed(x)) for x in indices)
    return tuple(picks), axes


@records("index index_select", "aten", on=(Table, Coordinates))
def _pick(tape: Tape, a: Arguments) -> Any:
    if (found := _constant_index(tape, a)) is None:
        return NotImplemented
    cells, numbers = tape.cells(a["self"]), _numbered(row_shape(tape, a["self"], found[1]))
    return tape.joined([cells[at] for at in numbers[found[0]].flatten()], a["self"].dtype)


@records("index_put index_fill index_copy", "aten", on=Table)
def _put(tape: Tape, a: Arguments) -> Any:
    given, table = a["self"], tape.content(a["self"])
    if not isinstance(table, Table) or (found := _constant_index(tape, a)) is None:
        return NotImplemented
    if a.get("accumulate"):
        raise Unrecordable("it accumulates into columns by an index")
    axis, (index, axes) = tape.axis(given), found
    if axis in axes:
        return NotImplemented
    picked = _numbered([1 if dim == axis else n for dim, n in enumerate(given.shape)])[index]
    # The shape that the value is broadcast to, and its axis of rows.
    axis = axis if axis < axes[0] else axis + picked.ndim - given.dim()
    shape = [table.count if dim == axis else size for dim, size in enumerate(picked.shape)]
    value = either(a, "values", "value", "source")
    if tape.content(value) is not None:
        spread = spread_to(tape, value, shape)
        if tape.axis(spread) != axis:
            raise Unrecordable("it broadcasts rows against channels")
        node = tape.flat(spread)
    else:
        if isinstance(value, Tensor) and value.numel() > 1:
            if (spread := value.expand(shape)).stride(axis) and table.count > 1:
                raise Unrecordable("it writes a constant that differs from row to row")
            value = spread.select(axis, 0).flatten()
        node = _filled(tape, table.rows, picked.size, _in_dtype(value, given.dtype))
    if node.rows is not table.rows:
        raise Unrecordable("it writes features into a tensor of other rows or channels")
    if a["result"] is not given:
        tape.write(a["result"], tape.flat(given), given)
    written: Any = tape.content(a["result"])
    places = written.places(a["result"])
    for channel, at in enumerate(picked.flatten()):
        written.columns[places[at]] = node, channel
    return tape.settle(node, given.dtype)


@records("masked_fill", "aten", on=Table)
def _fill_columns(tape: Tape, a: Arguments) -> Any:
    given, value = a["self"], a["value"]
    if tape.content(a["mask"]) is not None or tape.content(value) is not None:
        return NotImplemented
    cells = tape.cells(given)
    mask = tape.constant(in_each_row(tape, a["mask"], given)).reshape(-1).expand(len(cells))
    filler = _cells_of(_filled(tape, cells[0][0].rows, len(cells), _in_dtype(value, given.dtype)))
    choices = zip(cells, filler, tape.listed(mask), strict=True)
    return tape.joined([new if masked else old for old, new, masked in choices], given.dtype)


@rule("cat stack")
def _join(tape: Tape, a: Arguments) -> Node:
    """A constant takes part if it is the same in each row."""
    parts = [x for x in a["tensors"] if x.numel() or (tape.content(x) is not None and not len(x))]
    like = next(x for x in parts if tape.content(x) is not None)
    rows, axis = tape.cells(like)[0][0].rows, tape.axis(like)
    row_shape(tape, like, [a["dim"]] if a["op"] == "cat" else [])
    cells, numbers = list[Cell](), []
    for x in parts:
        shape = [1 if dim == axis else size for dim, size in enumerate(x.shape)]
        numbers.append(_numbered(shape, len(cells)))
        if tape.content(x) is not None:
            cells += tape.cells(x)
            if tape.axis(x) != axis:
                raise Unrecordable("it joins rows to channels")
        elif x.stride(axis) and x.shape[axis] > 1:
            raise Unrecordable("it joins features to a constant that differs from row to row")
        else:
            cells += _cells_of(_filled(tape, rows, numbers[-1].size, x.select(axis, 0).flatten()))
    order = (np.concatenate if a["op"] == "cat" else np.stack)(numbers, a["dim"])
    node = tape.joined([cells[at] for at in order.flatten()], a["result"].dtype)
    if a["op"] == "stack" and a["dim"] % order.ndim <= axis and like.shape[axis] > 1:
        _new(tape, a["result"], rows, axis + 1, None)
    return node


@rule("flip roll")
def _reorder(tape: Tape, a: Arguments) -> Node:
    given, dims = a["self"], tuple(a["dims"])
    cells, numbers = (
        tape.cells(given),
        _numbered(row_shape(tape, given, dims or range(given.dim()))),
    )
    order = np.flip(numbers, dims) if a["op"] == "flip" else np.roll(numbers, a["shifts"], dims)
    return tape.joined([cells[at] for at in order.flatten()], given.dtype)


@rule("repeat")
def _repeat(tape: Tape, a: Arguments) -> Node | None:
    given, repeats = a["self"], a["repeats"]
    if tape.content(given) is None:
        if (found := _counted_axis(tape, repeats)) is None:
            return None
        if a["result"].shape[found[0]] != repeats[found[0]]:
            raise Unrecordable(COUNTED)
        once = [1 if dim == found[0] else times for dim, times in enumerate(repeats)]
        return _new(tape, a["result"], found[1], found[0], given.repeat(once).flatten())
    tiled = [dim for dim in range(-given.dim(), 0) if repeats[dim] != 1]
    cells, order = tape.cells(given), np.tile(_numbered(row_shape(tape, given, tiled)), repeats)
    return tape.joined([cells[at] for at in order.flatten()], given.dtype)


@rule("constant_pad_nd reflection_pad1d replication_pad1d")
def _pad(tape: Tape, a: Arguments) -> Node:
    given, pad = a["self"], either(a, "pad", "padding")
    widths = [
        *[(0, 0)] * (given.dim() - len(pad) // 2),
        *[*zip(pad[::2], pad[1::2], strict=True)][::-1],
    ]
    if min(pad) < 0:
        raise Unrecordable("it pads by a negative width; use a slice")
    shape = row_shape(tape, given, [dim for dim, sides in enumerate(widths) if any(sides)])
    cells = tape.cells(given)
    if a["op"] != "constant_pad_nd":
        order = np.pad(_numbered(shape), widths, "reflect" if "reflection" in a["op"] else "edge")
    else:
        order = np.pad(_numbered(shape), widths, constant_values=len(cells))
        cells.append((tape.filled(cells[0][0].rows, 1, _in_dtype(a["value"], given.dtype)), 0))
    return tape.joined([cells[at] for at in order.flatten()], given.dtype)
