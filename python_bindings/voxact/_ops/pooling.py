"""Reductions along a map: over a kernel's windows, or over the segments of an index map."""

from collections.abc import Callable
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from voxact._engine import index_in, ops, recorded_as, settings
from voxact._engine.torch_private import wants_gradient
from voxact._maps import IndexMap, KernelMap
from voxact._ops.autograd import linear
from voxact._tape import Arguments, Match, Node, Tape, Unrecordable, records

Pooling = Literal["sum", "mean", "max"]
_POOLINGS = get_args(Pooling)


def pooling_index(reduction: Pooling) -> int:
    """As the engine numbers it, after "first"."""
    return index_in("reduction", reduction, _POOLINGS) + 1


def along(map: KernelMap | IndexMap, reduction: Pooling, backwards: bool) -> Callable[..., Tensor]:
    """The operator, or its gradient, for features and what else that reduction takes."""
    if isinstance(map, IndexMap):
        rows = map.rows if backwards else map.num_segments
    else:
        rows = len(map.input if backwards else map.output)
    constants = rows, pooling_index(reduction), backwards, settings.get().packed
    return lambda x, *more: ops.pool(map._handle.id, x, *constants, *more)


def pool(map: KernelMap | IndexMap, features: Tensor, reduction: Pooling = "sum") -> Tensor:
    forward = along(map, reduction, False)
    if not wants_gradient(features):
        return forward(features)
    backward = along(map, reduction, True)
    if reduction != "max":
        return linear(features, forward, backward)
    rows = map.num_segments if isinstance(map, IndexMap) else len(map.output)
    winners = features.new_empty((rows, *features.shape[1:]), dtype=torch.int32)

    def pick_winners(x: Tensor) -> Tensor:
        won = winners >= 0
        picked, places = x.new_zeros(winners.shape), winners[won].long()
        # An index map names a winner by its entry.
        places = map.index()[places] if isinstance(map, IndexMap) else places
        picked[won] = x[places, won.nonzero()[:, 1]]
        return picked

    return linear(
        features, pick_winners, lambda x: backward(x, winners), lambda x: forward(x, winners)
    )


def _record_floored(tape: Tape, maxima: Tensor, map: KernelMap | IndexMap, features: Tensor) -> Any:
    """Its gradient is not that of the pool and the clamp that give its values."""
    if not maxima.requires_grad:
        return maxima
    known = tape.map_at(map._handle.id)
    if isinstance(known, Match):
        raise Unrecordable("it trains through a maximum over index lists of its own")
    sides = tape.read(features), *known[:2]
    tape.write(
        maxima, tape.features("pool", *sides, kernel=known[2], reduction="max", floored=True)
    )
    return maxima


@recorded_as(_record_floored)
def floored_max(map: KernelMap | IndexMap, features: Tensor) -> Tensor:
    """max(0, the inputs), where every input that equals its output gets the whole gradient."""
    maxima = pool(map, features.detach(), "max").clamp_(min=0)
    if not wants_gradient(features):
        return maxima
    # Copies, since later layers may change either in place.
    inputs, kept = features.detach().clone(), maxima.clone()
    forward, backward = along(map, "sum", False), along(map, "sum", True)
    return linear(
        features,
        lambda x: forward(x, None, inputs, kept),
        lambda x: backward(x, None, kept, inputs),
        first=lambda _: maxima,
    )


def copy_rows(map: IndexMap, features: Tensor) -> Tensor:
    """As `pool`, where no segment has two entries; and for integer features too."""
    if features.is_floating_point():
        return pool(map, features)
    if len(features) != map.rows or features.device != map.device:
        # For the engine's error, which would else be about the dtype.
        return pool(map, features.float())
    out = features.new_zeros((map.num_segments, *features.shape[1:]))
    return out.index_copy_(0, map.segment_ids(), features[map.index()])


@records("pool")
def _record(tape: Tape, a: Arguments) -> Node:
    map, reduction = tape.map_at(a["map"]), _POOLINGS[a["reduction"] - 1]
    if isinstance(map, Match):
        return tape.move(a["features"], map, reduction)
    x, (source, onto, kernel) = tape.read(a["features"]), map
    return tape.features("pool", x, source, onto, kernel=kernel, reduction=reduction)
