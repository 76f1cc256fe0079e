"""What a replay's results must share with the eager ones beyond their values."""

from typing import Any

import torch

from voxact._graph.forms import Leaf
from voxact._graph.live.edges import Unreplayable
from voxact._graph.live.prelude import distinct, memory_of


def repeats_among(leaves: list[Leaf]) -> list[tuple[int, int]]:
    """The place of each result that is the very tensor of an earlier one, and that one's place. A
    write to one must reach the other, so results that only overlap cannot be replayed."""
    firsts: dict[int, int] = {}
    places = [(at, firsts.setdefault(id(x.features), at)) for at, x in enumerate(leaves)]
    by_memory: dict[object, list[torch.Tensor]] = {}
    for x in distinct(leaf.features for leaf in leaves):
        by_memory.setdefault(memory_of(x), []).append(x)
    for views in (views for views in by_memory.values() if len(views) > 1):
        size = views[0].untyped_storage().nbytes() // min(x.itemsize for x in views)
        taken = views[0].new_zeros(size, dtype=torch.bool)
        for x in views:
            own = taken.as_strided(x.shape, x.stride(), x.storage_offset())
            if own.any():
                raise Unreplayable("two of its results are views that overlap; clone one of them")
            own.fill_(True)
    return [(at, first) for at, first in places if at != first]


def keep_classes(form: Any, result: Any) -> None:
    """Gives the form of each named tuple the user's own class."""
    if form is None or "items" not in form:
        return
    if "fields" in form:
        form["class"] = type(result)
    items = [result[key] for key in form["keys"]] if "keys" in form else result
    for item_form, item in zip(form["items"], items, strict=False):
        keep_classes(item_form, item)
