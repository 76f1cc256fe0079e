"""What a dialect does so that the sparse tensors around a replay are as eager code leaves them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from voxact._field import PointField
from voxact._graph.forms import Call, Description, Output, as_leaf
from voxact._graph.live.numbers import Readings
from voxact._graph.live.tape import LiveTape
from voxact._graph.model_file import needed_for
from voxact._maps import CoordinateMap, KernelShape, Points
from voxact._ops.voxelize import Voxels, all_rows, insert_coordinates, voxels_of
from voxact._tape import Node
from voxact._tensor import SparseTensor, on_rows

Made = TypeVar("Made")


class Unreplayable(Exception):
    """The reason why a call runs eagerly."""


class Rows:
    """How to make, in any call, the rows of one node. It holds no tensor."""

    def __init__(self, node: Node, source: "Rows | None", output: int | None) -> None:
        self.op, self.attributes, self.source = node.op, node.attributes, source
        self.output = output  # Of the graph, if they come from there.
        self.bounds: Callable[[Step], list[int]] | None = None  # If they change in each call.

    @cached_property
    def kernel(self) -> KernelShape:
        return KernelShape(**self.attributes["kernel"])


@dataclass
class Scene:
    """A finished recording, as an edge sees it."""

    tape: LiveTape
    given: Any  # The sparse tensor or field that the model was given, if any.
    ends: list[Node]  # An edge's needs add to them.
    layers: dict[Node, Any]  # The module that made each node.
    calling: Description
    history: dict[object, Any]  # What edges have noted in the model's earlier recordings.
    entries: list[Description] = field(default_factory=list)  # The nodes that `calling` numbers.
    counted: list[Node] = field(default_factory=list)  # An edge may ask for their `Step.counts`.
    variables: list[tuple[Tensor, Callable[["Step"], list[int]]]] = field(default_factory=list)
    _rows: dict[Node, Rows] = field(default_factory=dict)

    def needed(self) -> list[Node]:
        return needed_for(self.ends, self.tape.nodes)

    def variable(self, size: int, values: Callable[["Step"], list[int]]) -> Tensor:
        """A vector for a node's attribute, which is filled before each replay."""
        tensor = torch.zeros(size, dtype=torch.float64, device=self.tape.device)
        self.variables.append((tensor, values))
        return tensor

    def bound(self, node: Node, bounds: Callable[["Step"], list[int]]) -> None:
        """Gives the kernel of an `after` node other bounds in each call."""
        if node in self._rows:
            self._rows[node].bounds = bounds

    def node_of(self, rows: CoordinateMap | Points) -> Node:
        if isinstance(rows, Points):
            return self.tape.rows_of(rows.coordinates)
        return self.tape.sites_of(rows._identity)

    def rows(self, rows: CoordinateMap | Points | Node) -> Rows:
        node = rows if isinstance(rows, Node) else self.node_of(rows)
        if node not in self._rows:
            own = getattr(as_leaf(self.given), "rows", None)
            is_given = isinstance(own, CoordinateMap) and self.node_of(own) is node
            if is_given or node.op in ("points", "samples"):
                made = Rows(Node("given") if is_given else node, None, None)
            elif node.op in ("after", "rescale", "all_rows") or (
                node.op == "voxelize" and node.inputs[0].op == "points"
            ):
                made = Rows(node, self.rows(node.inputs[0]), None)
            else:
                if not any(end.rows is node.rows for end in self.ends):
                    self.ends.append(self.tape.any_on(node))
                made = Rows(node, None, [end.rows for end in self.ends].index(node.rows))
            self._rows[node] = made
        return self._rows[node]


