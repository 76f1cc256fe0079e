"""What a replay's results must share with the eager ones beyond their values."""

from typing import Any

import torch
from torch import Tensor

from voxact._graph.forms import Leaf, Output
from voxact._graph.live.edges import Maker, Step, Unreplayable
from voxact._graph.live.prelude import memory_of
from voxact._tape import Tape


def _overlap(views: list[Tensor]) -> bool:
    size = views[0].untyped_storage().nbytes() // min(x.itemsize for x in views)
    taken = views[0].new_zeros(size, dtype=torch.bool)
    for x in views:
        own = taken.as_strided(x.shape, x.stride(), x.storage_offset())
        if own.any():
            return True
        own.fill_(True)
    return False


def _has_rows_first(x: Tensor, tape: Tape) -> bool:
    content: Any = tape.content(x)
    others_stay = all(content.counted(x, dim) is None for dim in range(1, x.dim()))
    return x.is_floating_point() and x.dim() > 0 and others_stay and tape.sample_of(x) is None


def _view_of(whole: int, x: Tensor) -> Maker:
    shape, stride, offset = x.shape[1:], x.stride(), x.storage_offset()

    def make(output: Output, step: Step) -> Tensor:
        features = step.found[whole].features.contiguous()
        step.views.append(features.as_strided((len(features), *shape), stride, offset))
        return step.views[-1]

    return make


def _remake_views(leaves: list[Leaf], places: list[int], tape: Tape) -> None:
    """As views of the result that fills their memory."""
    views = [leaves[at].features for at in places]
    fills = [x.is_contiguous() and x.nbytes == x.untyped_storage().nbytes() for x in views]
    whole = places[fills.index(True) if any(fills) else 0]
    base = leaves[whole].features
    for leaf in (x for x in leaves if memory_of(x.features) == memory_of(base)):
        x = leaf.features
        fits = any(fills) and _has_rows_first(x, tape) and (leaf.rows is None or x is base)
        kinds = ((len(y), y.stride(0), y.dtype, y.requires_grad) for y in (x, base))
        if not fits or next(kinds) != next(kinds):
            raise Unreplayable("two of its results are views that overlap; clone one of them")
        if x is not base:
            leaf.form.update(kind="made", maker=_view_of(whole, x))


def repeats_among(leaves: list[Leaf], tape: Tape) -> list[tuple[int, int]]:
    """The place of each result that is the very tensor of an earlier one, and that one's place. A
    write to one must reach the other, and so results that overlap are made views again."""
    firsts: dict[int, int] = {}
    places = [(at, firsts.setdefault(id(x.features), at)) for at, x in enumerate(leaves)]
    by_memory: dict[object, list[int]] = {}
    for at in firsts.values():
        by_memory.setdefault(memory_of(leaves[at].features), []).append(at)
    for sharing in by_memory.values():
        if len(sharing) > 1 and _overlap([leaves[at].features for at in sharing]):
            _remake_views(leaves, sharing, tape)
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
