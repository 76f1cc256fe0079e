"""Turns a result that lists the example's samples into one that lists those of any cloud."""

from typing import Any

import torch

from voxact._graph.forms import Leaf
from voxact._graph.outputs import forms_in
from voxact._graph.recorder import Recorder
from voxact._tape import Node, Sample, Tape
from voxact._tape.rows import batch_indices, moved, selected, typed
from voxact._tape.samples import NoRows

_PART = "it returns some samples' rows; return a list that treats every sample alike"
Ends = dict[int, tuple[Leaf, Node]]  # By the identity of the leaf's form.


def _whole_list(form: Any, ends: Ends, tape: Tape) -> Sample | None:
    """The first sample that has rows, if the items are the same outputs for each sample in turn."""
    items = [[ends[id(x)] for x in forms_in(item)] for item in form["items"]]
    first = tape.sample_of(items[0][0][0].features) if items and items[0] else None
    if first is None or first.count != len(items) or "keys" in form or "fields" in form:
        return None
    for index, item in enumerate(items):
        samples = (tape.sample_of(leaf.features) for leaf, _ in item)
        if any(x is None or x != index or x.count != first.count for x in samples):
            return None
    nodes = [[end for _, end in item] for item in items]
    full = [at for at, ends in enumerate(nodes) if NoRows.END not in ends]
    if not full or any(form["items"][at] != form["items"][full[0]] for at in full):
        return None
    usual = nodes[full[0]]
    for given in nodes:
        pairs = zip(given, usual, strict=False)
        if len(given) != len(usual) or any(end not in (own, NoRows.END) for end, own in pairs):
            return None
    return tape.sample_of(items[full[0]][0][0].features)


def _one_sample(tape: Tape, end: Node, sample: Sample) -> Node:
    indices = batch_indices(tape, end.rows)
    own = tape.features("equal", indices, tape.function("fill", indices, int(sample)))
    rows = selected(tape, typed(tape, own, torch.int64))
    return typed(tape, moved(tape, "take", end, end.rows, rows), end.dtypes[0])


def _fold(form: Any, ends: Ends, recorder: Recorder, in_list: bool = False) -> None:
    """The outermost list comes first, since with one sample any list could pass for a whole one."""
    tape = recorder.tape
    if form is None or "items" not in form:
        leaf, end = ends.get(id(form), (None, None))
        if leaf is None or end is None or (own := tape.sample_of(leaf.features)) is None:
            return
        # A list of some samples would be shorter on a cloud that lacks them.
        if in_list or end is NoRows.END:
            recorder.refuse(NoRows.CAUSE if end is NoRows.END else _PART, leaf.features)
        else:
            ends[id(form)] = leaf, _one_sample(tape, end, own)
    elif (sample := _whole_list(form, ends, tape)) is None:
        for item in form["items"]:
            _fold(item, ends, recorder, in_list or form["kind"] == "list")
    else:
        form["items"] = [form["items"][sample]]
        rows = [ends[id(x)][1].rows for x in forms_in(form)]
        if sample.rows not in rows:
            # Rows that were picked may leave the last samples empty, which the list still has.
            end = tape.any_on(sample.rows)
            leaf = Leaf({"kind": "Tensor", "axes": 2}, torch.empty(0, dtype=end.dtypes[0]), None)
            form["items"].append(leaf.form)
            ends[id(leaf.form)] = leaf, end
        form["each_sample_of"] = [*rows, sample.rows].index(sample.rows)
        form.update({"to_batch_size": True} if sample.stated else {})


def fold(
    returns: Any, leaves: list[Leaf], nodes: list[Node], recorder: Recorder
) -> tuple[list[Leaf], list[Node]]:
    """Edits the description `returns`, and gives the leaves and nodes that it then needs."""
    ends = {id(leaf.form): (leaf, end) for leaf, end in zip(leaves, nodes, strict=True)}
    _fold(returns, ends, recorder)
    kept = [ends[id(form)] for form in forms_in(returns)]
    return [leaf for leaf, _ in kept], [end for _, end in kept]