@dataclass
class Step(Call):
    """One call of an accelerated model."""

    readings: Readings = ()
    found: list[Output] = field(default_factory=list)  # All of the graph's outputs.
    counts: list[list[int]] = field(default_factory=list)  # Rows, and a convolution's pairs.
    views: list[Tensor] = field(default_factory=list)  # The results that are views of others.

    def once(self, key: object, make: Callable[[], Made]) -> Made:
        if key not in self.shared:
            self.shared[key] = make()
        made: Made = self.shared[key]
        return made

    def given_points(self) -> Points:
        own = getattr(as_leaf(self.given), "rows", None)
        return own if isinstance(own, Points) else self.once(Points, lambda: Points(self.points))

    def voxels(self, rows: Rows) -> Voxels:
        """For rows that voxelise the points."""
        stride = rows.attributes["stride"]
        return self.once((Voxels, rows), lambda: voxels_of(self.given_points(), stride))

    def sites(self, rows: Rows) -> CoordinateMap:
        """Strided rows are derived as eager layers would, so that they have their finer levels."""
        return self.once(rows, lambda: self._derive(rows))

    def _derive(self, rows: Rows) -> CoordinateMap:
        if rows.output is not None:
            _, coordinates, stride = self.found[rows.output]
            return insert_coordinates(coordinates, stride=stride).coordinate_map
        if rows.source is None:
            own: Any = as_leaf(self.given)
            return own.rows if rows.op == "given" else self.given_points().samples()[0]
        if rows.op == "voxelize":
            return self.voxels(rows).coordinate_map
        if rows.op == "all_rows":
            return all_rows(self.voxels(rows.source))
        source = self.sites(rows.source)
        if rows.op == "after":
            own = (
                rows.kernel
                if rows.bounds is None
                else replace(rows.kernel, bounds=rows.bounds(self))
            )
            return source.after(own)
        stride, cells = rows.attributes["stride"], source.coordinates()
        cells = cells // cells.new_tensor([1, *source.stride]) * cells.new_tensor([1, *stride])
        return all_rows(insert_coordinates(cells, stride=stride))


Maker = Callable[[Output, Step], Any]


class Edge:
    """One recording's knowledge of one dialect. Defining a subclass registers it."""

    holders: ClassVar[tuple[type, ...]]

    def __init_subclass__(cls) -> None:
        _EDGES.append(cls)

    def __init__(self, tape: LiveTape, model: Any) -> None:
        """Before the run. Once it is `finish`ed, an edge keeps nothing of it but `Rows`."""

    def around(self, function: Any, args: Any) -> Any:
        """What to run in place of one of Voxact's functions."""
        return function

    def start(self) -> None:
        """The arguments have been made, and the model is about to run."""

    @staticmethod
    def undone() -> AbstractContextManager[None]:
        """Takes back what a trial run does to the dialect's own state."""
        return nullcontext()

    def maker(self, x: Any, scene: Scene) -> Maker:
        """How to make the like of this result."""
        raise NotImplementedError

    def finish(self, scene: Scene) -> bool:
        """Whether replays need this edge. It may still change the nodes' attributes."""
        return False

    def signature(self, form: Description) -> Description:
        """What of an argument's form must be as it was."""
        return form

    def admit(self, step: Step) -> None:
        """Raises Unreplayable if eager code would do something else with this input."""

    def arrive(self, step: Step) -> None:
        """After the graph has run, and before the results are made."""


_EDGES: list[type[Edge]] = []


def new_edges(tape: LiveTape, model: Any) -> list[Edge]:
    return [kind(tape, model) for kind in _EDGES]


@contextmanager
def dialects_undone() -> Iterator[None]:
    with ExitStack() as stack:
        for kind in _EDGES:
            stack.enter_context(kind.undone())
        yield


def points_of(rows: Rows, output: Output, step: Step) -> Tensor:
    """The coordinates of a field that lies on these rows."""
    return step.points if rows.op == "points" else output.coordinates


class _Native(Edge):
    holders = SparseTensor, PointField

    def maker(self, x: SparseTensor | PointField, scene: Scene) -> Maker:
        if isinstance(x, SparseTensor):
            sites = scene.rows(x.coordinate_map)
            return lambda output, step: on_rows(output.features, step.sites(sites))
        rows = scene.rows(x._points)

        def field(output: Output, step: Step) -> PointField:
            if rows.op == "points" and isinstance(step.given, PointField):
                return step.given.with_features(output.features)
            first = step.once(
                (PointField, rows),
                lambda: PointField(output.features, points_of(rows, output, step)),
            )
            return first.with_features(output.features)

        return field
