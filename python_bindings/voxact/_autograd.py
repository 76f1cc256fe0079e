"""Gradients of linear and bilinear operations. Their gradients are operations of the same kinds,
so every order of derivative works."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from voxact._native import eager

Map = Callable[[Tensor], Tensor]
# Of (features, weights, out), works out the one that is named from the other two, in their order.
# With a gradient in place of `out`, it gives the gradient of the one that is named.
Form = Callable[[int, Tensor, Tensor], Tensor]
FEATURES, WEIGHTS, OUT = range(3)


def wants_gradient(*inputs: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, apply: Map, adjoint: Map) -> Tensor:
        ctx.back = adjoint, apply
        return apply(x)

    @staticmethod
    @eager
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return linear(gradient, *ctx.back), None, None


def linear(x: Tensor, apply: Map, adjoint: Map) -> Tensor:
    """`apply(x)`, whose gradient is `adjoint`."""
    if not wants_gradient(x):
        return apply(x)
    result: Tensor = _Linear.apply(x, apply, adjoint)  # type: ignore[no-untyped-call]
    return result


class _Bilinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, form: Form, wanted: int) -> Tensor:
        ctx.form, ctx.wanted = form, wanted
        ctx.save_for_backward(first, second)
        return form(wanted, first, second)

    @staticmethod
    @eager
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        three = list(ctx.saved_tensors)
        three.insert(ctx.wanted, gradient)
        given = (role for role in range(3) if role != ctx.wanted)
        gradients = (
            bilinear(ctx.form, role, *three[:role], *three[role + 1 :]) if needed else None
            for role, needed in zip(given, ctx.needs_input_grad, strict=False)
        )
        return *gradients, None, None


def bilinear(form: Form, wanted: int, first: Tensor, second: Tensor) -> Tensor:
    if not wants_gradient(first, second):
        return form(wanted, first, second)
    result: Tensor = _Bilinear.apply(first, second, form, wanted)  # type: ignore[no-untyped-call]
    return result
