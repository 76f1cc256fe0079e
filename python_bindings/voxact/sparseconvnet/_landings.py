"""The rules that pick a layer's output sites."""

from typing import NamedTuple

from torch import Tensor

from voxact._dialect import CoordinateMap, KernelShape
from voxact.sparseconvnet._level import Level
from voxact.sparseconvnet._metadata import Metadata
from voxact.sparseconvnet._sizes import Size, as_tensor, grown, shrunk, strided
from voxact.sparseconvnet._tensor import SparseConvNetTensor, level_of


class Landing(NamedTuple):
    """A layer's input rows and shape, and where its result lies."""

    rows: CoordinateMap
    shape: KernelShape
    onto: CoordinateMap
    metadata: Metadata
    spatial_size: Tensor

    def arrive(self, features: Tensor) -> SparseConvNetTensor:
        return SparseConvNetTensor(features, self.metadata, self.spatial_size)


def down(x: SparseConvNetTensor, window: Size, stride: Size) -> Landing:
    (before, level), device = level_of(x), x.features.device
    size = shrunk(before, window, stride)
    rows, metadata = level.rows(device), x.metadata
    if max(window) > 1 or size != before:
        metadata = metadata._holding(size, level.coarser(window, stride, size, device))
    onto = metadata._level(size).rows_above(level, stride, device)
    return Landing(rows, strided(window, stride, False), onto, metadata, as_tensor(size))


def back_up(x: SparseConvNetTensor, window: Size, stride: Size) -> Landing:
    """Onto the sites that this input already has at the larger size."""
    (before, level), device = level_of(x), x.features.device
    size = grown(before, window, stride)
    finer = x.metadata._level(size)
    rows, shape = level.rows_above(finer, stride, device), strided(window, stride, True)
    return Landing(rows, shape, finer.rows(device), x.metadata, as_tensor(size))


def spread(x: SparseConvNetTensor, window: Size, stride: Size) -> Landing:
    """Onto every site that an input reaches, with new metadata."""
    before, level = level_of(x)
    size = grown(before, window, stride)
    if max(size) >= 2**31:
        raise ValueError(f"the output's spatial size {list(size)} is past the limit of 2^31 - 1")
    rows, shape = level.rows(x.features.device, stride), strided(window, stride, True, True)
    onto = rows.after(shape)
    metadata = Metadata._of(size, Level(onto), x.batch_size())
    return Landing(rows, shape, onto, metadata, as_tensor(size))
