"""Normalisation by given moments or by the features' own, with a residual and an activation."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxact._engine import eager, ops
from voxact._engine.torch_private import wants_gradient
from voxact._maps import IndexMap
from voxact._ops.activation import activate, hides_its_sign, record_terms, through_activation
from voxact._ops.autocast import sum_dtype
from voxact._ops.distributed import Ranks
from voxact._ops.pooling import pool
from voxact._tape import Arguments, Tape, Unrecordable, cannot_record, function, records

# The running mean and variance, the count of batches, and the momentum.
Running = tuple[Tensor | None, Tensor | None, Tensor | None, float]
NOT_RUNNING: Running = (None, None, None, 0.0)
MEASURES_THE_BATCH = "its batch norm measures the batch, and has no running moments"
_CONSTANT_MOMENTS, _MEASURED_MOMENTS, _ONLY_SUMS = range(3)


class _Norm(NamedTuple):
    """All but the tensors that have gradients."""

    terms: tuple[float, int, float]  # Epsilon, the activation and its slope.
    moments: tuple[Tensor, Tensor] | None  # None: they are measured.
    running: Running = NOT_RUNNING
    samples: IndexMap | None = None
    ranks: Ranks | None = None

    def run(self, features: Tensor, scale: Any, bias: Any, residual: Any) -> tuple[Tensor, ...]:
        """Returns the result, the mean and the variance."""
        if self.moments is not None:
            out = ops.normalize(features, *self.moments, scale, bias, *self.terms, residual)
            return out, *self.moments
        samples = 0 if self.samples is None else self.samples._handle.id
        return ops.standardize(features, samples, scale, bias, *self.terms, residual, *self.running)  # type: ignore[no-any-return]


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
    needed = wants_gradient(features, scale, bias, residual)
    if needed or moments is None:
        norm = _Norm((epsilon, activation, slope), moments, running, samples, ranks)
        if needed:
            return _Normalize.apply(norm, features, scale, bias, residual)  # type: ignore[no-untyped-call, no-any-return]
        return norm.run(features, scale, bias, residual)[0]
    more = (activation, slope, residual) if activation or residual is not None else ()
    return ops.normalize(features, *moments, scale, bias, epsilon, *more)  # type: ignore[no-any-return]


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, norm: _Norm, features: Tensor, *terms: Any) -> Tensor:
        out, mean, variance = norm.run(features, *terms)
        ctx.norm, (scale, bias, residual) = norm, terms
        # With no residual, the sign before the activation follows from the features.
        result = out if norm.terms[1] and residual is not None else None
        ctx.save_for_backward(features, mean, variance, scale, bias, result)
        return out

    @staticmethod
    @eager
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        *tensors, out = ctx.saved_tensors
        _, _, for_scale, for_bias, for_residual = ctx.needs_input_grad
        find = _differentiable_gradients if torch.is_grad_enabled() else _gradients
        of_features, of_bias, of_scale, of_residual = find(
            ctx.norm, gradient, out, tensors, for_residual
        )
        of_terms = of_scale if for_scale else None, of_bias if for_bias else None
        return None, of_features, *of_terms, of_residual if for_residual else None


def _gradients(
    norm: _Norm, gradient: Tensor, out: Tensor | None, tensors: list[Any], for_residual: bool
) -> tuple[Tensor, ...]:
    """Those of the features, the bias, the scale and the residual."""
    samples = 0 if norm.samples is None else norm.samples._handle.id
    start = *tensors, *norm.terms, samples, gradient, out, for_residual and norm.terms[1] != 0
    if norm.ranks is None:
        kind = _MEASURED_MOMENTS if norm.moments is None else _CONSTANT_MOMENTS
        sums, of_features, masked = ops.norm_gradients(*start, kind)
    else:
        sums = ops.norm_gradients(*start, _ONLY_SUMS)[0]
        share = norm.ranks.own_share(sums)
        _, of_features, masked = ops.norm_gradients(*start, _MEASURED_MOMENTS, share)
    if norm.samples is not None:
        sums = sums.view(2, norm.samples.num_segments, gradient.shape[1]).sum(1)
    return of_features, *sums.unbind(), gradient if masked is None else masked


def _differentiable_gradients(
    norm: _Norm, gradient: Tensor, out: Tensor | None, tensors: list[Any], for_residual: bool
) -> tuple[Tensor, ...]:
    """The same in operations that have gradients themselves, for `create_graph=True`."""
    if norm.ranks is not None:
        raise NotImplementedError("a synchronised batch norm has no second-order gradient")
    (features, mean, variance, scale, _), (epsilon, activation, slope) = tensors, norm.terms
    if activation:
        result = ops.normalize(*tensors, *norm.terms) if out is None else out
        gradient = through_activation(gradient, result, activation, slope)

    def average(x: Tensor) -> Tensor:
        if norm.samples is None:
            return x.mean(0)
        return pool(norm.samples.reversed(), pool(norm.samples, x, "mean"))

    measured = norm.moments is None
    x, upstream = (tensor.to(sum_dtype(features.dtype)) for tensor in (features, gradient))
    centred = x - (average(x) if measured else mean)
    inverse = ((average(centred**2) if measured else variance) + epsilon).rsqrt()
    unit = centred * inverse
    scaled = upstream if scale is None else upstream * scale
    if measured:
        scaled = scaled - average(scaled) - unit * average(scaled * unit)
    return scaled * inverse, upstream.sum(0), (upstream * unit).sum(0), gradient


@records("normalize")
def _record(tape: Tape, a: Arguments, out: Tensor) -> None:
    tape.write(out, record_terms(tape, tape.read(a["features"]), a))


@records("standardize")
def _record_measured(tape: Tape, a: Arguments, results: tuple[Tensor, ...]) -> None:
    x = tape.read(a["features"])
    if not a["samples"]:
        raise Unrecordable(MEASURES_THE_BATCH)
    tape.write(results[0], record_terms(tape, function(tape, "instance_norm", x, a["epsilon"]), a))


cannot_record("measure_moments", MEASURES_THE_BATCH)
