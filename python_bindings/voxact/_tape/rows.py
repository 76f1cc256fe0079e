"""Rows that are chosen from others, joined from several, or put in groups."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from voxact._tape.counts import Sample
from voxact._tape.values import Node, Unrecordable

if TYPE_CHECKING:
    from voxact._tape.tape import Tape

_CHOICES = ("select", "top")
BY_ORDER = "it matches the rows of two tensors by their order alone"


def chosen_from(rows: Node) -> Node:
    """The rows before any choice was made of them."""
    while rows.op in _CHOICES:
        rows = rows.inputs[0]
    return rows


def is_sites(rows: Node) -> bool:
    """Whether they lie on a grid, where layers can find them."""
    return chosen_from(rows).op not in ("points", "points_at", "end_to_end", "whole", "batches")


def _follows_features(rows: Node) -> bool:
    """Whether features had a say in them, so that their samples may not be the input's."""
    waiting, seen = [rows], {rows}
    while waiting and waiting[-1].op not in (*_CHOICES, "points_at"):
        sources = [source for source in waiting.pop().inputs if source not in seen]
        waiting += [source for source in sources if not source.channels]
        seen.update(sources)
    return bool(waiting)


def samples_of(tape: "Tape", rows: Node) -> Node:
    return tape.rows("samples", rows) if _follows_features(rows) else tape.rows("samples")


def normalised_by_sample(tape: "Tape", x: Node, epsilon: float) -> Node:
    own = [samples_of(tape, x.rows)] if _follows_features(x.rows) else []
    return tape.add("instance_norm", x, *own, on=x.rows, channels=x.channels, parameters=[epsilon])


def selected(tape: "Tape", mask: Node) -> Node:
    if mask.channels != 1:
        raise Unrecordable("it picks single elements by a mask; pick whole rows")
    return tape.rows("select", mask.rows, mask)


def moved(tape: "Tape", op: str, x: Node, source: Node, onto: Node, **attributes: Any) -> Node:
    if x.rows is not source.rows:
        raise Unrecordable(BY_ORDER)
    return tape.add(op, x, source, onto, on=onto.rows, channels=x.channels, **attributes)


def on_union(tape: "Tape", parts: Sequence[tuple[Node, Node]], **attributes: Any) -> list[Node]:
    """Each part is features and their sites. Returns them on the union, with 0 for absent rows."""
    union = tape.rows("union", *(sites for _, sites in parts), **attributes)
    return [moved(tape, "take", x, sites, union) for x, sites in parts]


def end_to_end(tape: "Tape", parts: Sequence[Node]) -> Node:
    joined = tape.rows("end_to_end", *(x.rows for x in parts))
    placed = (
        tape.add("place", x, joined, on=joined, channels=x.channels, part=at)
        for at, x in enumerate(parts)
    )
    return functools.reduce(functools.partial(tape.features, "add"), placed)


def batch_indices(tape: "Tape", rows: Node) -> Node:
    own = tape.add("coordinates", rows, on=rows.rows, channels=1 + max(tape.dimension, 1))
    return typed(tape, tape.joined([(own, 0)], None), torch.int64)


def indexed_by_batch(x: Node) -> Node | None:
    """The rows whose batch indices these features are; else None."""
    if x.op != "columns" or x.attributes != {"first": 0, "count": 1}:
        return None
    source = x.inputs[0].inputs[0] if x.inputs[0].op == "floor" else x.inputs[0]
    return source.inputs[0] if source.op == "coordinates" else None


def groups_of(tape: "Tape", sample: Sample | None) -> Node:
    """A row for each entry of the sample's list, or else one row."""
    return tape.rows("whole") if sample is None else tape.rows("batches", sample.rows)


def reduced(tape: "Tape", x: Node, groups: Node, reduction: str) -> Node:
    return moved(tape, "reduce", x, x.rows, groups, reduction=reduction)


def spread(tape: "Tape", x: Node, rows: Node) -> Node:
    """From groups to the rows that lie in them."""
    return x if x.rows is rows.rows else moved(tape, "spread", x, x.rows, rows.rows)


def by_batch(tape: "Tape", rows: Node, numbers: Sequence[float], dtype: torch.dtype) -> Node:
    """A number for each batch index from 0. The last serves all the others."""
    node = tape.add("by_batch", rows, on=rows.rows, channels=1, numbers=[*map(float, numbers)])
    return typed(tape, node, dtype)


def counted(tape: "Tape", rows: Node, groups: Node) -> Node:
    """The number of rows in each group."""
    ones = by_batch(tape, rows.rows, [1], torch.int64)
    return typed(tape, reduced(tape, ones, groups, "sum"), torch.int64)


def typed(tape: "Tape", node: Node, dtype: torch.dtype) -> Node:
    """For a node, and those on the way to it, that computes in another dtype than its operator's
    result has."""
    tape.settle(node, dtype)
    return node
