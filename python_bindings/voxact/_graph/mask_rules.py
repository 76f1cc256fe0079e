"""From torch's comparisons, logical operators and roundings to nodes.

A mask is features of 0 and 1, and integers are features that hold whole numbers.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from voxact._graph.composite_rules import for_each_group
from voxact._graph.summary_rules import has_summary
from voxact._graph.torch_rules import negated, rule, sides, truncated, truth
from voxact._tape import (
    RULES,
    Arguments,
    Coordinates,
    Node,
    Table,
    Tape,
    Unrecordable,
    either,
    records,
)
from voxact._tape.rows import typed

# The node, whether its operands change sides, and whether it is negated.
_COMPARISONS = {
    "gt": ("greater", False, False),
    "ge": ("greater_equal", False, False),
    "lt": ("greater", True, False),
    "le": ("greater_equal", True, False),
    "eq": ("equal", False, False),
    "ne": ("equal", False, True),
}


def _pair(tape: Tape, a: Arguments) -> tuple[Node, Node, torch.dtype]:
    dtype = torch.result_type(a["self"], a["other"])
    left, right = sides(tape, [a["self"], a["other"]], dtype)
    return left, right, dtype


@rule(" ".join(_COMPARISONS))
def _compare(tape: Tape, a: Arguments) -> Node:
    (op, swaps, negates), (*pair, dtype) = _COMPARISONS[a["op"]], _pair(tape, a)
    mask = tape.features(op, *(pair[::-1] if swaps else pair))
    return typed(tape, negated(tape, mask) if negates else mask, dtype)


@rule("isnan")
def _is_nan(tape: Tape, a: Arguments) -> Node:
    x = tape.flat(a["self"])
    return typed(tape, negated(tape, tape.features("equal", x, x)), a["self"].dtype)


def _is(tape: Tape, x: Node, value: float) -> Node:
    return tape.features("equal", x, tape.filled(x.rows, 1, value))


@rule("isinf isposinf isneginf")
def _is_infinite(tape: Tape, a: Arguments) -> Node:
    x = tape.flat(a["self"])
    x = tape.function("abs", x) if a["op"] == "isinf" else x
    mask = _is(tape, x, -math.inf if a["op"] == "isneginf" else math.inf)
    return typed(tape, mask, a["self"].dtype)


@rule("nan_to_num")
def _finite(tape: Tape, a: Arguments) -> Node:
    x, dtype = tape.flat(a["self"]), a["self"].dtype
    if not dtype.is_floating_point:
        return x
    most = torch.finfo(dtype).max
    y = tape.features(
        "where", tape.features("equal", x, x), x, tape.filled(x.rows, 1, a["nan"] or 0)
    )
    for sign, name in ((1, "posinf"), (-1, "neginf")):
        instead = tape.filled(x.rows, 1, sign * most if a[name] is None else a[name])
        y = tape.features("where", _is(tape, x, sign * math.inf), instead, y)
    return y


@rule("threshold hardshrink softshrink")
def _cut_off(tape: Tape, a: Arguments) -> Node:
    x, bound = tape.flat(a["self"]), either(a, "threshold", "lambd")
    size = x if a["op"] == "threshold" else tape.function("abs", x)
    is_cut = tape.features("greater_equal", tape.filled(x.rows, 1, bound), size)
    if a["op"] == "softshrink":
        x = tape.features("add", x, tape.affine(tape.function("sign", x), -bound))
    return tape.features("where", is_cut, tape.filled(x.rows, 1, a.get("value", 0)), x)


@rule("logical_not bitwise_not")
def _not(tape: Tape, a: Arguments) -> Node:
    x, dtype = tape.flat(a["self"]), a["self"].dtype
    if a["op"] == "bitwise_not" and dtype != torch.bool:
        raise Unrecordable("it works on the bits of integers")
    return negated(tape, truth(tape, x, dtype))


@rule("logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor")
def _logical(tape: Tape, a: Arguments) -> Node:
    (kind, name), (*pair, dtype) = a["op"].split("_"), _pair(tape, a)
    if kind == "bitwise" and dtype != torch.bool:
        raise Unrecordable("it works on the bits of integers")
    op = {"and": "minimum", "or": "maximum", "xor": "equal"}[name]
    mask = tape.features(op, *(truth(tape, x, dtype) for x in pair))
    return negated(tape, mask) if name == "xor" else mask


@records("add", "aten", on=Table)
def _add_masks(tape: Tape, a: Arguments) -> Any:
    if a["result"].dtype != torch.bool or not a["alpha"] or has_summary(tape, a):
        return NotImplemented
    return _logical(tape, {**a, "op": "logical_or"})


@records("clamp clamp_min clamp_max", "aten", on=Table)
def _clamp(tape: Tape, a: Arguments) -> Any:
    """To bounds that come from the input."""
    bounds = {op: a.get(side) for op, side in (("maximum", "min"), ("minimum", "max"))}
    bounds = {op: bound for op, bound in bounds.items() if bound is not None}
    if all(tape.content(bound) is None for bound in bounds.values()) or has_summary(tape, a):
        return NotImplemented
    x, *others = sides(tape, [a["self"], *bounds.values()], a["result"].dtype)
    for op, bound in zip(bounds, others, strict=True):
        x = tape.features(op, x, bound)
    return x


@rule("where masked_fill")
def _where(tape: Tape, a: Arguments) -> Node:
    names = ("condition", "self", "other") if a["op"] == "where" else ("mask", "value", "self")
    return tape.features("where", *sides(tape, [a[name] for name in names], a["result"].dtype))


def _first_winner(tape: Tape, x: Node, largest: Node, dtype: torch.dtype) -> Node:
    """The first channel that has the maximum, or else NaN."""
    not_numbers = negated(tape, tape.features("equal", x, x))
    winners = tape.features("maximum", tape.features("equal", x, largest), not_numbers)
    countdown = tape.affine(
        typed(tape, winners, dtype), torch.arange(x.channels, 0, -1, device="cpu")
    )
    first = tape.affine(tape.features("max", countdown, channels=1), -1, x.channels)
    return typed(tape, first, torch.int64)


@rule("any all min amin argmax argmin count_nonzero")
def _across_channels(tape: Tape, a: Arguments) -> Node:
    op, dtype = a["op"], a["self"].dtype

    def reduce(x: Node) -> Node:
        x = truth(tape, x, dtype) if op in ("any", "all", "count_nonzero") else x
        if op == "count_nonzero":
            return tape.features("sum", x, channels=1)
        x = x if op in ("any", "argmax") else tape.affine(x, -1)
        largest = tape.features("max", x, channels=1)
        if op.startswith("arg"):
            return _first_winner(tape, x, largest, dtype)
        return largest if op == "any" else tape.affine(largest, -1)

    return for_each_group(tape, a, reduce)


def _rounding(function: Callable[[Tape, Node], Node]) -> Callable[[Tape, Arguments], Node]:
    def apply(tape: Tape, a: Arguments) -> Node:
        x, scale = tape.flat(a["self"]), 10.0 ** a.get("decimals", 0)
        if scale == 1:
            return function(tape, x)
        whole = function(tape, tape.affine(x, scale))
        return tape.features("div", whole, tape.function("fill", whole, scale))

    return apply


RULES["aten"].update(
    round=_rounding(lambda tape, x: tape.function("round", x)),
    sign=_rounding(lambda tape, x: tape.function("sign", x)),
    trunc=_rounding(truncated),
    frac=_rounding(lambda tape, x: tape.features("add", x, tape.affine(truncated(tape, x), -1))),
    ceil=_rounding(lambda tape, x: tape.affine(tape.function("floor", tape.affine(x, -1)), -1)),
)


@rule("floor_divide remainder fmod")
def _divide(tape: Tape, a: Arguments) -> Node:
    """In float64, where a quotient that is just below a whole number stays below it."""
    left, right, _ = _pair(tape, a)
    quotient = tape.features("div", left, right)
    towards_zero = a["op"] == "fmod" or a.get("rounding_mode") == "trunc"
    x = truncated(tape, quotient) if towards_zero else tape.function("floor", quotient)
    if a["op"] in ("remainder", "fmod"):
        x = tape.features("add", left, tape.affine(tape.features("mul", x, right), -1))
    rounds_first = a.get("rounding_mode") == "trunc" and a["result"].is_floating_point()
    return x if rounds_first else typed(tape, x, torch.int64)


@records("div", "aten", on=(Table, Coordinates))
def _rounded_quotient(tape: Tape, a: Arguments) -> Any:
    passes = a.get("rounding_mode") is None or has_summary(tape, a)
    return NotImplemented if passes else _divide(tape, a)
