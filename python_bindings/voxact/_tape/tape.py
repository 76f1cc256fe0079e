"""The nodes that a run has made, and what each tensor's memory holds.

Tensors are known by their storage, column by column. So a view needs no rule, and a write through
one is seen through all the others.
"""

import itertools
import json
import math
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from voxact._tape.rules import ENGINE, RULES, rules_for
from voxact._tape.values import Arguments, Content, Coordinates, Match, Node, Table, Unrecordable

Known = TypeVar("Known")


def _recorded(value: Known | Unrecordable) -> Known:
    if isinstance(value, Unrecordable):
        raise value
    return value


def _known(value: Known | Unrecordable | None) -> Known:
    if value is None:
        raise Unrecordable("it uses coordinates or a map that do not come from the input")
    return _recorded(value)


def _key(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]


def _columns(tensor: Tensor, count: int, width: int) -> list[int]:
    if tensor.dim() in (1, 2) and tensor.shape[0] == count and tensor.numel():
        stride, channels = (tensor.stride(1), tensor.shape[1]) if tensor.dim() == 2 else (0, 1)
        columns = [int(tensor.storage_offset()) + stride * at for at in range(channels)]
        if columns[-1] < width and (count == 1 or tensor.stride(0) == width):
            return columns
    raise Unrecordable(f"it rearranges the rows, to the shape {list(tensor.shape)}")


