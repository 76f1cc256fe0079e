"""A convolution and the modules after it as one kernel, where only rounding could tell."""

from typing import Any

import torch

import voxact
from voxact._batch_norm import has_hooks
from voxact._convolution import Epilogue, run_convolution
from voxact._native import eager
from voxact.minkowski._layers import route
from voxact.minkowski.MinkowskiConvolution import MinkowskiConvolution
from voxact.minkowski.MinkowskiNonlinearity import MinkowskiReLU
from voxact.minkowski.MinkowskiNormalization import MinkowskiBatchNorm
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor


def is_plain(module: Any, kind: type[torch.nn.Module]) -> bool:
    """Whether calling it runs the `forward` of `kind`, and nothing else."""
    return type(module) is kind and not has_hooks(module) and "forward" not in module.__dict__


@eager
def fused(
    x: SparseTensor, conv: Any, norm: Any, relu: Any = None, residual: SparseTensor | None = None
) -> SparseTensor | None:
    """relu(norm(conv(x)) + residual) in inference; None if the modules must be called in turn."""
    if torch.is_grad_enabled() or not (
        is_plain(conv, MinkowskiConvolution)
        and is_plain(norm, MinkowskiBatchNorm)
        and is_plain(bn := norm.bn, torch.nn.BatchNorm1d)
        and (
            relu is None or (is_plain(relu, MinkowskiReLU) and is_plain(relu.module, torch.nn.ReLU))
        )
    ):
        return None
    mean, variance, generator = bn.running_mean, bn.running_var, conv.kernel_generator
    if bn.training or mean is None or variance is None or conv.bias is not None:
        return None
    if generator.expand_coordinates or bn.num_features != conv.out_channels:
        return None
    rows, way, key = route(x, None, generator, False)
    added = None
    if residual is not None:
        alike = residual._manager is x._manager and residual.coordinate_key == key
        if not alike or (residual._F.shape[1], residual._F.dtype) != (bn.num_features, x._F.dtype):
            return None
        added = voxact.SparseTensor._of(residual._F, way[1])
    epilogue = Epilogue(
        mean, variance, bn.eps, bn.weight, bn.bias, added, None if relu is None else "relu"
    )
    weight = conv.kernel[None] if conv.use_mm else conv.kernel
    y = run_convolution(voxact.SparseTensor._of(x._F, rows), weight, way, epilogue)
    return SparseTensor._of(y._features, key, x._manager)
