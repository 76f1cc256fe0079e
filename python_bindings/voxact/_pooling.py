"""The one call into the engine's pooling, on a kernel map or an index map."""

from collections.abc import Callable
from typing import Literal, get_args

import torch
from torch import Tensor

from voxact._arguments import index_in
from voxact._autograd import linear, wants_gradient
from voxact._native import Handle, ops
from voxact._options import settings

Pooling = Literal["sum", "mean", "max"]


def pooling_index(reduction: Pooling) -> int:
    """As the engine numbers it, after "first"."""
    return index_in("reduction", reduction, get_args(Pooling)) + 1


def run_pooling(
    handle: Handle,
    features: Tensor,
    rows: int,
    reduction: Pooling,
    row_of_winner: Callable[[Tensor], Tensor] = lambda winners: winners,
) -> Tensor:
    """Pools onto `rows`. `row_of_winner` is for maps that name a maximum's winner by its link."""
    index, full, inputs = pooling_index(reduction), settings.get().full, len(features)
    winners = None
    if reduction == "max" and wants_gradient(features):
        winners = features.new_empty((rows, *features.shape[1:]), dtype=torch.int32)
    found = False

    def run(x: Tensor, onto: int, gradient: bool) -> Tensor:
        out = x.new_empty((onto, *x.shape[1:]))
        ops.pool(handle.id, x, out, index, winners, gradient, full)
        return out

    def apply(x: Tensor) -> Tensor:
        nonlocal found
        if winners is None or not found:
            found = True
            return run(x, rows, False)
        # A second derivative takes the first call's winners.
        won = winners >= 0
        picked = x.new_zeros(winners.shape)
        picked[won] = x[row_of_winner(winners[won].long()), won.nonzero()[:, 1]]
        return picked

    return linear(features, apply, lambda gradient: run(gradient, inputs, True))
