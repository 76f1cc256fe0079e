"""From torch's operators on features to nodes. A rule takes the operator's arguments by name."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from voxact._engine import each
from voxact._ops.normalization import MEASURES_THE_BATCH
from voxact._tape import Arguments, Coordinates, Inverse, Node, Table, Tape, Unrecordable, records
from voxact._tape.rules import RULES, Rule

rule = partial(records, library="aten")


def _simple(name: str, *parameters: str | float) -> Rule:
    """A parameter is a number, or the name of an argument."""
    return lambda tape, a: tape.function(
        name, tape.read(a["self"]), *(a[p] if isinstance(p, str) else p for p in parameters)
    )


_SAME_NAME = "abs cos exp hardsigmoid hardswish log mish sigmoid silu sin tanh"
RULES["aten"].update({name: _simple(name) for name in _SAME_NAME.split()})
RULES["aten"].update(
    relu=_simple("relu", 0),
    leaky_relu=_simple("relu", "negative_slope"),
    elu=_simple("elu", "alpha", "scale", "input_scale"),
    softplus=_simple("softplus", "beta", "threshold"),
    sqrt=_simple("pow", 0.5),
    rsqrt=_simple("pow", -0.5),
    reciprocal=_simple("pow", -1),
    ones_like=_simple("fill", 1),
    zeros_like=_simple("fill", 0),
    full_like=_simple("fill", "fill_value"),
    gelu=lambda tape, a: _simple("gelu_tanh" if a["approximate"] == "tanh" else "gelu")(tape, a),
    celu=lambda tape, a: _simple("elu", "alpha", 1, 1 / a["alpha"])(tape, a),
    neg=lambda tape, a: tape.affine(tape.read(a["self"]), -1),
)


@rule("pow")
def _power(tape: Tape, a: Arguments) -> Node:
    if not isinstance(a["self"], Tensor) or torch.as_tensor(a["exponent"]).numel() > 1:
        raise Unrecordable("it raises to a power that is not one number")
    return tape.function("pow", tape.read(a["self"]), a["exponent"])


@rule("clamp clamp_min clamp_max hardtanh")
def _clamp(tape: Tape, a: Arguments) -> Node:
    x = tape.read(a["self"])
    for side, no_bound in (("min", -math.inf), ("max", math.inf)):
        bound = a.get(side, a.get(f"{side}_val"))
        if isinstance(bound, Tensor) and bound.numel() > 1:
            raise Unrecordable("it clamps to a bound that is not one number")
        if bound is not None and tape.constant(bound) != no_bound:
            x = tape.function(f"clamp_{side}", x, bound)
    return x


@rule("_prelu_kernel")
def _prelu(tape: Tape, a: Arguments) -> Node:
    x = tape.read(a["self"])
    if a["weight"].numel() == 1:
        return tape.function("relu", x, a["weight"])
    below = tape.affine(tape.function("clamp_max", x, 0), a["weight"])
    return tape.features("add", below, tape.function("relu", x, 0))


@rule("clone _to_copy copy floor")
def _copy(tape: Tape, a: Arguments) -> Node | Coordinates:
    source, floors = a["src" if "src" in a else "self"], a["op"] == "floor"
    dtype = a.get("dtype") or a["self"].dtype
    if isinstance(tape.content(source), Coordinates):
        given = tape.whole(source, Coordinates)
        exact = given.floored or not source.is_floating_point()
        if dtype in (source.dtype, torch.float64) or (exact and dtype.itemsize >= 4):
            return Coordinates(given.rows, given.shape, given.floored or floors, given.in_cells)
    node = tape.read(source)
    if floors or not dtype.is_floating_point or source.shape != a["self"].shape:
        raise Unrecordable(f"it rounds features, or broadcasts them in a copy to {dtype}")
    return node


def _operands(tape: Tape, *tensors: Tensor) -> list[Node]:
    # One column that was expanded is read as that.
    nodes = [tape.read(x[:, :1] if x.dim() == 2 and x.stride(1) == 0 else x) for x in tensors]
    if len({x.dim() for x in tensors}) > 1:
        raise Unrecordable("it broadcasts rows against channels")
    widest = max(x.channels for x in nodes)
    fills = tensors[0].dim() == 1 or widest == max(x.shape[1] for x in tensors)
    return nodes if fills else [tape.read(x) for x in tensors]


@rule("add sub rsub mul div maximum minimum")
def _binary(tape: Tape, a: Arguments) -> Node:
    op, sides = a["op"], [a["self"], a["other"]]
    if a.get("rounding_mode") is not None:
        raise Unrecordable("it rounds a quotient")
    if op == "rsub":
        op, sides = "sub", sides[::-1]
    factor = a.get("alpha", 1) * (-1 if op == "sub" else 1)
    op = "add" if op == "sub" else op
    traced = [tape.content(side) is not None for side in sides]
    if all(traced):
        first, second = _operands(tape, *sides)
        return tape.features(op, first, second if factor == 1 else tape.affine(second, factor))

    given, other = sides if traced[0] else sides[::-1]
    x = tape.read(given)
    if op in ("maximum", "minimum"):
        return _clamp(tape, {"self": given, "min" if op == "maximum" else "max": other})
    if given.dim() == 2 and x.channels == 1 and isinstance(other, Tensor) and other.numel() > 1:
        x = tape.features("cat", *[x] * other.shape[-1], channels=other.shape[-1])
    constant = tape.per_channel(other, x)
    if op == "add":
        return tape.affine(x, *((1, factor * constant) if traced[0] else (factor, constant)))
    if op == "mul":
        return tape.affine(x, constant)
    if traced[0]:
        return tape.affine(x, 1 / constant)
    return tape.affine(tape.function("pow", x, -1), constant)


def _matrix(tape: Tape, tensor: Tensor, dim: Any = 1) -> Node:
    """For an operator that must work across each row's channels."""
    x = tape.read(tensor)
    if tensor.dim() != 2 or dim not in (1, -1, [1], [-1]):
        raise Unrecordable("it computes across rows; use global pooling")
    return x


