"""Layers that treat each site alone."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from voxact.sparseconvnet._tensor import SameSize, SparseConvNetTensor, features_of, like


class Identity(SameSize):
    """Returns its input."""

    def forward(self, input: Any) -> Any:
        """Returns `input`.

        Args:
            input: The input.
        """
        return input


class _Activation(SameSize):
    _function: ClassVar[Callable[[Tensor], Tensor]]

    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """Applies the layer to each site.

        Args:
            input: The input.
        """
        return like(input, type(self)._function(input.features))


class Sigmoid(_Activation):
    """Applies `torch.nn.Sigmoid` to the features."""

    _function = torch.sigmoid


class Tanh(_Activation):
    """Applies `torch.nn.Tanh` to the features."""

    _function = torch.tanh


class ReLU(_Activation):
    """Applies `torch.nn.ReLU` to the features."""

    _function = torch.relu


class ELU(_Activation):
    """Applies `torch.nn.ELU` to the features."""

    _function = functional.elu


class SELU(_Activation):
    """Applies `torch.nn.SELU` to the features."""

    _function = torch.selu


class LeakyReLU(SameSize):
    """Applies `torch.nn.LeakyReLU` to the features.

    Args:
        leak: The slope below 0.
    """

    def __init__(self, leak: float = 1 / 3) -> None:
        super().__init__()
        self.leak = leak

    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """Applies the layer to each site.

        Args:
            input: The input.
        """
        return like(input, functional.leaky_relu(input.features, self.leak))


class Dropout(SameSize):
    """Sets features to 0 at random. Training does not rescale, and evaluation multiplies by 1 - p.

    Args:
        p: The chance that a feature is dropped.
    """

    _shared_by_rows = False

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"p must be from 0 to 1, not {p}")
        self.p = p

    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """Applies the layer to each site.

        Args:
            input: The input.
        """
        features = features_of(input)
        if not self.training:
            return like(input, features * (1 - self.p))
        shape = (1, features.shape[1]) if self._shared_by_rows else features.shape
        return like(input, features * torch.bernoulli(features.new_full(shape, 1 - self.p)))


class BatchwiseDropout(Dropout):
    """`Dropout`, with one mask for all rows.

    Args:
        p: The chance that a feature is dropped.
    """

    _shared_by_rows = True


class AddCoords(SameSize):
    """Appends each site's coordinates, from -1 to 1."""

    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """A tensor with one more plane for each axis.

        Args:
            input: The input.
        """
        half = (input.spatial_size.double() - 1) / 2
        places = torch.where(half > 0, input.get_spatial_locations()[:, :-1] / half - 1, 0)
        features = features_of(input)
        return like(input, torch.cat([features, places.to(features)], dim=1))
