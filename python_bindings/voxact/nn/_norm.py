from typing import Any, TypeVar

import torch
from torch import Tensor

import voxact.functional as functional
from voxact._engine import eager, index_in, number, require
from voxact._ops.activation import ACTIVATIONS, Activation
from voxact._ops.autocast import autocast
from voxact._ops.batch_norm import AnyBatchNorm, batch_norm, take_over
from voxact._tensor import SparseTensor, on_rows, residual_on

AnyModule = TypeVar("AnyModule", bound=torch.nn.Module)


def norm_add_activate(
    norm: AnyBatchNorm,
    x: SparseTensor,
    residual: SparseTensor | None,
    activation: int,
    slope: float,
) -> SparseTensor:
    require("the input", x, SparseTensor)
    features, added = x._features, residual_on("a norm", x._map, residual)
    if added is not None and added.dtype != features.dtype:
        features, added = autocast(features), autocast(added)
    return on_rows(batch_norm(norm, features, activation, slope, added), x._map)


class BatchNorm(torch.nn.BatchNorm1d):
    """Batch normalisation over all rows of all samples.

    Args:
        num_features: The input's channels.
        eps: What is added to the variance.
        momentum: The share of each batch's moments in the running ones. None keeps a plain average.
        affine: Whether to learn a scale and a bias.
        track_running_stats: Whether evaluation uses running moments, and not the batch's.
        device: Where to create the parameters.
        dtype: The parameters' dtype.
        bias: Whether an affine norm has a bias.
    """

    @eager
    def forward(  # type: ignore[override]
        self,
        x: SparseTensor,
        *,
        residual: SparseTensor | None = None,
        activation: Activation = None,
        negative_slope: float = 0.01,
    ) -> SparseTensor:
        """activation(norm(x) + residual), fused in the forward and the backward pass.

        Args:
            x: The input.
            residual: A tensor on the output's rows, which is added before the activation.
            activation: "relu", "leaky_relu" or None.
            negative_slope: The slope of "leaky_relu" below 0.
        """
        index = index_in("activation", activation, ACTIVATIONS)
        slope = number("negative_slope", negative_slope)
        return norm_add_activate(self, x, residual, index, slope)


class SyncBatchNorm(BatchNorm):
    """In training, over the rows of all processes of a group, on any device and back end.

    Args:
        *args: As for `BatchNorm`.
        process_group: The processes that share their moments. By default it is all of them.
        **kwargs: As for `BatchNorm`.
    """

    def __init__(self, *args: Any, process_group: object = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.process_group = process_group

    @classmethod
    def convert_sync_batchnorm(
        cls, module: AnyModule, process_group: object = None
    ) -> "AnyModule | SyncBatchNorm":
        """Replaces each `BatchNorm` in `module` by one of these, with the same tensors.

        Args:
            module: A model, which is changed in place, or a single norm.
            process_group: The processes that share their moments. By default it is all of them.
        """
        if isinstance(module, BatchNorm):
            return take_over(cls(module.num_features, process_group=process_group), module)
        for name, child in module.named_children():
            module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module


class InstanceNorm(torch.nn.Module):
    """Normalises each sample by its own moments, in training and evaluation alike.

    Args:
        num_features: The input's channels.
        eps: What is added to the variance.
        affine: Whether to learn a scale and a bias.
    """

    weight: Tensor | None
    bias: Tensor | None

    def __init__(self, num_features: int, eps: float = 1e-5, affine: bool = True) -> None:
        super().__init__()
        self.num_features = num_features
        self.eps = eps
        self.weight = torch.nn.Parameter(torch.ones(num_features)) if affine else None
        self.bias = torch.nn.Parameter(torch.zeros(num_features)) if affine else None

    def forward(self, x: SparseTensor) -> SparseTensor:
        """Normalises each sample of `x`.

        Args:
            x: The input.
        """
        require("the input", x, SparseTensor)
        if (channels := x.features.shape[1]) != self.num_features:
            raise ValueError(f"{self} takes {self.num_features} channels, but got {channels}")
        return functional.instance_norm(x, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}"
