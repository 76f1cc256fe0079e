"""Spatial sizes, and the engine's shape for each kind of layer."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from voxact._dialect import AnyBatchSize, KernelShape, each, integers
from voxact.spconv._errors import UsageError

Size = tuple[int, ...]
Sizes = Sequence[int]


def samples_in(batch_size: Any) -> int:
    return 2**31 - 1 if type(batch_size) is AnyBatchSize else int(batch_size)


def per_axis(name: str, ndim: int, values: Any, least: int | None = None) -> list[int]:
    whole = [
        int(x) if isinstance(x, float | np.floating) and x % 1 == 0 else x for x in each(values)
    ]
    sizes = list(integers(name, whole))
    if each(values) is not values:
        sizes *= ndim
    if len(sizes) != ndim:
        raise UsageError(f"{name} must be one value or {ndim}, not {values!r}")
    if least is not None and min(sizes, default=least) < least:
        raise UsageError(f"{name} must be {least} or more, not {values!r}")
    return sizes


def get_conv_output_size(
    input_size: Sizes, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> list[int]:
    """A kernel size of -1 covers its whole axis."""
    axes = zip(input_size, kernel_size, stride, padding, dilation, strict=True)
    return [1 if k == -1 else (n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]


def get_deconv_output_size(
    input_size: Sizes,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    output_padding: Sizes,
) -> list[int]:
    """That of torch's transposed convolutions."""
    axes = zip(input_size, kernel_size, stride, padding, dilation, output_padding, strict=True)
    return [(n - 1) * s - 2 * p + d * (k - 1) + 1 + more for n, k, s, p, d, more in axes]


@functools.lru_cache(maxsize=1024)
def submanifold(size: Size, dilation: Size, shape: Size, samples: int) -> KernelShape:
    if not all(k % 2 for k in size):
        raise UsageError(f"a submanifold layer needs an odd kernel_size, not {list(size)}")
    padding = [k // 2 * d for k, d in zip(size, dilation, strict=True)]
    return KernelShape(
        size, dilation=dilation, region="window", padding=padding, bounds=shape, samples=samples
    )


@functools.lru_cache(maxsize=1024)
def generating(
    window: tuple[Size, Size, Size, Size], extra: Size | None, shape: Size, samples: int
) -> tuple[KernelShape, Size]:
    """Also gives the output's shape. `window` is the size, stride, padding and dilation, and
    `extra` the output padding of a transposed layer."""
    if extra is None:
        bounds = get_conv_output_size(shape, *window)
    else:
        bounds = get_deconv_output_size(shape, *window, extra)
    size, stride, padding, dilation = window
    if min(bounds) < 1:
        raise ValueError(
            f"kernel_size {list(size)}, stride {list(stride)}, padding {list(padding)} and "
            f"dilation {list(dilation)} leave the spatial shape {list(shape)} at {bounds}; pad the "
            "layer or enlarge the shape"
        )
    kernel = KernelShape(
        size,
        stride=stride,
        dilation=dilation,
        region="window",
        transposed=extra is not None,
        generative=True,
        padding=padding,
        bounds=bounds,
        samples=samples,
    )
    return kernel, tuple(bounds)


@functools.lru_cache(maxsize=1024)
def returning(window: tuple[Size, Size, Size, Size], transposed: bool) -> KernelShape:
    """Onto rows that exist."""
    size, stride, padding, dilation = window
    return KernelShape(
        size,
        stride=stride,
        dilation=dilation,
        region="window",
        transposed=transposed,
        padding=padding,
    )
