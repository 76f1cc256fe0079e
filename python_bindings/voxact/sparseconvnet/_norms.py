"""Normalisation. Momentum is the share of the running value that stays: the reverse of torch's."""

from typing import Any

import torch
from torch import Tensor

from voxact._dialect import (
    LEAKY_RELU,
    NO_ACTIVATION,
    RELU,
    Upgrading,
    eager,
    norm_tensors,
    normalize,
)
from voxact.sparseconvnet._tensor import SameSize, SparseConvNetTensor, features_of, like


class BatchNormalization(SameSize, Upgrading):
    """Batch normalisation over all rows of all samples, followed by a leaky ReLU.

    Args:
        nPlanes: The input's planes.
        eps: What is added to the variance.
        momentum: The share of a running moment that stays in each step. This is the reverse of
            torch's.
        affine: Whether to learn a scale and a bias.
        leakiness: The slope of the activation below 0. With 1 there is no activation.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self,
        nPlanes: int,
        eps: float = 1e-4,
        momentum: float = 0.99,
        affine: bool = True,
        leakiness: float = 1,
    ) -> None:
        super().__init__()
        self.nPlanes, self.eps, self.momentum = nPlanes, eps, momentum
        self.affine, self.leakiness = affine, leakiness
        self.register_buffer("running_mean", torch.zeros(nPlanes, dtype=torch.float32))
        self.register_buffer("running_var", torch.ones_like(self.running_mean))
        if affine:
            self.weight = torch.nn.Parameter(torch.ones_like(self.running_mean))
            self.bias = torch.nn.Parameter(torch.zeros_like(self.running_mean))

    @eager
    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """Normalises the features.

        Args:
            input: The input.
        """
        features, slope = features_of(input, self.nPlanes), float(self.leakiness)
        mean, variance, scale, bias = norm_tensors(self)
        running, (scale, bias) = (mean, variance), (scale, bias) if self.affine else (None, None)
        activation = RELU if slope == 0 else NO_ACTIVATION if slope == 1 else LEAKY_RELU
        terms = scale, bias, self.eps, activation, slope
        if not self.training:
            return like(input, normalize(features, running, *terms))
        moved = *running, None, 1.0 - self.momentum
        return like(input, normalize(features, None, *terms, running=moved))

    def _upgrade(self, state_dict: Any, prefix: str) -> None:
        # The names in SparseConvNet's oldest checkpoints.
        for old, new in (("runningMean", "running_mean"), ("runningVar", "running_var")):
            if prefix + old in state_dict and prefix + new not in state_dict:
                state_dict[prefix + new] = state_dict.pop(prefix + old)

    def extra_repr(self) -> str:
        return (
            f"{self.nPlanes}, eps={self.eps}, momentum={self.momentum}, leakiness={self.leakiness}"
        )


class BatchNormReLU(BatchNormalization):
    """Batch normalisation followed by a ReLU.

    Args:
        nPlanes: The input's planes.
        eps: What is added to the variance.
        momentum: The share of a running moment that stays in each step. This is the reverse of
            torch's.
    """

    def __init__(self, nPlanes: int, eps: float = 1e-4, momentum: float = 0.99) -> None:
        super().__init__(nPlanes, eps, momentum, leakiness=0)


class BatchNormLeakyReLU(BatchNormalization):
    """Batch normalisation followed by a leaky ReLU.

    Args:
        nPlanes: The input's planes.
        eps: What is added to the variance.
        momentum: The share of a running moment that stays in each step. This is the reverse of
            torch's.
        leakiness: The slope of the activation below 0.
    """

    def __init__(
        self, nPlanes: int, eps: float = 1e-4, momentum: float = 0.99, leakiness: float = 0.333
    ) -> None:
        super().__init__(nPlanes, eps, momentum, leakiness=leakiness)


class MeanOnlyBNLeakyReLU(SameSize):
    """Subtracts the mean, through which no gradient passes, and applies a leaky ReLU.

    Args:
        nPlanes: The input's planes.
        affine: Whether to learn a bias.
        leakiness: The slope of the activation below 0.
        momentum: The share of a running moment that stays in each step. This is the reverse of
            torch's.
    """

    running_mean: Tensor

    def __init__(
        self, nPlanes: int, affine: bool = True, leakiness: float = 1, momentum: float = 0.99
    ) -> None:
        super().__init__()
        self.nPlanes, self.affine, self.leakiness, self.momentum = (
            nPlanes,
            affine,
            leakiness,
            momentum,
        )
        self.register_buffer("running_mean", torch.zeros(nPlanes, dtype=torch.float32))
        if affine:
            self.bias = torch.nn.Parameter(torch.zeros_like(self.running_mean))

    @eager
    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """Normalises the features.

        Args:
            input: The input.
        """
        features, mean = features_of(input, self.nPlanes), self.running_mean
        if self.training and len(features):
            mean = features.detach().mean(0)
            self.running_mean.lerp_(mean.to(self.running_mean.dtype), 1 - self.momentum)
        centred = features - mean + self.bias if self.affine else features - mean
        return like(input, torch.nn.functional.leaky_relu(centred, self.leakiness))


class SparseGroupNorm(torch.nn.GroupNorm, SameSize):
    """`torch.nn.GroupNorm`, on each row.

    Args:
        num_groups: The number of groups of planes.
        num_channels: The input's planes.
        eps: What is added to the variance.
        affine: Whether to learn a scale and a bias.
        device: Where to create the parameters.
        dtype: The parameters' dtype.
        bias: Whether an affine norm has a bias.
    """

    @eager
    def forward(self, x: SparseConvNetTensor) -> SparseConvNetTensor:  # type: ignore[override]
        """Normalises the features.

        Args:
            x: The input.
        """
        return like(x, super().forward(features_of(x, self.num_channels)))
