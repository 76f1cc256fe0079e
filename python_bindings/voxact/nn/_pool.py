from typing import ClassVar

import torch

import voxact.functional as functional
from voxact._engine import PerAxis
from voxact._field import PointField
from voxact._maps import CoordinateMap, KernelShape
from voxact._ops.pooling import Pooling, pooling_index
from voxact._tensor import SparseTensor


class Pool(torch.nn.Module):
    """The sum, mean or maximum of the inputs that a convolution of this shape would read.

    The stride is the kernel's size unless it is given.
    """

    _transposed: ClassVar[bool] = False

    def __init__(
        self,
        reduction: Pooling,
        kernel_size: PerAxis = 2,
        *,
        stride: PerAxis | None = None,
        dilation: PerAxis = 1,
        generative: bool = False,
    ) -> None:
        super().__init__()
        pooling_index(reduction)
        self.reduction = reduction
        self.shape = KernelShape(
            kernel_size,
            stride=kernel_size if stride is None else stride,
            dilation=dilation,
            transposed=self._transposed,
            generative=generative,
        )

    def forward(self, x: SparseTensor, *, onto: CoordinateMap | None = None) -> SparseTensor:
        return functional.pool(x, self.shape, self.reduction, onto=onto)

    def extra_repr(self) -> str:
        return f"{self.reduction!r}, {self.shape.size}, stride={self.shape.stride}"


class PoolTranspose(Pool):
    """The same over the inputs that a transposed convolution would read."""

    _transposed = True


class GlobalPool(torch.nn.Module):
    """A row for each sample; see `functional.global_pool`."""

    def __init__(self, reduction: Pooling = "mean") -> None:
        super().__init__()
        pooling_index(reduction)
        self.reduction = reduction

    def forward(self, x: SparseTensor | PointField) -> SparseTensor:
        return functional.global_pool(x, self.reduction)

    def extra_repr(self) -> str:
        return repr(self.reduction)
