"""Modules that take and return sparse tensors."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from voxact import functional
from voxact._arguments import PerAxis, index_in, require
from voxact._convolution import ACTIVATIONS, Activation, Epilogue, run_convolution
from voxact._coordinates import CoordinateMap
from voxact._kernel_shape import KernelShape, Region
from voxact._tensor import SparseTensor

__all__ = ["BatchNorm", "Conv", "ConvNorm", "ConvTranspose", "LeakyReLU", "Linear", "ReLU"]


class Conv(torch.nn.Module):
    """A sparse convolution. At stride 1 it keeps its input's rows; see `KernelShape`.

    Attributes:
        weight: [offsets, in channels, out channels].
        bias: [out channels], or None.
    """

    _transposed: ClassVar[bool] = False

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
    ) -> None:
        super().__init__()
        if min(in_channels, out_channels) < 1:
            raise ValueError(f"channel counts must be positive: got {in_channels}, {out_channels}")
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
        self.weight = torch.nn.Parameter(torch.empty(volume, in_channels, out_channels))
        self.bias = torch.nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Uniform within 1 / sqrt(fan in), as in torch's dense convolution."""
        bound = 1 / math.sqrt(self.weight.shape[0] * self.in_channels)
        for parameter in self.parameters():
            torch.nn.init.uniform_(parameter, -bound, bound)

    def forward(self, x: SparseTensor, *, onto: CoordinateMap | None = None) -> SparseTensor:
        self._check(x)
        return functional.conv(x, self.weight, self.shape, onto=onto, bias=self.bias)

    def _check(self, x: SparseTensor) -> None:
        require("the input", x, SparseTensor)
        if x.coordinate_map.dimension != self.dimension:
            raise ValueError(
                f"{self} was made with dimension={self.dimension}, but its input has "
                f"{x.coordinate_map.dimension} spatial axes"
            )

    def extra_repr(self) -> str:
        shape = self.shape
        return f"{self.in_channels}, {self.out_channels}, {shape.size}, stride={shape.stride}"


class ConvTranspose(Conv):
    """A transposed convolution, back onto the rows its input was strided from, or generative."""

    _transposed = True


class BatchNorm(torch.nn.BatchNorm1d):
    """Batch normalisation over all rows of all samples."""

    def forward(self, x: SparseTensor) -> SparseTensor:  # type: ignore[override]
        _require_channels(self, x, self.num_features)
        return x.with_features(super().forward(x.features))


class Linear(torch.nn.Linear):
    def forward(self, x: SparseTensor) -> SparseTensor:  # type: ignore[override]
        _require_channels(self, x, self.in_features)
        return x.with_features(super().forward(x.features))


class ReLU(torch.nn.ReLU):
    def forward(self, x: SparseTensor) -> SparseTensor:  # type: ignore[override]
        require("the input", x, SparseTensor)
        return x.with_features(super().forward(x.features))


class LeakyReLU(torch.nn.LeakyReLU):
    def forward(self, x: SparseTensor) -> SparseTensor:  # type: ignore[override]
        require("the input", x, SparseTensor)
        return x.with_features(super().forward(x.features))


class ConvNorm(torch.nn.Module):
    """activation(norm(conv(x)) + residual). In evaluation mode it is one kernel.

    That kernel reads the norm's own tensors, so nothing is folded ahead of time that could go
    stale. Submodules that have hooks, or were replaced by other kinds, are called in turn instead.
    """

    def __init__(
        self, conv: Conv, activation: Activation = "relu", *, negative_slope: float = 0.01
    ) -> None:
        super().__init__()
        index_in("activation", activation, ACTIVATIONS)
        if conv.bias is not None:
            raise ValueError("the norm cancels the convolution's bias; make it with bias=False")
        self.conv = conv
        self.norm = BatchNorm(conv.out_channels, device=conv.weight.device, dtype=conv.weight.dtype)
        self.activation = activation
        self.negative_slope = negative_slope

    def forward(
        self,
        x: SparseTensor,
        *,
        onto: CoordinateMap | None = None,
        residual: SparseTensor | None = None,
        out: Tensor | None = None,
    ) -> SparseTensor:
        """The arguments are those of `functional.conv`."""
        conv, norm = self.conv, self.norm
        if not self._can_fuse(conv, norm):
            y = self._unfused(x, onto, residual)
            return y if out is None else y.with_features(_copy_into(out, y.features))
        conv._check(x)
        epilogue = Epilogue(
            mean=norm.running_mean,
            variance=norm.running_var,
            epsilon=norm.eps,
            scale=norm.weight,
            bias=norm.bias,
            residual=residual,
            activation=self.activation,
            negative_slope=self.negative_slope,
        )
        return run_convolution(
            x, conv.weight, x.coordinate_map._route(conv.shape, onto), epilogue, out
        )

    @staticmethod
    def _can_fuse(conv: Conv, norm: BatchNorm) -> bool:
        # Pruning and spectral norm, for two, work out the weight in a hook.
        hooked = any(m._forward_pre_hooks or m._forward_hooks for m in (conv, norm))
        plain = type(conv) in (Conv, ConvTranspose) and type(norm) is BatchNorm and not hooked
        return plain and conv.bias is None and not norm.training and norm.running_mean is not None

    def _unfused(
        self, x: SparseTensor, onto: CoordinateMap | None, residual: SparseTensor | None
    ) -> SparseTensor:
        y: SparseTensor = self.norm(self.conv(x, onto=onto))
        if residual is not None:
            y = y + residual
        if self.activation == "relu":
            return y.with_features(torch.relu(y.features))
        if self.activation == "leaky_relu":
            return y.with_features(torch.nn.functional.leaky_relu(y.features, self.negative_slope))
        return y

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}"


def _require_channels(module: torch.nn.Module, x: SparseTensor, channels: int) -> None:
    require("the input", x, SparseTensor)
    if x.features.shape[1] != channels:
        raise ValueError(f"{module} takes {channels} channels, but got {x.features.shape[1]}")


def _copy_into(out: Tensor, features: Tensor) -> Tensor:
    if (out.shape, out.device) != (features.shape, features.device):
        raise ValueError(
            f"out must be {list(features.shape)} on {features.device}, "
            f"not {list(out.shape)} on {out.device}"
        )
    return out.copy_(features)
