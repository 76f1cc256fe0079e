"""Spatial sizes, and SparseConvNet's kernels as the engine's."""

import itertools
import operator
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from voxact._dialect import KernelShape, each

Size = tuple[int, ...]


def as_size(values: Any) -> Size:
    return tuple(values.tolist() if isinstance(values, Tensor) else map(operator.index, values))


def as_tensor(size: Size) -> Tensor:
    return _template(size).clone()


@lru_cache(maxsize=1024)
def _template(size: Size) -> Tensor:
    """A copy of this costs a fraction of a new tensor."""
    return torch.tensor(size, dtype=torch.int64, device="cpu")


def toLongTensor(dimension: int, x: Any) -> Tensor:
    """An int64 tensor with a number for each axis.

    Args:
        dimension: The number of spatial axes.
        x: One number, or one for each axis.
    """
    if not 1 <= dimension <= 6:
        raise ValueError(f"the dimension must be 1 to 6, not {dimension}")
    given = list(each(x))
    if any(value != int(value) for value in given):
        raise ValueError(f"sizes must be whole numbers, not {x}")
    size = tuple(map(int, given))
    size = size * dimension if len(size) == 1 else size
    if len(size) != dimension:
        raise ValueError(f"got {len(size)} sizes, {size}, for dimension {dimension}")
    return as_tensor(size)


def positive_sizes(name: str, dimension: int, x: Any) -> Tensor:
    sizes = toLongTensor(dimension, x)
    if not all(0 < size < 2**31 for size in sizes.tolist()):
        raise ValueError(f"{name} must be 1 to 2^31 - 1 on each axis, not {sizes.tolist()}")
    return sizes


class SizeError(ValueError, AssertionError):
    """A filter does not tile its input. SparseConvNet raises an AssertionError for it."""


def require_dimension(dimension: int, size: Size) -> None:
    if len(size) != dimension:
        raise ValueError(f"a layer of dimension {dimension} got a spatial size of {list(size)}")


@lru_cache(maxsize=1024)
def shrunk(size: Size, window: Size, stride: Size) -> Size:
    require_dimension(len(window), size)
    if any(n < k or (n - k) % s for n, k, s in zip(size, window, stride, strict=True)):
        raise SizeError(
            f"a filter of size {list(window)} and stride {list(stride)} does not tile a spatial "
            f"size of {list(size)}; `input_spatial_size` gives sizes that work"
        )
    return tuple((n - k) // s + 1 for n, k, s in zip(size, window, stride, strict=True))


@lru_cache(maxsize=1024)
def grown(size: Size, window: Size, stride: Size) -> Size:
    require_dimension(len(window), size)
    return tuple((n - 1) * s + k for n, k, s in zip(size, window, stride, strict=True))


@lru_cache(maxsize=1024)
def strided(
    window: Size, stride: Size, transposed: bool, generative: bool = False, bounds: Size = ()
) -> KernelShape:
    options = {"transposed": transposed, "generative": generative}
    return KernelShape(window, stride=stride, region="window", bounds=bounds, **options)  # type: ignore[arg-type]


@lru_cache(maxsize=1024)
def centred(window: Size) -> KernelShape:
    return KernelShape(window, region="window", padding=[size // 2 for size in window])


@lru_cache
def simplex(dimension: int) -> KernelShape:
    """Steps of at most one +1 and one -1, with the first axis varying fastest.

    The centre comes first, except in two dimensions.
    """
    shifts = itertools.product(*[(-1, 0, 1)] * len(toLongTensor(dimension, 1)))
    offsets = [shift[::-1] for shift in shifts if max(shift.count(-1), shift.count(1)) <= 1]
    if dimension != 2:
        offsets.insert(0, offsets.pop(len(offsets) // 2))
    return KernelShape(1, region="custom", offsets=offsets)
