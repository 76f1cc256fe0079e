"""Ready-made networks. They use public names alone, so a copy of this file is a place to start."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from voxact.functional import cat
from voxact.nn import Conv, ConvNorm, ConvTranspose

if TYPE_CHECKING:
    from voxact import SparseTensor

__all__ = ["MinkUNet"]


class _Residual(torch.nn.Module):
    def __init__(self, before: int, after: int, dimension: int) -> None:
        super().__init__()
        self.first = ConvNorm(Conv(before, after, dimension=dimension))
        self.second = ConvNorm(Conv(after, after, dimension=dimension))
        self.shortcut = (
            None if before == after else ConvNorm(Conv(before, after, 1, dimension=dimension), None)
        )

    def forward(self, x: SparseTensor) -> SparseTensor:
        residual = x if self.shortcut is None else self.shortcut(x)
        y: SparseTensor = self.second(self.first(x), residual=residual)
        return y


class _Stage(torch.nn.Module):
    """A change of resolution, then two residual blocks."""

    def __init__(self, resample: Conv, width: int, skip: int = 0) -> None:
        super().__init__()
        self.resample = ConvNorm(resample)
        self.first = _Residual(resample.out_channels + skip, width, resample.dimension)
        self.second = _Residual(width, width, resample.dimension)


class _Down(_Stage):
    def forward(self, x: SparseTensor) -> SparseTensor:
        y: SparseTensor = self.second(self.first(self.resample(x)))
        return y


class _Up(_Stage):
    def forward(self, x: SparseTensor, skip: SparseTensor) -> SparseTensor:
        x = cat([self.resample(x, onto=skip.coordinate_map), skip])
        y: SparseTensor = self.second(self.first(x))
        return y


class MinkUNet(torch.nn.Module):
    """A residual U-Net that gives each row a score for each class.

    A stem of two size-3 layers; encoder stages that halve the resolution; decoder stages that
    double it and join the encoder's rows at that level; and a linear head. No layer has a bias.

    Args:
        in_channels: The input's channels.
        classes: The output's channels.
        stem: The stem's width.
        encoder: The width of each encoder stage.
        decoder: The width of each decoder stage; there are as many as in the encoder.
        dimension: The number of spatial axes.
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
            ConvNorm(Conv(before, stem, dimension=dimension)) for before in (in_channels, stem)
        )
        self.encoder = torch.nn.ModuleList()
        self.decoder = torch.nn.ModuleList()
        skips = [stem, *encoder]
        for before, width in zip(skips, encoder, strict=False):
            down = Conv(before, before, 2, stride=2, dimension=dimension)
            self.encoder.append(_Down(down, width))
        before = skips.pop()
        for width in decoder:
            up = ConvTranspose(before, width, 2, stride=2, dimension=dimension)
            self.decoder.append(_Up(up, width, skips.pop()))
            before = width
        self.head = Conv(before, classes, 1, dimension=dimension)

    def forward(self, x: SparseTensor) -> SparseTensor:
        """Gives each row of `x` a score for each class.

        Args:
            x: The input, with `in_channels` channels.
        """
        for layer in self.stem:
            x = layer(x)
        skips = []
        for down in self.encoder:
            skips.append(x)
            x = down(x)
        for up in self.decoder:
            x = up(x, skips.pop())
        y: SparseTensor = self.head(x)
        return y
