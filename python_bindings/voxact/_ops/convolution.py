"""Convolution along a kernel map, with what one kernel can do after it."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxact._engine import OUT_FIRST, TF32, ConvRecord, Settings, allows_tf32, decode, ops, settings
from voxact._engine.torch_private import any_autocast, applier, hide_from_compiler, wants_gradient
from voxact._maps import KernelMap
from voxact._ops.activation import activate, hides_its_sign, record_terms, through_activation
from voxact._ops.autocast import autocast, autocast_dtype, cast, sum_dtype
from voxact._ops.autograd import FEATURES, OUT, WEIGHTS, bilinear
from voxact._tape import Arguments, Node, Tape, records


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
    now, dtype = settings.get(), weight.dtype
    if any_autocast():
        dtype = autocast_dtype(weight)
        features = features if features.dtype is dtype else autocast(features)
        if epilogue and epilogue.residual is not None:
            epilogue = epilogue._replace(residual=autocast(epilogue.residual))
    options = now.packed | OUT_FIRST if out_first else now.packed
    if dtype is torch.float32 and features.is_cuda and allows_tf32():
        options |= TF32
    terms = epilogue or ()

    result: Tensor
    if not wants_gradient(features, weight, bias, out, *terms[:2]):
        weight = weight if weight.dtype is dtype else weight.to(dtype=dtype)
        start = map._handle.id, map._output._count, features, weight, options
        if out is not None:
            ops.convolve(*start, bias, groups, *epilogue or Epilogue(), out)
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
        result = _apply((map, options, groups, dtype), features, weight, bias, *terms)
    if now.traces:
        _trace(now, map, features, result)
    return result


def _trace(now: Settings, map: KernelMap, features: Tensor, result: Tensor) -> None:
    name, level = decode(ops.map_name(map._handle.id)), "full" if now.full else "standard"
    path, reason = decode(ops.last_choice()).split(" ", 1)
    sizes = result.shape[0], features.shape[1], result.shape[1]
    for trace in now.traces:
        trace.append(ConvRecord(name, level, path, reason, *sizes, result.dtype))


# The map, the options, the groups and the dtype. The backward pass may run on another thread, so it
# takes the forward pass's options; and the map keeps its two clouds, which cache its reverse.
_Call = tuple[KernelMap, int, int, torch.dtype]


def _form(call: _Call, like: Tensor, wanted: int, first: Tensor, second: Tensor) -> Any:
    """The weight's gradient is written in the dtype of `like`, so autocast cannot overflow it."""
    map, options, groups, dtype = call
    first, second = cast(first, dtype), cast(second, dtype)
    if wanted == OUT:
        return ops.convolve(
            map._handle.id, map._output._count, first, second, options, None, groups
        )
    given = (None, first) if wanted == FEATURES else (first, None)
    start = map._handle.id, len(map._input), second, like, options, groups
    return ops.conv_gradients(*start, *given)[wanted]


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, features: Tensor, weight: Tensor, *terms: Any) -> Tensor:
        map, options, groups, dtype = ctx.call = call
        narrow = weight if weight.dtype is dtype else weight.to(dtype=dtype)
        start = map._handle.id, map._output._count, features, narrow, options
        out: Tensor = ops.convolve(*start, terms[0], groups, *terms[1:])
        needed = weight.requires_grad
        kept: tuple[Any, ...] = ()
        if len(terms) > 1:
            _, scale, _, ctx.activation, ctx.slope, mean, variance, ctx.epsilon = terms
            kept = out if ctx.activation else None, scale, mean, variance
            needed = needed or (scale is not None and scale.requires_grad)
        ctx.save_for_backward(features if needed else None, weight, narrow, *kept)
        return out

    @staticmethod
    @hide_from_compiler
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, narrow, *kept = ctx.saved_tensors
        _, for_features, for_weight, for_bias, *for_terms = ctx.needs_input_grad
        map, options, groups, dtype = ctx.call
        of_terms: list[Tensor | None] = []
        if kept and kept[0] is not None:
            gradient = through_activation(gradient, kept[0], ctx.activation, ctx.slope)
        of_bias = gradient.sum(0, dtype=sum_dtype(dtype)) if for_bias else None
        if kept:
            (_, scale, mean, variance), wide = kept, sum_dtype(dtype)
            of_terms = [None, gradient if for_terms[1] else None, *[None] * 5]
            if variance is not None:
                gradient = gradient * (variance.to(wide) + ctx.epsilon).rsqrt()
            if for_terms[0]:
                sums = bilinear(partial(_form, ctx.call, weight), OUT, features, weight).to(wide)
                of_terms[0] = (gradient * (sums if mean is None else sums - mean)).sum(0)
            gradient = cast(gradient if scale is None else gradient * scale, dtype)
        if torch.is_grad_enabled():
            form = partial(_form, ctx.call, weight)
            of_features = bilinear(form, FEATURES, weight, gradient) if for_features else None
            of_weight = bilinear(form, WEIGHTS, features, gradient) if for_weight else None
        else:
            start = map._handle.id, len(map._input), gradient, weight, options, groups
            given = features if for_weight else None, narrow if for_features else None
            of_features, of_weight = ops.conv_gradients(*start, *given)
        return None, of_features, of_weight, of_bias, *of_terms


_apply = applier(_Convolve)


@records("convolve")
def _record(tape: Tape, a: Arguments) -> Node:
    (source, onto, kernel), weight = tape.map_at(a["map"]), tape.constant(a["weights"])
    weight = weight.movedim(0, -1) if a["options"] & OUT_FIRST else weight
    weight = weight.reshape(-1, *weight.shape[-2:])
    sides = tape.read(a["features"]), source, onto
    attributes = {"kernel": kernel, "groups": a["groups"], "weight": weight}
    sums = tape.features("conv", *sides, channels=weight.shape[2], **attributes)
    return record_terms(tape, sums, a)
