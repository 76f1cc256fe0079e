"""A tape whose weights stay the model's own tensors, and which knows where gradients stop."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from voxact._engine.torch_private import in_autograd_function, saved_tensor_hooks, tree_map
from voxact._graph.decisions import Follower
from voxact._graph.forms import Cloud
from voxact._graph.live.numbers import Assumptions, Number
from voxact._graph.live.prelude import Prelude, aten, memory_of, tensors_in, written_by
from voxact._tape import (
    ENGINE,
    Arguments,
    Cell,
    Content,
    Coordinates,
    Node,
    Table,
    Tape,
    Unrecordable,
)

Reading = Tensor | Callable[[Any], list[Any]]  # Or a function of the `Step`.
_KEEP_COORDINATES = aten.clone, aten.detach, aten.alias, aten._to_copy, aten.floor
_BINARY = {"clamp_min": "maximum", "clamp_max": "minimum", "pow": "power"}
_TWO_WAYS = "it uses its coordinates both as they are given and as it has computed them"


def highest(step: Any) -> list[int]:
    """A reading of the highest value in each column of the points."""
    return step.once(highest, lambda: step.points.amax(0).tolist())  # type: ignore[no-any-return]


class _Tensors:
    """A set that goes by identity, and keeps nothing alive."""

    def __init__(self) -> None:
        self._known: dict[int, weakref.ref[Tensor]] = {}

    def update(self, tensors: list[Tensor]) -> None:
        self._known.update((id(x), weakref.ref(x)) for x in tensors)

    def __contains__(self, tensor: Tensor) -> bool:
        return id(tensor) in self._known and self._known[id(tensor)]() is tensor


class LiveTape(Tape):
    verb = "accelerate"

    def __init__(self, cloud: Cloud, counters: dict[int, Tensor], adopts: bool) -> None:
        """`counters` has each batch norm's count of batches, by the id of its running mean.
        `adopts` lets coordinates that torch has computed become the graph's points."""
        super().__init__("first")
        self.cloud = cloud
        self.device = cloud.features.device  # Where the engine runs.
        self.prelude = Prelude(self.content, lambda: self.where)
        self.prelude.lose(cloud.features)
        self.prelude.on_read = self._on_read
        self.assumptions = Assumptions()
        self.assumptions.where = lambda: self.where
        self.readings: list[Reading] = []  # What the model has read the values of.
        self.input: Tensor | None = None  # The features, as autograd knows them.
        self.origin: Tensor | None = None  # The computed coordinates that are the points.
        self.outdated: list[Node] = []  # What was made from the points before then.
        self.met_no_rows = False
        self.follower: Follower | None = None
        self._coordinates, self._counters, self._adopts = cloud.coordinates, counters, adopts
        self._read_counters: dict[int, Tensor] = {}
        self._learns = torch.is_grad_enabled()
        self._learning: set[Node] = set()
        self._operands: list[Tensor] | None = None  # Of the operator whose rule is running.
        self._private, self._detached = _Tensors(), _Tensors()
        self._cuts: dict[Node, Node] = {}
        self._written_now: list[Tensor] = []

    # Values that Python reads.

    def is_from_points(self, tensor: Tensor) -> bool:
        roots = self.prelude.roots_of(tensor) if self.prelude.follows(tensor) else ()
        return any(root is self._coordinates for root in roots)

    def numbers(self, source: Reading, values: list[int]) -> list[Number]:
        """Stand-ins for the integers that it gives in this call."""
        at = len(self.readings)
        self.readings.append(source)
        return [
            Number(value, lambda readings, index=index: readings[at][index], self.assumptions)  # type: ignore[misc]
            for index, value in enumerate(values)
        ]

    def assume(self, tensor: Tensor, values: list[Any]) -> None:
        """That the tensor has these flat values in each call."""
        at = len(self.readings)
        self.readings.append(tensor)
        self.assumptions.note(lambda readings: readings[at], values)

    def readers(self, given: list[Tensor]) -> list[Reading]:
        """The readings. The highest coordinates are found once, whoever wants them."""

        def shared(x: Reading) -> Reading:
            step = self.prelude.maker_of(x) if isinstance(x, Tensor) else None
            if step is None or step.operator is not aten.amax.default or step.leaves[1:] != [0]:
                return x
            as_given = self.origin is None and self.batch_column == "first"
            is_points = self.is_from_points(step.inputs[0]) and any(
                step.inputs[0] is y for y in given
            )
            return highest if as_given and is_points else x

        return [*map(shared, self.readings)]

    def _on_read(self, tensor: Tensor) -> None:
        if any(tensor is counter for counter in self._counters.values()):
            self._read_counters[id(tensor)] = tensor
        elif self.prelude.roots_of(tensor) and not self.is_from_points(tensor):
            self.assume(tensor, [tensor.item()])

    def assume_counters(self) -> None:
        """Those that were read, but not for a cumulative average."""
        for counter in self._read_counters.values():
            self.assume(counter, [counter.item()])

    # Coordinates that torch computes before the engine sees any.

    def adopt(self, tensor: Tensor) -> None:
        """Takes the tensor for the points, if it is the first such to be used as coordinates."""
        is_matrix = tensor.dim() == 2 and len(tensor) == len(self._coordinates)
        known = self.content(tensor)
        as_given = isinstance(known, Coordinates) and known.shape == tensor.shape
        if not (self._adopts and is_matrix and self.is_from_points(tensor)) or as_given:
            return
        origin, floored = tensor, False
        while (step := self.prelude.maker_of(origin)) is not None:
            name, source = step.operator.overloadpacket, step.inputs[0]
            rounds = source.is_floating_point() and origin.dtype not in (
                source.dtype,
                torch.float64,
            )
            if name not in _KEEP_COORDINATES or rounds or origin.itemsize < 4:
                break
            origin, floored = source, floored or name is aten.floor
        if self.origin is None and self.batch_column is None:
            self.origin = origin
            self.outdated = [node for node in self.nodes if self.points in node.inputs]
            for memory, content in self._contents.items():
                if isinstance(content, Coordinates) and content.rows is self.points:
                    self._contents[memory] = Unrecordable(_TWO_WAYS)
        if origin is self.origin:
            self.hold(tensor, Coordinates(self.points, tuple(tensor.shape), floored))

    def rows_of(self, coordinates: Tensor, exact: bool = False) -> Node:
        self.adopt(coordinates)
        return super().rows_of(coordinates, exact)

    def whole(self, tensor: Tensor, kind: type[Content]) -> Any:
        if kind is Coordinates:
            self.adopt(tensor)
        return super().whole(tensor, kind)

    # Where gradients stop.

    def watch(self, operator: Any, a: Arguments) -> None:
        results = tensors_in(a["result"])
        if in_autograd_function():
            self._private.update(results)
        given = a.get("self")
        if isinstance(given, Tensor) and operator.is_view:
            cuts = given in self._detached or (a["op"] == "detach" and given.requires_grad)
            self._detached.update(results if cuts else [])
        if operator.namespace == ENGINE and results and results[0].is_floating_point():
            self.device = results[0].device
            self.met_no_rows |= not results[0].numel()
        self._written_now = written_by(operator, (), a)

    def apply(self, library: str, a: Arguments, contents: list[Content]) -> Any:
        if self._learns and saved_tensor_hooks():
            raise Unrecordable("it checkpoints, or has other hooks for saved tensors")
        for tensor in () if in_autograd_function() or not self._learns else self._written_now:
            if tensor in self._detached or (tensor.requires_grad and not torch.is_grad_enabled()):
                raise Unrecordable("it writes to features behind autograd's back")
        outer = self._operands
        a = a if outer or not self._learning else self._told_apart(a)
        self._operands = outer or tensors_in([x for name, x in a.items() if name != "result"])
        try:
            return super().apply(library, a, contents)
        finally:
            self._operands = outer

    def _told_apart(self, a: Arguments) -> Arguments:
        """Features that meet a detached view of themselves get memory of their own for that."""
        operands = {name: x for name, x in a.items() if name != "result"}
        learning = {memory_of(x) for x in tensors_in(operands) if x.requires_grad}

        def apart(x: Any) -> Any:
            meets = isinstance(self.content(x), Table) and memory_of(x) in learning
            if not meets or not self._stops_gradients(x):
                return x
            self.write(twin := x.clone(), self.flat(x), x)
            self.mark(twin, self.sample_of(x))
            return twin

        return {**a, **tree_map(apart, operands)}

    def _stops_gradients(self, tensor: Tensor) -> bool:
        """A rule's own views do not say, so the operands that they are views of do."""
        judges = [tensor]
        if self._operands is not None and not any(x is tensor for x in self._operands):
            judges = [x for x in self._operands if memory_of(x) == memory_of(tensor)]
        verdicts = {not x.requires_grad and x not in self._private for x in judges}
        if len(verdicts) > 1:
            raise Unrecordable("it combines features with a detached view of themselves")
        return tensor.is_floating_point() and verdicts == {True}

    def _cut(self, node: Node) -> Node:
        if node in self._learning and node not in self._cuts:
            self._cuts[node] = self.features("detach", node)
            self._cuts[node].dtypes = node.dtypes[:1]
        return self._cuts.get(node, node)

    def seen_through(self, tensor: Tensor, node: Node) -> Node:
        return self._cut(node) if self._learning and self._stops_gradients(tensor) else node

    def cells(self, tensor: Tensor) -> list[Cell]:
        cells = super().cells(tensor)
        if self._learning and self._stops_gradients(tensor):
            return [(self._cut(node), channel) for node, channel in cells]
        return cells

    def flat(self, tensor: Tensor) -> Node:
        if not (self._learning and self._stops_gradients(tensor)):
            return super().flat(tensor)
        if isinstance(self.content(tensor), Table):
            return self.joined(self.cells(tensor), tensor.dtype)
        return self._cut(super().flat(tensor))

    def write(self, tensor: Tensor, node: Node, like: Tensor | None = None) -> None:
        if self.input is None:
            self.input = tensor
            self._learning.update([node] if tensor.requires_grad else [])
        # A cast is no node of its own, but features that it has rounded stay rounded.
        sizes = [x.itemsize for x in (*node.dtypes, tensor.dtype) if x.is_floating_point]
        was_cast = like is not None and like.is_floating_point() and like.dtype in node.dtypes[1:]
        if like is not None and was_cast and like.itemsize < min(sizes[0], sizes[-1]):
            self.settle(node := self.features("cast", node), like.dtype)
        super().write(tensor, node, like)
        if self.follower is not None:
            self.follower.follow(self, tensor, node)

    def _may_learn(self, value: Any) -> bool:
        roots = self.prelude.roots_of(value) if isinstance(value, Tensor) else ()
        return self._learns and any(root.requires_grad for root in roots)

    def add(self, op: str, *inputs: Node, on: Node, channels: int, **attributes: Any) -> Node:
        node = super().add(op, *inputs, on=on, channels=channels, **attributes)
        learns = not self._learning.isdisjoint(inputs) or any(
            map(self._may_learn, attributes.values())
        )
        if learns and op not in ("detach", "fill"):
            self._learning.add(node)
        return node

    # Weights.

    def constant(self, value: Any) -> Any:
        if self.content(value) is not None:
            super().constant(value)
        if isinstance(value, Tensor) and not self.prelude.follows(value):
            raise Unrecordable("it uses weights that torch's operations did not make")
        return value

    def listed(self, value: Tensor) -> Any:
        if self.prelude.roots_of(self.constant(value)):
            self.assume(value, value.flatten().tolist())
        return value.tolist()

    def per_channel(self, value: Any, x: Node) -> Tensor:
        if not isinstance(value, Tensor):
            return torch.full((x.channels,), value, dtype=torch.float64, device=self.device)
        values: Tensor = self.constant(value)
        if values.numel() != 1 and values.shape not in ((x.channels,), (1, x.channels)):
            raise Unrecordable(f"a constant of the shape {[*values.shape]} is not one per channel")
        values = values.to(torch.promote_types(values.dtype, torch.float32)).flatten()
        return values if len(values) == x.channels else values.expand(x.channels)

    def affine(self, x: Node, scale: Any = None, bias: Any = None) -> Node:
        terms: dict[str, Any] = {
            name: self.per_channel(value, x)
            for name, value, neutral in (("scale", scale, 1), ("bias", bias, 0))
            if isinstance(value, Tensor) or value not in (None, neutral)
        }
        return self.features("affine", x, **terms) if terms else x

    def function(self, name: str, x: Node, *parameters: Any) -> Node:
        """The runtime's parameters are numbers, so one that may change becomes features."""
        if not any(isinstance(p, Tensor) and self.prelude.roots_of(p) for p in parameters):
            return super().function(name, x, *parameters)
        value = parameters[0].reshape(1)
        if name == "relu":
            below = self.affine(self.function("relu", self.affine(x, -1), 0), -value)
            return self.features("add", self.function("relu", x, 0), below)
        if name == "fill":
            return self.affine(self.function("fill", x, 0), bias=value)
        if name in _BINARY:
            return self.features(_BINARY[name], x, self.filled(x.rows, x.channels, value))
        if self._may_learn(value):
            raise Unrecordable(f"it learns the number that it gives {name}")
        return super().function(name, x, *parameters)

    def batch_norm(
        self,
        x: Node,
        mean: Tensor | None,
        variance: Tensor | None,
        scale: Tensor | None,
        bias: Tensor | None,
        epsilon: float,
        momentum: float | None,
        measures: bool,
        batches: Tensor | None = None,
    ) -> Node:
        counter = self._counters.get(id(mean)) if measures else None
        raised = [entry for entry in self.prelude.counts if entry[0] is counter]
        if raised:
            self.prelude.counts[:] = (x for x in self.prelude.counts if x is not raised[-1])
            batches = counter
        if batches is not None and self._read_counters.pop(id(batches), None) is not None:
            momentum = -1
        vectors = {
            "scale": scale,
            "bias": bias,
            "mean": mean,
            "variance": variance,
            "batches": batches,
        }
        tensors = {name: self.constant(v) for name, v in vectors.items() if v is not None}
        return self.features(
            "batch_norm",
            x,
            **tensors,
            parameters=[float(epsilon), float(momentum or 0) if measures else 0.0],
            measures=measures,
        )
