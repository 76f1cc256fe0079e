from collections.abc import Sequence
from typing import Any

import torch

from voxact._modules import part
from voxact._native import eager
from voxact.minkowski._fusion import fused, is_plain, is_plain_relu, may_fuse
from voxact.minkowski.MinkowskiConvolution import MinkowskiConvolution
from voxact.minkowski.MinkowskiNonlinearity import MinkowskiReLU
from voxact.minkowski.MinkowskiNormalization import MinkowskiBatchNorm
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor

_Layer = tuple[int, int, int, int]  # Out channels, kernel size, stride, dilation.


class _Block(torch.nn.Module):
    """Layers `conv1`, `norm1`, `conv2`, ... beside a shortcut. In inference each is one kernel."""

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

    def _layer(self, number: int) -> tuple[Any, Any]:
        return part(self, f"conv{number}"), part(self, f"norm{number}")

    def _before_last(self, x: SparseTensor, fuse: bool) -> SparseTensor:
        for number in range(1, self._depth):
            conv, norm = self._layer(number)
            y = fused(x, conv, norm, True) if fuse else None
            x = self.relu(norm(conv(x))) if y is None else y
        return x

    def _last(self, y: SparseTensor) -> SparseTensor:
        conv, norm = self._layer(self._depth)
        result: SparseTensor = norm(conv(y))
        return result

    def _shortcut(self, x: SparseTensor) -> SparseTensor:
        modules = part(self, "downsample")
        if modules is None:
            return x
        y = None
        if may_fuse() and is_plain(modules, torch.nn.Sequential) and len(modules) == 2:
            conv, norm = modules
            y = fused(x, conv, norm, False)
        return modules(x) if y is None else y

    def _finish(self, y: SparseTensor, residual: SparseTensor) -> SparseTensor:
        y += residual
        result: SparseTensor = self.relu(y)
        return result

    def _run(self, x: SparseTensor, fuse: bool) -> SparseTensor:
        y = self._before_last(x, fuse)
        if not fuse:
            return self._finish(self._last(y), self._shortcut(x))
        residual = self._shortcut(x)
        result = fused(y, *self._layer(self._depth), True, residual)
        return self._finish(self._last(y), residual) if result is None else result

    @eager
    def _infer(self, x: SparseTensor) -> SparseTensor:
        return self._run(x, may_fuse() and is_plain_relu(part(self, "relu")))

    def forward(self, x: SparseTensor) -> SparseTensor:
        return self._run(x, False) if torch.is_grad_enabled() else self._infer(x)


class BasicBlock(_Block):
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
