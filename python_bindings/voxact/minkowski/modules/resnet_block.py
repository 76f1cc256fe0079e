from collections.abc import Sequence

import torch

from voxact._dialect import part
from voxact.minkowski.MinkowskiConvolution import MinkowskiConvolution
from voxact.minkowski.MinkowskiNonlinearity import MinkowskiReLU
from voxact.minkowski.MinkowskiNormalization import MinkowskiBatchNorm
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor

_Layer = tuple[int, int, int, int]  # Out channels, kernel size, stride, dilation.


class _Block(torch.nn.Module):
    """Layers `conv1`, `norm1`, `conv2`, ... beside a shortcut."""

    def __init__(
        self,
        channels: int,
        layers: Sequence[_Layer],
        downsample: torch.nn.Module | None,
        momentum: float,
        dimension: int,
    ) -> None:
        super().__init__()
        for number, (width, *kernel) in enumerate(layers, start=1):
            size, stride, dilation = kernel
            conv = MinkowskiConvolution(
                channels, width, size, stride, dilation, dimension=dimension
            )
            self.add_module(f"conv{number}", conv)
            self.add_module(f"norm{number}", MinkowskiBatchNorm(width, momentum=momentum))
            channels = width
        self._depth = len(layers)
        self.relu = MinkowskiReLU(inplace=True)
        self.downsample = downsample

    def _branch(self, x: SparseTensor) -> SparseTensor:
        for number in range(1, self._depth + 1):
            x = part(self, f"norm{number}")(part(self, f"conv{number}")(x))
            x = self.relu(x) if number < self._depth else x
        return x

    def forward(self, x: SparseTensor) -> SparseTensor:
        """The ReLU of the sum of the branch and the shortcut.

        Args:
            x: The input.
        """
        y = self._branch(x)
        y += x if self.downsample is None else self.downsample(x)
        result: SparseTensor = self.relu(y)
        return result


class BasicBlock(_Block):
    """A residual block of two size-3 convolutions, each with a batch norm.

    Args:
        inplanes: The input's channels.
        planes: The channels of the size-3 convolutions.
        stride: The stride of the first size-3 convolution.
        dilation: The dilation of the size-3 convolutions.
        downsample: A module for the shortcut, which is needed if the channels or the stride change.
        bn_momentum: The momentum of the norms.
        dimension: The number of spatial axes.
    """

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: torch.nn.Module | None = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        layers = (planes, 3, stride, dilation), (planes, 3, 1, dilation)
        super().__init__(inplanes, layers, downsample, bn_momentum, dimension)


class Bottleneck(_Block):
    """A residual block of convolutions of size 1, 3 and 1, with 4 * `planes` output channels.

    Args:
        inplanes: The input's channels.
        planes: The channels of the size-3 convolutions.
        stride: The stride of the first size-3 convolution.
        dilation: The dilation of the size-3 convolutions.
        downsample: A module for the shortcut, which is needed if the channels or the stride change.
        bn_momentum: The momentum of the norms.
        dimension: The number of spatial axes.
    """

    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: torch.nn.Module | None = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        layers = (
            (planes, 1, 1, 1),
            (planes, 3, stride, dilation),
            (planes * self.expansion, 1, 1, 1),
        )
        super().__init__(inplanes, layers, downsample, bn_momentum, dimension)
