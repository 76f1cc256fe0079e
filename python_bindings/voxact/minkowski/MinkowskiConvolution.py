import copy
import math
from typing import Any

import torch
from torch import Tensor

from voxact._dialect import convolve, dense_weight, eager, find_map, parameter, require_within_limit
from voxact.minkowski._enums import ConvolutionMode
from voxact.minkowski._key import CoordinateMapKey
from voxact.minkowski._layers import Function, deliver, landing, tensor_at
from voxact.minkowski._old_names import (
    KERNEL_ATTRIBUTES,
    WEIGHT_ATTRIBUTES,
    old_keywords,
    old_layer_attributes,
)
from voxact.minkowski.MinkowskiCommon import MinkowskiModuleBase, StrideType
from voxact.minkowski.MinkowskiCoordinateManager import CoordinateManager
from voxact.minkowski.MinkowskiKernelGenerator import KernelGenerator, _generator_for
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor, Target


def _convolve(
    x: SparseTensor,
    target: Target,
    generator: KernelGenerator,
    transposed: bool,
    weight: Tensor,
    bias: Tensor | None = None,
    groups: int = 1,
) -> SparseTensor:
    key, map = getattr(x, "coordinate_map_key", None), None
    is_plain = (target is None or target is key) and not (
        transposed or generator.expand_coordinates
    )
    if is_plain and key is not None and generator.dimension == key._size - 1:
        map = key._maps.get(generator._shape()._key)
    if map is None or key is None:
        rows, shape, onto, key = landing(x, target, generator, transposed)
        map = find_map(rows, shape, onto)
        if is_plain and key is x.coordinate_map_key and onto is rows and shape._keeps_rows:
            key._maps[shape._key] = map
    bias = None if bias is None else bias.reshape(-1)
    features = convolve(map, x._F, dense_weight(weight), bias, groups)
    return SparseTensor._of(features, key, x._manager)


def _draw_uniform(fan: int, *parameters: Tensor | None) -> None:
    for tensor in parameters:
        if tensor is not None:
            torch.nn.init.uniform_(tensor, -1 / math.sqrt(fan), 1 / math.sqrt(fan))


def _new_parameter(*shape: int) -> torch.nn.Parameter:
    if min(shape) < 1:
        raise ValueError(f"channel counts must be positive, but give a parameter of {list(shape)}")
    return torch.nn.Parameter(torch.empty(shape, dtype=torch.float32))


class MinkowskiConvolutionFunction(Function):
    _transposed = False

    @classmethod
    @eager
    def apply(
        cls,
        input_features: Tensor,
        kernel_weights: Tensor,
        kernel_generator: KernelGenerator,
        convolution_mode: ConvolutionMode,
        in_coordinate_map_key: CoordinateMapKey,
        out_coordinate_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
    ) -> Tensor:
        x = tensor_at(input_features, in_coordinate_map_key, coordinate_manager)
        y = _convolve(x, out_coordinate_map_key, kernel_generator, cls._transposed, kernel_weights)
        return deliver(y, out_coordinate_map_key)


class MinkowskiConvolutionTransposeFunction(MinkowskiConvolutionFunction):
    _transposed = True


@old_layer_attributes(
    **KERNEL_ATTRIBUTES,
    **WEIGHT_ATTRIBUTES,
    generate_new_coords="kernel_generator.expand_coordinates",
)
class MinkowskiConvolutionBase(MinkowskiModuleBase):
    """`kernel` is [offsets, in, out], or [in, out] for one offset at stride 1; `bias` [1, out]."""

    @old_keywords(has_bias="bias=")
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: StrideType = -1,
        stride: StrideType = 1,
        dilation: StrideType = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        is_transpose: bool = False,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: Any = -1,
    ) -> None:
        super().__init__()
        # A copy, so that layers which share a generator keep their own `expand_coordinates`.
        generator = copy.copy(
            _generator_for(kernel_generator, kernel_size, stride, dilation, dimension)
        )
        require_within_limit(generator.kernel_volume, "offsets")
        generator.expand_coordinates = expand_coordinates
        self.kernel_generator = generator
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.is_transpose = is_transpose
        self.convolution_mode = convolution_mode
        self.dimension = generator.dimension
        self.use_mm = generator.kernel_volume == 1 and generator.requires_strided_coordinates
        offsets = () if self.use_mm else (generator.kernel_volume,)
        self.kernel = _new_parameter(*offsets, in_channels, out_channels)
        self.bias = _new_parameter(1, out_channels) if bias else None
        kind = (
            MinkowskiConvolutionTransposeFunction if is_transpose else MinkowskiConvolutionFunction
        )
        self.conv = kind()

    @eager
    @old_keywords(coords="coordinates=")
    def forward(self, input: SparseTensor, coordinates: Target = None) -> SparseTensor:
        """`coordinates` gives the rows to write: a tensor, a key, or the rows themselves."""
        if self.use_mm and coordinates is None and isinstance(input, SparseTensor):
            coordinates = input.coordinate_map_key
        kernel, bias = parameter(self, "kernel"), parameter(self, "bias")
        return _convolve(input, coordinates, self.kernel_generator, self.is_transpose, kernel, bias)

    def reset_parameters(self, is_transpose: bool = False) -> None:
        channels = self.out_channels if is_transpose else self.in_channels
        _draw_uniform(channels * self.kernel_generator.kernel_volume, self.kernel, self.bias)

    def extra_repr(self) -> str:
        return (
            f"in={self.in_channels}, out={self.out_channels}, {self.kernel_generator._describe()}"
        )


class MinkowskiConvolution(MinkowskiConvolutionBase):
    @old_keywords(has_bias="bias=")
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: StrideType = -1,
        stride: StrideType = 1,
        dilation: StrideType = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        layer = in_channels, out_channels, kernel_size, stride, dilation, bias, kernel_generator
        super().__init__(*layer, False, expand_coordinates, convolution_mode, dimension)
        self.reset_parameters()


class MinkowskiConvolutionTranspose(MinkowskiConvolutionBase):
    """Lands on the manager's first rows at the finer stride, and generates rows if it has none."""

    @old_keywords(
        has_bias="bias=",
        generate_new_coords="expand_coordinates=, and MinkowskiGenerativeConvolutionTranspose",
    )
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: StrideType = -1,
        stride: StrideType = 1,
        dilation: StrideType = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        layer = in_channels, out_channels, kernel_size, stride, dilation, bias, kernel_generator
        super().__init__(*layer, True, expand_coordinates, convolution_mode, dimension)
        self.reset_parameters(True)


class MinkowskiGenerativeConvolutionTranspose(MinkowskiConvolutionBase):
    @old_keywords(has_bias="bias=")
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: StrideType = -1,
        stride: StrideType = 1,
        dilation: StrideType = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        layer = in_channels, out_channels, kernel_size, stride, dilation, bias, kernel_generator
        super().__init__(*layer, True, True, convolution_mode, dimension)
        self.reset_parameters(True)
