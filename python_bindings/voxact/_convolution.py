"""The calls into the engine's convolution, and its gradient."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxact._activation import (
    ACTIVATIONS,
    activate,
    hides_its_sign,
    through_activation,
)
from voxact._arguments import require, require_within_limit
from voxact._autograd import FEATURES, OUT, WEIGHTS, bilinear, wants_gradient
from voxact._coordinates import CoordinateMap
from voxact._native import Handle, decode, eager, ops
from voxact._normalization import wide
from voxact._options import ConvRecord, allows_tf32, settings
from voxact._remake import Recipe, kept_for_gradient
from voxact._tensor import SparseTensor, require_same_rows


class Epilogue(NamedTuple):
    """activation((sum - mean) / sqrt(variance + epsilon) * scale + bias + residual), in the order
    of the operator's arguments."""

    mean: Tensor | None = None
    variance: Tensor | None = None
    epsilon: float = 0.0
    scale: Tensor | None = None
    bias: Tensor | None = None
    residual: Tensor | None = None
    activation: int = 0  # Its place in ACTIVATIONS.
    negative_slope: float = 0.0


Route = tuple[Handle, CoordinateMap]  # A kernel map, and the rows that it lands on.
PLAIN = Epilogue()


def compute_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype that autocast, if it is on, gives `tensor` in a convolution."""
    device, dtype = "cuda" if tensor.is_cuda else "cpu", tensor.dtype
    if torch.is_autocast_enabled(device) and dtype.is_floating_point and dtype.itemsize < 8:
        return torch.get_autocast_dtype(device)
    return dtype


def _as(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype is dtype else tensor.to(dtype)


def autocast(tensor: Tensor) -> Tensor:
    return _as(tensor, compute_dtype(tensor))


def residual_on(rows: CoordinateMap, residual: SparseTensor | None) -> Tensor | None:
    if residual is None:
        return None
    require("residual", residual, SparseTensor)
    require_same_rows("conv with a residual", rows, residual._map)
    return residual._features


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
    def of(input: CoordinateMap, route: Route, weight: Tensor, groups: int) -> "Layer":
        now, dtype, shape = settings.get(), compute_dtype(weight), weight.shape
        if len(shape) != 3:
            raise ValueError(
                f"conv: the weights must be [offsets, in channels, out channels], not {list(shape)}"
            )
        require_within_limit(max(shape[1], shape[2]), "channels")
        options = now.path, dtype is torch.float32 and allows_tf32(), now.full
        return Layer(route[0], input, route[1], shape, weight.dtype, dtype, groups, options)

    def convolve(
        self, features: Tensor, weight: Tensor, terms: tuple[object, ...], out: Tensor | None = None
    ) -> Tensor:
        if out is None:
            out = features.new_empty(len(self.output), self.weight_shape[2])
        ops.convolve(self.handle.id, features, weight, out, *terms, self.groups, *self.options)
        return out

    def __call__(self, wanted: int, first: Tensor, second: Tensor) -> Tensor:
        first, second = _as(first, self.dtype), _as(second, self.dtype)
        if wanted == OUT:
            return self.convolve(first, second, PLAIN)
        if wanted == FEATURES:
            return self._input_gradient(first, second, None)
        out = second.new_empty(self.weight_shape, dtype=self.weight_dtype)
        ops.weight_gradient(self.handle.id, first, second, out, self.groups, *self.options)
        return out

    def _input_gradient(self, weight: Tensor, gradient: Tensor, added: Tensor | None) -> Tensor:
        out = gradient.new_empty(len(self.input), self.weight_shape[1] * self.groups)
        ops.input_gradient(self.handle.id, weight, gradient, out, self.groups, *self.options, added)
        return out

    def of_weight(self, features: Tensor, gradient: Tensor) -> Tensor:
        """The weight's gradient, from that of the sums."""
        return bilinear(self, WEIGHTS, features, _as(gradient, self.dtype))

    def of_features(self, weight: Tensor, gradient: Tensor, added: Tensor | None = None) -> Tensor:
        """The features' gradient, from that of the sums, plus `added`."""
        gradient = _as(gradient, self.dtype)
        if not wants_gradient(weight, gradient, added):
            added = None if added is None else _as(added, self.dtype)
            return self._input_gradient(_as(weight, self.dtype), gradient, added)
        own = bilinear(self, FEATURES, weight, gradient)
        return own if added is None else own + added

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
            raw = bilinear(layer, OUT, ctx.remake(*source), weight).to(sums)
            of_scale = (gradient * (raw if mean is None else raw - mean)).sum(0)
        gradient = gradient if scale is None else gradient * scale
        gradient = _as(gradient, layer.dtype)
        of_weight = layer.of_weight(ctx.remake(*source), gradient) if for_weight else None
        found = layer.of_features(weight, gradient) if for_features else None, of_weight
        return None, None, *found, None, None, None, of_scale, of_bias, of_residual, None, None


def run_convolution(
    layer: Layer,
    given: Tensor,
    weight: Tensor,
    epilogue: Epilogue = PLAIN,
    out: Tensor | None = None,
    recipe: Recipe | None = None,
) -> Tensor:
    """`given` is the features, which `recipe` can work out again."""
    _, _, _, scale, bias, residual, activation, slope = epilogue
    features = given
    if torch.is_autocast_enabled("cuda" if given.is_cuda else "cpu"):
        features = autocast(given)
        if residual is not None:
            epilogue = epilogue._replace(residual=autocast(residual))

    if not wants_gradient(features, weight, scale, bias, residual, out):
        result = layer.convolve(features, _as(weight, layer.dtype), epilogue, out)
        if out is not None:
            torch.autograd.graph.increment_version(out)
    elif out is not None:
        raise ValueError("conv: `out` cannot take part in autograd; call it under torch.no_grad()")
    elif hides_its_sign(ACTIVATIONS[activation], slope):
        sums = run_convolution(layer, given, weight, epilogue._replace(activation=0), None, recipe)
        return activate(sums, ACTIVATIONS[activation], slope)
    else:
        recipe = recipe if features is given else None
        result = _Convolve.apply(layer, recipe, features, weight, *epilogue)  # type: ignore[no-untyped-call]
    layer.record()
    return result


def convolve_tensor(
    x: SparseTensor,
    weight: Tensor,
    route: Route,
    epilogue: Epilogue,
    out: Tensor | None,
    groups: int,
) -> SparseTensor:
    if out is not None:
        require("out", out, Tensor)
    layer = Layer.of(x._map, route, weight, groups)
    result = run_convolution(layer, x._features, weight, epilogue, out, x._recipe)
    return SparseTensor._of(result, layer.output)
