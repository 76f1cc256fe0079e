"""Torch's operators that have no node of their own, as several nodes."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from voxact._engine import each
from voxact._graph.channel_rules import crosses_rows, groups_along, in_groups, picked
from voxact._graph.torch_rules import in_each_row, operands, rule, spread_to
from voxact._tape import RULES, Arguments, Node, Rule, Table, Tape, Unrecordable, either, records


def _widely(function: Callable[[Tape, Arguments], Any], least: torch.dtype = torch.float32) -> Rule:
    """Torch computes the steps of one operator in float32 at least."""

    def record(tape: Tape, a: Arguments) -> Any:
        before, node = len(tape.nodes), function(tape, a)
        steps = [x for x in tape.nodes[before:] if not x.dtypes]
        wide = torch.promote_types(either(a, "self", "input").dtype, least)
        for step in steps if len(steps) > 1 else ():
            step.dtypes = [wide]
        return node

    return record


def _by_element(function: Callable[[Tape, Node], Node], least: torch.dtype = torch.float32) -> Rule:
    return _widely(lambda tape, a: function(tape, tape.flat(a["self"])), least)


def _log_sigmoid(tape: Tape, x: Node) -> Node:
    # Beyond this threshold, softplus differs from its argument by less than float64 shows.
    return tape.affine(tape.function("softplus", tape.affine(x, -1), 1, 40), -1)


def _tan(tape: Tape, x: Node) -> Node:
    return tape.features("div", tape.function("sin", x), tape.function("cos", x))


def _other_leg(tape: Tape, x: Node) -> Node:
    """The root of 1 - x², as a product that keeps its digits near 1."""
    square = tape.features("mul", tape.affine(x, -1, 1), tape.affine(x, 1, 1))
    return tape.function("pow", square, 0.5)


def _hyperbolic(sign: int) -> Callable[[Tape, Node], Node]:
    def half_sum(tape: Tape, x: Node) -> Node:
        rising, falling = (
            tape.function("exp", tape.affine(x, way, -math.log(2))) for way in (1, -1)
        )
        return tape.features("add", rising, tape.affine(falling, sign))

    return half_sum


RULES["aten"].update(
    atan=_by_element(lambda tape, x: tape.features("atan2", x, tape.function("fill", x, 1))),
    asin=_by_element(lambda tape, x: tape.features("atan2", x, _other_leg(tape, x))),
    acos=_by_element(lambda tape, x: tape.features("atan2", _other_leg(tape, x), x)),
    cosh=_by_element(_hyperbolic(1), torch.float64),
    sinh=_by_element(_hyperbolic(-1), torch.float64),
    log2=_by_element(lambda tape, x: tape.affine(tape.function("log", x), 1 / math.log(2))),
    log10=_by_element(lambda tape, x: tape.affine(tape.function("log", x), 1 / math.log(10))),
    exp2=_by_element(lambda tape, x: tape.function("exp", tape.affine(x, math.log(2)))),
    log_sigmoid_forward=_by_element(_log_sigmoid),
    tan=_by_element(_tan),
    # In float64, adding 1 keeps the digits of a small number.
    log1p=_by_element(lambda tape, x: tape.function("log", tape.affine(x, bias=1)), torch.float64),
    expm1=_by_element(lambda tape, x: tape.affine(tape.function("exp", x), bias=-1), torch.float64),
)


@rule("logit")
@_widely
def _logit(tape: Tape, a: Arguments) -> Node:
    x = tape.flat(a["self"])
    if a["eps"] is not None:
        x = tape.function("clamp_max", tape.function("clamp_min", x, a["eps"]), 1 - a["eps"])
    return tape.function("log", tape.features("div", x, tape.affine(x, -1, 1)))


@rule("addcmul addcdiv lerp")
@_widely
def _of_three(tape: Tape, a: Arguments) -> Node:
    names = ("self", "end", "weight") if a["op"] == "lerp" else ("self", "tensor1", "tensor2")
    shape = np.broadcast_shapes(*(getattr(a[name], "shape", ()) for name in names))
    traced = [name for name in names if tape.content(a[name]) is not None]
    views = [spread_to(tape, a[name], shape) for name in traced]
    nodes = dict(zip(traced, operands(tape, *views), strict=True))
    like = tape.flat(views[0])
    x, y, z = (
        nodes.get(name)
        or tape.filled(like.rows, like.channels, in_each_row(tape, a[name], views[0]))
        for name in names
    )
    if a["op"] == "lerp":
        term = tape.features("mul", tape.features("add", y, tape.affine(x, -1)), z)
    else:
        term = tape.affine(tape.features(a["op"].removeprefix("addc"), y, z), a["value"])
    return tape.features("add", x, term)


@records("max min", "aten", on=Table)
def _with_indices(tape: Tape, a: Arguments) -> Any:
    given = a["self"]
    if not isinstance(a.get("dim"), int) or crosses_rows(tape, given, [a["dim"]]):
        return NotImplemented
    rules: Any = RULES["aten"]
    values = rules[a["op"]](tape, a)
    if values.channels > 1:
        return values
    tape.write(a["result"][0], values, given)
    return None, rules[f"arg{a['op']}"](tape, {**a, "op": f"arg{a['op']}"})


@rule("glu")
def _gated(tape: Tape, a: Arguments) -> Node:
    groups_along(tape, a["self"], a["dim"])
    x, gate = map(tape.flat, a["self"].chunk(2, a["dim"]))
    return tape.features("mul", x, tape.function("sigmoid", gate))


def for_each_group(tape: Tape, a: Arguments, function: Callable[[Node], Node]) -> Node:
    parts = picked(tape, a["self"], groups_along(tape, a["self"], a.get("dim")))
    return tape.joined([(function(x), 0) for x in parts], None)


def _less(tape: Tape, x: Node, reduction: str) -> tuple[Node, Node]:
    """Each row less its own mean or maximum, and that."""
    found = tape.features(reduction, x, channels=1)
    return tape.features("add", x, tape.affine(found, -1)), found


@rule("var std")
@_widely
def _spread(tape: Tape, a: Arguments) -> Node:
    correction = 1 if a.get("correction") is None else a["correction"]

    def spread(x: Node) -> Node:
        if x.channels <= correction:
            raise Unrecordable(f"it takes the variance of {x.channels} values")
        norm = tape.features("norm", _less(tape, x, "mean")[0], channels=1)
        deviation = tape.affine(norm, (x.channels - correction) ** -0.5)
        return deviation if a["op"] == "std" else tape.function("pow", deviation, 2)

    return for_each_group(tape, a, spread)


@rule("cumsum cumprod prod")
@_widely
def _running(tape: Tape, a: Arguments) -> Node:
    given = a["self"]
    dims = range(given.dim()) if a.get("dim") is None else [*each(a["dim"])]
    if crosses_rows(tape, given, dims):
        raise Unrecordable(f"torch's {a['op']} runs across rows here, but can only run along a row")
    groups = groups_along(tape, given, dims)
    combine = functools.partial(tape.features, "add" if a["op"] == "cumsum" else "mul")
    steps: list[Node] = [*itertools.accumulate(picked(tape, given, groups.T), combine)]
    if a["op"] == "prod":
        return steps[-1]
    cells = {
        channel: (x, at)
        for x, channels in zip(steps, groups.T, strict=True)
        for at, channel in enumerate(channels)
    }
    return tape.joined([cells[channel] for channel in range(groups.size)], None)


@rule("logsumexp")
@_widely
def _log_sum_exp(tape: Tape, a: Arguments) -> Node:
    def log_sum_exp(x: Node) -> Node:
        shifted, most = _less(tape, x, "max")
        total = tape.features("sum", tape.function("exp", shifted), channels=1)
        return tape.features("add", tape.function("log", total), most)

    return for_each_group(tape, a, log_sum_exp)


@rule("linalg_vector_norm")
@_widely
def _norm(tape: Tape, a: Arguments) -> Node:
    order = a["ord"]

    def norm(x: Node) -> Node:
        if order == 2:
            return tape.features("norm", x, channels=1)
        if order == math.inf:
            return tape.features("max", tape.function("abs", x), channels=1)
        if order <= 0:
            raise Unrecordable(f"it takes a norm of order {order}")
        powers = tape.function("pow", tape.function("abs", x), order)
        return tape.function("pow", tape.features("sum", powers, channels=1), 1 / order)

    return for_each_group(tape, a, norm)


@rule("_fused_rms_norm")
@_widely
def _rms_norm(tape: Tape, a: Arguments) -> Node:
    """On the CPU, torch makes it of other operators itself."""
    given, epsilon = a["input"], a["eps"]
    if epsilon is None:
        epsilon = torch.finfo(torch.promote_types(given.dtype, torch.float32)).eps

    def normalised(x: Node) -> Node:
        mean = tape.features("mean", tape.function("pow", x, 2), channels=1)
        return tape.features("mul", x, tape.function("pow", tape.affine(mean, bias=epsilon), -0.5))

    groups = groups_along(tape, given, range(-len(a["normalized_shape"]), 0))
    x = in_groups(tape, given, groups, normalised)
    return tape.affine(x, in_each_row(tape, a["weight"], given))
