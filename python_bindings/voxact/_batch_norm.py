"""Runs one of torch's batch-norm modules on the engine's kernels."""

from typing import Any, TypeVar

import torch
from torch import Tensor

from voxact._activation import Activation, activate, hides_its_sign
from voxact._distributed import Ranks
from voxact._modules import buffer, parameter
from voxact._normalization import NOT_RUNNING, Norm, Running, measure, new_moments, normalize
from voxact._remake import Recipe

AnyBatchNorm = torch.nn.BatchNorm1d | torch.nn.SyncBatchNorm
Successor = TypeVar("Successor", bound=torch.nn.BatchNorm1d)


def tensors_of(module: AnyBatchNorm) -> tuple[Any, Any, Any, Any]:
    """Its running mean and variance, scale and bias."""
    mean, variance = buffer(module, "running_mean"), buffer(module, "running_var")
    return mean, variance, parameter(module, "weight"), parameter(module, "bias")


def take_over(new: Successor, old: AnyBatchNorm) -> Successor:
    """Gives `new` the settings, the mode and the very tensors of `old`."""
    settings = ("eps", "momentum", "affine", "track_running_stats", "training")
    for name in (*settings, "weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
        setattr(new, name, getattr(old, name))
    return new


def run_batch_norm(
    module: AnyBatchNorm,
    features: Tensor,
    residual: Tensor | None = None,
    activation: Activation = None,
    slope: float = 0.0,
) -> tuple[Tensor, Recipe | None]:
    """activation(norm(features) + residual), and a way to work it out again if there is one."""
    if hides_its_sign(activation, slope):
        return activate(run_batch_norm(module, features, residual)[0], activation, slope), None
    if features.shape[1] != module.num_features:
        raise ValueError(
            f"{module} takes {module.num_features} channels, but got {features.shape[1]}"
        )
    mean, variance, scale, bias = tensors_of(module)
    norm = Norm(module.eps, module.training or mean is None, activation, slope)
    fill = None
    if norm.measured or mean is None or variance is None:
        norm.ranks = Ranks.of(module)
        if norm.ranks is None:
            fill = running_moments(module, features.shape[0])
            mean, variance = new_moments(norm, features)
        else:
            total, mean, variance = norm.ranks.combine(len(features), *measure(norm, features))
            _move(running_moments(module, None), total, mean, variance)
    tensors = features, scale, bias, mean, variance
    return normalize(norm, *tensors, residual, fill), (norm, tensors) if residual is None else None


def running_moments(module: AnyBatchNorm, rows: int | None) -> Running:
    """What a batch moves. `rows` is None where other processes add theirs."""
    if rows == 1:
        raise ValueError(f"{module} needs more than 1 row to measure a variance, but got 1")
    if not (module.training and module.track_running_stats):
        return NOT_RUNNING
    momentum, batches = module.momentum, buffer(module, "num_batches_tracked")
    if momentum is None:
        # The running moments are then a plain average of the batches.
        momentum = 0.0 if batches is None else 1 / (int(batches) + 1)
    return buffer(module, "running_mean"), buffer(module, "running_var"), batches, momentum


def _move(running: Running, rows: Tensor, mean: Tensor, variance: Tensor) -> None:
    *moments, batches, momentum = running
    for old, new in zip(moments, (mean, variance * rows / (rows - 1)), strict=True):
        if old is not None:
            old.copy_(torch.where(rows > 1, (1 - momentum) * old + momentum * new, old))
    if batches is not None:
        batches.add_(rows > 0)
