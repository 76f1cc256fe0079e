"""Residual blocks whose branch is gated by its sample's mean."""

import torch

from voxact.minkowski.MinkowskiBroadcast import MinkowskiBroadcastMultiplication
from voxact.minkowski.MinkowskiNonlinearity import MinkowskiReLU, MinkowskiSigmoid
from voxact.minkowski.MinkowskiOps import MinkowskiLinear
from voxact.minkowski.MinkowskiPooling import MinkowskiGlobalPooling
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor
from voxact.minkowski.modules.resnet_block import BasicBlock, Bottleneck, _Block


class SELayer(torch.nn.Module):
    """Squeeze and excitation: scales each channel by a gate computed from its sample's mean.

    Args:
        channel: The input's channels.
        reduction: How many times narrower the gate's hidden layer is.
        D: Has no effect.
    """

    def __init__(self, channel: int, reduction: int = 16, D: int = -1) -> None:
        super().__init__()
        hidden = channel // reduction
        squeeze, excite = MinkowskiLinear(channel, hidden), MinkowskiLinear(hidden, channel)
        self.fc = torch.nn.Sequential(squeeze, MinkowskiReLU(True), excite, MinkowskiSigmoid())
        self.pooling = MinkowskiGlobalPooling()
        self.broadcast_mul = MinkowskiBroadcastMultiplication()

    def forward(self, x: SparseTensor) -> SparseTensor:
        """Scales the channels of `x` by their gates.

        Args:
            x: The input.
        """
        gated: SparseTensor = self.broadcast_mul(x, self.fc(self.pooling(x)))
        return gated


class _Gated(_Block):
    se: SELayer

    def _branch(self, x: SparseTensor) -> SparseTensor:
        gated: SparseTensor = self.se(super()._branch(x))
        return gated


class SEBasicBlock(_Gated, BasicBlock):
    """A `BasicBlock` whose branch ends in an `SELayer`.

    Args:
        inplanes: The input's channels.
        planes: The channels of the size-3 convolutions.
        stride: The stride of the first size-3 convolution.
        dilation: The dilation of the size-3 convolutions.
        downsample: A module for the shortcut, which is needed if the channels or the stride change.
        reduction: How many times narrower the gate's hidden layer is.
        D: The number of spatial axes.
    """

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: torch.nn.Module | None = None,
        reduction: int = 16,
        D: int = -1,
    ) -> None:
        super().__init__(inplanes, planes, stride, dilation, downsample, dimension=D)
        self.se = SELayer(planes, reduction)


class SEBottleneck(_Gated, Bottleneck):
    """A `Bottleneck` whose branch ends in an `SELayer`.

    Args:
        inplanes: The input's channels.
        planes: The channels of the size-3 convolutions.
        stride: The stride of the first size-3 convolution.
        dilation: The dilation of the size-3 convolutions.
        downsample: A module for the shortcut, which is needed if the channels or the stride change.
        D: The number of spatial axes.
        reduction: How many times narrower the gate's hidden layer is.
    """

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: torch.nn.Module | None = None,
        D: int = 3,
        reduction: int = 16,
    ) -> None:
        super().__init__(inplanes, planes, stride, dilation, downsample, dimension=D)
        self.se = SELayer(planes * self.expansion, reduction)
