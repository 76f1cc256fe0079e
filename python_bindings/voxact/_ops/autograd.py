"""Gradients of linear and bilinear operations. Their gradients are operations of the same kinds,
so every order of derivative works."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from voxact._engine.torch_private import hide_from_compiler, wants_gradient

Map = Callable[[Tensor], Tensor]
# Of (features, weights, out), works out the one that is named from the other two, in their order.
# With a gradient in place of `out`, it gives the gradient of the one that is named.
Form = Callable[[int, Tensor, Tensor], Tensor]
FEATURES, WEIGHTS, OUT = range(3)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, maps: tuple[Map, Map, Map]) -> Tensor:
        first, ctx.apply_again, ctx.adjoint = maps
        return first(x)

    @staticmethod
    @hide_from_compiler
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return linear(gradient, ctx.adjoint, ctx.apply_again), None


def linear(x: Tensor, apply: Map, adjoint: Map, first: Map | None = None) -> Tensor:
    """`apply(x)`, whose gradient is `adjoint`. For an operation that is linear only near `x`,
    `first` gives its value, and `apply` serves the higher derivatives."""
    if not wants_gradient(x):
        return (first or apply)(x)
    result: Tensor = _Linear.apply(x, (first or apply, apply, adjoint))  # type: ignore[no-untyped-call]
    return result


class _Bilinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, form: Form, wanted: int) -> Tensor:
        ctx.form, ctx.wanted = form, wanted
        ctx.save_for_backward(first, second)
        return form(wanted, first, second)

    @staticmethod
    @hide_from_compiler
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
