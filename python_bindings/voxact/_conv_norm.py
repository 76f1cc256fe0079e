"""A convolution and a batch norm in training, as one call and one node of the graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from voxact._activation import ACTIVATIONS
from voxact._convolution import Layer
from voxact._native import eager, ops
from voxact._normalization import Norm, Running, norm_gradients
from voxact._remake import kept_for_gradient
from voxact._tensor import SparseTensor


@dataclass(slots=True)
class Step:
    """A convolution and its norm, but for their tensors."""

    layer: Layer
    norm: Norm
    running: Running

    def run(
        self, features: Tensor, parameters: Sequence[Any], residual: Tensor | None = None
    ) -> tuple[Tensor, tuple[Any, ...]]:
        """Takes the weight, scale and bias. Returns the result, and what a `WayBack` needs: the
        sums and the norm's other tensors, then the weight as it is stored and as it was used."""
        layer, norm = self.layer, self.norm
        weight, scale, bias = parameters
        out, sums, mean, variance, narrow = ops.conv_norm(
            *(layer.handle.id, len(layer.output), features, *parameters, residual),
            *(norm.epsilon, ACTIVATIONS.index(norm.activation), norm.slope),
            *(*self.running, layer.groups, *layer.options),
        )
        layer.record()
        return out, (sums, scale, bias, mean, variance, weight, narrow)


class WayBack:
    """A step's backward pass, a part at a time. It lets go of each tensor as soon as it can.

    A gradient that is None is zero. The sums are a result of the node too, and have a gradient of
    their own, so that a second-order gradient can pass through them.
    """

    __slots__ = ("_of_sums", "_step", "_weight", "norm_tensors", "of_parameters")
    KEPT = 7

    def __init__(self, step: Step, kept: Sequence[Any], of_sums: Tensor | None) -> None:
        *self.norm_tensors, weight, narrow = kept
        self._step, self._of_sums = step, of_sums
        self._weight = weight if narrow is None or torch.is_grad_enabled() else narrow
        self.of_parameters: list[Tensor | None] = [None] * 3

    def through_norm(
        self, gradient: Tensor | None, result: Tensor | None = None, for_residual: bool = False
    ) -> Tensor | None:
        """Returns the residual's gradient."""
        tensors, self.norm_tensors = self.norm_tensors, []
        if gradient is None:
            return None
        own, *self.of_parameters[1:], of_residual = norm_gradients(
            self._step.norm, gradient, result, tensors, for_residual
        )
        self._of_sums = own if self._of_sums is None else own + self._of_sums
        return of_residual

    def to_weight(self, features: Tensor) -> None:
        if self._of_sums is not None:
            self.of_parameters[0] = self._step.layer.of_weight(features, self._of_sums)

    def to_features(self, added: Tensor | None = None) -> Tensor | None:
        of_sums, self._of_sums = self._of_sums, None
        if of_sums is None:
            return added
        return self._step.layer.of_features(self._weight, of_sums, added)


def take_saved(ctx: Any) -> tuple[Any, ...]:
    """Unless the graph is retained, the caller then holds them alone."""
    saved: tuple[Any, ...] = ctx.saved_tensors
    ctx.maybe_clear_saved_tensors()
    return saved


def only_wanted(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
    pairs = zip(gradients, ctx.needs_input_grad, strict=True)
    return tuple([gradient if wanted else None for gradient, wanted in pairs])


class _ConvNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, parts: tuple[Any, ...], *tensors: Any) -> tuple[Tensor, Tensor]:
        ctx.step, recipe, moments = parts
        features, *parameters, residual = tensors
        out, kept = ctx.step.run(features, parameters, residual)
        moments += kept[3:5]
        ctx.remake, source = kept_for_gradient(features, recipe, parameters[0].requires_grad)
        result = out if ctx.step.norm.activation and residual is not None else None
        ctx.save_for_backward(result, *kept, *source)
        ctx.set_materialize_grads(False)
        return out, kept[0]

    @staticmethod
    @eager
    def backward(
        ctx: Any, gradient: Tensor | None, of_sums: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        result, *saved = take_saved(ctx)
        _, for_features, for_weight, _, _, for_residual = ctx.needs_input_grad
        way = WayBack(ctx.step, saved[: WayBack.KEPT], of_sums)
        del saved[: WayBack.KEPT]
        of_residual = way.through_norm(gradient, result, for_residual)
        del result
        if for_weight:
            way.to_weight(ctx.remake(*saved))
        of_features = way.to_features() if for_features else None
        return only_wanted(ctx, None, of_features, *way.of_parameters, of_residual)


def run_conv_norm(
    x: SparseTensor,
    step: Step,
    tensors: tuple[Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None],
    transient: bool,
) -> SparseTensor:
    """`tensors` are the features of `x`, the weight, the scale, the bias and the residual."""
    features, _, scale, bias, residual = tensors
    moments: list[Tensor] = []
    parts = step, x._recipe if features is x._features else None, moments
    out, sums = _ConvNorm.apply(parts, *tensors)  # type: ignore[no-untyped-call]
    remade = transient and residual is None and out.requires_grad
    return SparseTensor._of(
        out, step.layer.output, (step.norm, (sums, scale, bias, *moments)) if remade else None
    )
