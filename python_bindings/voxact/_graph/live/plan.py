"""A recording as a graph of the engine's, and all that is done around each replay of it."""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from voxact._engine import Handle, allows_tf32, encode, ops
from voxact._graph import arguments, decisions, inputs, outputs, precision, refusals
from voxact._graph.forms import Cloud, Description, Leaf, Output, as_leaf, form_of
from voxact._graph.live.edges import Scene, Step, Unreplayable
from voxact._graph.live.results import keep_classes, repeats_among
from voxact._graph.live.signature import Signature
from voxact._graph.live.source import named_line
from voxact._graph.live.tape import LiveTape
from voxact._graph.live.trial import Refusal, Trial, leaves_behind
from voxact._graph.live.weights import Weights
from voxact._graph.model_file import needed_for
from voxact._maps import Points
from voxact._ops.voxelize import voxels_of
from voxact._tape import Node, Unrecordable


@outputs.rebuilds("made")
def _made(form: Description, output: Output, step: Any) -> Any:
    return form["maker"](output, step)


def entries_of(
    nodes: list[Node], ends: list[Node], weights: Weights | None = None
) -> list[Description]:
    """As the engine reads them. Without `weights`, a tensor's shape stands for it."""
    index, entries = {node: at for at, node in enumerate(nodes)}, []
    dtypes = precision.node_dtypes(nodes, ends)
    for node in nodes:
        entry = {"op": node.op, "inputs": [index[x] for x in node.inputs], **node.attributes}
        for name, x in node.attributes.items():
            if isinstance(x, Tensor):
                entry[name] = [*x.shape] if weights is None else str(weights.index_of(node, name))
        if node in dtypes:
            entry["dtype"] = precision.name_of(dtypes[node])
        entries.append(entry)
    return entries


def _moving_norms(tape: LiveTape, ends: list[Node]) -> list[Node]:
    """Those that no result needs. Their running moments move all the same."""
    needed, idle = set(needed_for(ends, tape.nodes)), []
    for node in reversed(tape.nodes):
        if node.attributes.get("measures") and "mean" in node.attributes and node not in needed:
            idle.append(node)
            needed.update(needed_for([node], tape.nodes))
    if errors := refusals.behind(idle):
        raise Refusal(*refusals.refusal(tape.verb, errors).args)
    return idle


def _require_unedited(trial: Trial) -> None:
    """A dict that the model fills and returns is filled by a replay too."""
    names, filled = trial.recording.cloud.layout["names"], list[arguments.Path]()
    waiting = [trial.recording.calling["returns"]]
    while waiting:
        form = waiting.pop() or {}
        waiting += form.get("items", ())
        if "argument" in form:
            filled += ((*form["argument"], key) for key in (*form["keys"], *form["removes"]))
    for (first, *rest), was_written in trial.recorder.edited.items():
        path = (names[first] if isinstance(first, int) and first < len(names) else first, *rest)
        if was_written or not any(path[: len(entry)] == entry for entry in filled):
            raise Unreplayable(f"it changes its argument {arguments.shown(path)}")


