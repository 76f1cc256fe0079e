"""Ready-made networks."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from voxact import functional
from voxact._arguments import require
from voxact._convolution import compute_dtype
from voxact._coordinates import CoordinateMap
from voxact._kernel_shape import KernelShape
from voxact._native import eager
from voxact._remake import joined_recipe
from voxact._tensor import SparseTensor
from voxact.nn import Conv, ConvNorm, ConvTranspose
from voxact.nn._conv_norm import train_residual

__all__ = ["MinkUNet"]

_HALVE = KernelShape(2, stride=2)
_DOUBLE = KernelShape(2, stride=2, transposed=True)
_NEAR = KernelShape(3)
_POINTWISE = KernelShape(1)


def _transient(conv: Conv) -> ConvNorm:
    """A layer whose result feeds convolutions, which in training need not keep it."""
    layer = ConvNorm(conv)
    layer._transient = True
    return layer


class _Residual(torch.nn.Module):
    def __init__(self, before: int, after: int, dimension: int) -> None:
        super().__init__()
        self.first = _transient(Conv(before, after, dimension=dimension))
        self.second = ConvNorm(Conv(after, after, dimension=dimension))
        self.shortcut = (
            None if before == after else ConvNorm(Conv(before, after, 1, dimension=dimension), None)
        )

    def forward(self, x: SparseTensor, out: Tensor | None = None) -> SparseTensor:
        first, second, shortcut = self.first, self.second, self.shortcut
        if self.training and out is None:
            whole = train_residual(x, first, second, *([] if shortcut is None else [shortcut]))
            if whole is not None:
                return whole
        residual = x if shortcut is None else shortcut(x)
        y: SparseTensor = second(first(x), residual=residual, out=out)
        return y


class _Stage(torch.nn.Module):
    """A change of resolution, then two residual blocks."""

    def __init__(self, resample: Conv, width: int, skip: int = 0) -> None:
        super().__init__()
        self.resample = _transient(resample)
        self.first = _Residual(resample.out_channels + skip, width, resample.dimension)
        self.second = _Residual(width, width, resample.dimension)


class _Down(_Stage):
    def forward(self, x: SparseTensor, rows: CoordinateMap, out: Tensor | None) -> SparseTensor:
        y: SparseTensor = self.second(self.first(self.resample(x, onto=rows)), out)
        return y


class _Up(_Stage):
    def forward(self, x: SparseTensor, skip: SparseTensor, joined: Tensor | None) -> SparseTensor:
        """`joined`, if given, already holds `skip` in its last columns."""
        rows = skip.coordinate_map
        if joined is None:
            x = self.resample(x, onto=rows)
            recipe = joined_recipe(x._recipe, skip._features)
            x = functional.cat([x, skip])
            x._recipe = recipe
        else:
            self.resample(x, onto=rows, out=joined[:, : -skip.features.shape[1]])
            x = skip.with_features(joined)
        y: SparseTensor = self.second(self.first(x))
        return y


class MinkUNet(torch.nn.Module):
    """A residual U-Net that gives each row a score for each class.

    A stem of two size-3 layers; encoder stages that halve the resolution; decoder stages that
    double it and join the encoder's rows at that level; and a linear head. No layer has a bias.

    Args:
        stem: The stem's width.
        encoder: The width of each encoder stage.
        decoder: The width of each decoder stage; there are as many as in the encoder.
    """

    def __init__(
        self,
        in_channels: int = 4,
        classes: int = 19,
        *,
        stem: int = 32,
        encoder: Sequence[int] = (32, 64, 128, 256),
        decoder: Sequence[int] = (256, 128, 96, 96),
        dimension: int = 3,
    ) -> None:
        super().__init__()
        if len(encoder) != len(decoder):
            raise ValueError(f"got {len(encoder)} encoder stages but {len(decoder)} decoder stages")
        self.stem = torch.nn.ModuleList(
            [
                _transient(Conv(in_channels, stem, dimension=dimension)),
                ConvNorm(Conv(stem, stem, dimension=dimension)),
            ]
        )
        self.encoder = torch.nn.ModuleList()
        self.decoder = torch.nn.ModuleList()
        skips = [stem, *encoder]
        for before, width in zip(skips, encoder, strict=False):
            self.encoder.append(
                _Down(Conv(before, before, 2, stride=2, dimension=dimension), width)
            )
        before = skips.pop()
        # By level, finest first: the widths of the upsampled rows and of the skip beside them.
        self._joined_widths = list(zip(reversed(decoder), skips, strict=True))
        for width, skip in reversed(self._joined_widths):
            up = ConvTranspose(before, width, 2, stride=2, dimension=dimension)
            self.decoder.append(_Up(up, width, skip))
            before = width
        self.head = Conv(before, classes, 1, dimension=dimension)

    @eager
    def forward(self, x: SparseTensor) -> SparseTensor:
        require("the input", x, SparseTensor)
        levels = self._build_maps(x.coordinate_map)
        joined = [self._joined(x, rows, level) for level, rows in enumerate(levels)]

        x = self.stem[1](self.stem[0](x), out=self._skip_columns(joined, 0))
        skips = []
        for level, down in enumerate(self.encoder, start=1):
            skips.append(x)
            x = down(x, levels[level], self._skip_columns(joined, level))
        joined.pop()
        for up in self.decoder:
            x = up(x, skips.pop(), joined.pop())
        y: SparseTensor = self.head(x)
        return y

    def _build_maps(self, finest: CoordinateMap) -> list[CoordinateMap]:
        """Each level's rows. All the waits come here, so that Python can then run ahead of the GPU
        through the layers."""
        levels = [finest]
        for _ in self.encoder:
            # Counted first, so that the next level's memory is sized by this one's rows.
            len(levels[-1])
            levels.append(levels[-1].after(_HALVE))
        for fine, coarse in itertools.pairwise(levels):
            fine._route(_HALVE, coarse)
            coarse._route(_DOUBLE, fine)
        for rows in levels:
            rows._route(_NEAR, None)
            rows._route(_POINTWISE, None)
        finest._wait()
        return levels

    def _joined(self, x: SparseTensor, rows: CoordinateMap, level: int) -> Tensor | None:
        """Outside autograd, both halves of a concatenation are written straight into this."""
        if torch.is_grad_enabled() or level == len(self._joined_widths):
            return None
        shape = len(rows), sum(self._joined_widths[level])
        return x.features.new_empty(shape, dtype=compute_dtype(x.features))

    def _skip_columns(self, joined: list[Tensor | None], level: int) -> Tensor | None:
        both = joined[level]
        return None if both is None else both[:, self._joined_widths[level][0] :]
