"""One run of a model, as a graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from voxact._engine.torch_private import write_count
from voxact._graph import arguments, inputs, layout, model_file, outputs, precision
from voxact._graph.forms import Cloud, Leaf, as_leaf, form_of
from voxact._graph.recorder import Recorder
from voxact._graph.sample_lists import fold
from voxact._maps import CoordinateMap, Points
from voxact._tape import Coordinates, Node, PointSamples, Tape, Unrecordable
from voxact._tape.rows import moved, typed


@dataclass
class Recording:
    cloud: Cloud
    nodes: list[Node]
    ends: list[Node]
    leaves: list[Leaf]  # One for each end. A list with an entry for each sample gives its first.
    calling: dict[str, Any]  # What `LoadedModel` needs.
    sizes: list[tuple[str, int]]
    tape: Tape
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
        return tape.any_on(rows)
    if leaf.rows is None and cells is not None:
        if not leaf.features.is_floating_point():
            leaf.form["dtype"] = precision.name_of(leaf.features.dtype)
        return cells.end(tape, leaf.features, leaf.form)
    if leaf.rows is None:
        raise Unrecordable("it returns a tensor that does not come from the input")
    end = tape.read(leaf.features)
    rows = node_of(leaf.rows)
    if rows.rows is not end.rows:
        raise Unrecordable("it puts features on other rows than their own")
    if any(x.op == "points_at" for x in model_file.needed_for([end, rows], tape.nodes)):
        # The same rows then have several coordinates, and the result must bring its own.
        end = typed(tape, moved(tape, "take", end, end.rows, rows), leaf.features.dtype)
    own = given.rows if given is not None and given.form["kind"] == leaf.form["kind"] else None
    leaf.form.update(on_input=own is not None and node_of(own) is rows, lineage=_lineage(rows))
    return end


def _enter(cloud: Cloud, recorder: Recorder) -> tuple[Any, ...]:
    """The model's arguments, which the tape knows as its input."""
    tape = recorder.tape
    coordinates, features = (
        x.detach().clone(memory_format=torch.contiguous_format)
        for x in (cloud.coordinates, cloud.features)
    )
    features.requires_grad_(cloud.features.requires_grad and torch.is_grad_enabled())
    tape.hold(coordinates, Coordinates(tape.points, tuple(coordinates.shape)))
    tape.write(features, given := tape.features("input", channels=features.shape[1]))

    def note(tensor: Tensor, role: str, channels: slice) -> None:
        tape.forget(tensor)
        if role == "features":
            cells = [(given, at) for at in range(given.channels)]
            tape.write(tensor, tape.joined(cells[channels], tensor.dtype))
        else:
            kind = Coordinates if role == "coordinates" else PointSamples
            tape.hold(tensor, kind(tape.points, tuple(tensor.shape)))

    copies = cloud._replace(coordinates=coordinates, features=features)
    return inputs.put_together(copies, tape.reduction, note)


def _edits(given: dict[Any, Any], paths: list[arguments.Path]) -> Callable[[Any], Any]:
    """For `outputs.flatten`, once the model has run on these arguments."""

    def state(x: Any) -> tuple[int, int | None]:
        return id(x), write_count(x) if isinstance(x, Tensor) else None

    containers = {path: arguments.at(given, path) for path in paths}
    before = {
        id(x): (path, x, {key: (value, state(value)) for key, value in x.items()})
        for path, x in containers.items()
        if isinstance(x, dict)
    }

    def edited(result: Any) -> Any:
        if id(result) not in before:
            return None
        path, _, old = before[id(result)]
        new = {k: x for k, x in result.items() if k not in old or old[k][1] != state(x)}
        return path, new, [key for key in old if key not in result]

    return edited


def _ends(recorder: Recorder, leaves: list[Leaf], given: Leaf | None) -> list[Node]:
    """Fewer than the leaves, if some are refused."""
    ends = []
    for leaf in leaves:
        try:
            ends.append(_end_of(leaf, given, recorder.tape))
        except Unrecordable as error:
            recorder.refuse(error, leaf.features)
    recorder.trace(ends)
    return ends


def record(
    model: torch.nn.Module, cloud: Cloud, tape: Tape, recorder: Recorder | None = None
) -> Recording:
    """Runs the model in the caller's modes, on copies of the cloud. `tape` is a new one."""
    recorder = recorder or Recorder(model, tape)
    leaves, roles = list[Leaf](), layout.roles_of(cloud.layout)
    with recorder.watching():
        given = _enter(cloud, recorder)
        named = arguments.named(given, cloud.layout["names"])
        held_at = next((path for path, role in roles.items() if role == ["cloud"]), None)
        holder = None if held_at is None else arguments.at(named, held_at)
        edited = _edits(named, [path[:at] for path in roles for at in range(1, len(path))])
        returns = outputs.flatten(result := recorder.run(given), leaves, edited)
        if not leaves:
            raise TypeError(f"the model returns a {type(result).__name__} with no tensor in it")
        own = None if holder is None else as_leaf(holder)
        ends = _ends(recorder, leaves, own)
        try:
            if own is not None and isinstance(own.rows, Points):
                tape.rows_of(own.rows.coordinates)
            if len(ends) == len(leaves):
                leaves, ends = fold(returns, leaves, ends, recorder)
            nodes = model_file.needed_for(ends, tape.nodes)
            tape.settle_points(nodes)
            back = next((x for x in nodes if x.op == "gather" and x.rows is tape.points), None)
            kernels = ((at, x) for at, x in enumerate(nodes) if x.op in ("conv", "pool"))
            layers = {at: recorder.modules[x.where] for at, x in kernels}
            notes = {} if (form := form_of(holder)) is None else form.notes(layers, back)
        except Unrecordable as error:
            recorder.refuse(error)
    if tape.batch_column is None:
        raise ValueError(f"{tape.verb} cannot record {tape.module}: it never uses its coordinates")

    # Integers and truth values come in a dtype that holds them, and their forms then cast them.
    held = (x.features.dtype if x.features.is_floating_point() else torch.float64 for x in leaves)
    calling = {
        "takes": cloud.form,
        "layout": cloud.layout,
        "fixed_samples": tape.fixed_samples,
        "dimension": tape.dimension,
        "batch_first": tape.batch_column == "first",
        # The model may round raw coordinates in a way that integers do not show.
        "integers": holder is None and not cloud.coordinates.is_floating_point(),
        "truncates": tape.truncates,
        "needs_points": False,  # Whether a sparse tensor is taken apart into its own points.
        "returns": returns,
        "dtypes": [precision.name_of(dtype) for dtype in held],
        "computes_on_input": precision.computes_on_input(nodes),
        **notes,
    }
    return Recording(cloud, nodes, ends, leaves, calling, recorder.sizes, tape, given, result)
