"""The calls into the engine's convolution, and its gradient."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from voxact._activation import (
    ACTIVATIONS,
    Activation,
    activate,
    hides_its_sign,
    through_activation,
)
from voxact._arguments import index_in, number, require, require_within_limit
from voxact._autograd import FEATURES, OUT, WEIGHTS, bilinear, wants_gradient
from voxact._batch_norm import Recipe
from voxact._coordinates import CoordinateMap
from voxact._native import Handle, decode, eager, ops
from voxact._normalization import Norm, normalize, wide
from voxact._options import ConvRecord, allows_tf32, settings
from voxact._tensor import SparseTensor, require_same_rows


@dataclass(slots=True)
class Epilogue:
    """activation((sum - mean) / sqrt(variance + epsilon) * scale + bias + residual)."""

    mean: Tensor | None = None
    variance: Tensor | None = None
    epsilon: float = 0.0
    scale: Tensor | None = None
    bias: Tensor | None = None
    residual: SparseTensor | None = None
    activation: Activation = None
    negative_slope: float = 0.01


_PLAIN = (None, None, 0.0, None, None, None, 0, 0.0)  # No epilogue, as the operator takes it.


def compute_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype that autocast, if it is on, gives `tensor` in a convolution."""
    device = "cuda" if tensor.is_cuda else "cpu"
    if torch.is_autocast_enabled(device) and tensor.is_floating_point() and tensor.itemsize < 8:
        return torch.get_autocast_dtype(device)
    return tensor.dtype


def _as(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def autocast(tensor: Tensor) -> Tensor:
    return _as(tensor, compute_dtype(tensor))


@dataclass(slots=True)
class Layer:
    """A convolution but for its tensors: a `Form`. It keeps the options of the forward pass, since
    the backward one may run on another thread; and both sides, whose clouds cache the reverse."""

    handle: Handle
    input: CoordinateMap
    output: CoordinateMap
    weight_shape: torch.Size
    # The weights' gradient is written in their own dtype, so autocast cannot make it overflow.
    weight_dtype: torch.dtype
    dtype: torch.dtype
    groups: int
    options: tuple[int, bool, bool]

    @staticmethod
    def of(
        input: CoordinateMap, route: tuple[Handle, CoordinateMap], weight: Tensor, groups: int
    ) -> "Layer":
        require_within_limit(max(weight.shape[1:], default=0), "channels")
        now, dtype = settings.get(), compute_dtype(weight)
        options = now.path, dtype == torch.float32 and allows_tf32(), now.full
        return Layer(route[0], input, route[1], weight.shape, weight.dtype, dtype, groups, options)

    def convolve(
        self, features: Tensor, weight: Tensor, terms: tuple[object, ...], out: Tensor | None = None
    ) -> Tensor:
        if out is None:
            out = features.new_empty((len(self.output), *self.weight_shape[-1:]))
        ops.convolve(self.handle.id, features, weight, out, *terms, self.groups, *self.options)
        return out

    def __call__(self, wanted: int, first: Tensor, second: Tensor) -> Tensor:
        first, second = _as(first, self.dtype), _as(second, self.dtype)
        if wanted == OUT:
            return self.convolve(first, second, _PLAIN)
        if wanted == FEATURES:
            out = second.new_empty((len(self.input), self.weight_shape[1] * self.groups))
            operator = ops.input_gradient
        else:
            out = second.new_empty(self.weight_shape, dtype=self.weight_dtype)
            operator = ops.weight_gradient
        operator(self.handle.id, first, second, out, self.groups, *self.options)
        return out

    def gradients(
        self,
        remake: Norm | None,
        source: Sequence[Any],
        weight: Tensor,
        gradient: Tensor,
        for_features: bool,
        for_weight: bool,
    ) -> tuple[Tensor | None, Tensor | None]:
        """Those of the features and the weight, from that of the sums."""
        gradient = _as(gradient, self.dtype)
        of_weight = bilinear(self, WEIGHTS, _kept(remake, source), gradient) if for_weight else None
        return bilinear(self, FEATURES, weight, gradient) if for_features else None, of_weight

    def record(self) -> None:
        """Adds the convolution that has just run to each trace."""
        traces = settings.get().traces
        if not traces:
            return
        path, reason = decode(ops.last_choice()).split(" ", 1)
        record = ConvRecord(
            map=decode(ops.map_name(self.handle.id)),
            verification="full" if self.options[2] else "standard",
            path=path,
            reason=reason,
            rows=len(self.output),
            in_channels=self.weight_shape[1] * self.groups,
            out_channels=self.weight_shape[2],
            dtype=self.dtype,
        )
        for records in traces:
            records.append(record)


def kept_for_gradient(
    features: Tensor, recipe: Recipe | None, needed: bool
) -> tuple[Norm | None, tuple[Any, ...]]:
    """What to save: the features, or what remakes them if that is kept anyway, or nothing."""
    return (recipe or (None, (features,))) if needed else (None, ())


def _kept(remake: Norm | None, source: Sequence[Any]) -> Tensor:
    features: Tensor = source[0] if remake is None else normalize(remake, *source)
    return features


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        layer: Layer,
        recipe: Recipe | None,
        features: Tensor,
        weight: Tensor,
        *terms: Any,
    ) -> Tensor:
        narrow = _as(weight, layer.dtype)
        out = layer.convolve(features, narrow, terms)
        mean, variance, ctx.epsilon, scale, _, _, activation, ctx.slope = terms
        ctx.layer, ctx.activation = layer, ACTIVATIONS[activation]
        needed = weight.requires_grad or (scale is not None and scale.requires_grad)
        ctx.remake, source = kept_for_gradient(features, recipe, needed)
        result = out if activation else None
        ctx.save_for_backward(weight, narrow, result, mean, variance, scale, *source)
        return out

    @staticmethod
    @eager
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, narrow, out, mean, variance, scale, *source = ctx.saved_tensors
        _, _, for_features, for_weight, _, _, _, for_scale, for_bias, for_residual, _, _ = (
            ctx.needs_input_grad
        )
        layer: Layer = ctx.layer
        if not torch.is_grad_enabled():
            weight = narrow
        if out is not None:
            gradient = through_activation(gradient, out, ctx.activation, ctx.slope)
        of_residual = gradient if for_residual else None
        sums = wide(layer.dtype)
        of_bias = gradient.sum(0, dtype=sums) if for_bias else None
        if variance is not None:
            gradient = gradient * (variance.to(sums) + ctx.epsilon).rsqrt()
        of_scale = None
        if for_scale:
            raw = bilinear(layer, OUT, _kept(ctx.remake, source), weight).to(sums)
            of_scale = (gradient * (raw if mean is None else raw - mean)).sum(0)
        gradient = gradient if scale is None else gradient * scale
        found = layer.gradients(ctx.remake, source, weight, gradient, for_features, for_weight)
        return None, None, *found, None, None, None, of_scale, of_bias, of_residual, None, None


