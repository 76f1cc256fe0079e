"""Checks of the arguments that several operations take."""

import math
from typing import Any

import torch
from torch import Tensor

from voxact._dialect import integers, require

Three = tuple[int, ...]


def require_coordinates(name: str, coords: Tensor) -> None:
    require(name, coords, Tensor)
    if coords.shape[1:] != (4,) or coords.dtype not in (torch.int32, torch.int64):
        raise ValueError(
            f"{name} must be int32 or int64 [rows, 4], as (batch, x, y, z), not {coords.dtype} "
            f"{list(coords.shape)}"
        )


def extent_of(shape: Any) -> Three:
    """The cells on each axis."""
    sizes = shape if type(shape) is torch.Size else integers("shape", shape)
    if len(sizes) != 5 or min(sizes) < 0:
        raise ValueError(f"shape must be (batch, channels, X, Y, Z), not {list(sizes)}")
    return tuple(sizes)[2:]


def per_axis(name: str, given: Any) -> Three:
    if type(given) is tuple and tuple(map(type, given)) == (int, int, int):
        return given
    values = integers(name, given)
    if len(values) not in (1, 3):
        raise ValueError(f"{name} must have one value or three, not {given!r}")
    return values * (3 // len(values))


def checked_ratio(ratio: float) -> float:
    if not 0 < ratio < math.inf:
        raise ValueError(f"the hash map's ratio must be a positive number, not {ratio!r}")
    return ratio
