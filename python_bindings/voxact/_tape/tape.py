"""The nodes that a run has made, and what each tensor's memory holds.

Tensors are known by their storage, column by column. So a view needs no rule, and a write through
one is seen through all the others.
"""

import itertools
import json
import math
from collections.abc import Sequence
from types import CodeType
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from voxact._tape.coordinates import Coordinates
from voxact._tape.counts import Offer, Sample
from voxact._tape.places import Place, place_in
from voxact._tape.rows import BY_ORDER, chosen_from
from voxact._tape.rules import ENGINE, RULES, rules_for
from voxact._tape.table import Cell, Table
from voxact._tape.values import (
    REFUSED,
    Arguments,
    Content,
    Match,
    Node,
    Unrecordable,
    same_attributes,
)

Known = TypeVar("Known")
MEASURES_THE_BATCH = "its batch norm measures the batch, and has no running moments"
ONE_SAMPLE = "it gives the engine one sample's rows; give it the whole batch"


def _recorded(value: Known | Unrecordable) -> Known:
    if isinstance(value, Unrecordable):
        raise value
    return value


def _known(value: Known | Unrecordable | None) -> Known:
    if value is None:
        raise Unrecordable("it uses coordinates or a map that do not come from the input")
    return _recorded(value)


def memory_of(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]


def _has_memory(value: object) -> bool:
    return isinstance(value, Tensor) and not value.is_sparse


