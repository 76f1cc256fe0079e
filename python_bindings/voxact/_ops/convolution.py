"""Convolution along a kernel map, with what one kernel can do after it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxact._engine import (
    OUT_FIRST,
    TF32,
    ConvRecord,
    Settings,
    allows_tf32,
    decode,
    eager,
    ops,
    settings,
)
from voxact._engine.torch_private import any_autocast, wants_gradient
from voxact._maps import KernelMap
from voxact._ops.activation import activate, hides_its_sign, record_terms, through_activation
from voxact._ops.autocast import autocast, cast, sum_dtype
from voxact._ops.autograd import FEATURES, OUT, WEIGHTS, bilinear
from voxact._tape import Arguments, Tape, records


class Epilogue(NamedTuple):
    """activation((sum - mean) / sqrt(variance + epsilon) * scale + bias + residual), but for the
    bias, in the order of the operator's arguments."""

    scale: Tensor | None = None
    residual: Tensor | None = None
    activation: int = 0  # Its place in ACTIVATIONS.
    negative_slope: float = 0.0
    mean: Tensor | None = None
    variance: Tensor | None = None
    epsilon: float = 0.0


_PLAIN = Epilogue()


def dense_weight(weight: Tensor) -> Tensor:
    """A pruned model may keep its weights in one of torch's sparse layouts."""
    return weight if weight.layout is torch.strided else weight.to_dense()


def convolve(
    map: KernelMap,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    groups: int = 1,
    epilogue: Epilogue | None = None,
    out: Tensor | None = None,
    out_first: bool = False,
) -> Tensor:
    """`weight` is [offsets..., in / groups, out], with any number of axes for the offsets; or, with
    `out_first`, [out, offsets..., in / groups]. It is read where it lies."""
    now, narrow = settings.get(), weight
    if any_autocast():
        features, narrow = autocast(features), autocast(weight, detach=True)
        if epilogue and epilogue.residual is not None:
            epilogue = epilogue._replace(residual=autocast(epilogue.residual))
    options = now.packed | OUT_FIRST if out_first else now.packed
    if narrow.dtype is torch.float32 and features.is_cuda and allows_tf32():
        options |= TF32
    terms, rows = epilogue or (), len(map._output)

    result: Tensor
    if not wants_gradient(features, weight, bias, out, *terms[:2]):
        start = map._handle.id, rows, features, narrow, options
        if out is not None:
            ops.convolve(*start, bias, groups, *epilogue or _PLAIN, out)
            torch.autograd.graph.increment_version(result := out)
        elif terms or bias is not None or groups != 1:
            result = ops.convolve(*start, bias, groups, *terms)
        else:
            result = ops.convolve(*start)
    elif out is not None:
        raise ValueError("conv: `out` cannot take part in autograd; call it under torch.no_grad()")
    elif epilogue and hides_its_sign(epilogue.activation, epilogue.negative_slope):
        linear = epilogue._replace(activation=0)
        sums = convolve(map, features, weight, bias, groups, linear, None, out_first)
        return activate(sums, epilogue.activation, epilogue.negative_slope)
    else:
        form = _Form(map, weight.shape, weight.dtype, narrow.dtype, options, groups)
        result = _Convolve.apply((form, narrow), features, weight, bias, *terms)  # type: ignore[no-untyped-call]
    if now.traces:
        _trace(now, map, features, result)
    return result


def _trace(now: Settings, map: KernelMap, features: Tensor, result: Tensor) -> None:
    name, level = decode(ops.map_name(map._handle.id)), "full" if now.full else "standard"
    path, reason = decode(ops.last_choice()).split(" ", 1)
    rows, channels = result.shape
    for trace in now.traces:
        trace.append(
            ConvRecord(name, level, path, reason, rows, features.shape[1], channels, result.dtype)
        )


@dataclass(slots=True)
class _Form:
    """A convolution but for its tensors. It keeps the options of the forward pass, since the
    backward one may run on another thread; and the map, whose two clouds cache its reverse."""

    map: KernelMap
    weight_shape: torch.Size
    # The weights' gradient is written in their own dtype, so autocast cannot make it overflow.
    weight_dtype: torch.dtype
    dtype: torch.dtype
    options: int
    groups: int

    def __call__(self, wanted: int, first: Tensor, second: Tensor) -> Tensor:
        first, second, map = cast(first, self.dtype), cast(second, self.dtype), self.map
        out: Tensor
        if wanted == OUT:
            tensors = len(map._output), first, second
            out = ops.convolve(map._handle.id, *tensors, self.options, None, self.groups)
        elif wanted == FEATURES:
            tensors = len(map._input), first, second
            out = ops.input_gradient(map._handle.id, *tensors, self.options, self.groups)
        else:
            out = second.new_empty(self.weight_shape, dtype=self.weight_dtype)
            ops.weight_gradient(map._handle.id, first, second, out, self.options, self.groups)
        return out


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, parts: tuple[_Form, Tensor], features: Tensor, weight: Tensor, *terms: Any
    ) -> Tensor:
        form, narrow = parts
        start = form.map._handle.id, len(form.map._output), features, narrow, form.options
        out: Tensor = ops.convolve(*start, terms[0], form.groups, *terms[1:])
        ctx.form, kept = form, ()
        needed = weight.requires_grad
        if len(terms) > 1:
            _, scale, _, ctx.activation, ctx.slope, mean, variance, ctx.epsilon = terms
            kept = out if ctx.activation else None, scale, mean, variance  # type: ignore[assignment]
            needed = needed or (scale is not None and scale.requires_grad)
        ctx.save_for_backward(features if needed else None, weight, narrow, *kept)
        return out

    @staticmethod
    @eager
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, narrow, *kept = ctx.saved_tensors
        _, for_features, for_weight, for_bias, *for_terms = ctx.needs_input_grad
        form: _Form = ctx.form
        weight = weight if torch.is_grad_enabled() else narrow
        of_terms: list[Tensor | None] = [None] * len(for_terms)
        if kept and kept[0] is not None:
            gradient = through_activation(gradient, kept[0], ctx.activation, ctx.slope)
        of_bias = gradient.sum(0, dtype=sum_dtype(form.dtype)) if for_bias else None
        if kept:
            (_, scale, mean, variance), wide = kept, sum_dtype(form.dtype)
            of_terms[1] = gradient if for_terms[1] else None
            if variance is not None:
                gradient = gradient * (variance.to(wide) + ctx.epsilon).rsqrt()
            if for_terms[0]:
                sums = bilinear(form, OUT, features, weight).to(wide)
                of_terms[0] = (gradient * (sums if mean is None else sums - mean)).sum(0)
            gradient = cast(gradient if scale is None else gradient * scale, form.dtype)
        of_weight = bilinear(form, WEIGHTS, features, gradient) if for_weight else None
        of_features = bilinear(form, FEATURES, weight, gradient) if for_features else None
        return None, of_features, of_weight, of_bias, *of_terms


@records("convolve")
def _record(tape: Tape, a: Arguments, result: Tensor | None) -> None:
    map, weight = tape.map_at(a["map"]), tape.constant(a["weights"])
    weight = weight.movedim(0, -1) if a["options"] & OUT_FIRST else weight
    weight = weight.reshape(-1, *weight.shape[-2:])
    sides = tape.read(a["features"]), map.source, map.onto
    attributes = {"kernel": map.kernel, "groups": a["groups"], "weight": weight}
    sums = tape.features("conv", *sides, channels=weight.shape[2], **attributes)
    tape.write(a["out"] if result is None else result, record_terms(tape, sums, a))
