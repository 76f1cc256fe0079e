"""Argument conversion, and the base classes of layers and functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxact._dialect import each, integers

StrideType = int | Sequence[int] | np.ndarray[Any, Any] | Tensor


def convert_to_int_list(arg: StrideType, dimension: int) -> list[int]:
    """A list with one whole number for each axis.

    Args:
        arg: One number, or one for each axis.
        dimension: The number of spatial axes.
    """
    whole = [int(x) if isinstance(x, float) and x.is_integer() else x for x in each(arg)]
    values = list(integers("a size or stride", whole))
    if np.ndim(arg.cpu() if isinstance(arg, Tensor) else arg) == 0:
        return values * dimension
    if len(values) != dimension:
        raise ValueError(f"got {len(values)} values, {values}, for {dimension} spatial axes")
    return values


def convert_to_int_tensor(arg: StrideType, dimension: int) -> Tensor:
    """An int32 tensor with one whole number for each axis.

    Args:
        arg: One number, or one for each axis.
        dimension: The number of spatial axes.
    """
    return torch.tensor(convert_to_int_list(arg, dimension), dtype=torch.int32, device="cpu")


def _as_tensor(name: str, values: Any, device: Any = None) -> Tensor:
    if isinstance(values, np.ndarray):
        # A copy takes negative strides and read-only arrays too.
        values = torch.from_numpy(np.array(values, order="C"))
    if not isinstance(values, Tensor):
        raise TypeError(f"{name} must be a tensor or an array, not {type(values).__name__}")
    return values if device is None else values.to(device)


def _as_coordinates(values: Any, device: Any = None) -> Tensor:
    """In a dtype that the engine reads. No gradient reaches them, as in MinkowskiEngine."""
    coordinates = _as_tensor("the coordinates", values, device).detach()
    if coordinates.is_floating_point() or coordinates.dtype in (torch.int32, torch.int64):
        return coordinates
    return coordinates.double() if coordinates.itemsize == 8 else coordinates.long()


class MinkowskiModuleBase(torch.nn.Module):
    """The base class of this dialect's layers."""
