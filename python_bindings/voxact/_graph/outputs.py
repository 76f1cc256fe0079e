"""A model's result, as the runtime's outputs and a description that rebuilds it from them."""

from collections import OrderedDict, namedtuple
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from voxact._graph import arguments
from voxact._graph.forms import Call, Description, Leaf, Output, as_leaf, form_named
from voxact._graph.row_counts import RowCount, Shape
from voxact._maps.index_map import IndexMap, rows_by_segment
from voxact._tape import AnyBatchSize

_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (tuple, list, dict, OrderedDict)}
Rebuilder = Callable[[Description, Output, Call], torch.Tensor]
_TENSORS: dict[str, Rebuilder] = {}


def rebuilds(kind: str) -> Callable[[Rebuilder], Rebuilder]:
    """Declares how a kind of plain tensor, as `Content.end` names it, is made from its output."""
    return lambda rebuilder: _TENSORS.setdefault(kind, rebuilder)


@rebuilds("Tensor")
def _features(form: Description, output: Output, call: Call) -> torch.Tensor:
    values = (
        output.features.to(getattr(torch, form["dtype"])) if "dtype" in form else output.features
    )
    if "shape" not in form:
        return values if form["axes"] == 2 else values[:, 0]
    others = [size for size in form["shape"] if size != -1]
    return values.reshape(len(values), *others).movedim(0, form["shape"].index(-1))


@rebuilds("cells")
def _cells(form: Description, output: Output, call: Call) -> torch.Tensor:
    cells = output.coordinates // output.coordinates.new_tensor([1, *output.stride])
    return cells.to(getattr(torch, form["dtype"]))


def flatten(result: Any, leaves: list[Leaf], edited: Callable[[Any], Any] = lambda _: None) -> Any:
    """Returns the description, which holds each leaf's own `form`.

    For a dict that the model was given, `edited` returns its path, the entries that the model
    assigned, and the keys that it removed.
    """
    if (leaf := as_leaf(result)) is not None:
        leaves.append(leaf)
        return leaf.form
    if isinstance(result, RowCount | Shape | torch.Size):
        result = result.frozen() if isinstance(result, RowCount) else tuple(result)
    if isinstance(result, tuple | list) and (
        type(result) in (tuple, list) or hasattr(result, "_fields")
    ):
        form = {
            "kind": type(result).__name__,
            "items": [flatten(x, leaves, edited) for x in result],
        }
        return form | ({"fields": [*result._fields]} if hasattr(result, "_fields") else {})
    if type(result) in (dict, OrderedDict) and all(type(key) in (str, int) for key in result):
        path, entries, removed = edited(result) or (None, result, [])
        items = [flatten(x, leaves, edited) for x in entries.values()]
        form = {"kind": type(result).__name__, "keys": [*entries], "items": items}
        return form if path is None else form | {"argument": [*path], "removes": removed}
    if result is None:
        return None
    if isinstance(result, AnyBatchSize):
        return {"kind": "batch size"}
    if type(result) in (bool, int, float, str):
        return {"kind": "constant", "value": result}
    raise TypeError(
        f"the model returns a {type(result).__name__}, but export takes tensors, sparse tensors, "
        "fields, numbers and strings, alone or in tuples, lists and dicts"
    )


def forms_in(form: Any) -> Iterator[Description]:
    """Those of the outputs, in their order."""
    if form is not None and "items" in form:
        for item in form["items"]:
            yield from forms_in(item)
    elif form is not None and form["kind"] not in ("constant", "batch size"):
        yield form


def _by_sample(form: Description, call: Call) -> Any:
    """`items` has the form of each entry, and then any output that only gives their number."""
    found = [next(call.outputs) for _ in forms_in(form)]
    samples = found[form["each_sample_of"]].coordinates[:, 0]
    if len(samples) and (least := int(samples.min())) < 0:
        raise ValueError(f"batch index {least} is negative, so it cannot index a list")
    count, parts = int(samples.max()) + 1 if len(samples) else 0, []
    count = call.samples if form.get("to_batch_size") and call.samples else count
    for features, coordinates, stride in found:
        batches = coordinates[:, 0].long()
        most = max(count, int(batches.max()) + 1) if len(batches) else count
        groups = rows_by_segment(IndexMap(segment_ids=batches, num_segments=most))
        parts.append([Output(features[rows], coordinates[rows], stride) for rows in groups])
    calls = (replace(call, outputs=iter([part[at] for part in parts])) for at in range(count))
    return _CONTAINERS[form["kind"]](rebuild(form["items"][0], one) for one in calls)


def _container(form: Description, call: Call) -> Any:
    if isinstance(form["items"], dict):  # As files before format 3 have it.
        form = {**form, "keys": [*form["items"]], "items": form["items"].values()}
    items = [rebuild(x, call) for x in form["items"]]
    if "fields" in form:
        kind: Any = form.get("class") or namedtuple(form["kind"], form["fields"])
        return kind._make(items)
    if "keys" not in form:
        return _CONTAINERS[form["kind"]](items)
    entries = _CONTAINERS[form["kind"]]()
    if "argument" in form:
        given = arguments.named(call.cloud.arguments, call.cloud.layout["names"])
        entries = arguments.at(given, form["argument"])
        for key in form["removes"]:
            del entries[key]
    entries.update(zip(form["keys"], items, strict=True))
    return entries


def rebuild(form: Any, call: Call) -> Any:
    if form is None:
        return None
    if "items" in form:
        return _by_sample(form, call) if "each_sample_of" in form else _container(form, call)
    if form["kind"] in ("constant", "batch size"):
        return form.get("value", call.samples)
    output = next(call.outputs)
    if form["kind"] in _TENSORS:
        return _TENSORS[form["kind"]](form, output, call)
    if form["on_input"]:
        return form_named(form["kind"]).with_features(call.given, output.features)
    return form_named(form["kind"]).rebuild(form, output, call)