class Plan:
    def __init__(self, trial: Trial, history: dict[object, Any]) -> None:
        recording, tape = trial.recording, trial.recorder.tape
        _require_unedited(trial)
        self.calling = recording.calling | {"integers": False}
        self.device, self.assumptions = tape.device, tape.assumptions
        self._distinct = tape.needs_distinct_points and not (
            {"stride", "size"} & recording.cloud.form.keys()
        )
        scene = self._arrange_edges(trial, history)
        ends, self._variables = scene.ends, scene.variables
        self._results = [(x.features.dtype, x.features.device) for x in recording.leaves]
        self._repeats = repeats_among(recording.leaves, tape)
        keep_classes(self.calling["returns"], recording.result)
        self.signature = Signature(recording, self.edges)

        given = self.signature.tensors_in(trial.recorder.given)
        reach = [leaves_behind(leaf.features, tape.module) for leaf in recording.leaves]
        self.differentiable = [at for at, leaves in enumerate(reach) if leaves]
        self.input_outputs = {at for at, leaves in enumerate(reach) if id(tape.input) in leaves}
        self.weights = weights = Weights(tape.prelude, given, reach, self.device)
        nodes = scene.needed()
        graph = {
            "dimension": tape.dimension,
            "channels": recording.cloud.features.shape[1],
            "dtype": precision.name_of(precision.graph_dtype(nodes)),
            "nodes": entries_of(nodes, ends, weights),
            "outputs": [nodes.index(end) for end in ends],
        }
        if scene.counted:
            graph["counts"] = [nodes.index(node) for node in scene.counted]
        if self.differentiable:
            graph["gradients"] = {
                "input": bool(self.input_outputs),
                "tensors": [learner.number for learner in weights.learners],
                "outputs": self.differentiable,
            }
        self.moves_moments = any(x.attributes.get("measures") for x in nodes)
        self._description: Description = graph
        # From their places on the tape to those in the graph.
        self.deciding = {tape.nodes.index(x): nodes.index(x) for x in decisions.deciding(nodes)}
        self._graph: Handle | None = None
        self._turn = threading.Lock()  # For the tensors that are filled before each call.

        readers = tape.readers(given)
        read = [x for x in readers if isinstance(x, Tensor)]
        points = [] if tape.origin is None else [tape.origin]
        self._look = tape.prelude.program(given, [*points, *read])
        self._adopts = bool(points)
        self._readers = [None if isinstance(x, Tensor) else x for x in readers]
        self.compute = tape.prelude.program(given, weights.computed)
        roots = (root for x in (*points, *read) for root in tape.prelude.roots_of(x))
        own = {id(x) for x in (*given, recording.cloud.coordinates)}
        self.roots = [x for x in (*weights.roots, *roots) if id(x) not in own]
        weights.close()
        if any(root.grad_fn is not None for root in self.roots):
            raise Unreplayable("one of its weights was computed outside of it")

    def _arrange_edges(self, trial: Trial, history: dict[object, Any]) -> Scene:
        """Gives the sparse results their makers."""
        recording, recorder = trial.recording, trial.recorder
        tape, ends = recorder.tape, [*recording.ends]
        ends += _moving_norms(tape, ends)
        layers = {node: recorder.modules.get(node.where) for node in tape.nodes}
        given = [x for _, x in arguments.leaves(recorder.given, {}) if form_of(x)]
        scene = Scene(tape, next(iter(given), None), ends, layers, recording.calling, history)
        scene.entries = entries_of(recording.nodes, recording.ends)
        sparse = [x for _, x in arguments.leaves([recording.result], {}) if form_of(x)]
        try:
            for leaf in (leaf for leaf in recording.leaves if leaf.rows is not None):
                x = next(x for x in sparse if _is_of(leaf, x))
                edge = next((e for e in recorder.edges if type(x) in e.holders), None)
                if edge is None:
                    raise Unreplayable(f"it returns a {type(x).__name__}, which is a subclass")
                leaf.form.update(kind="made", maker=edge.maker(x, scene))
            self.edges = [edge for edge in recorder.edges if edge.finish(scene)]
        except Unrecordable as error:
            raise Unreplayable(f"of the levels that its results carry, {error.cause}") from None
        return scene

    def prepare(self, cloud: Cloud, given: Sequence[Tensor]) -> Step | str:
        """`given` are the signature's tensors. A string says why this recording does not fit."""
        if cloud.coordinates.requires_grad and torch.is_grad_enabled():
            raise Unreplayable("its coordinates require a gradient, which a replay does not give")
        with torch.no_grad():
            looked = self._look(given)
        coordinates = looked.pop(0) if self._adopts else cloud.coordinates.detach()
        points = inputs.batch_first(coordinates, self.calling).to(self.device)
        step = Step(iter(()), cloud, points)
        if self._readers:
            read = iter(looked)
            step.readings = [f(step) if f else next(read).flatten().tolist() for f in self._readers]
            if (where := self.assumptions.broken(step.readings)) is not None:
                return f"a value that it reads in {named_line(where)}"
        for edge in self.edges:
            edge.admit(step)
        if self._distinct and len(voxels_of(Points(points), 1).coordinate_map) < len(points):
            raise Unreplayable("two points share a voxel, which its recording does not allow")
        return step

    def graph(self) -> Handle:
        if (handle := self._graph) is None:
            handle, text = Handle(), json.dumps(self._description, allow_nan=False)
            ops.live_graph(encode(text), self.weights.tensors, handle.id)
            self.places = ops.live_layout(handle.id) if self.differentiable else []
            self._graph = handle
        return handle

    def free(self) -> None:
        """Gives back the engine's memory, until the next call."""
        self._graph = None

    @contextmanager
    def revealing(self) -> Iterator[None]:
        """The graph's last outputs are then the features that it decides by."""
        own = self._description
        self._description = own | {"outputs": [*own["outputs"], *self.deciding.values()]}
        self.free()
        try:
            yield
        finally:
            self._description = own
            self.free()

    def forward(self, step: Step, features: Tensor, computed: Sequence[Tensor], run: int) -> Any:
        graph, tf32 = self.graph(), features.is_cuda and allows_tf32()
        samples = inputs.samples_of(step.cloud, step.points, self.calling)
        given = graph.id, step.points, features.detach(), samples, tf32, run
        if not (computed or self._variables):
            return ops.live_forward(*given)
        with self._turn:
            self.weights.fill(computed)
            for tensor, values in self._variables:
                tensor.copy_(torch.tensor(values(step), dtype=tensor.dtype, device="cpu"))
            return ops.live_forward(*given)

    def backward(self, run: int, computed: Sequence[Tensor], *gradients: Any) -> Any:
        with self._turn:
            self.weights.fill(computed)  # A later forward pass may have put in others.
            return ops.live_backward(run, *gradients)

    def finish(self, step: Step, tensors: list[Tensor]) -> Any:
        """The model's result, from the engine's."""
        for at, (dtype, device) in enumerate(self._results):
            x = tensors[3 * at]
            if (x.dtype is not dtype and dtype.is_floating_point) or x.device != device:
                tensors[3 * at] = x.to(device, dtype if dtype.is_floating_point else x.dtype)
        for at, first in self._repeats:
            tensors[3 * at] = tensors[3 * first]
        step.found = [
            Output(tensors[at], tensors[at + 1], tensors[at + 2].tolist())
            for at in range(0, len(tensors) - 2, 3)
        ]
        step.outputs = iter(step.found)
        step.counts = tensors[-1].tolist() if len(tensors) % 3 else []
        for edge in self.edges:
            edge.arrive(step)
        return outputs.rebuild(self.calling["returns"], step)


def _is_of(leaf: Leaf, x: Any) -> bool:
    own: Any = as_leaf(x)
    return own.features is leaf.features and own.rows == leaf.rows
