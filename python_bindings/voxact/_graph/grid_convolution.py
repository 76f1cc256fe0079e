"""Torch's convolutions on a dense grid, as sparse ones on a row for every cell."""

from voxact._graph.grid_rules import rule
from voxact._maps.kernel_shape import KernelShape, describe_shape
from voxact._tape import Arguments, Node, Tape
from voxact._tape.grid import Box, by_cell, copying, hold_on_cells


def _unpadded(x: Node) -> tuple[Node, list[int]]:
    """What `x` pads with zeros, and by how much before each axis; or else `x` itself."""
    if x.op == "resample":
        axes = list(zip(x.attributes["taps"], Box.of(x.inputs[1]).size, strict=True))
        before = [taps["to"][0] for taps, _ in axes]
        if all(taps == copying([-1] * taps["to"][0] + [*range(n)]) for taps, n in axes):
            return x.inputs[0], before
    return x, [0] * len(Box.of(x.rows).size)


@rule("convolution")
def _convolution(tape: Tape, a: Arguments) -> None:
    given, result, groups = a["input"], a["result"], a["groups"]
    x, weight, axes = by_cell(tape, given), tape.constant(a["weight"]), given.dim() - 2
    stride, padding, dilation = (
        a[key] * (axes // len(a[key])) for key in ("stride", "padding", "dilation")
    )
    window = list(weight.shape[2:])
    if a["transposed"]:
        weight = weight.flatten(2).permute(2, 0, 1)
        if groups > 1:
            weight = weight.unflatten(1, (groups, -1)).transpose(1, 2).flatten(2)
    else:
        weight = weight.flatten(2).permute(2, 1, 0)
        x, before = _unpadded(x)
        padding = [own + more for own, more in zip(padding, before, strict=True)]
    shape = KernelShape(
        window,
        stride=stride,
        dilation=dilation,
        region="window",
        transposed=a["transposed"],
        padding=padding,
    )
    sides = [x.rows, Box.of(x.rows).cells(tape, result.shape[2:])]
    if set(stride) != {1}:  # The coarser side has its cells that far apart.
        coarse = 0 if a["transposed"] else 1
        sides[coarse] = tape.rows("rescale", sides[coarse], stride=list(stride))
    attributes = {"kernel": describe_shape(shape._encoded), "groups": groups, "weight": weight}
    sums = tape.features("conv", x, *sides, channels=result.shape[1], **attributes)
    hold_on_cells(tape, result, 1, tape.affine(sums, None, a["bias"]))
