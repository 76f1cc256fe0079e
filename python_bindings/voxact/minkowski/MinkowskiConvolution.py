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
    """Convolution on plain features. Use it through `apply`."""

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
        """Convolves, and returns the output's features.

        Args:
            input_features: The input's features, [rows, channels].
            kernel_weights: [offsets, in channels, out channels].
            kernel_generator: The kernel.
            convolution_mode: Has no effect.
            in_coordinate_map_key: The key of the input's rows.
            out_coordinate_map_key: The key of the rows to write. An unset key is set to the rows
                that are written.
            coordinate_manager: The manager that holds the keys' coordinates.
        """
        x = tensor_at(input_features, in_coordinate_map_key, coordinate_manager)
        y = _convolve(x, out_coordinate_map_key, kernel_generator, cls._transposed, kernel_weights)
        return deliver(y, out_coordinate_map_key)


class MinkowskiConvolutionTransposeFunction(MinkowskiConvolutionFunction):
    """Transposed convolution on plain features. Use it through `apply`."""

    _transposed = True


@old_layer_attributes(
    **KERNEL_ATTRIBUTES,
    **WEIGHT_ATTRIBUTES,
    generate_new_coords="kernel_generator.expand_coordinates",
)
class MinkowskiConvolutionBase(MinkowskiModuleBase):
    """What the convolutions share.

    `kernel` is [offsets, in, out], or [in, out] for one offset at stride 1. `bias` is [1, out].

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        bias: Whether to add a learned bias.
        kernel_generator: A kernel that overrules `kernel_size`, `stride` and `dilation`.
        is_transpose: Whether the layer goes to a finer level.
        expand_coordinates: Whether to create a row at every site that an input reaches.
        convolution_mode: Has no effect.
        dimension: The number of spatial axes.
    """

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
        """Convolves `input`.

        Args:
            input: The input.
            coordinates: The rows to write: a sparse tensor, a key, or the coordinates themselves.
        """
        if self.use_mm and coordinates is None and isinstance(input, SparseTensor):
            coordinates = input.coordinate_map_key
        kernel, bias = parameter(self, "kernel"), parameter(self, "bias")
        return _convolve(input, coordinates, self.kernel_generator, self.is_transpose, kernel, bias)

    def reset_parameters(self, is_transpose: bool = False) -> None:
        """Draws the kernel and the bias again, uniformly within 1 / sqrt(fan).

        Args:
            is_transpose: Whether the fan counts the output's channels, and not the input's.
        """
        channels = self.out_channels if is_transpose else self.in_channels
        _draw_uniform(channels * self.kernel_generator.kernel_volume, self.kernel, self.bias)

    def extra_repr(self) -> str:
        return (
            f"in={self.in_channels}, out={self.out_channels}, {self.kernel_generator._describe()}"
        )


class MinkowskiConvolution(MinkowskiConvolutionBase):
    """A sparse convolution. At stride 1 it keeps its input's rows.

    `kernel` is [offsets, in, out], or [in, out] for one offset at stride 1. `bias` is [1, out].

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        bias: Whether to add a learned bias.
        kernel_generator: A kernel that overrules `kernel_size`, `stride` and `dilation`.
        expand_coordinates: Whether to create a row at every site that an input reaches.
        convolution_mode: Has no effect.
        dimension: The number of spatial axes.
    """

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
    """A transposed convolution, back to a finer level.

    It writes the manager's first rows at that level, and generates rows if there are none.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        bias: Whether to add a learned bias.
        kernel_generator: A kernel that overrules `kernel_size`, `stride` and `dilation`.
        expand_coordinates: Whether to create a row at every site that an input reaches.
        convolution_mode: Has no effect.
        dimension: The number of spatial axes.
    """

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
    """A transposed convolution that creates a row at every site that an input reaches.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        bias: Whether to add a learned bias.
        kernel_generator: A kernel that overrules `kernel_size`, `stride` and `dilation`.
        convolution_mode: Has no effect.
        dimension: The number of spatial axes.
    """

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
