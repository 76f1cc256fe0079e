"""Torch's modules, on the features."""

from typing import Any

import torch

from voxact._engine import eager, require
from voxact._features import Features, Holder
from voxact._tensor import SparseTensor


class Pointwise(torch.nn.Module):
    """Applies any torch module to the features of a sparse tensor or a point field.

    Args:
        module: Takes [rows, channels] and returns as many rows, as `torch.nn.LayerNorm` does.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        require("module", module, torch.nn.Module)
        self.module = module

    def forward(self, x: Holder, *args: Any, **kwargs: Any) -> Holder:
        """Applies the module to the features.

        Args:
            x: A sparse tensor or a point field.
            *args: Further arguments for the module.
            **kwargs: Further arguments for the module.
        """
        if not isinstance(x, Features):
            require("the input", x, SparseTensor)
        return x.with_features(self.module(x.features, *args, **kwargs))


class Linear(torch.nn.Linear):
    """`torch.nn.Linear`, on the features of a sparse tensor.

    Args:
        in_features: The input's channels.
        out_features: The output's channels.
        bias: Whether to add a learned bias.
        device: Where to create the parameters.
        dtype: The parameters' dtype.
    """

    @eager
    def forward(self, x: SparseTensor) -> SparseTensor:  # type: ignore[override]
        """Applies the layer to each row of `x`.

        Args:
            x: The input.
        """
        require("the input", x, SparseTensor)
        if (channels := x.features.shape[1]) != self.in_features:
            raise ValueError(f"{self} takes {self.in_features} channels, but got {channels}")
        return x.with_features(super().forward(x.features))


class ReLU(torch.nn.ReLU):
    """`torch.nn.ReLU`, on the features of a sparse tensor.

    Args:
        inplace: Whether to overwrite the input's features.
    """

    def forward(self, x: SparseTensor) -> SparseTensor:  # type: ignore[override]
        """Applies the layer to each row of `x`.

        Args:
            x: The input.
        """
        require("the input", x, SparseTensor)
        return x.with_features(super().forward(x.features))


class LeakyReLU(torch.nn.LeakyReLU):
    """`torch.nn.LeakyReLU`, on the features of a sparse tensor.

    Args:
        negative_slope: The slope below 0.
        inplace: Whether to overwrite the input's features.
    """

    def forward(self, x: SparseTensor) -> SparseTensor:  # type: ignore[override]
        """Applies the layer to each row of `x`.

        Args:
            x: The input.
        """
        require("the input", x, SparseTensor)
        return x.with_features(super().forward(x.features))