class Tape:
    def __init__(self, reduction: str) -> None:
        self.where = ""  # The module that is running.
        self.reduction = reduction  # For the points of a model that allows one in a voxel.
        self.needs_distinct_points = False
        # Where the input's coordinates have their batch index, once something has used them.
        self.batch_column: str | None = None
        self.dimension = 0
        # By handle: a Match, a kernel map's (source, onto, kernel), or a CoordinateMap's identity.
        self.maps: dict[int, Any] = {}
        self.sites: dict[int, Node | Unrecordable] = {}  # By that identity.
        self.points = Node("points")
        self.nodes = [self.points]
        self._contents: dict[StorageWeakRef, Content] = {}
        self._rows: dict[object, Node] = {}
        self._written = 0  # How many nodes there were at the last write.

    def watch(self, operator: Any, a: Arguments) -> None:
        """Sees every operator once it has run, be it a view or one of constants alone."""

    def apply(self, library: str, a: Arguments, contents: list[Content]) -> Any:
        """What the operator's rule gives. `contents` is what its tensors hold."""
        for rule in rules_for(library, a["op"], contents):
            if (value := rule(self, a)) is not NotImplemented:
                return value
        if library == ENGINE:
            raise Unrecordable(str(RULES[ENGINE].get(a["op"], f"it uses the engine's {a['op']}")))
        earlier = (content for content in contents if isinstance(content, Unrecordable))
        raise next(earlier, Unrecordable(f"torch's {a['op']} is an unknown operation"))

    def add(self, op: str, *inputs: Node, on: Node, channels: int, **attributes: Any) -> Node:
        """Features on the rows `on`. Every node of features is made here."""
        self.nodes.append(Node(op, inputs, attributes, self.where, channels, on))
        return self.nodes[-1]

    def rows(self, op: str, *inputs: Node, **attributes: Any) -> Node:
        """Rows that are made in the same way are the same node."""
        key = op, inputs, json.dumps(attributes)
        if key not in self._rows:
            on = inputs[0].rows if op == "rescale" else self.points if op == "all_rows" else None
            self._rows[key] = Node(op, inputs, attributes, self.where, on=on)
            self.nodes.append(self._rows[key])
        return self._rows[key]

    def features(self, op: str, *inputs: Node, channels: int = 0, **attributes: Any) -> Node:
        """The inputs are features; or features, their rows, and the rows that they go to."""
        moves = len(inputs) == 3 and not inputs[2].channels
        if len({x.rows for x in inputs[: 2 if moves else None]}) > 1:
            raise Unrecordable("it matches the rows of two tensors by their order alone")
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

    def move(self, features: Tensor, match: Match, reduction: str) -> Node:
        sides = (match.rows, match.sites) if match.inward else (match.sites, match.rows)
        op, x = "scatter" if match.inward else "gather", self.read(features)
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
        given: Coordinates = self.whole(coordinates, Coordinates)
        if exact and given.floored:
            raise Unrecordable("it interpolates at coordinates that it has rounded")
        if given.rows is self.points:
            self.use_points("first", given.shape[1] - 1)
        return given.rows

    def use_points(self, batch_column: str, dimension: int) -> None:
        if self.batch_column not in (None, batch_column):
            raise Unrecordable("it reads the input's coordinates in two ways")
        self.batch_column, self.dimension = batch_column, dimension

    def content(self, value: object) -> Content | None:
        """None for what does not depend on the input."""
        has_memory = isinstance(value, Tensor) and not value.is_sparse
        return self._contents.get(_key(value)) if has_memory else None  # type: ignore[arg-type]

    def hold(self, tensor: Tensor, content: Content) -> None:
        if not tensor.is_sparse:
            self._contents[_key(tensor)] = content

    def forget(self, tensor: Tensor) -> None:
        self._contents.pop(_key(tensor), None)

    def whole(self, tensor: Tensor, kind: type[Content]) -> Any:
        content = _recorded(self.content(tensor))
        if not isinstance(content, kind) or getattr(content, "shape", None) != tuple(tensor.shape):
            raise Unrecordable("it uses coordinates or indices that are not the input's own")
        return content

    def read(self, tensor: Tensor) -> Node:
        table = self.content(tensor)
        if table is None:
            raise Unrecordable("it uses values that do not come from the input as features")
        if not isinstance(table, Table):
            return table.read(self, tensor)
        cells = [table.columns[at] for at in _columns(tensor, table.count, len(table.columns))]
        written = [cell for cell in cells if cell is not None]
        if len(written) < len(cells):
            raise Unrecordable("it reads columns that were not written from the input")
        runs = itertools.groupby(enumerate(written), lambda x: (x[1][0], x[1][1] - x[0]))
        parts = [self._run([cell for _, cell in run]) for _, run in runs]
        joined = parts[0] if len(parts) == 1 else self.features("cat", *parts, channels=len(cells))
        for made in (*parts, joined):
            made.dtypes = made.dtypes or [tensor.dtype]
        if len(parts) == 1:
            return joined
        if len(cells) == len(table.columns) and tensor.is_contiguous():
            self.write(tensor, joined)
        return joined

    def _run(self, cells: list[tuple[Node, int]]) -> Node:
        (node, first), count = cells[0], len(cells)
        if count == node.channels:
            return node
        return self.features("columns", node, channels=count, first=first, count=count)

    def write(self, tensor: Tensor, node: Node) -> None:
        table, count = self.content(tensor), tensor.shape[0] if tensor.dim() else 0
        if table is not None and table.write(self, tensor, node):
            return self.settle(node, tensor.dtype)
        if count == 0:
            raise Unrecordable("a result has no rows; export with a larger example")
        if not isinstance(table, Table):
            width = tensor.untyped_storage().nbytes() // tensor.itemsize // count
            table = Table(node.rows, count, [None] * width)
        columns = _columns(tensor, table.count, len(table.columns))
        if table.rows is not node.rows or len(columns) != node.channels:
            raise Unrecordable("it writes features into a tensor of other rows or channels")
        for channel, at in enumerate(columns):
            table.columns[at] = node, channel
        self.hold(tensor, table)
        return self.settle(node, tensor.dtype)

    def settle(self, node: Node, dtype: torch.dtype) -> None:
        """Notes the dtype of a tensor that now holds the node."""
        node.dtypes.append(dtype)
        # The nodes that one operation made on its way to this one.
        for made in self.nodes[self._written :]:
            made.dtypes = made.dtypes or [dtype]
        self._written = len(self.nodes)

    def constant(self, value: Any) -> Any:
        """A copy on the CPU, of a tensor that must not depend on the input."""
        if _recorded(self.content(value)) is not None:
            raise Unrecordable("it takes its weights from the input")
        return value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else value

    def per_channel(self, value: Any, x: Node) -> Tensor:
        """A constant, as a float64 for each channel of `x`."""
        values = torch.as_tensor(self.constant(value), dtype=torch.float64, device="cpu")
        if values.numel() != 1 and values.shape not in ((x.channels,), (1, x.channels)):
            raise Unrecordable(f"a constant of the shape {[*values.shape]} is not one per channel")
        return values.flatten().expand(x.channels)
