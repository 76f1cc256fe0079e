"""The rules that pick a layer's output sites."""

from typing import NamedTuple

from torch import Tensor

from voxact import CoordinateMap, KernelShape
from voxact._native import Handle
from voxact.sparseconvnet._level import Level
from voxact.sparseconvnet._metadata import Metadata
from voxact.sparseconvnet._sizes import Size, as_tensor, grown, require_dimension, shrunk, strided
from voxact.sparseconvnet._tensor import SparseConvNetTensor, level_of


class Route(NamedTuple):
    source: Level
    rows: CoordinateMap
    shape: KernelShape
    onto: CoordinateMap
    metadata: Metadata
    spatial_size: Tensor

    def kernel_map(self) -> tuple[Handle, CoordinateMap]:
        return self.rows._route(self.shape, self.onto)

    def arrive(self, features: Tensor) -> SparseConvNetTensor:
        return SparseConvNetTensor(features, self.metadata, self.spatial_size)


def stay(x: SparseConvNetTensor, shape: KernelShape) -> Route:
    size, level = level_of(x)
    require_dimension(len(shape.offsets[0]), size)
    rows = level.rows(x.features.device)
    return Route(level, rows, shape, rows, x.metadata, x.spatial_size)


def down(x: SparseConvNetTensor, window: Size, stride: Size) -> Route:
    (before, level), device = level_of(x), x.features.device
    size = shrunk(before, window, stride)
    rows, metadata = level.rows(device), x.metadata
    if max(window) > 1 or size != before:
        metadata = metadata._holding(size, level.coarser(window, stride, size, device))
    onto = metadata._level(size).rows_above(level, stride, device)
    return Route(level, rows, strided(window, stride, False), onto, metadata, as_tensor(size))


def back_up(x: SparseConvNetTensor, window: Size, stride: Size) -> Route:
    """Onto the sites that this input already has at the larger size."""
    (before, level), device = level_of(x), x.features.device
    size = grown(before, window, stride)
    finer = x.metadata._level(size)
    rows, shape = level.rows_above(finer, stride, device), strided(window, stride, True)
    return Route(level, rows, shape, finer.rows(device), x.metadata, as_tensor(size))


def spread(x: SparseConvNetTensor, window: Size, stride: Size) -> Route:
    """Onto every site that an input reaches, with new metadata."""
    before, level = level_of(x)
    size = grown(before, window, stride)
    if max(size) >= 2**31:
        raise ValueError(f"the output's spatial size {list(size)} is past the limit of 2^31 - 1")
    rows, shape = level.rows(x.features.device, stride), strided(window, stride, True, True)
    onto = rows.after(shape)
    metadata = Metadata._of(size, Level(onto), x.batch_size())
    return Route(level, rows, shape, onto, metadata, as_tensor(size))
