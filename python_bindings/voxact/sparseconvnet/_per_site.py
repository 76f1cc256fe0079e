"""Layers that treat each site alone."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from voxact.sparseconvnet._tensor import SameSize, SparseConvNetTensor, features_of, like


class Identity(SameSize):
    def forward(self, input: Any) -> Any:
        return input


class _Activation(SameSize):
    _function: ClassVar[Callable[[Tensor], Tensor]]

    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        return like(input, type(self)._function(input.features))


class Sigmoid(_Activation):
    _function = torch.sigmoid


class Tanh(_Activation):
    _function = torch.tanh


class ReLU(_Activation):
    _function = torch.relu


class ELU(_Activation):
    _function = functional.elu


class SELU(_Activation):
    _function = torch.selu


class LeakyReLU(SameSize):
    def __init__(self, leak: float = 1 / 3) -> None:
        super().__init__()
        self.leak = leak

    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        return like(input, functional.leaky_relu(input.features, self.leak))


class Dropout(SameSize):
    """Does not rescale in training; evaluation multiplies by 1 - p."""

    _shared_by_rows = False

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"p must be from 0 to 1, not {p}")
        self.p = p

    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        features = features_of(input)
        if not self.training:
            return like(input, features * (1 - self.p))
        shape = (1, features.shape[1]) if self._shared_by_rows else features.shape
        return like(input, features * torch.bernoulli(features.new_full(shape, 1 - self.p)))


class BatchwiseDropout(Dropout):
    """With one mask for all rows."""

    _shared_by_rows = True


class AddCoords(SameSize):
    """Appends each site's coordinates, from -1 to 1."""

    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        half = (input.spatial_size.double() - 1) / 2
        places = torch.where(half > 0, input.get_spatial_locations()[:, :-1] / half - 1, 0)
        features = features_of(input)
        return like(input, torch.cat([features, places.to(features)], dim=1))
