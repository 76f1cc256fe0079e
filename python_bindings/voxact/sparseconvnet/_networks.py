"""The network builders. Their nesting fixes the checkpoint keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch.nn import Module

from voxact.sparseconvnet._containers import AddTable, ConcatTable, JoinTable, Sequential
from voxact.sparseconvnet._convolutions import (
    Convolution,
    Deconvolution,
    NetworkInNetwork,
    ShapeContext,
    SubmanifoldConvolution,
)
from voxact.sparseconvnet._norms import BatchNormalization, BatchNormLeakyReLU, BatchNormReLU
from voxact.sparseconvnet._per_site import ELU, Identity
from voxact.sparseconvnet._pooling import AveragePooling, MaxPooling, UnPooling


@dataclass(frozen=True)
class _Parts:
    """The layers of one network. They are made in the order in which their weights are drawn."""

    dimension: int
    downsample: Sequence[Any] = (3, 2)
    leakiness: float | None = None

    def norm(self, planes: int) -> Module:
        if self.leakiness is None:
            return BatchNormReLU(planes)
        return BatchNormLeakyReLU(planes, leakiness=self.leakiness)

    def conv(self, before: int, after: int) -> Module:
        return SubmanifoldConvolution(self.dimension, before, after, 3, False)

    def down(self, before: int, after: int) -> Module:
        size, stride = self.downsample
        return Convolution(self.dimension, before, after, size, stride, False)

    def up(self, before: int, after: int) -> Module:
        size, stride = self.downsample
        return Deconvolution(self.dimension, before, after, size, stride, False)

    def unpool(self) -> Module:
        return UnPooling(self.dimension, *self.downsample)

    def unit(self, before: int, after: int) -> list[Module]:
        return [self.norm(before), self.conv(before, after)]

    def shortcut(self, before: int, after: int) -> Module:
        return Identity() if before == after else NetworkInNetwork(before, after, False)

    def blocks(self, before: int, after: int, count: int, residual: bool) -> list[Module]:
        layers: list[Module] = []
        for planes in [before, *[after] * count][:count]:
            if residual:
                shortcut = self.shortcut(planes, after)
                branch = Sequential(*self.unit(planes, after), *self.unit(after, after))
                layers += [ConcatTable(shortcut, branch), AddTable()]
            else:
                layers.append(Sequential(*self.unit(planes, after)))
        return layers


def BatchNormELU(nPlanes: int, eps: float = 1e-4, momentum: float = 0.9) -> Sequential:
    """A `BatchNormalization` followed by an `ELU`.

    Args:
        nPlanes: The input's planes.
        eps: What is added to the variance.
        momentum: The share of a running moment that stays in each step. This is the reverse of
            torch's.
    """
    return Sequential(BatchNormalization(nPlanes, eps, momentum), ELU())


def UNet(
    dimension: int,
    reps: int,
    nPlanes: Sequence[int],
    residual_blocks: bool = False,
    downsample: Sequence[Any] = (2, 2),
    leakiness: float = 0,
    n_input_planes: int = -1,
) -> Sequential:
    """Builds a U-Net, with blocks at each level on the way down and on the way up.

    Args:
        dimension: The number of spatial axes.
        reps: The number of blocks in each stage.
        nPlanes: The planes at each level, from the finest.
        residual_blocks: Whether the blocks are residual, or single convolutions.
        downsample: The size and the stride of the layers between levels.
        leakiness: The slope of the activation below 0.
        n_input_planes: The input's planes, if they are not `nPlanes[0]`.
    """
    parts, (width, *deeper) = _Parts(dimension, downsample, leakiness), nPlanes
    first = width if n_input_planes == -1 else n_input_planes
    layers = parts.blocks(first, width, reps, residual_blocks)
    if deeper:
        inner = [parts.norm(width), parts.down(width, deeper[0])]
        inner.append(UNet(dimension, reps, deeper, residual_blocks, downsample, leakiness))
        inner += [parts.norm(deeper[0]), parts.up(deeper[0], width)]
        layers += [ConcatTable(Identity(), Sequential(*inner)), JoinTable()]
        layers += parts.blocks(2 * width, width, reps, residual_blocks)
    return Sequential(*layers)


def FullyConvolutionalNet(
    dimension: int,
    reps: int,
    nPlanes: Sequence[int],
    residual_blocks: bool = False,
    downsample: Sequence[Any] = (2, 2),
) -> Sequential:
    """Builds a network that joins the planes of every level at the finest one.

    Args:
        dimension: The number of spatial axes.
        reps: The number of blocks in each stage.
        nPlanes: The planes at each level, from the finest.
        residual_blocks: Whether the blocks are residual, or single convolutions.
        downsample: The size and the stride of the layers between levels.
    """
    parts, (width, *deeper) = _Parts(dimension, downsample), nPlanes
    layers = parts.blocks(width, width, reps, residual_blocks)
    if deeper:
        inner = [parts.norm(width), parts.down(width, deeper[0])]
        inner.append(FullyConvolutionalNet(dimension, reps, deeper, residual_blocks, downsample))
        layers += [ConcatTable(Identity(), Sequential(*inner, parts.unpool())), JoinTable()]
    return Sequential(*layers)


def FullConvolutionalNetIntegratedLinear(
    dimension: int,
    reps: int,
    nPlanes: Sequence[int],
    nClasses: int = -1,
    residual: bool = False,
    downsample: Sequence[Any] = (2, 2),
    leakiness: float = 0,
) -> Sequential:
    """Builds a network that adds the class scores of every level at the finest one.

    Args:
        dimension: The number of spatial axes.
        reps: The number of blocks in each stage.
        nPlanes: The planes at each level, from the finest.
        nClasses: The output's planes, if they are not `nPlanes[0]`.
        residual: Whether the blocks are residual, or single convolutions.
        downsample: The size and the stride of the layers between levels.
        leakiness: The slope of the activation below 0.
    """
    parts, (width, *deeper) = _Parts(dimension, downsample, leakiness), nPlanes
    classes = width if nClasses == -1 else nClasses
    if residual:
        layers = parts.blocks(width, width, reps, True)
    else:
        layers = [layer for _ in range(reps) for layer in parts.unit(width, width)]
    scores = [parts.norm(width), NetworkInNetwork(width, classes, not deeper)]
    if not deeper:
        return Sequential(*layers, *scores)
    inner = [parts.norm(width), parts.down(width, deeper[0])]
    options = classes, residual, downsample, leakiness
    inner += [
        FullConvolutionalNetIntegratedLinear(dimension, reps, deeper, *options),
        parts.unpool(),
    ]
    return Sequential(*layers, ConcatTable(Sequential(*scores), Sequential(*inner)), AddTable())


def _detour(parts: _Parts, before: int, planes: int, depth: int) -> Sequential:
    """Down `depth` times and back, with a convolution between each two resamplings."""
    layers = [parts.down(before, planes)]
    for resample in [parts.down] * (depth - 1) + [parts.up] * depth:
        layers += [*parts.unit(planes, planes), parts.norm(planes), resample(planes, planes)]
    return Sequential(*layers)


def SparseVggNet(dimension: int, nInputPlanes: int, layers: Sequence[Any]) -> Sequential:
    """Builds a network in the style of VGG.

    Args:
        dimension: The number of spatial axes.
        nInputPlanes: The input's planes.
        layers: Each is "MP" or ["MP", size, stride] for max pooling, "C3/2" or ["C3/2", planes] for
            a strided convolution, or ["C", planes, ...] for a submanifold one. Further planes after
            "C" are branches that each go down one more level and come back.
    """
    parts, planes, network = _Parts(dimension), nInputPlanes, Sequential()
    for layer in layers:
        numbers: list[Any]
        kind, *numbers = [layer] if isinstance(layer, str) else layer
        if kind == "MP" and len(numbers) in (0, 2):
            network.add(MaxPooling(dimension, *(numbers or (3, 2))))
            continue
        if kind == "C3/2" and len(numbers) <= 1:
            numbers = numbers or [planes]
            network.add(parts.down(planes, numbers[0]))
        elif kind == "C" and len(numbers) == 1:
            network.add(parts.conv(planes, numbers[0]))
        elif kind == "C" and numbers:
            branches = ConcatTable(parts.conv(planes, numbers[0]))
            for depth, width in enumerate(numbers[1:], start=1):
                branches.add(_detour(parts, planes, width, depth))
            network.add(branches).add(JoinTable())
        else:
            raise ValueError(f"SparseVggNet has no layer {layer!r}")
        planes = sum(numbers)
        network.add(parts.norm(planes))
    return network


def SparseResNet(dimension: int, nInputPlanes: int, layers: Sequence[Any]) -> Sequential:
    """Builds a residual network.

    Args:
        dimension: The number of spatial axes.
        nInputPlanes: The input's planes.
        layers: The stages. Each is ["basic", planes, blocks, stride].
    """
    planes, network = nInputPlanes, Sequential()
    for kind, width, blocks, stride in layers:
        if not kind.startswith("basic") and kind != "b":
            raise ValueError(f"SparseResNet has only 'basic' blocks, not {kind!r}")
        parts = _Parts(dimension, (3, stride))
        for block in range(blocks):
            if block == 0:
                network.add(parts.norm(planes))
                branch = [(parts.conv if stride == 1 else parts.down)(planes, width)]
            else:
                branch = parts.unit(planes, width)
            branch += parts.unit(width, width)
            shortcut = parts.down if block == 0 and stride > 1 else parts.shortcut
            network.add(ConcatTable(Sequential(*branch), shortcut(planes, width))).add(AddTable())
            planes = width
    return network.add(BatchNormReLU(planes))


def MultiscaleShapeContext(
    dimension: int,
    n_features: int = 1,
    n_layers: int = 3,
    shape_context_size: int = 3,
    downsample_size: int = 2,
    downsample_stride: int = 2,
    bn: bool = True,
) -> Sequential:
    """Builds a network that joins each site's neighbours at several resolutions.

    Args:
        dimension: The number of spatial axes.
        n_features: The input's planes.
        n_layers: The number of resolutions.
        shape_context_size: The size of the neighbourhood.
        downsample_size: The size of the pooling between resolutions.
        downsample_stride: Its stride.
        bn: Whether to end with a batch norm.
    """
    window = downsample_size, downsample_stride
    layers: list[Module] = [ShapeContext(dimension, n_features, shape_context_size)]
    if n_layers > 1:
        inner = MultiscaleShapeContext(
            dimension, n_features, n_layers - 1, shape_context_size, *window, bn=False
        )
        detour = Sequential(
            AveragePooling(dimension, *window), inner, UnPooling(dimension, *window)
        )
        layers = [ConcatTable(*layers, detour), JoinTable()]
    planes = shape_context_size**dimension * n_features * n_layers
    return Sequential(*layers, *([BatchNormalization(planes)] if bn else []))
