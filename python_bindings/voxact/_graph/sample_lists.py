"""Turns a result that lists the example's samples into one that lists those of any cloud."""

from typing import Any

import torch

from voxact._graph.forms import Leaf
from voxact._graph.outputs import forms_in
from voxact._graph.recorder import Recorder
from voxact._tape import Node, Sample, Tape

_PART = "it returns some samples' rows; return a list that treats every sample alike"
Ends = dict[int, tuple[Leaf, Node]]  # By the identity of the leaf's form.


def _whole_list(form: Any, ends: Ends, tape: Tape) -> Sample | None:
    """The first sample, if the items are the same outputs for each sample in turn."""
    items = [[ends[id(x)] for x in forms_in(item)] for item in form["items"]]
    first = tape.sample_of(items[0][0][0].features) if items and items[0] else None
    if first is None or first.count != len(items) or "keys" in form or "fields" in form:
        return None
    for index, item in enumerate(items):
        samples = (tape.sample_of(leaf.features) for leaf, _ in item)
        if any(x is None or x != index or x.count != first.count for x in samples):
            return None
        if [end for _, end in item] != [end for _, end in items[0]]:
            return None
    return first if all(item == form["items"][0] for item in form["items"]) else None


def _fold(form: Any, ends: Ends, recorder: Recorder) -> None:
    """The outermost list comes first, since with one sample any list could pass for a whole one."""
    tape = recorder.tape
    if form is None or "items" not in form:
        if id(form) in ends and tape.sample_of(part := ends[id(form)][0].features) is not None:
            recorder.refuse(_PART, part)
    elif (sample := _whole_list(form, ends, tape)) is None:
        for item in form["items"]:
            _fold(item, ends, recorder)
    else:
        form["items"] = form["items"][:1]
        rows = [ends[id(x)][1].rows for x in forms_in(form)]
        if sample.rows not in rows:
            # Rows that were picked may leave the last samples empty, which the list still has.
            end = tape.any_on(sample.rows)
            leaf = Leaf({"kind": "Tensor", "axes": 2}, torch.empty(0, dtype=end.dtypes[0]), None)
            form["items"].append(leaf.form)
            ends[id(leaf.form)] = leaf, end
        form["each_sample_of"] = [*rows, sample.rows].index(sample.rows)


def fold(
    returns: Any, leaves: list[Leaf], nodes: list[Node], recorder: Recorder
) -> tuple[list[Leaf], list[Node]]:
    """Edits the description `returns`, and gives the leaves and nodes that it then needs."""
    ends = {id(leaf.form): (leaf, end) for leaf, end in zip(leaves, nodes, strict=True)}
    _fold(returns, ends, recorder)
    kept = [ends[id(form)] for form in forms_in(returns)]
    return [leaf for leaf, _ in kept], [end for _, end in kept]