class Tape:
    verb = "export"  # What refusals call the recording.

    def __init__(self, reduction: str) -> None:
        self.module = ""  # The one that is running.
        self.caller: CodeType | None = None  # Of the function through which modules are called.
        self.called = ""  # The function of torch's that is running, as the model names it.
        self.sample: Sample | None = None  # The one that the running operator works on.
        self.offers: list[Offer] = []
        self.reduction = reduction  # For the points of a model that allows one in a voxel.
        self.needs_distinct_points = False
        self.truncates = False  # Whether the model casts its real coordinates to integers.
        self.rounds_to_tf32 = False  # Whether one of torch's own layers may have.
        self.fixed_samples: int | None = None  # Set if the model states its own batch size.
        # Where the input's coordinates have their batch index, once something has used them.
        self.batch_column: str | None = None
        self.dimension = 0
        # By handle: a Match, a kernel map's (source, onto, kernel), or a CoordinateMap's identity.
        self.maps: dict[int, Any] = {}
        self.sites: dict[int, Node | Unrecordable] = {}  # By that identity.
        self.points = Node("points")
        self.nodes = [self.points]
        self._contents: dict[StorageWeakRef, Content] = {}
        self._marks: dict[StorageWeakRef, Sample] = {}
        self._rows: dict[object, Node] = {}
        self._for_samples: dict[object, list[Node]] = {}
        self._blanks: dict[tuple[Node, int], Node] = {}
        self._held: set[Node] = set()
        self._written = 0  # How many nodes there were at the last write.

    @property
    def where(self) -> Place:
        return place_in(self.module, self.caller)

    def watch(self, operator: Any, a: Arguments) -> None:
        """Sees every operator once it has run, be it a view or one of constants alone."""

    def apply(self, library: str, a: Arguments, contents: list[Content]) -> Any:
        """What the operator's rule gives. `contents` is what its tensors hold."""
        for rule in rules_for(library, a["op"], contents):
            if (value := rule(self, a)) is not NotImplemented:
                return value
        if library == ENGINE:
            raise Unrecordable(str(RULES[ENGINE].get(a["op"], f"it uses the engine's {a['op']}")))
        raise Unrecordable(f"torch's {self.called or a['op']} is an unknown operation")

    def add(self, op: str, *inputs: Node, on: Node, channels: int, **attributes: Any) -> Node:
        """Features on the rows `on`. Every node of features is made here."""
        node = Node(op, inputs, attributes, self.where, channels, on)
        if self.sample is not None:
            alike = self._for_samples.setdefault((op, inputs, on, channels), [])
            if twin := next((x for x in alike if same_attributes(x, node)), None):
                return twin
            alike.append(node)
        self.nodes.append(node)
        return node

    def rows(self, op: str, *inputs: Node, **attributes: Any) -> Node:
        """Rows that are made in the same way are the same node."""
        key = op, inputs, json.dumps(attributes)
        if key not in self._rows:
            source = inputs[0].inputs[0] if op == "all_rows" else next(iter(inputs), self.points)
            on = source.rows if op in ("rescale", "all_rows", "points_at") else None
            self._rows[key] = Node(op, inputs, attributes, self.where, on=on)
            self.nodes.append(self._rows[key])
        return self._rows[key]

    def features(self, op: str, *inputs: Node, channels: int = 0, **attributes: Any) -> Node:
        """The inputs are features; or features, their rows, and the rows that they go to."""
        moves = len(inputs) == 3 and not inputs[2].channels
        if len({x.rows for x in inputs[: 2 if moves else None]}) > 1:
            raise Unrecordable(BY_ORDER)
        rows = inputs[2 if moves else 0].rows if inputs else self.points
        channels = channels or max(x.channels for x in inputs)
        return self.add(op, *inputs, on=rows, channels=channels, **attributes)

    def function(self, name: str, x: Node, *parameters: Any) -> Node:
        numbers = [float(self.constant(value)) for value in parameters]
        if not all(map(math.isfinite, numbers)):
            raise Unrecordable(f"it gives {name} {numbers}")
        return self.features(name, x, parameters=numbers) if numbers else self.features(name, x)

    def affine(self, x: Node, scale: Any = None, bias: Any = None) -> Node:
        if scale is None and bias is None:
            return x
        scales = self.per_channel(1 if scale is None else scale, x)
        biases = self.per_channel(0 if bias is None else bias, x)
        return self.features("affine", x, scale=scales, bias=biases)

    def standardised(self, x: Node, mean: Any, variance: Any, epsilon: float) -> Node:
        if mean is None:
            return x
        scale = (self.per_channel(variance, x) + epsilon).rsqrt()
        return self.affine(x, scale, -self.per_channel(mean, x) * scale)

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
        """`momentum` and `batches` are for a tape that can record a norm which `measures`."""
        if measures:
            raise Unrecordable(MEASURES_THE_BATCH)
        return self.affine(self.standardised(x, mean, variance, epsilon), scale, bias)

    def any_on(self, rows: Node) -> Node:
        """Some features on these rows: the latest that a floating tensor has held, which the model
        most likely needs anyway, and that owe nothing to a refused operation."""
        refused: set[Node] = set()
        for node in self.nodes:
            if node.op == REFUSED or not refused.isdisjoint(node.inputs):
                refused.add(node)
        found = [x for x in self.nodes if x.channels and x.rows is rows.rows]
        if not found:
            raise Unrecordable("it makes a constant for rows that have no features yet")
        return max(reversed(found), key=lambda x: (x not in refused, x in self._held))

    def filled(self, rows: Node, channels: int, value: Any) -> Node:
        """The same constant in every row: one number, or one for each channel."""
        key = rows.rows, channels
        if key not in self._blanks:
            x = self.any_on(rows)
            cells = [(x, at % x.channels) for at in range(channels)]
            self._blanks[key] = self.joined(cells, x.dtypes[0] if x.dtypes else None)
        if isinstance(value, Tensor) or not math.isfinite(value):
            return self.affine(self.function("fill", self._blanks[key], 0), bias=value)
        return self.function("fill", self._blanks[key], value)

    def move(self, features: Tensor, match: Match, reduction: str) -> Node:
        sides = (match.rows, match.sites) if match.inward else (match.sites, match.rows)
        op, x = "scatter" if match.inward else "gather", self.read(features)
        if match.by == "choice":
            return self.features("take", x, *sides)
        return self.features(op, x, *sides, match=match.by, reduction=match.only or reduction)

    def map_at(self, handle: int) -> Any:
        return _known(self.maps.get(handle))

    def name_sites(self, handle: int, description: list[int], sites: Node | Unrecordable) -> None:
        self.maps[handle] = description[0]
        self.sites.setdefault(description[0], sites)

    def sites_of(self, identity: int) -> Node:
        return _known(self.sites.get(identity))

    def sites_at(self, handle: int) -> Node:
        return self.sites_of(self.map_at(handle))

    def rows_of(self, coordinates: Tensor, exact: bool = False) -> Node:
        if self.sample_of(coordinates) is not None:
            raise Unrecordable(ONE_SAMPLE)
        if isinstance(self.content(coordinates), Table):
            return self.rows("points_at", self.read(coordinates))
        given: Coordinates = self.whole(coordinates, Coordinates)
        if exact and given.floored:
            raise Unrecordable("it interpolates at coordinates that it has rounded")
        if chosen_from(given.rows) is self.points:
            self.use_points("first", given.shape[1] - 1)
        return given.rows

    def use_points(self, batch_column: str, dimension: int) -> None:
        if self.batch_column not in (None, batch_column):
            raise Unrecordable("it reads the input's coordinates in two ways")
        self.batch_column, self.dimension = batch_column, dimension

    def count_of(self, value: object) -> Any:
        """The expression of row counts that an operator's number came from; else None."""
        offer = next((x for x in reversed(self.offers) if x.value == value), None)
        if offer is None:
            return None
        offer.claimed = True
        return offer.expression

    def settle_points(self, nodes: list[Node]) -> None:
        """Coordinates that serve as features, or come from them, have their batch index first."""
        for node in nodes:
            if node.op == "coordinates" and chosen_from(node.inputs[0]) is self.points:
                self.use_points("first", node.channels - 1)
        for node in (x for x in nodes if x.op == "points_at"):
            if self.batch_column is None:
                self.use_points("none", node.inputs[0].channels - 1)
            if node.inputs[0].channels != 1 + self.dimension:
                cause = f"it computes coordinates of other axes than the input's {self.dimension}"
                raise Unrecordable(cause, node.where)

    def content(self, value: Any) -> Content | None:
        """None for what does not depend on the input."""
        return self._contents.get(memory_of(value)) if _has_memory(value) else None

    def hold(self, tensor: Tensor, content: Content) -> None:
        if not tensor.is_sparse:
            self._contents[memory_of(tensor)] = content

    def forget(self, tensor: Tensor) -> None:
        self._contents.pop(memory_of(tensor), None)

    def mark(self, tensor: Tensor, sample: Sample | None) -> None:
        """Says that the tensor is only one sample's part of its content; with None, all of it."""
        if sample is None:
            self._marks.pop(memory_of(tensor), None)
        elif not tensor.is_sparse:
            self._marks[memory_of(tensor)] = sample

    def sample_of(self, value: Any) -> Sample | None:
        return self._marks.get(memory_of(value)) if self._marks and _has_memory(value) else None

    def whole(self, tensor: Tensor, kind: type[Content]) -> Any:
        content = _recorded(self.content(tensor))
        if not isinstance(content, kind) or getattr(content, "shape", None) != tuple(tensor.shape):
            raise Unrecordable("it uses coordinates or indices that are not the input's own")
        return content

    def axis(self, tensor: Tensor) -> int:
        """That of the rows, in a view that can be read."""
        table = self.content(tensor)
        return (table.find_axis(tensor) or 0) if isinstance(table, Table) else 0

    def read(self, tensor: Tensor) -> Node:
        """A view that is [rows] or [rows, channels]."""
        node = self.flat(tensor)
        if isinstance(self.content(tensor), Table) and (tensor.dim() > 2 or self.axis(tensor)):
            raise Unrecordable(f"it rearranges the rows, to the shape {list(tensor.shape)}")
        return node

    def flat(self, tensor: Tensor) -> Node:
        """A view with the rows on any one axis. The other axes, flattened, are the channels."""
        table = self.content(tensor)
        if table is None:
            raise Unrecordable("it uses values that do not come from the input as features")
        if not isinstance(table, Table):
            return table.read(self, tensor)
        node = self.joined(self.cells(tensor), tensor.dtype)
        if node.op == "cat" and table.places(tensor) == [*range(len(table.columns))]:
            # The next reader need not join them again.
            table.columns[:] = [(node, at) for at in range(node.channels)]
        return node

    def seen_through(self, tensor: Tensor, node: Node) -> Node:
        """For features that a content has read from the tensor by itself, and not with `flat`."""
        return node

    def cells(self, tensor: Tensor) -> list[Cell]:
        """The channels of `flat`, each as it was made."""
        table = self.content(tensor)
        if not isinstance(table, Table):
            node = self.flat(tensor)
            return [(node, at) for at in range(node.channels)]
        cells = [table.columns[at] for at in table.places(tensor)]
        written = [cell for cell in cells if cell is not None]
        if len(written) < len(cells):
            raise Unrecordable("it reads columns that were not written from the input")
        return written

    def joined(self, cells: Sequence[Cell], dtype: torch.dtype | None) -> Node:
        """The features that have these channels. They lie in a tensor of `dtype`."""
        runs = itertools.groupby(enumerate(cells), lambda x: (x[1][0], x[1][1] - x[0]))
        spans = [(x, shift + (run := [*places])[0][0], len(run)) for (x, shift), places in runs]
        made = {span: self._columns(*span) for span in dict.fromkeys(spans)}
        parts = [made[span] for span in spans]
        node = parts[0] if len(parts) == 1 else self.features("cat", *parts, channels=len(cells))
        for part in (*parts, node) if dtype is not None else ():
            part.dtypes = part.dtypes or [dtype]  # type: ignore[list-item]
        return node

    def _columns(self, node: Node, first: int, count: int) -> Node:
        if count == node.channels:
            return node
        return self.features("columns", node, channels=count, first=first, count=count)

    def write(self, tensor: Tensor, node: Node, like: Tensor | None = None) -> None:
        """Where several axes could be the rows, they lie as in `like`, or else come first."""
        table = self.content(tensor)
        if table is not None and table.write(self, tensor, node):
            return self.settle(node, tensor.dtype)
        if not tensor.numel():
            raise Unrecordable("a result has no rows; export with a larger example")
        fills = tensor.nbytes == tensor.untyped_storage().nbytes()
        if not isinstance(table, Table) or (fills and table.rows is not node.rows):
            axis = 0 if like is None else self.axis(like) + max(0, tensor.dim() - like.dim())
            table = self.blank(tensor, node.rows, tensor.numel() // node.channels, axis)
        places = table.places(tensor)
        if table.rows is not node.rows or len(places) != node.channels:
            raise Unrecordable("it writes features into a tensor of other rows or channels")
        for channel, at in enumerate(places):
            table.columns[at] = node, channel
        self.hold(tensor, table)
        return self.settle(node, tensor.dtype)

    def blank(self, tensor: Tensor, rows: Node, count: int, axis: int = 0) -> Table:
        """A table for the tensor's memory, with no column written. Its rows are on `axis` if that
        has their number, and else on the first axis that has."""
        axes = [dim for dim, size in enumerate(tensor.shape) if size == count]
        if not axes or not count:
            raise Unrecordable(f"it rearranges the rows, to the shape {list(tensor.shape)}")
        width = tensor.untyped_storage().nbytes() // tensor.itemsize // count
        spacing = tensor.stride(axis if axis in axes else axes[0]) if count > 1 else width
        return Table(rows, count, [None] * width, spacing)

    def settle(self, node: Node, dtype: torch.dtype) -> None:
        """Notes the dtype of a tensor that now holds the node."""
        node.dtypes.append(dtype)
        if dtype.is_floating_point:
            self._held.add(node)
        # The nodes that one operation made on its way to this one.
        for made in self.nodes[self._written :]:
            made.dtypes = made.dtypes or [dtype]
        self._written = len(self.nodes)

    def constant(self, value: Any) -> Any:
        """A copy on the CPU, of a tensor that must not depend on the input."""
        if _recorded(self.content(value)) is not None:
            raise Unrecordable("it takes its weights from the input")
        return value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else value

    def listed(self, value: Tensor) -> Any:
        """The values of a constant that decides which nodes there are."""
        return self.constant(value).tolist()

    def per_channel(self, value: Any, x: Node) -> Tensor:
        """A constant, as a float64 for each channel of `x`."""
        values = torch.as_tensor(self.constant(value), dtype=torch.float64, device="cpu")
        if values.numel() != 1 and values.shape not in ((x.channels,), (1, x.channels)):
            raise Unrecordable(f"a constant of the shape {[*values.shape]} is not one per channel")
        return values.flatten().expand(x.channels)
