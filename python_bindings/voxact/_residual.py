"""A residual block in training, as one node of the graph. The result between its layers is not
kept, and the input's two gradients are added by the convolution that writes the second."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from voxact._conv_norm import Step, WayBack, only_wanted, take_saved
from voxact._native import eager
from voxact._remake import Recipe, kept_for_gradient
from voxact._tensor import SparseTensor


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, parts: tuple[Sequence[Step], Recipe | None], features: Tensor, *parameters: Any
    ) -> tuple[Tensor, ...]:
        ctx.steps, recipe = parts
        first, second, *shortcut = ctx.steps
        residual, beside = shortcut[0].run(features, parameters[6:]) if shortcut else (features, ())
        middle, before = first.run(features, parameters[:3])
        out, after = second.run(middle, parameters[3:6], residual)
        needed = any(weight.requires_grad for weight in parameters[::6])
        ctx.remake, source = kept_for_gradient(features, recipe, needed)
        ctx.save_for_backward(
            out if second.norm.activation else None, *before, *after, *beside, *source
        )
        ctx.set_materialize_grads(False)
        return out, before[0], after[0], *beside[:1]

    @staticmethod
    @eager
    def backward(
        ctx: Any, gradient: Tensor | None, *of_sums: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        out, *saved = take_saved(ctx)
        ways = []
        for step, own in zip(ctx.steps, of_sums, strict=True):
            ways.append(WayBack(step, saved[: WayBack.KEPT], own))
            del saved[: WayBack.KEPT]
        first, second, *shortcut = ways
        _, for_features, *for_parameters = ctx.needs_input_grad

        of_features = second.through_norm(gradient, out, True)
        del out
        if for_parameters[3]:
            second.to_weight(ctx.steps[0].norm(*first.norm_tensors))
        if for_features or any(for_parameters[:3]):
            first.through_norm(second.to_features())
        if shortcut:
            shortcut[0].through_norm(of_features)
            of_features = None
        readers, for_weights = [first, *shortcut], for_parameters[::6]
        features: Any = ctx.remake(*saved) if any(for_weights) else None
        for way in compress(readers, for_weights):
            way.to_weight(features)
        del features
        for way in readers if for_features else ():
            of_features = way.to_features(of_features)
        of_parameters = [found for way in ways for found in way.of_parameters]
        return only_wanted(ctx, None, of_features, *of_parameters)


def run_residual(x: SparseTensor, steps: Sequence[Step], parameters: Sequence[Any]) -> SparseTensor:
    """second(first(x)) with x or shortcut(x) as its residual. `steps` are in that order and keep
    the rows; `parameters` are the weight, scale and bias of each."""
    out, *_ = _Block.apply((steps, x._recipe), x._features, *parameters)  # type: ignore[no-untyped-call]
    return SparseTensor._of(out, x._map)