def run_convolution(
    x: SparseTensor,
    weight: Tensor,
    route: tuple[Handle, CoordinateMap],
    epilogue: Epilogue,
    out: Tensor | None = None,
    groups: int = 1,
) -> SparseTensor:
    """`route` is a kernel map from the rows of `x`, and the rows that it lands on."""
    output = route[1]
    require("weight", weight, Tensor)
    activation = index_in("activation", epilogue.activation, ACTIVATIONS)
    slope = number("negative_slope", epilogue.negative_slope)
    features = autocast(x._features)
    residual = None
    if epilogue.residual is not None:
        require("residual", epilogue.residual, SparseTensor)
        require_same_rows("conv with a residual", output, epilogue.residual.coordinate_map)
        residual = autocast(epilogue.residual.features)
    mean, variance, scale, bias = epilogue.mean, epilogue.variance, epilogue.scale, epilogue.bias
    for name, tensor in (("scale", scale), ("bias", bias), ("out", out)):
        if tensor is not None:
            require(name, tensor, Tensor)
    layer = Layer.of(x._map, route, weight, groups)
    terms = mean, variance, epilogue.epsilon, scale, bias, residual, activation, slope

    if not wants_gradient(features, weight, scale, bias, residual, out):
        result = layer.convolve(features, _as(weight, layer.dtype), terms, out)
        if out is not None:
            torch.autograd.graph.increment_version(out)
    elif out is not None:
        raise ValueError("conv: `out` cannot take part in autograd; call it under torch.no_grad()")
    elif hides_its_sign(epilogue.activation, slope):
        y = run_convolution(x, weight, route, replace(epilogue, activation=None), None, groups)
        return y.with_features(activate(y.features, epilogue.activation, slope))
    else:
        recipe = x._recipe if features is x._features else None
        result = _Convolve.apply(layer, recipe, features, weight, *terms)  # type: ignore[no-untyped-call]
    layer.record()
    return SparseTensor._of(result, output)
