"""The activations that kernels fuse, and their plain forms."""

from typing import Literal

import torch
from torch import Tensor

Activation = Literal["relu", "leaky_relu"] | None
ACTIVATIONS: tuple[Activation, ...] = (None, "relu", "leaky_relu")


def activate(features: Tensor, activation: Activation, slope: float) -> Tensor:
    if activation == "leaky_relu":
        return torch.nn.functional.leaky_relu(features, slope)
    return torch.relu(features) if activation == "relu" else features


def hides_its_sign(activation: Activation, slope: float) -> bool:
    """Whether the gradient cannot be told from the result, so that it must not be fused."""
    return activation == "leaky_relu" and slope < 0


def through_activation(
    gradient: Tensor, result: Tensor, activation: Activation, slope: float
) -> Tensor:
    return torch.where(result <= 0, 0 if activation == "relu" else gradient * slope, gradient)
