"""The dtype that each node runs in, which follows the casts of its model."""

import functools
from collections.abc import Iterable

import torch

from voxact._graph.model_file import DTYPES
from voxact._graph.refusals import refusal
from voxact._tape import Node, Unrecordable

# Rounding before one of these is as good as rounding after it.
_MOVES = {"input", "cat", "columns", "gather", "scatter", "pool", "dense", "from_dense"}
_SELECTIONS = _MOVES | {"relu", "abs", "fill"}


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


DTYPE_NAMED = {name_of(dtype): dtype for dtype in DTYPES}


def _holds(wide: torch.dtype, dtype: torch.dtype) -> bool:
    return torch.promote_types(wide, dtype) == wide


def _widest(dtypes: Iterable[torch.dtype]) -> torch.dtype:
    return functools.reduce(torch.promote_types, dtypes)


def graph_dtype(nodes: list[Node]) -> torch.dtype:
    """That of most weights, or else of the input."""
    floats = (node.dtypes[0] for node in nodes if node.channels)
    sizes = {next((x for x in floats if x.is_floating_point), torch.float32): 0}
    for node in nodes:
        if (weight := node.attributes.get("weight")) is not None:
            sizes[weight.dtype] = sizes.get(weight.dtype, 0) + weight.numel()
    return max(sizes, key=sizes.__getitem__)


def node_dtypes(nodes: list[Node], ends: list[Node]) -> dict[Node, torch.dtype]:
    """For each node of features. Integers run in float64, which holds them, and truth values in
    the dtype of what they compare. A node's attribute "dtype" overrides all this."""
    dtypes: dict[Node, torch.dtype] = {}
    readers: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for x in node.inputs:
            readers[x].append(node)
        if "dtype" in node.attributes:
            dtypes[node] = DTYPE_NAMED[node.attributes["dtype"]]
        elif node.channels and node.dtypes[0] == torch.bool:
            dtypes[node] = _widest(
                [dtypes[x] for x in node.inputs if x.channels] or [torch.float32]
            )
        elif node.channels:
            dtypes[node] = node.dtypes[0] if node.dtypes[0].is_floating_point else torch.float64
    # What is only moved, and then rounded, is rounded first.
    for node in reversed(nodes):
        users = [x for x in readers[node] if x.op != "fill"] or readers[node]
        free = node.op in _SELECTIONS and "dtype" not in node.attributes and node not in ends
        if free and users and all(x.channels for x in users):
            needed = _widest(dtypes[x] for x in users)
            dtypes[node] = needed if _holds(dtypes[node], needed) else dtypes[node]
    return dtypes


def own_dtypes(nodes: list[Node], ends: list[Node]) -> dict[Node, str]:
    """Those that a file states. Integers, coordinates and sums over rows keep theirs in whatever
    dtype the model is loaded."""
    usual, kept = graph_dtype(nodes), _of_places_and_sums(nodes)
    return {
        node: name_of(dtype)
        for node, dtype in node_dtypes(nodes, ends).items()
        if dtype != usual
        or node in kept
        or (dtype == torch.float64 and _is_integer(node.dtypes[0]))
    }


def _of_places_and_sums(nodes: list[Node]) -> set[Node]:
    """As far as the nearest layer: what comes from coordinates, and what becomes some."""
    plain = [node for node in nodes if node.channels and node.op not in ("conv", "linear")]
    after = {node for node in plain if node.op == "coordinates"}
    for node in plain:
        after |= set() if after.isdisjoint(node.inputs) else {node}
    before = {node.inputs[0] for node in nodes if node.op == "points_at"}
    for node in reversed(plain):
        before.update(node.inputs if node in before else ())
    sums = {x for node in plain if node.op == "reduce" for x in (node, node.inputs[0])}
    summaries = {node for node in plain if node.rows.op in ("whole", "batches")}
    return (after | before | sums | summaries).intersection(plain)


def _is_integer(dtype: torch.dtype) -> bool:
    return not dtype.is_floating_point and dtype != torch.bool


def stated_dtypes(nodes: list[Node], returned: Iterable[torch.dtype]) -> set[torch.dtype]:
    """Those of the input, of the results and of all that the model computes."""
    computed = (x for x in nodes if x.channels and (x.op == "input" or x.op not in _SELECTIONS))
    found = {*(node.dtypes[0] for node in computed), *returned}
    return {dtype for dtype in found if dtype.is_floating_point} or {torch.float64}


def require_no_rounding(nodes: list[Node], returned: Iterable[torch.dtype]) -> None:
    """A cast to fewer digits than anything else in the model has is made for its rounding."""
    coarsest = max(torch.finfo(dtype).eps for dtype in stated_dtypes(nodes, returned))
    cause = (
        "its features are rounded to {} on their way, which the runtime would leave out; remove "
        "that cast, or convert the whole model"
    )
    errors = [
        Unrecordable(cause.format(dtype), node.where)
        for node in nodes
        for dtype in node.dtypes[1:]
        if dtype != node.dtypes[0] and dtype.is_floating_point and torch.finfo(dtype).eps > coarsest
        if node.dtypes[0].is_floating_point
    ]
    if errors:
        raise refusal("export", errors)


def computes_on_input(nodes: list[Node]) -> bool:
    """Whether the input meets arithmetic before a layer, where a wider input would keep more."""
    raw: set[Node] = set()
    given = next((node.dtypes[0] for node in nodes if node.op == "input"), torch.float64)
    for node in nodes:
        if node.op == "input" or not raw.isdisjoint(node.inputs):
            if node.op in _SELECTIONS:
                raw.add(node)
            elif node.op not in ("conv", "linear"):
                decides = not node.channels or node.dtypes[0] == torch.bool
                if decides or _holds(node.dtypes[0], given):
                    return True
    return False


def require_held(given: torch.dtype, running: torch.dtype) -> None:
    """For the features of a model that computes on its input."""
    if given.is_floating_point and not _holds(running, given):
        raise ValueError(
            f"the model would compute on these features in {given}, but it was exported to run in "
            f"{running}; export it with an example in {given}, or cast the features"
        )
