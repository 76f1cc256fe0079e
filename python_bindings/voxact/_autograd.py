"""Keeps operations that have no gradient from silently cutting the graph."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor


class _ForwardOnly(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, name: str, compute: Callable[[], Tensor], *inputs: Tensor | None
    ) -> Tensor:
        ctx.name = name
        return compute()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        raise NotImplementedError(f"{ctx.name} has no gradient: Voxact runs forward passes only")


def wants_gradient(*inputs: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)


def forward_only(name: str, compute: Callable[[], Tensor], *inputs: Tensor | None) -> Tensor:
    """Returns `compute()`. A backward pass through it to any of `inputs` raises."""
    if not wants_gradient(*inputs):
        return compute()
    result: Tensor = _ForwardOnly.apply(name, compute, *inputs)  # type: ignore[no-untyped-call]
    return result
