"""From MinkowskiEngine's description of a kernel to the engine's."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxact._dialect import KernelShape, require_within_limit
from voxact.minkowski._enums import RegionType
from voxact.minkowski._old_names import old_attributes
from voxact.minkowski.MinkowskiCommon import StrideType, _as_tensor, convert_to_int_list

_Axes = tuple[int, ...]
_REGIONS = ("cube", "cross", "custom")


class KernelRegion(NamedTuple):
    """A record of a kernel's geometry.

    Args:
        kernel_size: The size on each axis.
        kernel_stride: The stride on each axis.
        kernel_dilation: The dilation on each axis.
        region_type: A cube, a cross, or custom offsets.
        offset: For `RegionType.CUSTOM`, the offsets as [offsets, D].
        D: The number of spatial axes.
    """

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
    if pooling and size == stride and not offsets:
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
    is_cube = all(length == 1 or length % 2 == 0 for length in size)
    return KernelShape(
        size, stride=size, region="cube" if is_cube else "window", transposed=transposed
    )


def _hybrid(size: Sequence[int], axis_types: Sequence[RegionType], center: bool) -> list[_Axes]:
    """A box over the cube axes, then an arm along each cross axis.

    The order is that of MinkowskiEngine 0.4's HYBRID region, which its checkpoints follow.
    """
    cubes = [axis for axis, kind in enumerate(axis_types) if kind == RegionType.HYPER_CUBE]
    crosses = [axis for axis in range(len(size)) if axis not in cubes]
    volume = math.prod(size[axis] for axis in cubes) + sum(size[axis] - 1 for axis in crosses)
    require_within_limit(volume, "offsets")
    offsets = [(0,) * len(size)]
    for axis in cubes + crosses:
        first = -((size[axis] - 1) // 2) if center else 0
        offsets += [
            (*start[:axis], shift, *start[axis + 1 :])
            for start in (offsets if axis in cubes else offsets[:1])
            for shift in range(first, first + size[axis])
            if shift
        ]
    return offsets


def _is_hybrid(region: RegionType, axis_types: Sequence[RegionType] | None, dimension: int) -> bool:
    """Whether `axis_types` gives the offsets."""
    if axis_types is None:
        return False
    kinds = set(axis_types)
    if len(axis_types) != dimension or not kinds <= {RegionType.HYPER_CUBE, RegionType.HYPER_CROSS}:
        raise ValueError(
            f"axis_types must be HYPER_CUBE or HYPER_CROSS for each of {dimension} axes, not "
            f"{axis_types}"
        )
    if region == RegionType.HYPER_CROSS and kinds != {region}:
        # Published checkpoints were trained with this pair of arguments, and hold a cross.
        warnings.warn(
            "region_type=HYPER_CROSS overrules axis_types, as in MinkowskiEngine 0.5; use "
            "RegionType.CUSTOM for the kernel that axis_types describes",
            stacklevel=3,
        )
        return False
    return kinds != {region}


@old_attributes(stride="kernel_stride", dilation="kernel_dilation")
class KernelGenerator:
    """A kernel's size, stride, dilation and region. Its layer decides whether it is transposed.

    Args:
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        is_transpose: Has no effect.
        region_type: A cube, a cross, or custom offsets.
        region_offsets: For `RegionType.CUSTOM`, the offsets as [offsets, dimension].
        expand_coordinates: Whether to create a row at every site that an input reaches.
        axis_types: `HYPER_CUBE` or `HYPER_CROSS` for each axis, for a kernel that mixes the two.
        dimension: The number of spatial axes.
    """

    _resolved: tuple[list[Any], KernelShape] | None = None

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
        self.kernel_size = convert_to_int_list(kernel_size, dimension)
        self.kernel_stride = convert_to_int_list(stride, dimension)
        self.kernel_dilation = convert_to_int_list(dilation, dimension)
        given = region_offsets is not None and len(region_offsets) > 0
        if given and (self.region_type != RegionType.CUSTOM or axis_types is not None):
            raise ValueError("region_offsets needs region_type=RegionType.CUSTOM and no axis_types")
        if not given and min(self.kernel_size) < 1:
            raise ValueError(f"the kernel size must be positive, not {self.kernel_size}")
        if _is_hybrid(self.region_type, axis_types, dimension) and axis_types is not None:
            self.region_type = RegionType.CUSTOM
            region_offsets = _hybrid(self.kernel_size, axis_types, center=True)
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
        self.kernel_volume = self._count_offsets()
        self.requires_strided_coordinates = math.prod(self.kernel_stride) == 1
        self.expand_coordinates = expand_coordinates

    def _count_offsets(self) -> int:
        """Has the engine check the arguments. A cube is not listed, since a pool's may be huge."""
        shape = self._shape()
        if self.region_type != RegionType.HYPER_CUBE:
            return len(shape.list_offsets(self.dimension))
        shape.check(self.dimension)
        return math.prod(self.kernel_size)

    def _shape(self, transposed: bool = False, pooling: bool = False) -> KernelShape:
        """Worked out again only if a program has changed the attributes."""
        axes = [self.kernel_size, self.kernel_stride, self.kernel_dilation]
        given = [axes, self.region_type, transposed, pooling]
        resolved = self._resolved
        if resolved is None or resolved[0] != given:
            shape = _shape(self.region_type, *map(tuple, axes), self._offsets, transposed, pooling)
            self._resolved = resolved = [[list(values) for values in axes], *given[1:]], shape
        return resolved[1]

    def _pools_whole_cells(self) -> bool:
        return self.kernel_size == self.kernel_stride and not self._offsets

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
        if pool and self._pools_whole_cells():
            if any(c % f and f % c for f, c in zip(fine, coarse, strict=True)):
                raise ValueError(
                    f"cells of tensor stride {list(coarse)} do not hold whole cells of {list(fine)}"
                )
            cell = tuple(max(1, c // f) for f, c in zip(fine, coarse, strict=True))
            return _whole_cell(cell, transposed)
        if not transposed:
            return shape
        gaps = [d * f for d, f in zip(self.kernel_dilation, fine, strict=True)]
        return replace(shape, stride=coarse, dilation=gaps)

    def get_kernel(
        self, tensor_stride: StrideType, is_transpose: bool
    ) -> tuple[RegionType, Tensor, int]:
        """The region's type, its custom offsets, and its number of offsets.

        Args:
            tensor_stride: The grid's spacing: one value, or one for each axis.
            is_transpose: Whether the layer goes to a finer level.
        """
        return self._region(tensor_stride, self.kernel_stride if is_transpose else 1, center=True)

    def _region(
        self, tensor_stride: StrideType, up_stride: StrideType, center: bool
    ) -> tuple[RegionType, Tensor, int]:
        offsets = self.region_offsets
        if self.region_type == RegionType.CUSTOM and self.axis_types is not None:
            coarse, up = (
                convert_to_int_list(x, self.dimension) for x in (tensor_stride, up_stride)
            )
            if any(u < 1 or t % u for t, u in zip(coarse, up, strict=True)):
                raise ValueError(f"up_stride {up} does not divide the tensor stride {coarse}")
            gaps = [d * t // u for d, t, u in zip(self.kernel_dilation, coarse, up, strict=True)]
            scaled = [
                [x * gap for x, gap in zip(offset, gaps, strict=True)]
                for offset in _hybrid(self.kernel_size, self.axis_types, center)
            ]
            offsets = torch.tensor(scaled, dtype=torch.int32, device="cpu")
        return self.region_type, offsets, self.kernel_volume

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


def _generator_for(
    given: KernelGenerator | None,
    kernel_size: StrideType,
    stride: StrideType,
    dilation: StrideType,
    dimension: int | None,
) -> KernelGenerator:
    """A layer's. One that it is given overrules its size, stride and dilation."""
    if given is None:
        return KernelGenerator(kernel_size, stride, dilation, dimension=dimension)
    if dimension not in (None, -1, given.dimension):
        raise ValueError(
            f"the layer has dimension={dimension}, but its kernel_generator has {given.dimension}"
        )
    return given


def get_kernel_volume(
    region_type: RegionType,
    kernel_size: StrideType,
    region_offset: Any,
    axis_types: Sequence[RegionType] | None,
    dimension: int,
) -> int:
    """The number of offsets in a kernel.

    Args:
        region_type: A cube, a cross, or custom offsets.
        kernel_size: One size, or one for each axis.
        region_offset: For `RegionType.CUSTOM`, the offsets as [offsets, dimension].
        axis_types: `HYPER_CUBE` or `HYPER_CROSS` for each axis, for a kernel that mixes the two.
        dimension: The number of spatial axes.
    """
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
    """The region's type, its custom offsets, and its number of offsets.

    Offsets that come from `axis_types` are in the units of the input's coordinates.

    Args:
        region_type: A cube, a cross, or custom offsets.
        tensor_stride: The grid's spacing: one value, or one for each axis.
        kernel_size: One size, or one for each axis.
        up_stride: What a transposed layer divides the tensor stride by.
        dilation: The distance between offsets: one value, or one for each axis.
        region_offset: For `RegionType.CUSTOM`, the offsets as [offsets, dimension].
        axis_types: `HYPER_CUBE` or `HYPER_CROSS` for each axis, for a kernel that mixes the two.
        dimension: The number of spatial axes.
        center: Whether offsets from `axis_types` are centred. Otherwise they start at 0.
    """
    generator = KernelGenerator(
        kernel_size, 1, dilation, False, region_type, region_offset, False, axis_types, dimension
    )
    return generator._region(tensor_stride, up_stride, center)
