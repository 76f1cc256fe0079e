"""Pooling, on the sites and sizes of the convolution of the same shape."""

import math
from typing import Any

import torch
from torch import Tensor

from voxact._dialect import eager, find_windows, floored_max, pool
from voxact.sparseconvnet import _landings
from voxact.sparseconvnet._sizes import Size, as_size, as_tensor, grown, positive_sizes, shrunk
from voxact.sparseconvnet._tensor import SparseConvNetTensor, features_of


class _Pooling(torch.nn.Module):
    def __init__(
        self, dimension: int, pool_size: Any, pool_stride: Any, nFeaturesToDrop: int = 0
    ) -> None:
        super().__init__()
        self.dimension = dimension
        self.pool_size = positive_sizes("pool_size", dimension, pool_size)
        self.pool_stride = positive_sizes("pool_stride", dimension, pool_stride)
        self.nFeaturesToDrop = nFeaturesToDrop

    def _window(self) -> tuple[Size, Size]:
        return as_size(self.pool_size), as_size(self.pool_stride)

    def _kept(self, x: SparseConvNetTensor) -> Tensor:
        features, dropped = features_of(x), self.nFeaturesToDrop
        if len(features) and not 0 <= dropped <= features.shape[1]:
            raise ValueError(f"cannot drop {dropped} of {features.shape[1]} planes")
        return features[:, dropped:] if dropped else features

    def _sums(self, x: SparseConvNetTensor, landing: _landings.Landing) -> Tensor:
        return pool(find_windows(*landing[:3]), self._kept(x))

    def input_spatial_size(self, out_size: Any) -> Tensor:
        """The input's spatial size that gives an output of `out_size`.

        Args:
            out_size: The output's spatial size.
        """
        return as_tensor(grown(as_size(out_size), *self._window()))

    def extra_repr(self) -> str:
        size, stride = self._window()
        return f"size {list(size)}, stride {list(stride)}"


class MaxPooling(_Pooling):
    """Takes the maximum of 0 and the active inputs in each window.

    Every input that equals the output gets the whole gradient.

    Args:
        dimension: The number of spatial axes.
        pool_size: One size, or one for each axis.
        pool_stride: One stride, or one for each axis.
        nFeaturesToDrop: How many of the first planes to leave out.
    """

    @eager
    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """Pools `input`.

        Args:
            input: The input.
        """
        landing = _landings.down(input, *self._window())
        return landing.arrive(floored_max(find_windows(*landing[:3]), self._kept(input)))


class AveragePooling(_Pooling):
    """Average pooling. It divides by the window's volume, however few sites are active.

    Args:
        dimension: The number of spatial axes.
        pool_size: One size, or one for each axis.
        pool_stride: One stride, or one for each axis.
        nFeaturesToDrop: How many of the first planes to leave out.
    """

    @eager
    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """Pools `input`.

        Args:
            input: The input.
        """
        landing = _landings.down(input, *self._window())
        return landing.arrive(self._sums(input, landing) / math.prod(self._window()[0]))


class UnPooling(_Pooling):
    """Gives each finer site the sum of the rows whose window covers it.

    Args:
        dimension: The number of spatial axes.
        pool_size: One size, or one for each axis.
        pool_stride: One stride, or one for each axis.
        nFeaturesToDrop: How many of the first planes to leave out.
    """

    @eager
    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """Pools `input`.

        Args:
            input: The input.
        """
        landing = _landings.back_up(input, *self._window())
        return landing.arrive(self._sums(input, landing))

    def input_spatial_size(self, out_size: Any) -> Tensor:
        """The input's spatial size that gives an output of `out_size`.

        Args:
            out_size: The output's spatial size.
        """
        return as_tensor(shrunk(as_size(out_size), *self._window()))
