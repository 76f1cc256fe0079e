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

    Args:
        reduction: "sum", "mean" or "max".
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis. By default it is the kernel's size.
        dilation: The distance between offsets: one value, or one for each axis.
        generative: Whether to create a row at every site that an input reaches.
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
        """Pools `x`.

        Args:
            x: The input.
            onto: The rows to write, in place of those that the kernel would choose.
        """
        return functional.pool(x, self.shape, self.reduction, onto=onto)

    def extra_repr(self) -> str:
        return f"{self.reduction!r}, {self.shape.size}, stride={self.shape.stride}"


class PoolTranspose(Pool):
    """The sum, mean or maximum of the inputs that a transposed convolution would read.

    Args:
        reduction: "sum", "mean" or "max".
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis. By default it is the kernel's size.
        dilation: The distance between offsets: one value, or one for each axis.
        generative: Whether to create a row at every site that an input reaches.
    """

    _transposed = True


class GlobalPool(torch.nn.Module):
    """A row for each sample; see `functional.global_pool`.

    Args:
        reduction: "sum", "mean" or "max".
    """

    def __init__(self, reduction: Pooling = "mean") -> None:
        super().__init__()
        pooling_index(reduction)
        self.reduction = reduction

    def forward(self, x: SparseTensor | PointField) -> SparseTensor:
        """Pools each sample of `x` into one row.

        Args:
            x: A sparse tensor or a point field.
        """
        return functional.global_pool(x, self.reduction)

    def extra_repr(self) -> str:
        return repr(self.reduction)
