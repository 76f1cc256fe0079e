"""The one dtype that a graph runs in, although its model may cast between several."""

from collections.abc import Iterable

import torch

from voxact._graph.model_file import DTYPES
from voxact._tape import Node

# Rounding before one of these is as good as rounding after it.
_SELECTIONS = {"input", "cat", "columns", "gather", "scatter", "pool", "relu", "abs", "fill"}
# The runtime computes these widely and rounds once, and their results are small.
_BOUNDED = {"softmax", "log_softmax", "layer_norm", "instance_norm", "sigmoid", "tanh"}


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


DTYPE_NAMED = {name_of(dtype): dtype for dtype in DTYPES}


def _holds(wide: torch.dtype, dtype: torch.dtype) -> bool:
    return wide == dtype or torch.promote_types(wide, dtype) == wide


def _weight_sizes(nodes: list[Node]) -> dict[torch.dtype, int]:
    """The input's dtype is among them, with no weights if need be."""
    sizes = {node.dtypes[0]: 0 for node in nodes if node.op == "input"}
    for node in nodes:
        if (weight := node.attributes.get("weight")) is not None:
            sizes[weight.dtype] = sizes.get(weight.dtype, 0) + weight.numel()
    return sizes


def stated_dtypes(nodes: list[Node], returned: Iterable[torch.dtype]) -> set[torch.dtype]:
    """Those of the input, the weights and the results."""
    return {*_weight_sizes(nodes), *(x for x in returned if x.is_floating_point)}


def running_dtype(nodes: list[Node], ends: list[Node]) -> torch.dtype:
    """That of most weights; or a wider one, if the model needs its digits or its range."""
    sizes = _weight_sizes(nodes)
    usual = needed = max(sizes, key=sizes.__getitem__)
    finer: set[Node] = set()  # Those with digits that `usual` lacks.
    for node in nodes:
        if (
            not node.channels
            or not node.dtypes[0].is_floating_point
            or _holds(usual, node.dtypes[0])
        ):
            continue
        inherits = node.op == "input" or not finer.isdisjoint(node.inputs)
        if node.op in _SELECTIONS:
            finer |= {node} if inherits else set()
            matters = inherits and node in ends
        else:
            matters = inherits or node.op not in _BOUNDED
        if matters:
            needed = torch.promote_types(needed, node.dtypes[0])
    return needed


def require_no_rounding(nodes: list[Node], returned: Iterable[torch.dtype]) -> None:
    """A cast to fewer digits than anything else in the model has is made for its rounding."""
    coarsest = max(torch.finfo(dtype).eps for dtype in stated_dtypes(nodes, returned))
    for node in (
        x
        for x in nodes
        if x.channels and (x.op not in _SELECTIONS or len(set(x.dtypes)) > 1) and x.op != "fill"
    ):
        for dtype in node.dtypes:
            if dtype.is_floating_point and torch.finfo(dtype).eps > coarsest:
                raise ValueError(
                    f"export cannot record {node.where}: its features are rounded to {dtype} on "
                    "their way, which the runtime would leave out; remove that cast, or convert "
                    "the whole model"
                )


def computes_on_input(nodes: list[Node]) -> bool:
    """Whether the input meets arithmetic before a layer, where a wider input would keep more."""
    raw: set[Node] = set()
    given = next((node.dtypes[0] for node in nodes if node.op == "input"), torch.float64)
    for node in nodes:
        if node.op == "input" or not raw.isdisjoint(node.inputs):
            if node.op in _SELECTIONS:
                raw.add(node)
            elif node.op not in ("conv", "linear") and _holds(node.dtypes[0], given):
                return True
    return False


def require_held(given: torch.dtype, running: torch.dtype) -> None:
    """For the features of a model that computes on its input."""
    if given.is_floating_point and not _holds(running, given):
        raise ValueError(
            f"the model would compute on these features in {given}, but it was exported to run in "
            f"{running}; export it with an example in {given}, or cast the features"
        )
