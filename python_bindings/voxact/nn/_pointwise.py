"""Torch's modules, on the features."""

import torch

from voxact._arguments import require
from voxact._tensor import SparseTensor


class Linear(torch.nn.Linear):
    def forward(self, x: SparseTensor) -> SparseTensor:  # type: ignore[override]
        require("the input", x, SparseTensor)
        if (channels := x.features.shape[1]) != self.in_features:
            raise ValueError(f"{self} takes {self.in_features} channels, but got {channels}")
        return x.with_features(super().forward(x.features))


class ReLU(torch.nn.ReLU):
    def forward(self, x: SparseTensor) -> SparseTensor:  # type: ignore[override]
        require("the input", x, SparseTensor)
        return x.with_features(super().forward(x.features))


class LeakyReLU(torch.nn.LeakyReLU):
    def forward(self, x: SparseTensor) -> SparseTensor:  # type: ignore[override]
        require("the input", x, SparseTensor)
        return x.with_features(super().forward(x.features))
