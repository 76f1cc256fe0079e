"""From torch's operators that work element by element to nodes. A rule takes the operator's
arguments by name."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxact._tape import (
    RULES,
    Arguments,
    Coordinates,
    Inverse,
    Node,
    Rule,
    Table,
    Tape,
    Unrecordable,
    records,
)
from voxact._tape.rows import typed

rule = partial(records, library="aten")


def _simple(name: str, *parameters: str | float) -> Rule:
    """A parameter is a number, or the name of an argument."""
    return lambda tape, a: tape.function(
        name, tape.flat(a["self"]), *(a[p] if isinstance(p, str) else p for p in parameters)
    )


_SAME_NAME = "abs cos erf erfc exp hardsigmoid hardswish log mish sigmoid silu sin tanh"
RULES["aten"].update({name: _simple(name) for name in _SAME_NAME.split()})
RULES["aten"].update(
    relu=_simple("relu", 0),
    leaky_relu=_simple("relu", "negative_slope"),
    elu=_simple("elu", "alpha", "scale", "input_scale"),
    softplus=_simple("softplus", "beta", "threshold"),
    sqrt=_simple("pow", 0.5),
    rsqrt=_simple("pow", -0.5),
    reciprocal=_simple("pow", -1),
    gelu=lambda tape, a: _simple("gelu_tanh" if a["approximate"] == "tanh" else "gelu")(tape, a),
    celu=lambda tape, a: _simple("elu", "alpha", 1, 1 / a["alpha"])(tape, a),
    neg=lambda tape, a: tape.affine(tape.flat(a["self"]), -1),
)


@rule("pow")
def _power(tape: Tape, a: Arguments) -> Node:
    base, exponent = a["self"], a["exponent"]
    if not isinstance(base, Tensor) and base > 0:
        return tape.function("exp", tape.affine(tape.flat(exponent), math.log(base)))
    if tape.content(exponent) is None and torch.as_tensor(exponent).numel() == 1:
        return tape.function("pow", tape.flat(base), exponent)
    return tape.features("power", *sides(tape, [base, exponent], a["result"].dtype))


@rule("atan2")
def _angle(tape: Tape, a: Arguments) -> Node:
    return tape.features("atan2", *sides(tape, [a["self"], a["other"]], a["result"].dtype))


def _bounded(tape: Tape, x: Node, side: str, bound: Any) -> Node:
    """`bound` is one number, or one for each channel."""
    if isinstance(bound, Tensor) and bound.numel() > 1:
        op = "maximum" if side == "min" else "minimum"
        return tape.features(op, x, tape.filled(x.rows, x.channels, bound))
    if bound is None or tape.constant(bound) == (-math.inf if side == "min" else math.inf):
        return x
    return tape.function(f"clamp_{side}", x, bound)


@rule("clamp clamp_min clamp_max hardtanh")
def _clamp(tape: Tape, a: Arguments) -> Node:
    given, x = a["self"], tape.flat(a["self"])
    for side, op in (("min", "maximum"), ("max", "minimum")):
        if tape.content(bound := a.get(side, a.get(f"{side}_val"))) is None:
            x = _bounded(tape, x, side, in_each_row(tape, bound, given))
        else:
            x = tape.features(op, x, operands(tape, given, a[side])[1])
    return x


@rule("_prelu_kernel")
def _prelu(tape: Tape, a: Arguments) -> Node:
    x = tape.flat(a["self"])
    if a["weight"].numel() == 1:
        return tape.function("relu", x, a["weight"])
    below = tape.affine(tape.function("clamp_max", x, 0), in_each_row(tape, a["weight"], a["self"]))
    return tape.features("add", below, tape.function("relu", x, 0))


@rule("clone _to_copy floor")
def _clone(tape: Tape, a: Arguments) -> Any:
    return copied(tape, a["self"], a.get("dtype") or a["self"].dtype, floors=a["op"] == "floor")


def copied(tape: Tape, source: Tensor, dtype: torch.dtype, floors: bool = False) -> Any:
    if isinstance(given := tape.content(source), Coordinates) and given.shape == source.shape:
        exact = given.floored or not source.is_floating_point()
        if dtype in (source.dtype, torch.float64) or (exact and dtype.itemsize >= 4):
            return Coordinates(given.rows, given.shape, given.floored or floors, given.in_cells)
        if dtype in (torch.int32, torch.int64) and given.rows is tape.points:
            tape.truncates = True
            return Coordinates(given.rows, given.shape, floored=True)
    node = tape.flat(source)
    if dtype == torch.bool:
        return truth(tape, node, source.dtype)
    if not source.is_floating_point() or (dtype.is_floating_point and not floors):
        return node
    return tape.function("floor", node) if floors else truncated(tape, node)


def truth(tape: Tape, x: Node, dtype: torch.dtype) -> Node:
    """A mask of the elements that are not 0, of features that lie in a tensor of `dtype`."""
    if dtype == torch.bool:
        return x
    zeros = tape.features("equal", x, tape.function("fill", x, 0))
    return typed(tape, negated(tape, zeros), dtype)


def negated(tape: Tape, mask: Node) -> Node:
    return tape.affine(mask, -1, 1)


def truncated(tape: Tape, x: Node) -> Node:
    size = tape.function("floor", tape.function("abs", x))
    return tape.features("mul", tape.function("sign", x), size)


def in_each_row(tape: Tape, constant: Any, beside: Tensor) -> Any:
    """A constant that is broadcast to a view of features, as one number or one for each channel."""
    if not isinstance(constant, Tensor) or constant.numel() == 1:
        return constant
    axis = tape.axis(beside)
    if constant.shape == beside.shape[1:] and beside.dim() == 2 and not axis:
        return constant
    spread = constant.expand(beside.shape)
    first = spread.narrow(axis, 0, 1)
    if spread.stride(axis) and spread.shape[axis] > 1 and not (spread == first).all():
        raise Unrecordable(f"a constant of the shape {[*constant.shape]} is not one per channel")
    return first.flatten()


def spread_to(tape: Tape, tensor: Tensor, shape: Any) -> Tensor:
    """Features, broadcast. Other contents read their own views."""
    if not isinstance(table := tape.content(tensor), Table):
        return tensor
    spread = tensor.expand(shape)
    if table.find_axis(spread) is None and table.find_axis(tensor) is not None:
        raise Unrecordable("it matches the rows of two tensors by their order alone")
    return spread


def operands(tape: Tape, *tensors: Tensor) -> list[Node]:
    """Of an operator that broadcasts. One that is the same in all channels has only one."""
    shape = np.broadcast_shapes(*(x.shape for x in tensors))
    spread = [spread_to(tape, x, shape) for x in tensors]
    cells = [tape.cells(x) for x in spread]
    if len({tape.axis(x) - x.dim() for x in spread}) > 1:
        raise Unrecordable("it broadcasts rows against channels")
    single = [len(set(channels)) == 1 for channels in cells]
    return [
        tape.joined(channels[:1], x.dtype) if one and not all(single) else tape.flat(x)
        for x, channels, one in zip(spread, cells, single, strict=True)
    ]


def sides(tape: Tape, values: list[Any], dtype: torch.dtype) -> list[Node]:
    """The operands of an operator that broadcasts. Constants become features of `dtype`."""
    tensors = (x for x in values if isinstance(x, Tensor))
    shape = torch.broadcast_tensors(*tensors)[0].shape  # type: ignore[no-untyped-call]
    traced = [spread_to(tape, x, shape) for x in values if tape.content(x) is not None]
    nodes = operands(tape, *traced)

    def constant(value: Any) -> Node:
        value = in_each_row(tape, value, traced[0])
        channels = value.numel() if isinstance(value, Tensor) else 1
        return typed(tape, tape.filled(nodes[0].rows, channels, value), dtype)

    given = iter(nodes)
    return [constant(x) if tape.content(x) is None else next(given) for x in values]


def _follows_a_layer(x: Node) -> bool:
    waiting, seen = [x], {x}
    while waiting and waiting[-1].op not in ("conv", "linear"):
        sources = [source for source in waiting.pop().inputs if source.channels]
        waiting += [source for source in sources if source not in seen]
        seen.update(sources)
    return bool(waiting)


@rule("add sub rsub mul div maximum minimum")
def _binary(tape: Tape, a: Arguments) -> Node:
    op, sides = a["op"], [a["self"], a["other"]]
    if op == "rsub":
        op, sides = "sub", sides[::-1]
    factor = a.get("alpha", 1) * (-1 if op == "sub" else 1)
    op = "add" if op == "sub" else op
    traced = [tape.content(side) is not None for side in sides]
    if all(traced):
        first, second = operands(tape, *sides)
        return tape.features(op, first, second if factor == 1 else tape.affine(second, factor))

    given, other = sides if traced[0] else sides[::-1]
    if isinstance(other, Tensor):
        given = spread_to(tape, given, np.broadcast_shapes(given.shape, other.shape))
    x, other = tape.flat(given), in_each_row(tape, other, given)
    if op in ("maximum", "minimum"):
        return _bounded(tape, x, "min" if op == "maximum" else "max", other)
    constant = tape.per_channel(other, x)
    if op == "add":
        return tape.affine(x, *((1, factor * constant) if traced[0] else (factor, constant)))
    if op == "mul":
        return tape.affine(x, constant)
    if not traced[0]:
        return tape.affine(tape.function("pow", x, -1), constant)
    # A place that is divided by a voxel's size must round as in torch, or it may change its voxel.
    if given.itemsize >= 4 and not _follows_a_layer(x):
        return tape.features("div", x, tape.filled(x.rows, x.channels, constant))
    return tape.affine(x, 1 / constant)


@rule("index index_select")
def _index(tape: Tape, a: Arguments) -> Node | Coordinates:
    """Rows by a voxelisation's inverse map."""
    given = a["self"]
    indices: list[Any] = a.get("indices") or [None] * (a["dim"] % given.dim()) + [a["index"]]
    if len(indices) != 1 or not isinstance(tape.content(indices[0]), Inverse):
        raise Unrecordable("it picks rows by a mask or an index that no comparison or ranking gave")
    inverse = tape.whole(indices[0], Inverse)
    is_coordinates = isinstance(tape.content(given), Coordinates)
    if is_coordinates and tape.whole(given, Coordinates).rows is inverse.sites:
        return Coordinates(inverse.rows, (*inverse.shape, given.shape[1]), floored=True)
    sides = tape.read(given), inverse.sites, inverse.rows
    return tape.features("gather", *sides, match="cell", reduction="sum")
