"""The one call into the engine's pooling, on a kernel map or an index map."""

from collections.abc import Callable
from typing import Literal, get_args

import torch
from torch import Tensor

from voxact._arguments import index_in, require_within_limit
from voxact._autograd import linear, wants_gradient
from voxact._native import Handle, ops
from voxact._options import settings

Pooling = Literal["sum", "mean", "max"]
_POOLINGS = get_args(Pooling)


def pooling_index(reduction: Pooling) -> int:
    """As the engine numbers it, after "first"."""
    return index_in("reduction", reduction, _POOLINGS) + 1


def sum_along(handle: Handle, index: int, rows: int, gradient: bool) -> Callable[[Tensor], Tensor]:
    """A sum or a mean onto `rows`, or its gradient."""
    options = rows, index, gradient, settings.get().full
    return lambda x: ops.pool(handle.id, x, *options)


def run_pooling(
    handle: Handle,
    features: Tensor,
    rows: int,
    reduction: Pooling,
    row_of_winner: Callable[[Tensor], Tensor] = lambda winners: winners,
) -> Tensor:
    """Pools onto `rows`. `row_of_winner` is for maps that name a maximum's winner by its link."""
    require_within_limit(max(features.shape[1:], default=0), "channels")
    index, inputs = pooling_index(reduction), features.shape[0]
    if reduction != "max" or not wants_gradient(features):
        apply = sum_along(handle, index, rows, False)
        return linear(features, apply, sum_along(handle, index, inputs, True))

    full = settings.get().full
    winners = features.new_empty((rows, *features.shape[1:]), dtype=torch.int32)

    def pick_winners(x: Tensor) -> Tensor:
        won = winners >= 0
        picked = x.new_zeros(winners.shape)
        picked[won] = x[row_of_winner(winners[won].long()), won.nonzero()[:, 1]]
        return picked

    return linear(
        features,
        pick_winners,
        lambda gradient: ops.pool(handle.id, gradient, inputs, index, True, full, winners),
        first=lambda x: ops.pool(handle.id, x, rows, index, False, full, winners),
    )


def run_floored_max(handle: Handle, features: Tensor, rows: int) -> Tensor:
    """max(0, the inputs), where every input that equals its output gets the whole gradient."""
    inputs, full = features.detach(), settings.get().full
    maxima = run_pooling(handle, inputs, rows, "max").clamp_(min=0)
    if not wants_gradient(features):
        return maxima
    # Copies, since later layers may change either in place.
    inputs, kept, index = inputs.clone(), maxima.clone(), pooling_index("sum")
    return linear(
        features,
        lambda x: ops.pool(handle.id, x, rows, index, False, full, None, inputs, kept),
        lambda x: ops.pool(handle.id, x, len(inputs), index, True, full, None, kept, inputs),
        first=lambda _: maxima,
    )
