import math
from collections.abc import Sequence
from typing import ClassVar

import torch

from voxact._engine import PerAxis, eager, require
from voxact._engine.torch_private import parameter
from voxact._maps import CoordinateMap, KernelMap, KernelShape, Region, find_map
from voxact._ops.convolution import convolve
from voxact._tensor import SparseTensor, on_rows


class Conv(torch.nn.Module):
    """A sparse convolution. At stride 1 it keeps its input's rows; see `KernelShape`.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        region: "cube", "cross", "window" or "custom"; see `KernelShape`.
        offsets: For the region "custom", each offset's position on every axis.
        generative: Whether to create a row at every site that an input reaches.
        bias: Whether to add a learned bias.
        dimension: The number of spatial axes.
        groups: The number of runs of input channels that each feed their own run of output
            channels.

    Attributes:
        weight: [offsets, in channels / groups, out channels].
        bias: [out channels], or None.
    """

    _transposed: ClassVar[bool] = False
    groups = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis = 3,
        *,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        region: Region = "cube",
        offsets: Sequence[Sequence[int]] = (),
        generative: bool = False,
        bias: bool = False,
        dimension: int = 3,
        groups: int = 1,
    ) -> None:
        super().__init__()
        if min(in_channels, out_channels) < 1:
            raise ValueError(f"channel counts must be positive: got {in_channels}, {out_channels}")
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{groups} groups do not divide {in_channels} and {out_channels} channels"
            )
        self.groups = groups
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.dimension = dimension
        self.shape = KernelShape(
            kernel_size,
            stride=stride,
            dilation=dilation,
            region=region,
            offsets=offsets,
            transposed=self._transposed,
            generative=generative,
        )
        volume = len(self.shape.list_offsets(dimension))
        self.weight = torch.nn.Parameter(torch.empty(volume, in_channels // groups, out_channels))
        self.bias = torch.nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Uniform within 1 / sqrt(fan in), as in torch's dense convolution."""
        bound = 1 / math.sqrt(self.weight.shape[0] * self.weight.shape[1])
        for tensor in self.parameters():
            torch.nn.init.uniform_(tensor, -bound, bound)

    @eager
    def forward(self, x: SparseTensor, *, onto: CoordinateMap | None = None) -> SparseTensor:
        """Convolves `x`.

        Args:
            x: The input.
            onto: The rows to write, in place of those that the kernel would choose.
        """
        map = self._map_for(x, onto)
        weight, bias = parameter(self, "weight"), parameter(self, "bias")
        return on_rows(convolve(map, x._features, weight, bias, self.groups), map._output)

    def _map_for(self, x: SparseTensor, onto: CoordinateMap | None) -> KernelMap:
        require("the input", x, SparseTensor)
        if len(x._map._stride) != self.dimension:
            raise ValueError(
                f"{self} was made with dimension={self.dimension}, but its input has "
                f"{x.coordinate_map.dimension} spatial axes"
            )
        return find_map(x._map, self.shape, onto)

    def extra_repr(self) -> str:
        shape = self.shape
        text = f"{self.in_channels}, {self.out_channels}, {shape.size}, stride={shape.stride}"
        return text if self.groups == 1 else f"{text}, groups={self.groups}"


class ConvTranspose(Conv):
    """A transposed convolution, back onto the rows its input was strided from, or generative.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        region: "cube", "cross", "window" or "custom"; see `KernelShape`.
        offsets: For the region "custom", each offset's position on every axis.
        generative: Whether to create a row at every site that an input reaches.
        bias: Whether to add a learned bias.
        dimension: The number of spatial axes.
        groups: The number of runs of input channels that each feed their own run of output
            channels.
    """

    _transposed = True
