"""Numbers cells along a space-filling curve, with the batch index in the highest bits."""

from typing import Any

import torch
from torch import Tensor

from voxact._dialect import eager, require
from voxact.flex_gemm._arguments import extent_of, require_coordinates


def _bits(shape: Any, mode: str) -> tuple[int, int]:
    """How many bits an axis has, and how many the batch index has."""
    if mode not in ("z_order", "hilbert"):
        raise ValueError(f"mode must be 'z_order' or 'hilbert', not {mode!r}")
    axis, batch = (max(int(n) - 1, 0).bit_length() for n in (max(extent_of(shape)), shape[0]))
    if 3 * axis + batch > 64:
        raise ValueError(
            f"the shape {list(shape)} needs {3 * axis + batch} bits, but a code has 64"
        )
    return axis, batch


def _turn(axes: list[Tensor], level: int, axis: int) -> None:
    """One step of Skilling's transform ("Programming the Hilbert curve", 2004), which is its own
    inverse: below `level`, the first axis is mirrored or else exchanged with `axis`."""
    below, mirrors = (1 << level) - 1, (axes[axis] >> level & 1).bool()
    exchanged = ((axes[0] ^ axes[axis]) & below).masked_fill(mirrors, 0)
    axes[axis] = axes[axis] ^ exchanged
    axes[0] = axes[0] ^ exchanged.masked_fill(mirrors, below)


def _turns(bits: int) -> list[tuple[int, int]]:
    return [(level, axis) for level in range(bits - 1, 0, -1) for axis in range(3)]


@eager
def encode_seq(coords: Tensor, shape: Any, mode: str = "z_order") -> Tensor:
    """Each row's code: int32 if 32 bits hold every cell of `shape`, and else int64.

    Args:
        coords: Integers [rows, 4], as (batch, x, y, z).
        shape: (batch, channels, X, Y, Z).
        mode: "z_order" or "hilbert".
    """
    require_coordinates("coords", coords)
    bits, batch_bits = _bits(shape, mode)
    batch, *axes = coords.long().unbind(1)
    beyond = (batch >> batch_bits) | ((axes[0] | axes[1] | axes[2]) >> bits)
    if beyond.any():
        row = int(beyond.nonzero()[0])
        raise ValueError(f"row {row}, {coords[row].tolist()}, is outside the shape {list(shape)}")
    if mode == "hilbert":
        for turn in _turns(bits):
            _turn(axes, *turn)
    codes = torch.zeros_like(batch)
    for level in range(bits):
        for at, values in enumerate(axes):
            codes |= (values >> level & 1) << (3 * level + 2 - at)
    if mode == "hilbert":
        # The interleaved bits are the Gray code of the place along the curve.
        for shift in (1, 2, 4, 8, 16, 32):
            codes = codes ^ (codes >> shift)
    codes |= batch << (3 * bits)
    return codes.int() if 3 * bits + batch_bits <= 32 else codes


@eager
def decode_seq(code: Tensor, shape: Any, mode: str = "z_order") -> Tensor:
    """The inverse of `encode_seq`: int32 [rows, 4].

    Args:
        code: int32 or int64 [rows].
        shape: (batch, channels, X, Y, Z).
        mode: "z_order" or "hilbert".
    """
    require("code", code, Tensor)
    if code.dim() != 1 or code.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"code must be int32 or int64 [rows], not {code.dtype} {list(code.shape)}")
    bits, codes = _bits(shape, mode)[0], code.long()
    # A code's highest bit belongs to the batch index, and is no sign.
    batch = codes >> (3 * bits) & (1 << min(max(8 * code.itemsize - 3 * bits, 0), 32)) - 1
    codes = codes & (1 << 3 * bits) - 1
    if mode == "hilbert":
        codes = codes ^ (codes >> 1)
    axes = [torch.zeros_like(codes) for _ in range(3)]
    for level in range(bits):
        for at, values in enumerate(axes):
            values |= (codes >> (3 * level + 2 - at) & 1) << level
    if mode == "hilbert":
        for turn in reversed(_turns(bits)):
            _turn(axes, *turn)
    return torch.stack([batch, *axes], 1).int()
