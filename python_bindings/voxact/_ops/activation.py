"""The activations that kernels fuse. Operations take one by its place in ACTIVATIONS."""

from typing import Literal

import torch
from torch import Tensor

from voxact._tape import Arguments, Node, Tape

Activation = Literal["relu", "leaky_relu"] | None
ACTIVATIONS: tuple[Activation, ...] = (None, "relu", "leaky_relu")
NO_ACTIVATION, RELU, LEAKY_RELU = range(3)


def activate(features: Tensor, activation: int, slope: float) -> Tensor:
    if activation == LEAKY_RELU:
        return torch.nn.functional.leaky_relu(features, slope)
    return torch.relu(features) if activation == RELU else features


def hides_its_sign(activation: int, slope: float) -> bool:
    """Whether the gradient cannot be told from the result, so that it must not be fused."""
    return activation == LEAKY_RELU and slope < 0


def through_activation(gradient: Tensor, result: Tensor, activation: int, slope: float) -> Tensor:
    return torch.where(result <= 0, 0 if activation == RELU else gradient * slope, gradient)


def record_terms(tape: Tape, x: Node, a: Arguments) -> Node:
    """What a convolution or a norm does to its sums, from its operator's arguments."""
    if a.get("mean") is None:
        return record_activation(tape, tape.affine(x, a["scale"], a["bias"]), a)
    x = tape.batch_norm(x, a["mean"], a["variance"], a["scale"], a["bias"], a["epsilon"], 0, False)
    return record_activation(tape, x, a)


def record_activation(tape: Tape, x: Node, a: Arguments) -> Node:
    """And the residual before it."""
    if a["residual"] is not None:
        x = tape.features("add", x, tape.read(a["residual"]))
    slope = a["negative_slope"] if a["activation"] == LEAKY_RELU else 0
    return tape.function("relu", x, slope) if a["activation"] else x
