"""Torch's operators that move features among the cells of a dense grid, each axis on its own.

Which cells an operator reads, and with what weights, is found by running it along one axis. So its
rounding and its edges are torch's own.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from voxact._graph.grid_rules import across_channels, first_result, rule
from voxact._tape import Arguments, Node, Tape, Unrecordable
from voxact._tape.grid import Taps, copying, grid_of, hold_on_cells, resampled

_LONGEST = 2**13  # Running an operator on each cell of an axis takes the square of its length.
Axis = tuple[Taps, int]  # With the result's length.
Along = Callable[[int, int], Axis]  # From a dimension and its length.


def _resample(
    tape: Tape, given: Tensor, dims: Sequence[int], along: Along, reduction: str = "sum"
) -> tuple[Node, int | None]:
    """Resamples those dimensions, and also gives the one that has the result's channels."""
    grid, dims = grid_of(tape, given), [dim % given.dim() for dim in dims]
    if 0 in dims or len(given) != grid.lengths[0]:
        raise Unrecordable("it computes across the samples of a dense grid")
    channels = grid.channel_dim(given)
    if channels is None or channels in dims:
        channels = next((dim for dim in range(1, given.dim()) if dim not in dims), None)
    cells = {dim: given.shape[dim] for dim in range(1, given.dim()) if dim != channels}
    x = grid.on_cells(tape, given, channels, [*cells.values()])
    axes = [along(dim, n) if dim in dims else (copying(range(n)), n) for dim, n in cells.items()]
    taps, size = [taps for taps, _ in axes], [length for _, length in axes]
    if not all(axis["to"] for axis in taps):
        raise Unrecordable("it leaves no cell of a dense grid")
    return resampled(tape, x, size, taps, reduction), channels


def _moved(operator: Callable[[Tensor], Tensor], length: int) -> Axis:
    """For an operator on [1, 1, length] that gives each cell another's value, or 0."""
    numbers = torch.arange(1, length + 1, dtype=torch.float64, device="cpu")
    cells = (operator(numbers[None, None]).flatten().long() - 1).tolist()
    return copying(cells), len(cells)


def _weighed(operator: Callable[[Tensor], Tensor], length: int, dtype: torch.dtype) -> Axis:
    """For any operator on [batch, 1, length] that is linear, or a maximum."""
    if length > _LONGEST:
        raise Unrecordable(f"it resamples an axis of {length} cells, but the limit is {_LONGEST}")
    matrix = operator(torch.eye(length, dtype=dtype, device="cpu")[:, None])[:, 0].T
    to, cells = matrix.nonzero().T.tolist()
    weights = matrix[to, cells].tolist()
    taps = {"to": to, "from": cells}
    return taps if set(weights) == {1} else {**taps, "weights": weights}, len(matrix)


def _last_dims(a: Arguments) -> range:
    """Those of an operator whose name has their number, as in max_pool2d."""
    axes = int(next(letter for letter in a["op"] if letter.isdigit()))
    return range(a["self"].dim() - axes, a["self"].dim())


def _each(names: str) -> str:
    return " ".join(name.format(axes) for name in names.split() for axes in (1, 2, 3))


