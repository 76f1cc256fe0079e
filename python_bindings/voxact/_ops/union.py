"""Features on different rows, brought onto the union of them."""

from collections.abc import Sequence
from functools import partial, reduce

import torch
from torch import Tensor

from voxact._engine import recorded_as
from voxact._maps import CoordinateMap, united
from voxact._ops.pooling import pool
from voxact._tape import Node, Tape
from voxact._tape.rows import on_union

Part = tuple[Tensor, CoordinateMap]


def _recorded(tape: Tape, made: Tensor, node: Node) -> Tensor:
    tape.forget(made)
    tape.write(made, node)
    return made


def _placed(tape: Tape, parts: Sequence[Part], **attributes: bool) -> list[Node]:
    nodes = [(tape.read(x), tape.sites_of(rows._identity)) for x, rows in parts]
    return on_union(tape, nodes, **attributes)


def _record_apart(
    tape: Tape, made: tuple[list[Tensor], CoordinateMap], parts: Sequence[Part]
) -> tuple[list[Tensor], CoordinateMap]:
    return [*map(partial(_recorded, tape), made[0], _placed(tape, parts))], made[1]


@recorded_as(_record_apart)
def side_by_side(parts: Sequence[Part]) -> tuple[list[Tensor], CoordinateMap]:
    """Each part's features on the union, with 0 in the rows that it lacks."""
    rows, map = united([rows for _, rows in parts])
    places = torch.split(map.segment_ids(), [len(x) for x, _ in parts])
    placed = [
        x.new_zeros(map.num_segments, x.shape[1]).index_copy_(0, own, x)
        for (x, _), own in zip(parts, places, strict=True)
    ]
    return placed, rows


def record_sum(tape: Tape, made: Part, parts: Sequence[Part], **attributes: bool) -> Part:
    """Notes that `made` is the sum of the parts, on their union."""
    total = reduce(partial(tape.features, "add"), _placed(tape, parts, **attributes))
    tape.sites[made[1]._identity] = total.rows
    return _recorded(tape, made[0], total), made[1]


@recorded_as(record_sum)
def add_on_union(parts: Sequence[Part]) -> Part:
    rows, map = united([rows for _, rows in parts])
    return pool(map, torch.cat([x for x, _ in parts])), rows
