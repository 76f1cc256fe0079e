"""The calls into the engine's normalisation, and its gradient."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from voxact._activation import ACTIVATIONS, Activation, through_activation
from voxact._autograd import wants_gradient
from voxact._distributed import Ranks
from voxact._links import Links
from voxact._native import eager, ops

# The running mean and variance, the count of batches, and the momentum.
Running = tuple[Tensor | None, Tensor | None, Tensor | None, float]
NOT_RUNNING: Running = (None, None, None, 0.0)


@dataclass(slots=True)
class Norm:
    """One normalisation, but for its tensors."""

    epsilon: float
    measured: bool  # Whether the moments are the features' own, and not constants.
    activation: Activation = None
    slope: float = 0.0
    samples: Links | None = None
    ranks: Ranks | None = None

    def __call__(self, *tensors: Any) -> Tensor:
        return normalize(self, *tensors)

    def arguments(
        self, features: Tensor, scale: Tensor | None, bias: Tensor | None, *moments: Tensor
    ) -> tuple[object, ...]:
        """What both operators begin with."""
        samples = 0 if self.samples is None else self.samples.handle.id
        activation = ACTIVATIONS.index(self.activation)
        return features, samples, *moments, scale, bias, self.epsilon, activation, self.slope


def wide(dtype: torch.dtype) -> torch.dtype:
    """The dtype that sums of `dtype` are kept in."""
    return dtype if dtype == torch.float64 else torch.float32


def new_moments(norm: Norm, features: Tensor) -> tuple[Tensor, Tensor]:
    cells = features.shape[1] * (1 if norm.samples is None else norm.samples.target_rows)
    mean = features.new_empty(cells, dtype=wide(features.dtype))
    return mean, torch.empty_like(mean)


def measure(norm: Norm, features: Tensor) -> tuple[Tensor, Tensor]:
    moments = new_moments(norm, features)
    arguments = norm.arguments(features.detach(), None, None, *moments)
    ops.normalize(*arguments, True, None, None, *NOT_RUNNING)
    return moments


def normalize(
    norm: Norm,
    features: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    residual: Tensor | None = None,
    fill: Running | None = None,
) -> Tensor:
    """With `fill`, `mean` and `variance` are measured first, and running moments are moved."""
    inputs = features, scale, bias, mean, variance, residual
    if not wants_gradient(features, scale, bias, residual):
        return _run(norm, fill, *inputs)
    result: Tensor = _Normalize.apply(norm, fill, *inputs)  # type: ignore[no-untyped-call]
    return result


def normalize_samples(
    features: Tensor, samples: Links, scale: Tensor | None, bias: Tensor | None, epsilon: float
) -> Tensor:
    """Instance normalisation. `samples` links each row to its own."""
    norm = Norm(epsilon, measured=True, samples=samples)
    return normalize(norm, features, scale, bias, *new_moments(norm, features), fill=NOT_RUNNING)


def normalize_into(out: Tensor, norm: Norm, fill: Running | None, *inputs: Any) -> Tensor:
    *tensors, residual = inputs
    ops.normalize(*norm.arguments(*tensors), fill is not None, residual, out, *fill or NOT_RUNNING)
    return out


def _run(norm: Norm, fill: Running | None, *inputs: Any) -> Tensor:
    return normalize_into(inputs[0].new_empty(inputs[0].shape), norm, fill, *inputs)


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, norm: Norm, fill: Running | None, *inputs: Any) -> Tensor:
        out = _run(norm, fill, *inputs)
        *tensors, residual = inputs
        ctx.norm = norm
        # With no residual, the sign before the activation follows from the features.
        ctx.save_for_backward(*tensors, out if norm.activation and residual is not None else None)
        return out

    @staticmethod
    @eager
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        *tensors, out = ctx.saved_tensors
        needed = ctx.needs_input_grad
        found = norm_gradients(ctx.norm, gradient, out, tensors, needed[-1])
        of_features, of_scale, of_bias, of_residual = found
        every = None, None, of_features, of_scale, of_bias, None, None, of_residual
        return tuple(x if wanted else None for x, wanted in zip(every, needed, strict=True))


def norm_gradients(
    norm: Norm, gradient: Tensor, out: Tensor | None, tensors: list[Any], for_residual: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Those of the features, the scale, the bias and the residual."""
    if torch.is_grad_enabled():
        return _differentiable_gradients(norm, gradient, out, *tensors)
    features, mean = tensors[0], tensors[3]
    start = (*norm.arguments(*tensors), gradient, out)
    sums = features.new_empty((2, len(mean)), dtype=wide(features.dtype))
    of_features = features.new_empty(features.shape)
    masked = torch.empty_like(of_features) if for_residual and norm.activation else None
    if norm.ranks is None:
        ops.norm_gradients(*start, sums, sums if norm.measured else None, of_features, masked)
    else:
        ops.norm_gradients(*start, sums, None, None, None)
        ops.norm_gradients(*start, None, norm.ranks.own_share(sums), of_features, masked)
    if norm.samples is not None:
        sums = sums.view(2, norm.samples.target_rows, features.shape[1]).sum(1)
    of_bias, of_scale = sums.unbind()
    return of_features, of_scale, of_bias, gradient if masked is None else masked


def _differentiable_gradients(
    norm: Norm, gradient: Tensor, out: Tensor | None, *tensors: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The same in operations that have gradients themselves, for `create_graph=True`."""
    if norm.ranks is not None:
        raise NotImplementedError("a synchronised batch norm has no second-order gradient")
    features, scale, _, mean, variance = tensors
    if norm.activation is not None:
        with torch.no_grad():
            result = _run(norm, None, *tensors, None) if out is None else out
        gradient = through_activation(gradient, result, norm.activation, norm.slope)

    def average(x: Tensor) -> Tensor:
        if norm.samples is None:
            return x.mean(0)
        return norm.samples.reversed().pool(norm.samples.pool(x, "mean"))

    x, upstream = (tensor.to(wide(features.dtype)) for tensor in (features, gradient))
    centred = x - (average(x) if norm.measured else mean)
    inverse = ((average(centred**2) if norm.measured else variance) + norm.epsilon).rsqrt()
    unit = centred * inverse
    scaled = upstream if scale is None else upstream * scale
    if norm.measured:
        scaled = scaled - average(scaled) - unit * average(scaled * unit)
    return scaled * inverse, (upstream * unit).sum(0), upstream.sum(0), gradient
