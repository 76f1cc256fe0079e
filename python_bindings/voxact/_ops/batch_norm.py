"""Runs one of torch's batch-norm modules on the engine's kernels."""

from typing import TypeVar

import torch
from torch import Tensor

from voxact._engine import ops
from voxact._engine.torch_private import buffer, norm_tensors
from voxact._ops.distributed import Ranks
from voxact._ops.normalization import NOT_RUNNING, Running, normalize

AnyBatchNorm = torch.nn.BatchNorm1d | torch.nn.SyncBatchNorm
Successor = TypeVar("Successor", bound=torch.nn.BatchNorm1d)


def take_over(new: Successor, old: AnyBatchNorm) -> Successor:
    """Gives `new` the settings, the mode and the very tensors of `old`."""
    settings = ("eps", "momentum", "affine", "track_running_stats", "training")
    for name in (*settings, "weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
        setattr(new, name, getattr(old, name))
    return new


def batch_norm(
    module: AnyBatchNorm,
    features: Tensor,
    activation: int = 0,
    slope: float = 0.0,
    residual: Tensor | None = None,
) -> Tensor:
    """activation(norm(features) + residual)."""
    rows, channels = features.shape
    if channels != module.num_features:
        raise ValueError(f"{module} takes {module.num_features} channels, but got {channels}")
    mean, variance, scale, bias = norm_tensors(module)
    terms = scale, bias, module.eps, activation, slope, residual
    if not module.training and mean is not None and variance is not None:
        return normalize(features, (mean, variance), *terms)
    ranks, running = Ranks.of(module), NOT_RUNNING
    if ranks is None and rows == 1:
        raise ValueError(f"{module} needs more than 1 row to measure a variance, but got 1")
    if module.training and module.track_running_stats:
        momentum, batches = module.momentum, buffer(module, "num_batches_tracked")
        if momentum is None:
            # The running moments are then a plain average of the batches.
            momentum = 0.0 if batches is None else 1 / (int(batches) + 1)
        running = mean, variance, batches, momentum
    if ranks is None:
        return normalize(features, None, *terms, running)
    total, mean, variance = ranks.combine(rows, *ops.measure_moments(features))
    _move(running, total, mean, variance)
    return normalize(features, (mean, variance), *terms, ranks=ranks)


def _move(running: Running, rows: Tensor, mean: Tensor, variance: Tensor) -> None:
    *moments, batches, momentum = running
    for old, new in zip(moments, (mean, variance * rows / (rows - 1)), strict=True):
        if old is not None:
            old.copy_(torch.where(rows > 1, (1 - momentum) * old + momentum * new, old))
    if batches is not None:
        batches.add_(rows > 0)
