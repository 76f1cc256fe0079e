"""A convolution and a batch norm in training, as one call and one node of the graph."""

from typing import Any

import torch
from torch import Tensor

from voxact._activation import ACTIVATIONS
from voxact._batch_norm import Recipe
from voxact._convolution import Layer, kept_for_gradient
from voxact._native import eager, ops
from voxact._normalization import Norm, Running, norm_gradients
from voxact._tensor import SparseTensor


class _ConvNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        parts: tuple[Layer, Norm, Running, Recipe | None, list[Tensor]],
        *tensors: Any,
    ) -> tuple[Tensor, Tensor]:
        layer, norm, running, recipe, moments = parts
        features, weight, scale, bias, residual = tensors
        out, sums, *moments[:], narrow = ops.conv_norm(
            *(layer.handle.id, len(layer.output), *tensors),
            *(norm.epsilon, ACTIVATIONS.index(norm.activation), norm.slope),
            *(*running, layer.groups, *layer.options),
        )
        ctx.layer, ctx.norm = layer, norm
        ctx.remake, source = kept_for_gradient(features, recipe, weight.requires_grad)
        result = out if norm.activation and residual is not None else None
        ctx.save_for_backward(weight, narrow, result, sums, scale, bias, *moments, *source)
        # The sums are a result too, so that a second-order gradient can pass through them.
        ctx.set_materialize_grads(False)
        return out, sums

    @staticmethod
    @eager
    def backward(
        ctx: Any, gradient: Tensor | None, of_sums: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        weight, narrow, result, *rest = ctx.saved_tensors
        _, for_features, for_weight, *for_terms = ctx.needs_input_grad
        of_terms: list[Any] = [None] * 3
        if gradient is not None:
            own, *found = norm_gradients(ctx.norm, gradient, result, rest[:5], for_terms[2])
            of_terms = [x if wanted else None for x, wanted in zip(found, for_terms, strict=True)]
            of_sums = own if of_sums is None else own + of_sums
        if of_sums is None:
            return (None,) * 6
        if narrow is not None and not torch.is_grad_enabled():
            weight = narrow
        needed = for_features, for_weight
        return None, *ctx.layer.gradients(ctx.remake, rest[5:], weight, of_sums, *needed), *of_terms


def run_conv_norm(
    x: SparseTensor,
    layer: Layer,
    norm: Norm,
    running: Running,
    tensors: tuple[Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None],
    transient: bool,
) -> SparseTensor:
    """`tensors` are the features of `x`, the weight, the scale, the bias and the residual."""
    features, _, scale, bias, residual = tensors
    moments: list[Tensor] = []
    parts = layer, norm, running, x._recipe if features is x._features else None, moments
    out, sums = _ConvNorm.apply(parts, *tensors)  # type: ignore[no-untyped-call]
    layer.record()
    remade = transient and residual is None and out.requires_grad
    return SparseTensor._of(
        out, layer.output, (norm, (sums, scale, bias, *moments)) if remade else None
    )
