"""One run of a model, as a graph."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from voxact._graph import inputs, model_file, outputs, precision
from voxact._graph.forms import Cloud, Leaf, as_leaf, form_of
from voxact._graph.recorder import Recorder
from voxact._maps import CoordinateMap, Points
from voxact._tape import Coordinates, Node, Tape, Unrecordable


@dataclass
class Recording:
    cloud: Cloud
    nodes: list[Node]
    ends: list[Node]
    leaves: list[Leaf]
    calling: dict[str, Any]  # What `Loaded` needs.
    sizes: list[tuple[str, int]]
    needs_distinct_points: bool
    arguments: tuple[Any, ...]  # What the model was given,
    result: Any  # and what it returned.


def _lineage(sites: Node) -> dict[str, Any] | None:
    """The stride that the input is voxelised at, and the kernels that lead on from there."""
    kernels: list[Any] = []
    while sites.op == "after":
        kernels.insert(0, sites.attributes["kernel"])
        sites = sites.inputs[0]
    if sites.op != "voxelize" or sites.inputs[0].op != "points":
        return None
    return {"stride": sites.attributes["stride"], "kernels": kernels}


def _end_of(leaf: Leaf, given: Leaf | None, tape: Tape) -> Node:
    """Also adds to the leaf's form where its rows come from."""

    def node_of(rows: CoordinateMap | Points) -> Node:
        if isinstance(rows, CoordinateMap):
            return tape.sites_of(rows._identity)
        return tape.rows_of(rows.coordinates)

    if isinstance(cells := tape.content(leaf.features), Coordinates) and cells.in_cells:
        # The runtime gives coordinates beside features, so any features on these rows will do.
        rows = tape.whole(leaf.features, Coordinates).rows.rows
        leaf.form.update(kind="cells", dtype=precision.name_of(leaf.features.dtype))
        return next(x for x in reversed(tape.nodes) if x.channels and x.rows is rows)
    if leaf.rows is None and cells is not None:
        return cells.end(tape, leaf.features, leaf.form)
    end = tape.read(leaf.features)
    assert leaf.rows is not None
    rows = node_of(leaf.rows)
    if rows.rows is not end.rows:
        raise Unrecordable("it puts features on other rows than their own")
    own = given.rows if given is not None and given.form["kind"] == leaf.form["kind"] else None
    leaf.form.update(on_input=own is not None and node_of(own) is rows, lineage=_lineage(rows))
    return end


def record(model: torch.nn.Module, cloud: Cloud, tape: Tape) -> Recording:
    """Runs the model in the caller's modes, on copies of the cloud. `tape` is a new one."""
    recorder, leaves, reduction = Recorder(model, tape), list[Leaf](), tape.reduction
    coordinates, features = (
        x.detach().clone(memory_format=torch.contiguous_format)
        for x in (cloud.coordinates, cloud.features)
    )
    features.requires_grad_(cloud.features.requires_grad and torch.is_grad_enabled())
    tape.hold(coordinates, Coordinates(tape.points, tuple(coordinates.shape)))
    tape.write(features, tape.features("input", channels=features.shape[1]))
    with recorder.watching():
        arguments = inputs.put_together(Cloud(cloud.form, coordinates, features), reduction)
        if cloud.states_samples:
            arguments[0].append(recorder.stand_in(0, None))
        returns = outputs.flatten(result := model(*arguments), leaves)
    given = None if isinstance(arguments[0], Tensor) else as_leaf(arguments[0])
    try:
        if given is not None and isinstance(given.rows, Points):
            tape.rows_of(coordinates)
        ends = [_end_of(leaf, given, tape) for leaf in leaves]
        if not ends or tape.batch_column is None:
            raise Unrecordable("it returns no features, or never uses its coordinates")
        nodes = model_file.needed_for(ends, tape.nodes)
        back = next((x for x in nodes if x.op == "gather" and x.rows is tape.points), None)
        kernels = ((at, x) for at, x in enumerate(nodes) if x.op in ("conv", "pool"))
        layers = {at: recorder.modules[x.where] for at, x in kernels}
        notes = {} if (form := form_of(arguments[0])) is None else form.notes(layers, back)
    except Unrecordable as error:
        recorder.refuse(error.cause, error.where)

    held = (x.features if x.features.is_floating_point() else features for x in leaves)
    calling = {
        "takes": cloud.form,
        "dimension": tape.dimension,
        "batch_first": tape.batch_column == "first",
        # The model may round raw coordinates in a way that integers do not show.
        "integers": given is None and not coordinates.is_floating_point(),
        "needs_points": False,  # Whether a sparse tensor is taken apart into its own points.
        "returns": returns,
        "dtypes": [precision.name_of(x.dtype) for x in held],
        "computes_on_input": precision.computes_on_input(nodes),
        **notes,
    }
    distinct = tape.needs_distinct_points
    return Recording(
        cloud, nodes, ends, leaves, calling, recorder.sizes, distinct, arguments, result
    )
