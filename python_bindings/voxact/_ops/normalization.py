"""Normalisation by given moments or by the features' own, with a residual and an activation."""

from typing import Any

import torch
from torch import Tensor

from voxact._engine import ops
from voxact._engine.torch_private import applier, hide_from_compiler, wants_gradient
from voxact._maps import IndexMap
from voxact._ops.activation import (
    activate,
    hides_its_sign,
    record_activation,
    record_terms,
    through_activation,
)
from voxact._ops.autocast import sum_dtype
from voxact._ops.distributed import Ranks
from voxact._ops.pooling import pool
from voxact._tape import Arguments, Node, Tape, cannot_record, records
from voxact._tape.rows import normalised_by_sample

# The running mean and variance, the count of batches, and the momentum.
Running = tuple[Tensor | None, Tensor | None, Tensor | None, float]
NOT_RUNNING: Running = (None, None, None, 0.0)
_CONSTANT, _MEASURED, _ONLY_SUMS = range(3)  # `Pass` in src/torch/norm_ops.cpp.


def normalize(
    features: Tensor,
    moments: tuple[Tensor, Tensor] | None,
    scale: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    activation: int = 0,
    slope: float = 0.0,
    residual: Tensor | None = None,
    running: Running = NOT_RUNNING,
    samples: IndexMap | None = None,
    ranks: Ranks | None = None,
) -> Tensor:
    """activation((features - mean) / sqrt(variance + epsilon) * scale + bias + residual).

    Args:
        moments: The mean and the variance. None measures them, and moves the `running` ones.
        samples: From each row to its sample, which is then measured alone.
        ranks: The processes that `moments` were measured over, which makes them no constants.
    """
    if activation and hides_its_sign(activation, slope):
        rest = residual, running, samples, ranks
        result = normalize(features, moments, scale, bias, epsilon, 0, 0.0, *rest)
        return activate(result, activation, slope)
    by = 0 if samples is None else samples._handle.id
    if wants_gradient(features, scale, bias, residual):
        norm = (epsilon, activation, slope), moments, running, by, samples, ranks
        return _apply(norm, features, scale, bias, residual)  # type: ignore[no-any-return]
    if moments is None:
        terms = scale, bias, epsilon, activation, slope, residual
        return ops.standardize(features, by, *terms, *running)[0]  # type: ignore[no-any-return]
    more = (activation, slope, residual) if activation or residual is not None else ()
    return ops.normalize(features, *moments, scale, bias, epsilon, *more)  # type: ignore[no-any-return]


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, norm: Any, features: Tensor, scale: Any, bias: Any, residual: Any) -> Any:
        terms, moments, running, by, _, _ = ctx.norm = norm
        if moments is None:
            given = scale, bias, *terms, residual, *running
            out, *moments = ops.standardize(features, by, *given)
        else:
            out = ops.normalize(features, *moments, scale, bias, *terms, residual)
        # With no residual, the sign before the activation follows from the features.
        result = out if terms[1] and residual is not None else None
        ctx.save_for_backward(features, *moments, scale, bias, result)
        return out

    @staticmethod
    @hide_from_compiler
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        *tensors, out = ctx.saved_tensors
        _, _, for_scale, for_bias, for_residual = ctx.needs_input_grad
        terms, moments, _, by, samples, ranks = ctx.norm
        start = *tensors, *terms, by, gradient, out, for_residual and terms[1] != 0
        if torch.is_grad_enabled():
            found = _differentiable_gradients(ctx.norm, gradient, out, tensors)
        elif ranks is None:
            found = ops.norm_gradients(*start, _MEASURED if moments is None else _CONSTANT)
        else:
            sums = ops.norm_gradients(*start, _ONLY_SUMS)[:2]
            found = *sums, *ops.norm_gradients(*start, _MEASURED, ranks.own_share(sums))[2:]
        of_bias, of_scale, of_features, masked = found
        if samples is not None and not torch.is_grad_enabled():
            shape = samples.num_segments, gradient.shape[1]
            of_bias, of_scale = of_bias.view(shape).sum(0), of_scale.view(shape).sum(0)
        of_terms = of_scale if for_scale else None, of_bias if for_bias else None
        of_residual = gradient if masked is None else masked
        return None, of_features, *of_terms, of_residual if for_residual else None


_apply = applier(_Normalize)


def _differentiable_gradients(
    norm: Any, gradient: Tensor, out: Tensor | None, tensors: list[Any]
) -> tuple[Any, ...]:
    """The operator's results, in operations that have gradients, for `create_graph=True`."""
    (epsilon, activation, slope), moments, _, _, samples, ranks = norm
    if ranks is not None:
        raise NotImplementedError("a synchronised batch norm has no second-order gradient")
    features, mean, variance, scale, _ = tensors
    if activation:
        result = ops.normalize(*tensors, *norm[0]) if out is None else out
        gradient = through_activation(gradient, result, activation, slope)

    def average(x: Tensor) -> Tensor:
        if samples is None:
            return x.mean(0)
        return pool(samples.reversed(), pool(samples, x, "mean"))

    measured = moments is None
    x, upstream = (tensor.to(sum_dtype(features.dtype)) for tensor in (features, gradient))
    centred = x - (average(x) if measured else mean)
    inverse = ((average(centred**2) if measured else variance) + epsilon).rsqrt()
    unit = centred * inverse
    scaled = upstream if scale is None else upstream * scale
    if measured:
        scaled = scaled - average(scaled) - unit * average(scaled * unit)
    return upstream.sum(0), (upstream * unit).sum(0), scaled * inverse, gradient


@records("normalize")
def _record(tape: Tape, a: Arguments) -> Node:
    return record_terms(tape, tape.read(a["features"]), a)


@records("standardize")
def _record_measured(tape: Tape, a: Arguments) -> Node:
    x = tape.read(a["features"])
    if a["samples"]:
        return record_terms(tape, normalised_by_sample(tape, x, a["epsilon"]), a)
    vectors = a["running_mean"], a["running_variance"], a["scale"], a["bias"]
    x = tape.batch_norm(x, *vectors, a["epsilon"], a["momentum"], True, a["batches"])
    return record_activation(tape, x, a)


cannot_record("measure_moments", "its batch norm is synchronised with other processes")
