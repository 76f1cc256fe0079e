"""Torch's operators that treat each cell of a dense grid alone.

The grid becomes a matrix with a row for each cell, and the operator's usual rule is given that.
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from voxact._graph.forms import Call, Description, Output
from voxact._graph.outputs import rebuilds
from voxact._tape import Arguments, Node, Table, Tape, Unrecordable, records
from voxact._tape.grid import Grid, copying, grid_of, hold_on_cells, resampled

rule = partial(records, library="aten", on=Grid)

# Those that torch does not tag as pointwise in every version.
_POINTWISE = """celu elu gelu hardsigmoid hardswish hardtanh leaky_relu mish silu softplus rsub
_prelu_kernel ones_like zeros_like full_like fill zero"""


@rebuilds("grid")
def _grid(form: Description, output: Output, call: Call) -> Tensor:
    grid = output.features.view(-1, *form["shape"])
    return grid.to(getattr(torch, form["dtype"])) if "dtype" in form else grid


def as_matrix(tape: Tape, x: Node, like: Tensor) -> Tensor:
    """A small tensor that stands for the features."""
    matrix = like.new_empty(2, x.channels)
    tape.hold(matrix, Table(x.rows, 2, [(x, channel) for channel in range(x.channels)]))
    return matrix


def by_usual_rule(tape: Tape, a: Arguments, **matrices: Any) -> Node:
    """What the operator gives with those arguments in place of its own."""
    values = [x for value in matrices.values() for x in (value if type(value) is list else [value])]
    contents = [content for x in values if (content := tape.content(x)) is not None]
    given = tape.apply("aten", a | matrices, contents)
    first = given[0] if isinstance(given, tuple) else given
    if not isinstance(first, Node):
        raise Unrecordable(f"{tape.called or a['op']} is an unknown operation on a dense grid")
    return first


def first_result(a: Arguments) -> Tensor:
    result: Tensor = a["result"][0] if isinstance(a["result"], tuple) else a["result"]
    return result


def across_channels(tape: Tape, a: Arguments, name: str, along: int, **others: Any) -> Node:
    """For an operator that takes its argument `name` to have channels `along` a dimension."""
    x = grid_of(tape, a[name]).on_cells(tape, a[name], along)
    return by_usual_rule(tape, a, **{name: as_matrix(tape, x, a[name])}, **others)


@rule("clone _to_copy")
def _clone(tape: Tape, a: Arguments) -> Grid:
    """The cells that hold zeros stay unwritten."""
    shown = grid_of(tape, a["self"]).shown(tape, a["self"])
    x = by_usual_rule(tape, a, self=as_matrix(tape, shown.features, a["self"]))
    tape.settle(x, a["result"].dtype)
    return shown._replace(features=x).held_by(a["result"])


@rule("copy")
def _copy(tape: Tape, a: Arguments) -> None:
    source, target = a["src"], a["self"]
    grid = grid_of(tape, source)
    if source.shape != target.shape:
        raise Unrecordable("it broadcasts a dense grid in a copy")
    dim = grid.channel_dim(source)
    x = grid.on_cells(tape, source, dim)
    y = by_usual_rule(tape, a, src=as_matrix(tape, x, source), self=target.new_empty(2, x.channels))
    hold_on_cells(tape, target, dim, y)


@rule("native_batch_norm _native_batch_norm_legit_no_training cudnn_batch_norm")
def _batch_norm(tape: Tape, a: Arguments) -> None:
    hold_on_cells(tape, first_result(a), 1, across_channels(tape, a, "input", 1))


@rule("native_layer_norm")
def _layer_norm(tape: Tape, a: Arguments) -> None:
    if len(a["normalized_shape"]) > 1:
        raise Unrecordable("it normalises a dense grid over several axes")
    hold_on_cells(tape, first_result(a), -1, across_channels(tape, a, "input", -1))


@rule("_softmax _log_softmax")
def _softmax(tape: Tape, a: Arguments) -> None:
    hold_on_cells(tape, a["result"], a["dim"], across_channels(tape, a, "self", a["dim"], dim=1))


@rule("mm addmm")
def _linear(tape: Tape, a: Arguments) -> None:
    name = "mat1" if "mat1" in a else "self"
    hold_on_cells(tape, a["result"], 1, across_channels(tape, a, name, 1))


@rule("index_select index")
def _index(tape: Tape, a: Arguments) -> None:
    """Positions along one dimension, by a constant."""
    indices: list[Any] = a.get("indices") or [None] * (a["dim"] % a["self"].dim()) + [a["index"]]
    if any(x is not None for x in indices[:-1]) or indices[-1].dim() != 1:
        raise Unrecordable("it picks cells of a dense grid by an index")
    dim, picks = len(indices) - 1, {"op": "index", "indices": [None, indices[-1]]}
    hold_on_cells(tape, a["result"], dim, across_channels(tape, a | picks, "self", dim))


@rule("cat")
def _cat(tape: Tape, a: Arguments) -> None:
    parts, size = [], None
    for tensor in a["tensors"]:
        x = grid_of(tape, tensor).on_cells(tape, tensor, a["dim"], size)
        parts.append(as_matrix(tape, x, tensor))
        size = x.rows.attributes["size"]
    hold_on_cells(tape, a["result"], a["dim"], by_usual_rule(tape, a, tensors=parts, dim=1))


def _is_pointwise(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return name in _POINTWISE.split() or any(torch.Tag.pointwise in x.tags for x in overloads)


def _unexpanded(tensor: Tensor) -> Tensor:
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def _along_own_axes(grid: Grid, tensors: list[Tensor]) -> list[Tensor]:
    """Tensors of one shape, viewed so that the first has a dimension for each axis of its grid."""
    view = grid.view_of(tensors[0])
    order = [axis for axis in view.order() if axis]
    if len(set(order)) < len(order):
        return tensors
    try:
        return [x.view(-1, *(len(view.picks(axis)) for axis in order)) for x in tensors]
    except RuntimeError:
        return tensors


def _varying_dim(constants: list[Tensor], result: Tensor) -> int | None:
    dims = {at - x.dim() for x in constants for at, length in enumerate(x.shape) if length > 1}
    if len(dims) > 1:
        raise Unrecordable("it combines a dense grid with a constant that varies on several axes")
    return dims.pop() % result.dim() if dims else None


def _broadcast(tape: Tape, tensor: Tensor, result: Tensor, dim: int | None) -> Node:
    """Onto the cells of the result."""
    if tensor.dim() != result.dim() or len(tensor) != len(result):
        raise Unrecordable("it broadcasts the samples of a dense grid")
    grid, dims = grid_of(tape, tensor), [at for at in range(1, result.dim()) if at != dim]
    extra = [len(result) // grid.lengths[0]]
    own, size = ([x.shape[at] for at in dims] for x in (tensor, result))
    if extra != [1] or not dims:
        own, size = extra + own, extra + size
    taps = [copying([at % n for at in range(length)]) for n, length in zip(own, size, strict=True)]
    return resampled(tape, grid.on_cells(tape, tensor, dim, own), size, taps)


@rule("*")
def _pointwise(tape: Tape, a: Arguments) -> Any:
    if a["op"].startswith("new_"):  # It takes only the dtype and the device.
        return NotImplemented
    contents = {key: tape.content(x) for key, x in a.items() if isinstance(x, Tensor)}
    if not _is_pointwise(a["op"]):
        raise Unrecordable(f"{tape.called or a['op']} is an unknown operation on a dense grid")
    result, operands = first_result(a), [key for key in contents if key not in ("result", "out")]
    grids = {key: _unexpanded(a[key]) for key in operands if contents[key] is not None}
    constants = {key: a[key] for key in operands if contents[key] is None}
    names = sorted(grids, key=lambda key: -math.prod(grids[key].shape))
    grid, dim = grid_of(tape, grids[names[0]]), _varying_dim([*constants.values()], result)
    alike = all(x.shape == result.shape for x in grids.values())
    if alike and dim is None:
        *viewed, result = _along_own_axes(grid, [*(grids[key] for key in names), result])
        grids = dict(zip(names, viewed, strict=True))
    dim = dim if dim is not None else grid.channel_dim(grids[names[0]])

    matrices = {key: x.flatten() if x.dim() else x for key, x in constants.items()}
    size = None
    for key in names:
        tensor = grids[key]
        if alike:
            x = grid_of(tape, tensor).on_cells(tape, tensor, dim, size)
            size = x.rows.attributes["size"]
        else:
            x = _broadcast(tape, tensor, result, dim)
        matrices[key] = as_matrix(tape, x, tensor)
    return hold_on_cells(tape, result, dim, by_usual_rule(tape, a, **matrices))
