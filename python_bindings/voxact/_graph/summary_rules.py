"""From torch's reductions across rows to nodes, and the use of their results."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from voxact._engine import each
from voxact._engine.torch_private import tree_flatten, tree_map
from voxact._graph import outputs
from voxact._graph.channel_rules import crosses_rows
from voxact._graph.forms import Call, Description, Output
from voxact._graph.torch_rules import negated, truth
from voxact._tape import (
    Arguments,
    Cell,
    Content,
    Coordinates,
    Count,
    Node,
    Table,
    Tape,
    Unrecordable,
    records,
)
from voxact._tape.rows import counted, groups_of, reduced, spread, typed

_REDUCTIONS = "sum mean amax amin max min any all linalg_vector_norm logsumexp count_nonzero"
_MOMENTS = "var std var_mean std_mean"


@dataclass
class Summary(Content):
    """Has no axis of rows. Each element is a channel of features on the groups `rows`."""

    rows: Node
    cells: list[Cell | None]

    def _places(self, tensor: Tensor) -> list[int]:
        numbers = torch.arange(len(self.cells), device="cpu")
        view = numbers.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return view.flatten().tolist()

    def read(self, tape: Tape, tensor: Tensor) -> Node:
        cells = [self.cells[at] for at in self._places(tensor)]
        return tape.joined([cell for cell in cells if cell is not None], tensor.dtype)

    def write(self, tape: Tape, tensor: Tensor, node: Node) -> bool:
        if node.rows is not self.rows or node.channels != tensor.numel():
            raise Unrecordable("it writes features into a tensor of other rows or channels")
        for channel, at in enumerate(self._places(tensor)):
            self.cells[at] = node, channel
        return True

    def counted(self, tensor: Tensor, dim: int) -> object:
        return None

    def end(self, tape: Tape, tensor: Tensor, form: dict[str, Any]) -> Node:
        form.update(kind="summary", shape=[*tensor.shape])
        return self.read(tape, tensor)


@outputs.rebuilds("summary")
def _rebuild(form: Description, output: Output, call: Call) -> Tensor:
    values = output.features.reshape(form["shape"])
    return values.to(getattr(torch, form["dtype"])) if "dtype" in form else values


def summarised(tape: Tape, result: Tensor, node: Node) -> Node:
    """Readies a result for features on groups."""
    if tape.content(result) is None:
        elements = result.untyped_storage().nbytes() // result.itemsize
        tape.hold(result, Summary(node.rows, [None] * elements))
    return node


def has_summary(tape: Tape, a: Arguments) -> bool:
    """A special rule passes such a call on, and gets it again with a stand-in for the summary."""
    return any(isinstance(tape.content(x), Summary) for name, x in a.items() if name != "result")


class _Reducer:
    """Over the rows of a tensor, and over its channels too if its `dims` include them."""

    def __init__(self, tape: Tape, tensor: Tensor, dims: list[int]) -> None:
        others = {dim for dim, size in enumerate(tensor.shape) if size > 1} - {tape.axis(tensor)}
        if not others.isdisjoint(dims) and not others.issubset(dims):
            raise Unrecordable("it reduces the rows together with some of their channels")
        self.tape, self.tensor, self.x = tape, tensor, tape.flat(tensor)
        self.channels = self.x.channels if others.issubset(dims) else 1  # In each reduction.
        self.groups = groups_of(tape, tape.sample_of(tensor))

    def over(self, reduction: str, x: Node) -> Node:
        y = reduced(self.tape, x, self.groups, reduction)
        return y if self.channels == 1 else self.tape.features(reduction, y, channels=1)

    def less(self, summary: Node) -> Node:
        return self.tape.features("add", self.x, self.back(self.tape.affine(summary, -1)))

    def back(self, summary: Node) -> Node:
        return spread(self.tape, summary, self.x.rows)

    def largest(self, x: Node, shares_ties: bool) -> Node:
        """Where torch shares the gradient among equal maxima, so does their mean."""
        tape, largest = self.tape, self.over("max", x)
        if not (shares_ties and self.tensor.requires_grad):
            return largest
        ties = tape.features("equal", x, self.back(largest))
        # It is 0, and has the gradient of x.
        excess = tape.features("add", x, tape.affine(tape.function("detach", x), -1))
        shares = self.over("sum", tape.features("where", ties, excess, tape.function("fill", x, 0)))
        mean = tape.features("div", shares, self.over("sum", ties))
        return tape.features("add", tape.function("detach", largest), mean)

    def root(self, powers: Node, order: float) -> Node:
        """As in torch, its gradient at 0 is not infinite."""
        tape = self.tape
        positive = tape.features("greater", powers, tape.function("fill", powers, 0))
        safe = tape.features("where", positive, powers, tape.function("fill", powers, 1))
        return tape.features("where", positive, tape.function("pow", safe, 1 / order), powers)

    def norm(self, order: float) -> Node:
        tape = self.tape
        if order <= 0:
            raise Unrecordable(f"it takes a norm of order {order}")
        sizes = tape.function("abs", self.x)
        if order == math.inf:
            return self.largest(sizes, True)
        return self.root(self.over("sum", tape.function("pow", sizes, order)), order)

    def moments(self, correction: float) -> tuple[Node, Node]:
        tape = self.tape
        count = counted(tape, self.x.rows, self.groups)
        freedom = tape.function("clamp_min", tape.affine(count, self.channels, -correction), 0)
        typed(tape, freedom, torch.float64)
        mean = self.over("mean", self.x)
        apart = self.less(mean)
        squares = self.over("sum", tape.features("mul", apart, apart))
        return tape.features("div", squares, freedom), mean

    def exponentials(self) -> tuple[Node, Node, Node]:
        """The maximum, the features less that, and the sum of their exponentials."""
        largest = self.over("max", self.x)
        shifted = self.less(largest)
        return largest, shifted, self.over("sum", self.tape.function("exp", shifted))


def _reducer(tape: Tape, a: Arguments) -> _Reducer | None:
    given = a["self"]
    dims = [dim % given.dim() for dim in each([] if a.get("dim") is None else a["dim"])]
    dims = dims or [*range(given.dim())]
    if "other" in a or not crosses_rows(tape, given, dims):
        return None
    return _Reducer(tape, given, dims)


def _wide(dtype: torch.dtype) -> torch.dtype:
    """Torch rounds a reduction once, at its end."""
    return torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype


def _reduction(r: _Reducer, a: Arguments) -> Node:
    tape, op = r.tape, a["op"]
    if op in ("sum", "mean"):
        return r.over(op, r.x)
    if op == "count_nonzero":
        return r.over("sum", truth(tape, r.x, a["self"].dtype))
    if op == "linalg_vector_norm":
        return r.norm(a["ord"])
    if op == "logsumexp":
        largest, _, total = r.exponentials()
        return tape.features("add", largest, tape.function("log", total))
    if op in ("any", "all"):
        x = truth(tape, r.x, a["self"].dtype)
        return r.over("max", x) if op == "any" else negated(tape, r.over("max", negated(tape, x)))
    shares_ties = op in ("amax", "amin") or "dim" not in a
    if op in ("max", "amax"):
        return r.largest(r.x, shares_ties)
    return tape.affine(r.largest(tape.affine(r.x, -1), shares_ties), -1)


@records(_REDUCTIONS, "aten", on=(Table, Coordinates))
def _reduce(tape: Tape, a: Arguments) -> Any:
    if (reducer := _reducer(tape, a)) is None:
        return NotImplemented
    result = tree_flatten(a["result"])[0][0]
    return summarised(tape, result, typed(tape, _reduction(reducer, a), _wide(result.dtype)))


@records(_MOMENTS, "aten", on=(Table, Coordinates))
def _moments(tape: Tape, a: Arguments) -> Any:
    if (reducer := _reducer(tape, a)) is None:
        return NotImplemented
    variance, mean = reducer.moments(1 if a["correction"] is None else a["correction"])
    nodes = reducer.root(variance, 2) if a["op"].startswith("std") else variance, mean
    typed(tape, nodes[0], _wide(a["self"].dtype))
    results = zip(tree_flatten(a["result"])[0], nodes, strict=False)
    return tuple(summarised(tape, *pair) for pair in results)


@records("_softmax _log_softmax", "aten", on=Table)
def _softmax(tape: Tape, a: Arguments) -> Any:
    if (reducer := _reducer(tape, a)) is None:
        return NotImplemented
    _, shifted, total = reducer.exponentials()
    x = tape.features("add", shifted, reducer.back(tape.affine(tape.function("log", total), -1)))
    return typed(
        tape, tape.function("exp", x) if a["op"] == "_softmax" else x, _wide(a["self"].dtype)
    )


@records("repeat", "aten", on=Summary)
def _repeat(tape: Tape, a: Arguments) -> Any:
    count, result = tape.count_of(a["repeats"][0]), a["result"]
    if count is None:
        return NotImplemented
    if not (isinstance(count, Count) and isinstance(count.rows, Node)):
        raise Unrecordable("it repeats a summary by a number that is no count of rows")
    if len(result) != a["repeats"][0] or result[0].numel() != a["self"].numel():
        raise Unrecordable("it repeats a summary along more than the rows")
    tape.mark(result, count.sample)
    return spread(tape, tape.flat(a["self"]), count.rows)


def _beside(tape: Tape, summary: Tensor, like: Tensor) -> Tensor:
    """A stand-in that has the summary's values in each row of `like`."""
    if tape.sample_of(summary) is not None and tape.sample_of(like) is None:
        raise Unrecordable("it applies one sample's summary to the whole batch")
    axis = tape.axis(like) - like.dim()
    padded = summary[(None,) * (like.dim() - summary.dim())]
    if padded.shape[axis] > 1 and padded.stride(axis):
        raise Unrecordable("it broadcasts rows against channels")
    values, shape = padded.narrow(axis, 0, 1), [*padded.shape]
    shape[axis] = like.shape[axis]
    stand_in, content = values.expand(shape).contiguous().clone(), tape.content(like)
    if not isinstance(content, Table | Coordinates):
        raise content if isinstance(content, Unrecordable) else Unrecordable("it mixes in indices")
    tape.mark(stand_in, tape.sample_of(like))
    tape.write(stand_in, spread(tape, tape.flat(values), content.rows), like)
    return stand_in