@rule("mm addmm")
def _linear(tape: Tape, a: Arguments) -> Node:
    x, weight = _matrix(tape, a["mat1" if "mat1" in a else "self"]), tape.constant(a["mat2"])
    y = tape.features("linear", x, channels=weight.shape[1], weight=weight)
    return (
        y if a["op"] == "mm" else tape.affine(y, a["alpha"], a["beta"] * tape.constant(a["self"]))
    )


@rule("cat")
def _cat(tape: Tape, a: Arguments) -> Node:
    parts = [_matrix(tape, x, a["dim"]) for x in a["tensors"]]
    return tape.features("cat", *parts, channels=sum(x.channels for x in parts))


@rule("_softmax _log_softmax")
def _softmax(tape: Tape, a: Arguments) -> Node:
    return tape.features(a["op"].lstrip("_"), _matrix(tape, a["self"], a["dim"]))


@rule("sum mean amax max linalg_vector_norm")
def _reduce(tape: Tape, a: Arguments) -> Node:
    x = _matrix(tape, a["self"], a.get("dim"))
    if a.get("ord", 2) != 2:
        raise Unrecordable(f"it takes a norm of order {a['ord']}")
    name = {"amax": "max", "linalg_vector_norm": "norm"}.get(a["op"]) or a["op"]
    return tape.features(name, x, channels=1)


@rule("native_batch_norm _native_batch_norm_legit_no_training")
def _batch_norm(tape: Tape, a: Arguments) -> Node:
    x = _matrix(tape, a["input"])
    if a.get("training"):
        raise Unrecordable(MEASURES_THE_BATCH)
    x = tape.standardised(x, a["running_mean"], a["running_var"], a["eps"])
    return tape.affine(x, a["weight"], a["bias"])


@rule("native_layer_norm native_group_norm")
def _layer_norm(tape: Tape, a: Arguments) -> Node:
    given = a["input"]
    _matrix(tape, given, len(a.get("normalized_shape", [0])))
    groups = (tape.read(part) for part in given.chunk(a.get("group", 1), dim=1))
    parts = [tape.function("layer_norm", group, a["eps"]) for group in groups]
    x = parts[0] if len(parts) == 1 else tape.features("cat", *parts, channels=given.shape[1])
    return tape.affine(x, a["weight"], a["bias"])


@rule("index index_select")
def _index(tape: Tape, a: Arguments) -> Node | Coordinates:
    """Rows by a voxelisation's inverse map, or channels by a constant."""
    given = a["self"]
    indices: list[Any] = a.get("indices") or [None] * (a["dim"] % 2) + [a["index"]]
    if len(indices) == 2 and indices[0] is None:
        _matrix(tape, given)
        picks = torch.arange(given.shape[1], device="cpu")[tape.constant(indices[1])]
        parts = [tape.read(given[:, at : at + 1]) for at in picks.flatten().tolist()]
        return tape.features("cat", *parts, channels=len(parts))
    if len(indices) != 1 or not isinstance(tape.content(indices[0]), Inverse):
        raise Unrecordable("it picks rows by a mask or an index")
    inverse = tape.whole(indices[0], Inverse)
    is_coordinates = isinstance(tape.content(given), Coordinates)
    if is_coordinates and tape.whole(given, Coordinates).rows is inverse.sites:
        return Coordinates(inverse.rows, (*inverse.shape, given.shape[1]), floored=True)
    sides = tape.read(given), inverse.sites, inverse.rows
    return tape.features("gather", *sides, match="cell", reduction="sum")


def picks_rows(tape: Tape, a: Arguments) -> bool:
    """Whether a view leaves out rows, or would on a larger cloud."""
    if a["op"] == "squeeze" and isinstance(tape.content(a["self"]), Table):
        return any(dim % a["self"].dim() == 0 for dim in each(a.get("dim", 0)))
    cuts = ("slice", "select", "split", "split_with_sizes", "unbind", "unfold", "as_strided")
    if a["op"] not in cuts or not isinstance(tape.content(a["self"]), Table | Coordinates):
        return False
    if a["op"] == "slice" and not a["start"] and (a["end"] or 2**62) >= 2**62 and a["step"] == 1:
        return bool(a["end"] == 0)
    return bool(a.get("dim", a.get("dimension", 0)) % a["self"].dim() == 0)
