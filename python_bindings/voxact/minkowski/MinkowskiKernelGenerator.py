"""From MinkowskiEngine's description of a kernel to the engine's."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxact import KernelShape
from voxact.minkowski._enums import RegionType
from voxact.minkowski.MinkowskiCommon import StrideType, _as_tensor, convert_to_int_list

_Axes = tuple[int, ...]
_REGIONS = ("cube", "cross", "custom")


class KernelRegion(NamedTuple):
    kernel_size: Sequence[int]
    kernel_stride: Sequence[int]
    kernel_dilation: Sequence[int]
    region_type: RegionType
    offset: Tensor | None
    D: int


@lru_cache(maxsize=1024)
def _shape(
    region: int,
    size: _Axes,
    stride: _Axes,
    dilation: _Axes,
    offsets: tuple[_Axes, ...],
    transposed: bool,
    pooling: bool,
) -> KernelShape:
    if pooling and size == stride:
        return _whole_cell(size, transposed)
    return KernelShape(
        1 if offsets else size,
        stride=stride,
        dilation=dilation,
        region=_REGIONS[region],  # type: ignore[arg-type]
        offsets=offsets,
        transposed=transposed,
    )


def _whole_cell(size: _Axes, transposed: bool) -> KernelShape:
    """A pooling window as large as its stride starts at its corner, even if its size is odd."""
    cube = KernelShape(size, stride=size, transposed=transposed)
    if all(length == 1 or length % 2 == 0 for length in size):
        return cube
    centred = cube.list_offsets(len(size))
    offsets = [[x - low for x, low in zip(offset, centred[0], strict=True)] for offset in centred]
    return KernelShape(1, stride=size, region="custom", offsets=offsets, transposed=transposed)


class KernelGenerator:
    """A kernel's size, stride, dilation and region."""

    def __init__(
        self,
        kernel_size: StrideType = -1,
        stride: StrideType = 1,
        dilation: StrideType = 1,
        is_transpose: bool = False,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offsets: Any = None,
        expand_coordinates: bool = False,
        axis_types: Sequence[RegionType] | None = None,
        dimension: int | None = -1,
    ) -> None:
        if dimension is None or dimension < 1:
            raise ValueError(f"give the number of spatial axes as `dimension`; got {dimension}")
        self.region_type = RegionType(region_type)
        if axis_types is not None and self.region_type == RegionType.HYPER_CUBE:
            raise NotImplementedError(
                "axis_types is not supported, as in MinkowskiEngine 0.5; list the offsets with "
                "RegionType.CUSTOM"
            )
        self.kernel_size = convert_to_int_list(kernel_size, dimension)
        self.kernel_stride = convert_to_int_list(stride, dimension)
        self.kernel_dilation = convert_to_int_list(dilation, dimension)
        if isinstance(region_offsets, Sequence):
            region_offsets = torch.tensor(region_offsets, device="cpu")
        self.region_offsets = (
            torch.empty(0, dtype=torch.int32, device="cpu")
            if region_offsets is None
            else _as_tensor("region_offsets", region_offsets, "cpu")
        )
        self._offsets = tuple(
            tuple(convert_to_int_list(row, dimension)) for row in self.region_offsets.tolist()
        )
        self.axis_types = axis_types
        self.dimension = dimension
        self.kernel_volume = len(self._shape().list_offsets(dimension))
        self.requires_strided_coordinates = math.prod(self.kernel_stride) == 1
        self.expand_coordinates = expand_coordinates

    def _shape(self, transposed: bool = False, pooling: bool = False) -> KernelShape:
        axes = tuple(self.kernel_size), tuple(self.kernel_stride), tuple(self.kernel_dilation)
        return _shape(self.region_type, *axes, self._offsets, transposed, pooling)

    def _between(self, source: _Axes, target: _Axes, transposed: bool, pool: bool) -> KernelShape:
        """For rows at these tensor strides, which overrule the layer's own stride."""
        if len(source) != self.dimension:
            raise ValueError(
                f"the layer was made with dimension={self.dimension}, but its input has "
                f"{len(source)} spatial axes"
            )
        shape = self._shape(transposed, pool)
        fine, coarse = (target, source) if transposed else (source, target)
        if all(f * s == c for f, s, c in zip(fine, self.kernel_stride, coarse, strict=True)):
            return shape
        if pool and self.kernel_size == self.kernel_stride:
            if any(c % f and f % c for f, c in zip(fine, coarse, strict=True)):
                raise ValueError(
                    f"cells of tensor stride {list(coarse)} do not hold whole cells of {list(fine)}"
                )
            cell = tuple(max(1, c // f) for f, c in zip(fine, coarse, strict=True))
            return _whole_cell(cell, transposed)
        if not transposed:
            return shape
        steps = [d * f for d, f in zip(self.kernel_dilation, fine, strict=True)]
        return replace(shape, stride=coarse, dilation=steps)

    def get_kernel(
        self, tensor_stride: StrideType, is_transpose: bool
    ) -> tuple[RegionType, Tensor, int]:
        return self.region_type, self.region_offsets, self.kernel_volume

    def __repr__(self) -> str:
        return (
            f"KernelGenerator({self._describe()}, region_type={self.region_type!s}, "
            f"expand_coordinates={self.expand_coordinates}, dimension={self.dimension})"
        )

    def _describe(self) -> str:
        extent = (
            f"offsets={self.kernel_volume}" if self._offsets else f"kernel_size={self.kernel_size}"
        )
        return f"{extent}, stride={self.kernel_stride}, dilation={self.kernel_dilation}"


def get_kernel_volume(
    region_type: RegionType,
    kernel_size: StrideType,
    region_offset: Any,
    axis_types: Sequence[RegionType] | None,
    dimension: int,
) -> int:
    arguments = region_type, 1, kernel_size, 1, 1, region_offset, axis_types, dimension
    return convert_region_type(*arguments)[2]


def convert_region_type(
    region_type: RegionType,
    tensor_stride: StrideType,
    kernel_size: StrideType,
    up_stride: StrideType,
    dilation: StrideType,
    region_offset: Any,
    axis_types: Sequence[RegionType] | None,
    dimension: int,
    center: bool = True,
) -> tuple[RegionType, Tensor, int]:
    """The region, its custom offsets and its volume."""
    generator = KernelGenerator(
        kernel_size, 1, dilation, False, region_type, region_offset, False, axis_types, dimension
    )
    return generator.get_kernel(tensor_stride, False)
