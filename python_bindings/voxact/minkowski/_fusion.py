"""A convolution and the modules after it as one kernel, where only rounding could tell."""

from typing import Any

import torch

from voxact._activation import ACTIVATIONS
from voxact._batch_norm import tensors_of
from voxact._convolution import Epilogue, Layer, run_convolution
from voxact._modules import has_global_hooks, parameter, part
from voxact.minkowski._layers import route
from voxact.minkowski.MinkowskiConvolution import MinkowskiConvolution
from voxact.minkowski.MinkowskiNonlinearity import MinkowskiReLU
from voxact.minkowski.MinkowskiNormalization import MinkowskiBatchNorm
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor

_RELU = ACTIVATIONS.index("relu")


def is_plain(module: Any, kind: type[torch.nn.Module]) -> bool:
    """Whether, in inference, calling it runs the `forward` of `kind` and none of its own hooks."""
    if type(module) is not kind:
        return False
    own = module.__dict__
    return not (own["_forward_pre_hooks"] or own["_forward_hooks"] or "forward" in own)


def is_plain_relu(module: Any) -> bool:
    return is_plain(module, MinkowskiReLU) and is_plain(part(module, "module"), torch.nn.ReLU)


def may_fuse() -> bool:
    """Whether `fused` may be called."""
    return not (torch.is_grad_enabled() or has_global_hooks())


def fused(
    x: SparseTensor, conv: Any, norm: Any, relu: bool, residual: SparseTensor | None = None
) -> SparseTensor | None:
    """relu(norm(conv(x)) + residual); None if the modules must be called in turn."""
    if not (
        is_plain(conv, MinkowskiConvolution)
        and is_plain(norm, MinkowskiBatchNorm)
        and is_plain(bn := part(norm, "bn"), torch.nn.BatchNorm1d)
    ):
        return None
    mean, variance, scale, bias = tensors_of(bn)
    generator = conv.kernel_generator
    if bn.training or mean is None or variance is None or conv.bias is not None:
        return None
    if generator.expand_coordinates or bn.num_features != conv.out_channels:
        return None
    rows, way, key = route(x, None, generator, False)
    added = None
    if residual is not None:
        added = residual._F
        beside = residual.coordinate_map_key
        alike = residual._manager is x._manager and (beside is key or beside == key)
        if not alike or added.shape[1] != bn.num_features or added.dtype is not x._F.dtype:
            return None
    epilogue = Epilogue(mean, variance, bn.eps, scale, bias, added, _RELU if relu else 0)
    weight = parameter(conv, "kernel")
    weight = weight[None] if conv.use_mm else weight
    features = run_convolution(Layer.of(rows, way, weight, 1), x._F, weight, epilogue)
    return SparseTensor._of(features, key, x._manager)
