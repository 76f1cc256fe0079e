"""A convolution and the modules after it as one kernel, where only rounding could tell."""

from typing import Any

import torch

from voxact._activation import ACTIVATIONS
from voxact._batch_norm import has_hooks, tensors_of
from voxact._convolution import Epilogue, Layer, run_convolution
from voxact._native import eager
from voxact.minkowski._layers import route
from voxact.minkowski.MinkowskiConvolution import MinkowskiConvolution
from voxact.minkowski.MinkowskiNonlinearity import MinkowskiReLU
from voxact.minkowski.MinkowskiNormalization import MinkowskiBatchNorm
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor

_RELU = ACTIVATIONS.index("relu")


def part(module: torch.nn.Module, name: str) -> Any:
    """`getattr`, but quick for a submodule. A part may also be a function or a property."""
    found = module._modules.get(name)
    return getattr(module, name) if found is None else found


def is_plain(module: Any, kind: type[torch.nn.Module]) -> bool:
    """Whether calling it runs the `forward` of `kind`, and nothing else."""
    return type(module) is kind and not has_hooks(module) and "forward" not in module.__dict__


def _is_plain_relu(module: Any) -> bool:
    return is_plain(module, MinkowskiReLU) and is_plain(part(module, "module"), torch.nn.ReLU)


@eager
def fused(
    x: SparseTensor, conv: Any, norm: Any, relu: Any = None, residual: SparseTensor | None = None
) -> SparseTensor | None:
    """relu(norm(conv(x)) + residual) in inference; None if the modules must be called in turn."""
    if torch.is_grad_enabled() or not (
        is_plain(conv, MinkowskiConvolution)
        and is_plain(norm, MinkowskiBatchNorm)
        and is_plain(bn := part(norm, "bn"), torch.nn.BatchNorm1d)
        and (relu is None or _is_plain_relu(relu))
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
        alike = residual._manager is x._manager and residual.coordinate_map_key == key
        if not alike or added.shape[1] != bn.num_features or added.dtype is not x._F.dtype:
            return None
    epilogue = Epilogue(mean, variance, bn.eps, scale, bias, added, 0 if relu is None else _RELU)
    weight = conv.kernel[None] if conv.use_mm else conv.kernel
    features = run_convolution(Layer.of(rows, way, weight, 1), x._F, weight, epilogue)
    return SparseTensor._of(features, key, x._manager)