def _as_one_row(tape: Tape, a: Arguments, groups: Node) -> Arguments:
    """The arguments with a stand-in for each summary, which has one row on an axis of its own."""
    has_dims = "dim" in a or "indices" in a

    def stand_in(x: Any) -> Any:
        if not isinstance(tape.content(x), Summary):
            return x
        row = x if x.shape[:1] == (1,) and x.dim() > 1 and not has_dims else x[None]
        row = row.reshape(row.shape or (1,)).clone()
        tape.mark(row, tape.sample)
        tape.write(row, spread(tape, tape.flat(x), groups))
        return row

    given = {name: x if name == "result" else tree_map(stand_in, x) for name, x in a.items()}
    if "tensors" in a:
        given["tensors"] = [x[None] if tape.content(x) is None else x for x in given["tensors"]]
    if "indices" in a:
        given["indices"] = [None, *a["indices"]]
    elif isinstance(a.get("dim"), int):
        given["dim"] = a["dim"] + (a["dim"] >= 0)
    elif "dim" in a or ("other" not in a and a["op"] in [*_REDUCTIONS.split(), "prod"]):
        given["self"] = given["self"][..., None] if a["self"].dim() == 0 else given["self"]
        if not has_dims:
            given["self"] = given["self"].reshape(1, -1)
        dims = [dim + (dim >= 0) for dim in a.get("dim") or ()]
        given["dim"] = dims or [*range(1, given["self"].dim())]
    return given


@records("*", "aten", on=Summary)
def _with_summaries(tape: Tape, a: Arguments) -> Any:
    """The operator's usual rule, on stand-ins that have rows."""

    def traced(arguments: Arguments) -> list[Tensor]:
        leaves = tree_flatten([x for name, x in arguments.items() if name != "result"])[0]
        return [x for x in leaves if tape.content(x) is not None]

    def apply(arguments: Arguments) -> Any:
        contents: list[Any] = [tape.content(x) for x in traced(arguments)]
        return tape.apply("aten", arguments, contents)

    def is_summary(x: Any) -> bool:
        return isinstance(tape.content(x), Summary)

    if (like := next((x for x in traced(a) if not is_summary(x)), None)) is not None:
        given = {
            name: tree_map(lambda x: _beside(tape, x, like) if is_summary(x) else x, value)
            for name, value in a.items()
        }
        return apply({**given, "result": a["result"]})
    held: list[Any] = [tape.content(x) for x in traced(a)]
    groups = next((x.rows for x in held if x.rows.op == "batches"), held[0].rows)
    node, result = apply(_as_one_row(tape, a, groups)), tree_flatten(a["result"])[0][0]
    return summarised(tape, result, node) if isinstance(node, Node) else node
