"""A model's result, as the runtime's outputs and a description that rebuilds it from them."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch

from voxact._graph.forms import Call, Description, Leaf, Output, as_leaf, form_named

_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (tuple, list, dict, OrderedDict)}
Rebuilder = Callable[[Description, Output, Call], torch.Tensor]
_TENSORS: dict[str, Rebuilder] = {}


def rebuilds(kind: str) -> Callable[[Rebuilder], Rebuilder]:
    """Declares how a kind of plain tensor, as `Content.end` names it, is made from its output."""
    return lambda rebuilder: _TENSORS.setdefault(kind, rebuilder)


@rebuilds("Tensor")
def _features(form: Description, output: Output, call: Call) -> torch.Tensor:
    return output.features if form["axes"] == 2 else output.features[:, 0]


@rebuilds("cells")
def _cells(form: Description, output: Output, call: Call) -> torch.Tensor:
    cells = output.coordinates // output.coordinates.new_tensor([1, *output.stride])
    return cells.to(getattr(torch, form["dtype"]))


def flatten(result: Any, leaves: list[Leaf]) -> Any:
    """Returns the description, which holds each leaf's own `form`."""
    if (leaf := as_leaf(result)) is not None:
        leaves.append(leaf)
        return leaf.form
    if type(result) in (tuple, list):
        return {"kind": type(result).__name__, "items": [flatten(x, leaves) for x in result]}
    if type(result) in (dict, OrderedDict) and all(isinstance(key, str) for key in result):
        items = {key: flatten(x, leaves) for key, x in result.items()}
        return {"kind": type(result).__name__, "items": items}
    if result is None:
        return None
    raise TypeError(
        f"the model returns a {type(result).__name__}, but export takes tensors, sparse tensors "
        "and fields, alone or in tuples, lists and dicts"
    )


def rebuild(form: Any, call: Call) -> Any:
    if form is None:
        return None
    if isinstance(items := form.get("items"), dict):
        return _CONTAINERS[form["kind"]]((key, rebuild(x, call)) for key, x in items.items())
    if items is not None:
        return _CONTAINERS[form["kind"]](rebuild(x, call) for x in items)
    output = next(call.outputs)
    if form["kind"] in _TENSORS:
        return _TENSORS[form["kind"]](form, output, call)
    if form["on_input"]:
        return form_named(form["kind"]).with_features(call.given, output.features)
    return form_named(form["kind"]).rebuild(form, output, call)