@rule(_each("constant_pad_nd reflection_pad{}d replication_pad{}d"))
def _pad(tape: Tape, a: Arguments) -> None:
    given, widths = a["self"], a.get("pad") or a["padding"]
    mode = {"con": "constant", "ref": "reflect", "rep": "replicate"}[a["op"][:3]]
    sides = {given.dim() - 1 - at // 2: widths[at : at + 2] for at in range(0, len(widths), 2)}
    dims = [dim for dim, pair in sides.items() if any(pair)]

    def along(dim: int, length: int) -> Axis:
        return _moved(lambda x: functional.pad(x, sides[dim], mode), length)

    x, channels = _resample(tape, given, dims, along)
    if a.get("value", 0) != 0 and max(widths) > 0:
        ones = tape.function("fill", x.inputs[0], 1)
        inside = tape.features("resample", ones, *x.inputs[1:], **x.attributes)
        tape.settle(inside, given.dtype)
        x = tape.features("where", inside, x, tape.filled(x.rows, x.channels, a["value"]))
    hold_on_cells(tape, a["result"], channels, x)


@rule("flip")
def _flip(tape: Tape, a: Arguments) -> None:
    x, channels = _resample(tape, a["self"], a["dims"], lambda _, n: (copying(range(n)[::-1]), n))
    hold_on_cells(tape, a["result"], channels, x)


@rule(
    _each("upsample_nearest{}d _upsample_nearest_exact{}d")
    + " upsample_linear1d upsample_bilinear2d upsample_trilinear3d"
)
def _upsample(tape: Tape, a: Arguments) -> None:
    given, dims = a["self"], _last_dims(a)
    scales = [a[key] for key in a if key.startswith("scales")]

    def along(dim: int, length: int) -> Axis:
        size, scale = [a["result"].shape[dim]], scales[dims.index(dim)]
        if "align_corners" not in a:
            nearest = getattr(torch.ops.aten, a["op"][:-2] + "1d")
            return _moved(lambda x: nearest(x.float(), size, scale), length)
        linear, dtype = torch.ops.aten.upsample_linear1d, given.dtype
        wide = torch.promote_types(dtype, torch.float32)
        return _weighed(lambda x: linear(x, size, a["align_corners"], scale), length, wide)

    x, channels = _resample(tape, given, dims, along)
    hold_on_cells(tape, a["result"], channels, x)


@rule(_each("avg_pool{}d max_pool{}d max_pool{}d_with_indices"))
def _pool(tape: Tape, a: Arguments) -> None:
    if a.get("divisor_override"):
        raise Unrecordable("it pools a dense grid with a divisor of its own")
    dims, takes_max = _last_dims(a), a["op"].startswith("max")

    def along(dim: int, length: int) -> Axis:
        def own(key: str) -> Any:
            values = a[key] or a["kernel_size"]
            return values[dims.index(dim) % len(values)]

        window = own("kernel_size"), own("stride"), own("padding")
        pool: Any = functional.max_pool1d if takes_max else functional.avg_pool1d
        edges: Arguments = {key: a[key] for key in ("ceil_mode", "count_include_pad") if key in a}
        if takes_max:
            edges["dilation"] = own("dilation")
        return _weighed(lambda x: pool(x, *window, **edges), length, torch.float64)

    x, channels = _resample(tape, a["self"], dims, along, "max" if takes_max else "sum")
    hold_on_cells(tape, first_result(a), channels, x)


@rule(_each("_adaptive_avg_pool{}d adaptive_max_pool{}d"))
def _adaptive_pool(tape: Tape, a: Arguments) -> None:
    result, takes_max = first_result(a), "max" in a["op"]
    pool: Any = functional.adaptive_max_pool1d if takes_max else functional.adaptive_avg_pool1d

    def along(dim: int, length: int) -> Axis:
        return _weighed(lambda x: pool(x, result.shape[dim]), length, torch.float64)

    x, channels = _resample(tape, a["self"], _last_dims(a), along, "max" if takes_max else "sum")
    hold_on_cells(tape, result, channels, x)


@rule("sum mean amax max linalg_vector_norm")
def _reduce(tape: Tape, a: Arguments) -> None:
    given, result, dims = a["self"], first_result(a), a.get("dim")
    dims = [dims] if isinstance(dims, int) else dims or range(given.dim())
    dims = sorted(dim % given.dim() for dim in dims)
    for dim in () if a.get("keepdim") else dims:
        result = result.unsqueeze(dim)
    if dims == [grid_of(tape, given).channel_dim(given)] or a["op"] == "linalg_vector_norm":
        if len(dims) > 1:
            raise Unrecordable("it takes a norm over several axes of a dense grid")
        x = across_channels(tape, a | {"keepdim": True}, "self", dims[0], dim=[1])
        return hold_on_cells(tape, result, dims[0], x)

    def along(dim: int, length: int) -> Axis:
        return {"to": [0] * length, "from": list(range(length))}, 1

    x, channels = _resample(tape, given, dims, along, a["op"].removeprefix("a"))
    return hold_on_cells(tape, result, channels, x)
