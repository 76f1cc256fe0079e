import math
from collections.abc import Sequence
from typing import ClassVar

import torch

from voxact._arguments import PerAxis, require
from voxact._convolution import Epilogue, convolve_tensor
from voxact._coordinates import CoordinateMap
from voxact._kernel_shape import KernelShape, Region
from voxact._native import eager
from voxact._tensor import SparseTensor


class Conv(torch.nn.Module):
    """A sparse convolution. At stride 1 it keeps its input's rows; see `KernelShape`.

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
        for parameter in self.parameters():
            torch.nn.init.uniform_(parameter, -bound, bound)

    @eager
    def forward(self, x: SparseTensor, *, onto: CoordinateMap | None = None) -> SparseTensor:
        self._check(x)
        route = x._map._route(self.shape, onto)
        return convolve_tensor(x, self.weight, route, Epilogue(bias=self.bias), None, self.groups)

    def _check(self, x: SparseTensor) -> None:
        require("the input", x, SparseTensor)
        if len(x._map._stride) != self.dimension:
            raise ValueError(
                f"{self} was made with dimension={self.dimension}, but its input has "
                f"{x.coordinate_map.dimension} spatial axes"
            )

    def extra_repr(self) -> str:
        shape = self.shape
        text = f"{self.in_channels}, {self.out_channels}, {shape.size}, stride={shape.stride}"
        return text if self.groups == 1 else f"{text}, groups={self.groups}"


class ConvTranspose(Conv):
    """A transposed convolution, back onto the rows its input was strided from, or generative."""

    _transposed = True
