"""From torch's operators that compute across the channels of each row to nodes.

A view may have its rows on any axis. Its other axes, flattened, are the channels.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxact._engine import each
from voxact._graph.torch_rules import in_each_row, rule
from voxact._tape import Arguments, Cell, Node, Table, Tape, Unrecordable, either

ACROSS_ROWS = "it computes across rows; use global pooling"
# A convolution across channels becomes a matrix, which grows as the square of their number.
_MOST_CONVOLVED = 8192


def crosses_rows(tape: Tape, tensor: Tensor, across: Sequence[int]) -> bool:
    """Whether an operator that works along these axes combines rows."""
    axis, worked = tape.axis(tensor), {dim % tensor.dim() for dim in across}
    ones = [dim for dim, size in enumerate(tensor.shape) if size == 1]
    return worked.issuperset(ones if axis in ones else [axis])


def row_shape(tape: Tape, tensor: Tensor, across: Sequence[int] = ()) -> list[int]:
    """The view's shape with one row, for an operator that must leave the rows apart although it
    works along the axes `across`."""
    tape.cells(tensor)
    if crosses_rows(tape, tensor, across):
        raise Unrecordable(ACROSS_ROWS)
    return [1 if dim == tape.axis(tensor) else size for dim, size in enumerate(tensor.shape)]


def groups_along(tape: Tape, tensor: Tensor, dims: Any) -> Any:
    """The numbers of the channels, as a matrix with a row for each group that `dims` run along."""
    dims = sorted(dim % tensor.dim() for dim in each([] if dims is None else dims))
    shape = row_shape(tape, tensor, dims or range(tensor.dim()))
    numbers = np.moveaxis(np.arange(math.prod(shape)).reshape(shape), dims, range(-len(dims), 0))
    return numbers.reshape(-1, math.prod(shape[dim] for dim in dims))


def picked(tape: Tape, tensor: Tensor, groups: Any) -> list[Node]:
    if len(groups) == 1 and (groups[0] == np.arange(groups.size)).all():
        return [tape.flat(tensor)]
    cells = tape.cells(tensor)
    return [tape.joined([cells[at] for at in group], tensor.dtype) for group in groups]


def in_groups(tape: Tape, tensor: Tensor, groups: Any, function: Callable[[Node], Node]) -> Node:
    """Applies a function that keeps the channels, and puts them back in their order."""
    results = map(function, picked(tape, tensor, groups))
    cells: list[Cell] = [(x, at) for x in results for at in range(x.channels)]
    return tape.joined([cells[at] for at in groups.flatten().argsort()], None)


def _by_channel(tape: Tape, values: Tensor | None, tensor: Tensor) -> Any:
    """A norm's or a convolution's vector, which runs along axis 1."""
    if values is None or tensor.dim() == 2:
        return values
    return in_each_row(tape, values.view(-1, *[1] * (tensor.dim() - 2)), tensor)


@rule("mm addmm mv")
def _linear(tape: Tape, a: Arguments) -> Node | None:
    left, right = either(a, "mat1", "self"), either(a, "mat2", "vec")
    table = tape.content(left)
    if isinstance(table, Table) and table.find_axis(left) is None and not len(left) % table.count:
        # A linear layer folds the leading axes of [rows, groups, channels] into one.
        groups, name = left.unflatten(0, (table.count, -1)), "mat1" if "mat1" in a else "self"
        row_shape(tape, groups, [1, 2])
        parts: Any = [_linear(tape, {**a, name: group}) for group in groups.unbind(1)]
        y = tape.joined([(x, at) for x in parts for at in range(x.channels)], None)
        tape.write(a["result"].view(table.count, -1), y)
        return None
    if table is not None:
        row_shape(tape, left, [1])
        x, weight = tape.flat(left), tape.constant(right if right.dim() == 2 else right[:, None])
    else:
        row_shape(tape, right, [0])
        x, weight = tape.flat(right), tape.constant(left.t())
    y = tape.features("linear", x, channels=weight.shape[1], weight=weight)
    if a["op"] != "addmm":
        return y
    if tape.content(left) is None:
        raise Unrecordable("it adds a bias to a product whose rows are its columns")
    return tape.affine(y, a["alpha"], a["beta"] * tape.constant(a["self"]))


@rule("bmm")
def _products(tape: Tape, a: Arguments) -> Node | None:
    """A product of all rows for each of some constant matrices, as in `einsum` and in a codec's
    entropy model; or one for each row."""
    left, right, result = a["self"], a["mat2"], a["result"]
    if None in (tape.content(left), tape.content(right)):
        given = right if tape.content(left) is None else left
        if len(given) == 1 or tape.axis(given):
            pairs = zip(left, right, result, strict=True)
            ys: Any = [
                _linear(tape, {"op": "mm", "self": x, "mat2": y, "result": z}) for x, y, z in pairs
            ]
            return tape.joined([(y, at) for y in ys for at in range(y.channels)], None)
    sides = left[:, :, None], right.mT[:, None]
    shape = [1, *a["result"].shape[1:], left.shape[2]]
    traced = [x.expand(len(x), *shape[1:]) for x in sides if tape.content(x) is not None]
    for x in traced:
        row_shape(tape, x, [1, 2, 3])
    if len(traced) == 2:
        terms = tape.features("mul", *map(tape.flat, traced))
    else:
        constant = next(x for x in sides if tape.content(x) is None)
        terms = tape.affine(tape.flat(traced[0]), in_each_row(tape, constant, traced[0]))
    cells = [(terms, at) for at in range(terms.channels)]
    if len(cells) == shape[3]:
        return tape.features("sum", terms, channels=1)
    parts = [tape.joined(cells[at :: shape[3]], None) for at in range(shape[3])]
    return functools.reduce(functools.partial(tape.features, "add"), parts)


@rule("convolution")
def _convolution(tape: Tape, a: Arguments) -> Node:
    """It is linear in each row, so its matrix is what it makes of the unit vectors."""
    given, weight = a["input"], tape.constant(a["weight"])
    options = [
        a[name]
        for name in ("stride", "padding", "dilation", "transposed", "output_padding", "groups")
    ]

    def reaches_along(axis: int) -> bool:
        stride, padding = ((x * given.dim())[axis - 2] for x in (a["stride"], a["padding"]))
        return (weight.shape[axis], stride, padding) != (1, 1, 0)

    shape = row_shape(tape, given, [1, *filter(reaches_along, range(2, given.dim()))])
    if (channels := math.prod(shape)) > _MOST_CONVOLVED:
        raise Unrecordable(f"it convolves {channels} channels, but the limit is {_MOST_CONVOLVED}")
    units = weight.new_ones(channels).diag().view(-1, *shape[1:])
    images = torch.convolution(units, weight, None, *options)
    matrix = images.reshape(channels, -1)
    y = tape.features("linear", tape.flat(given), channels=matrix.shape[1], weight=matrix)
    if a["bias"] is None:
        return y
    bias = a["bias"].view(-1, *[1] * (given.dim() - 2))
    return tape.affine(y, bias=bias.expand(shape[0], *images.shape[1:]).flatten())


@rule("_softmax _log_softmax")
def _softmax(tape: Tape, a: Arguments) -> Node:
    function = functools.partial(tape.features, a["op"].lstrip("_"))
    return in_groups(tape, a["self"], groups_along(tape, a["self"], a["dim"]), function)


def _reduced(tape: Tape, name: str, tensor: Tensor, groups: Any) -> Node:
    """A channel for each group."""
    if len(groups) > groups.shape[1]:
        # Many small groups take fewer nodes when their members are combined in turn.
        combine = functools.partial(tape.features, "maximum" if name == "max" else "add")
        x = functools.reduce(combine, picked(tape, tensor, groups.T))
        return tape.affine(x, 1 / groups.shape[1]) if name == "mean" else x
    parts = [tape.features(name, x, channels=1) for x in picked(tape, tensor, groups)]
    return tape.joined([(x, 0) for x in parts], None)


@rule("sum mean amax max")
def _reduce(tape: Tape, a: Arguments) -> Node:
    groups = groups_along(tape, a["self"], a.get("dim"))
    return _reduced(tape, a["op"].replace("amax", "max"), a["self"], groups)


@rule("native_batch_norm _native_batch_norm_legit_no_training cudnn_batch_norm")
def _batch_norm(tape: Tape, a: Arguments) -> Node:
    given, measures = a["input"], bool(a.get("training"))
    shape = row_shape(tape, given, [1])
    vectors = [a[name] for name in ("running_mean", "running_var", "weight", "bias")]
    if math.prod(shape) != shape[1]:
        if measures:
            raise Unrecordable("its batch norm measures several places of each row")
        vectors = [_by_channel(tape, vector, given) for vector in vectors]
    mean, variance, scale, bias = vectors
    epsilon = either(a, "eps", "epsilon")
    momentum = a.get("momentum", a.get("exponential_average_factor"))
    x = tape.flat(given)
    return tape.batch_norm(x, mean, variance, scale, bias, epsilon, momentum, measures)


@rule("native_layer_norm native_group_norm")
def _layer_norm(tape: Tape, a: Arguments) -> Node:
    given = a["input"]
    if "group" in a:
        groups = groups_along(tape, given, range(1, given.dim())).reshape(-1)
        groups = groups.reshape(-1, given[0].numel() // a["group"])
        terms = [_by_channel(tape, a[name], given) for name in ("weight", "bias")]
    else:
        groups = groups_along(tape, given, range(-len(a["normalized_shape"]), 0))
        terms = [in_each_row(tape, a[name], given) for name in ("weight", "bias")]
    x = in_groups(tape, given, groups, lambda x: tape.function("layer_norm", x, a["eps"]))
    return tape.affine(x, *terms)
