"""Nodes that work on each row alone, which many rules add."""

import math
from typing import Any

import torch
from torch import Tensor

from voxact._tape.tape import Tape
from voxact._tape.values import Node, Unrecordable


def per_channel(tape: Tape, value: Any, channels: int) -> Tensor:
    values = torch.as_tensor(tape.constant(value), dtype=torch.float64, device="cpu")
    if values.numel() != 1 and list(values.shape) not in ([channels], [1, channels]):
        raise Unrecordable(f"a constant of the shape {list(values.shape)} is not one per channel")
    return values.flatten().expand(channels)


def affine(tape: Tape, x: Node, scale: Any = None, bias: Any = None) -> Node:
    if scale is None and bias is None:
        return x
    scales = per_channel(tape, 1 if scale is None else scale, x.channels)
    biases = per_channel(tape, 0 if bias is None else bias, x.channels)
    return tape.features("affine", x, scale=scales, bias=biases)


def standardised(tape: Tape, x: Node, mean: Any, variance: Any, epsilon: float) -> Node:
    if mean is None:
        return x
    scale = (per_channel(tape, variance, x.channels) + epsilon).rsqrt()
    return affine(tape, x, scale, -per_channel(tape, mean, x.channels) * scale)


def function(tape: Tape, name: str, x: Node, *parameters: Any) -> Node:
    numbers = [float(tape.constant(value)) for value in parameters]
    if not all(map(math.isfinite, numbers)):
        raise Unrecordable(f"it gives {name} {numbers}")
    return tape.features(name, x, **{"parameters": numbers} if numbers else {})  # type: ignore[arg-type]
