"""The one call into the engine's convolution."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from voxact._arguments import index_in, number, require
from voxact._autograd import forward_only, wants_gradient
from voxact._coordinates import CoordinateMap
from voxact._native import Handle, decode, ops
from voxact._options import ConvRecord, settings
from voxact._tensor import SparseTensor, require_same_rows

Activation = Literal["relu", "leaky_relu"] | None
ACTIVATIONS = (None, "relu", "leaky_relu")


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


def compute_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype that autocast, if it is on, gives `tensor` in a convolution."""
    device = "cuda" if tensor.is_cuda else "cpu"
    if torch.is_autocast_enabled(device) and tensor.is_floating_point() and tensor.itemsize < 8:
        return torch.get_autocast_dtype(device)
    return tensor.dtype


def _autocast(tensor: Tensor) -> Tensor:
    dtype = compute_dtype(tensor)
    return tensor if dtype == tensor.dtype else tensor.to(dtype)


def _allows_tf32(features: Tensor) -> bool:
    # Unlike `allow_tf32`, this can be read whichever of torch's two switches was set.
    return features.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"


def run_convolution(
    x: SparseTensor,
    weight: Tensor,
    route: tuple[Handle, CoordinateMap],
    epilogue: Epilogue,
    out: Tensor | None,
) -> SparseTensor:
    """`route` is a kernel map from the rows of `x`, and the rows that it lands on."""
    handle, output = route
    require("weight", weight, Tensor)
    activation = index_in("activation", epilogue.activation, ACTIVATIONS)
    slope = number("negative_slope", epilogue.negative_slope)
    features, weight = _autocast(x.features), _autocast(weight)
    residual = None
    if epilogue.residual is not None:
        require("residual", epilogue.residual, SparseTensor)
        require_same_rows("conv with a residual", output, epilogue.residual.coordinate_map)
        residual = _autocast(epilogue.residual.features)
    mean, variance, scale, bias = epilogue.mean, epilogue.variance, epilogue.scale, epilogue.bias
    for name, tensor in (("scale", scale), ("bias", bias), ("out", out)):
        if tensor is not None:
            require(name, tensor, Tensor)
    now = settings.get()

    def compute() -> Tensor:
        result = features.new_empty((len(output), *weight.shape[-1:])) if out is None else out
        ops.convolve(
            *(handle.id, features, weight, result),
            *(mean, variance, epilogue.epsilon, scale, bias, residual),
            *(activation, slope, now.path, _allows_tf32(features), now.full),
        )
        return result

    inputs = (features, weight, scale, bias, residual)
    if out is None:
        result = forward_only("conv", compute, *inputs)
    elif wants_gradient(out, *inputs):
        raise ValueError("conv: `out` cannot take part in autograd; call it under torch.no_grad()")
    else:
        result = compute()
        torch.autograd.graph.increment_version(out)

    for records in now.traces:
        path, reason = decode(ops.last_choice()).split(" ", 1)
        records.append(
            ConvRecord(
                map=decode(ops.map_name(handle.id)),
                verification="full" if now.full else "standard",
                path=path,
                reason=reason,
                rows=len(output),
                in_channels=weight.shape[1],
                out_channels=weight.shape[2],
                dtype=result.dtype,
            )
        )
    return SparseTensor(result, output)
