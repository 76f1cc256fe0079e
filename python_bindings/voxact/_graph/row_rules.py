"""From torch's operators that pick rows, by a mask or by their scores, to nodes."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from voxact._graph.row_counts import COUNTED
from voxact._graph.summary_rules import Summary, summarised
from voxact._graph.ties import break_ties, ranks_largest
from voxact._graph.torch_rules import copied, rule, spread_to, truth
from voxact._tape import (
    Arguments,
    Content,
    Coordinates,
    Count,
    Node,
    Table,
    Tape,
    Unrecordable,
    cut_axes,
    either,
    records,
)
from voxact._tape.rows import (
    BY_ORDER,
    by_batch,
    counted,
    groups_of,
    moved,
    reduced,
    selected,
    spread,
    typed,
)
from voxact._tape.samples import SampleRows, take_turn

_ALL = 2**31  # More rows than there can be.
_ARITHMETIC = {
    "min": "minimum",
    "max": "maximum",
    "truediv": "div",
    "floordiv": "div",
    "sub": "add",
}
_ROWS = (Table, Coordinates, SampleRows)


@dataclass
class Picks(Content):
    """For each of `rows`, its number among `source`, which one choice or several led from."""

    rows: Node
    source: Node
    count: int
    in_sample: bool  # Whether the numbers count one sample's rows alone.
    # Of a whole ranking: the best rows that a slice has kept, by their number in the example.
    heads: dict[int, Node] = field(default_factory=dict)

    def read(self, tape: Tape, tensor: Tensor) -> Node:
        raise Unrecordable("it uses the numbers of some rows for more than indexing")

    def counted(self, tensor: Tensor, dim: int) -> object:
        return None if dim else self.heads.get(len(tensor), self.rows)

    def view(self, tape: Tape, a: Arguments) -> None:
        given = a["self"]
        if 0 not in cut_axes(a):
            return
        kept = len(a["result"]) if a["op"] == "slice" and not a["start"] and a["step"] == 1 else 0
        if not kept or a["end"] < 0 or len(given) != self.count or not self._is_ranking():
            raise Unrecordable("it picks rows by their number")
        if kept == self.count:
            raise Unrecordable("its slice of a ranking keeps every row; use a larger example")
        head = _best(tape, self.rows.inputs[1], a["end"], self.rows.attributes["largest"])
        if self.heads.setdefault(kept, head) is not head:
            raise Unrecordable("it slices a ranking twice; keep the first slice")

    def _is_ranking(self) -> bool:
        whole = self.rows.op == "top" and self.rows.inputs[2].attributes.get("numbers") == [_ALL]
        return (
            whole
            and self.rows.inputs[0] is self.source
            and self.in_sample == (self.rows.inputs[2].rows.op == "batches")
        )

    def path(self) -> list[Node]:
        """The choices, from the last to the first."""
        choices, rows = [], self.rows
        while rows is not self.source:
            choices.append(rows)
            rows = rows.inputs[0]
        return choices

    def forth(self, tape: Tape, x: Node) -> Node:
        if x.rows is not self.source:
            raise Unrecordable(BY_ORDER)
        for rows in reversed(self.path()):
            x = moved(tape, "take", x, x.rows, rows)
        return x

    def back(self, tape: Tape, x: Node) -> Node:
        if x.rows is not self.rows:
            raise Unrecordable(BY_ORDER)
        for rows in self.path():
            x = moved(tape, "take", x, rows, rows.inputs[0])
        return x

    def mask(self, tape: Tape, dtype: torch.dtype) -> Node:
        """On the source."""
        if self.rows.op == "select" and self.rows is not self.source:
            return replace(self, rows=self.rows.inputs[0]).back(tape, self.rows.inputs[1])
        return self.back(tape, by_batch(tape, self.rows, [1], dtype))


def _number(tape: Tape, expression: Any, groups: Node) -> Node:
    """An expression of row counts, for each group."""
    if isinstance(expression, int | float):
        return by_batch(tape, groups, [expression], torch.int64)
    if isinstance(expression, Count):
        sample = expression.sample
        if not isinstance(expression.rows, Node) or sample not in (None, tape.sample):
            raise Unrecordable(COUNTED)
        return spread(tape, counted(tape, expression.rows, groups_of(tape, sample)), groups)
    op, *terms = expression
    if op == "each":  # The loop ends with the list, so later samples get nothing.
        return by_batch(tape, groups, [*terms[0], 0], torch.int64)
    x, *others = (_number(tape, term, groups) for term in terms)
    for other in others:
        other = tape.affine(other, -1) if op == "sub" else other
        x = tape.features(_ARITHMETIC.get(op, op), x, other)
    return typed(tape, tape.function("floor", x) if op in ("int", "floordiv") else x, torch.int64)


def _unclamped(expression: Any, own: Count) -> Any:
    """A group never keeps more rows than it has, so the model's own limit needs no count."""
    if isinstance(expression, tuple) and expression[0] == "int":
        return _unclamped(expression[1], own)
    if isinstance(expression, tuple) and expression[0] == "min" and own in expression[1:]:
        return expression[2 if expression[1] == own else 1]
    return expression


def _best(tape: Tape, scores: Node, k: int | None, largest: bool) -> Node:
    """The best `k` rows, or all, of the running sample or else of the whole batch."""
    expression = None if k is None else tape.count_of(k)
    wanted = _unclamped(expression, Count(scores.rows, tape.sample)) if expression else k
    number = _number(tape, _ALL if wanted is None else wanted, groups_of(tape, tape.sample))
    return tape.rows("top", scores.rows, scores, typed(tape, number, torch.int64), largest=largest)


@records("topk sort kthvalue", "aten", on=(Table, Coordinates))
def _rank(tape: Tape, a: Arguments) -> Any:
    given = a["self"]
    if a["dim"] % given.dim() != tape.axis(given):
        return NotImplemented
    scores = tape.flat(given)
    if scores.channels != 1:
        raise Unrecordable("it ranks the rows by each of several channels; rank them by one")
    rows = _best(tape, scores, a.get("k"), ranks_largest(a))
    values = moved(tape, "take", scores, scores.rows, rows)
    if a["op"] == "kthvalue":
        return summarised(tape, a["result"][0], reduced(tape, values, rows.inputs[2].rows, "max"))
    break_ties(a)
    return values, Picks(rows, scores.rows, a["result"][1].numel(), tape.sample is not None)


def _picks(tape: Tape, index: Tensor) -> Picks | None:
    """What an index picks; None unless it is a mask of rows or numbers of rows."""
    content = tape.content(index)
    if isinstance(content, SampleRows):
        return Picks(content.rows, content.rows, index.numel(), False)
    if isinstance(content, Picks):
        rows = content.heads.get(index.numel(), content.rows)
        if index.dim() != 1 or (rows is content.rows and len(index) != content.count):
            raise Unrecordable(f"it gives the numbers of some rows the shape {[*index.shape]}")
        return Picks(rows, content.source, len(index), content.in_sample)
    if isinstance(content, Table) and index.dtype in (torch.bool, torch.uint8):
        mask = tape.read(index)
        in_sample = tape.sample_of(index) is not None
        return Picks(selected(tape, mask), mask.rows, int(index.count_nonzero()), in_sample)
    return None


def _index_of(tape: Tape, a: Arguments) -> tuple[Tensor, int] | None:
    """The operator's one index, if that depends on the input, and the axis that it picks along."""
    given = a["self"]
    if "mask" in a:
        return a["mask"], 0
    indices = a.get("indices") or [None] * (a["dim"] % max(given.dim(), 1)) + [a["index"]]
    if tape.content(indices[-1]) is None or any(index is not None for index in indices[:-1]):
        return None
    return indices[-1], len(indices) - 1


def _picks_from(tape: Tape, a: Arguments) -> Picks | None:
    given, found = a["self"], _index_of(tape, a)
    if found is None or (picks := _picks(tape, found[0])) is None:
        return None
    if tape.content(given) is None:
        raise Unrecordable("it picks from a constant by the input's rows")
    if found[1] != tape.axis(given) or picks.in_sample != (tape.sample_of(given) is not None):
        raise Unrecordable("it indexes a tensor by the rows of another")
    take_turn(tape, given)
    return picks


@rule("nonzero")
def _nonzero(tape: Tape, a: Arguments) -> Picks:
    if a["self"].dim() != 1:
        raise Unrecordable("it lists the places of single elements; give it one for each row")
    mask = truth(tape, tape.read(a["self"]), a["self"].dtype)
    return Picks(selected(tape, mask), mask.rows, len(a["result"]), tape.sample is not None)


@records("clone _to_copy", "aten", on=Picks)
def _copy(tape: Tape, a: Arguments) -> Any:
    exact = not a["result"].is_floating_point() and a["result"].itemsize >= 4
    return _picks(tape, a["self"].flatten()) if exact else NotImplemented


@records("index index_select gather masked_select", "aten", on=(*_ROWS, Picks))
def _pick(tape: Tape, a: Arguments) -> Any:
    given = a["self"]
    if a["op"] == "gather" and given.dim() > 1:
        return NotImplemented
    if (picks := _picks_from(tape, a)) is None:
        return NotImplemented
    content = tape.content(given)
    if isinstance(content, SampleRows | Picks) and (numbers := _picks(tape, given)) is not None:
        if picks.source is not numbers.rows:
            raise Unrecordable(BY_ORDER)
        return replace(numbers, rows=picks.rows, count=picks.count)
    if isinstance(content, Coordinates) and content.shape == given.shape and tape.sample is None:
        if content.rows.rows is not picks.source:
            raise Unrecordable(BY_ORDER)
        return content.chosen(tape, picks.path()[::-1], picks.count)
    return picks.forth(tape, tape.flat(given))


def _written(tape: Tape, a: Arguments, picks: Picks, channels: int) -> Node:
    """What is written to the picked rows, on all the rows that they were picked from."""
    given = a["self"]
    value = either(a, "values", "value", "source", "src")
    content = tape.content(value)
    if isinstance(content, Summary) and value.numel() in (1, channels):
        return spread(tape, tape.flat(value), picks.source)
    if content is not None:
        shape = [*given.shape]
        shape[tape.axis(given)] = picks.count
        value = spread_to(tape, value, shape)
        node = copied(tape, value, given.dtype)
        return picks.back(tape, node if isinstance(node, Node) else tape.flat(value))
    if isinstance(value, Tensor) and value.numel() > 1:
        if tape.axis(given) or value.shape not in (given.shape[1:], (1, *given.shape[1:])):
            raise Unrecordable("it writes a constant that differs from row to row")
        return tape.filled(picks.source, channels, value.flatten())
    value = value if isinstance(value, Tensor) else given.new_tensor(value)
    return tape.filled(picks.source, channels, value if value.requires_grad else value.item())


@records("index_put index_fill index_copy index_add scatter", "aten", on=(*_ROWS, Picks))
def _put(tape: Tape, a: Arguments) -> Any:
    given, found = a["self"], _index_of(tape, a)
    if found is None or "reduce" in a or (a["op"] == "scatter" and given.dim() > 1):
        return NotImplemented
    adds = a["op"] == "index_add" or a.get("accumulate")
    if found[0].dim() > 1 and found[0].shape == given.shape and a["op"] == "index_put" and not adds:
        fill = {"op": "masked_fill", "mask": found[0], "value": a["values"]}
        contents: list[Any] = [tape.content(found[0]), tape.content(a["values"])]
        return tape.apply("aten", {"self": given, "result": given, **fill}, contents)
    if (picks := _picks_from(tape, a)) is None:
        return NotImplemented
    content = tape.content(given)
    tape.mark(a["result"], tape.sample_of(given))
    if isinstance(content, Table) and picks.rows is picks.source is content.rows and not adds:
        # Every sample's rows are written in turn, so the columns need have held nothing.
        return _written(tape, a, picks, len(content.places(given)))
    x = tape.flat(given)
    if x.rows is not picks.source:
        raise Unrecordable(BY_ORDER)
    mask, y = picks.mask(tape, given.dtype), _written(tape, a, picks, x.channels)
    if adds:
        alpha = a.get("alpha", 1)
        y = tape.features("add", x, y if alpha == 1 else tape.affine(y, alpha))
        y = tape.function("clamp_max", y, 1) if given.dtype == torch.bool else y
    return tape.features("where", mask, y, x)


def _by_sample(tape: Tape, rows: Node) -> Node:
    """The same rows, sample by sample."""
    return _best(tape, by_batch(tape, rows, [0], torch.bool), None, True)


@records("cat stack", "aten", on=(*_ROWS, Picks, Summary))
def _join_samples(tape: Tape, a: Arguments) -> Any:
    """Joins a list that has the same for each sample."""
    parts, first, result = a["tensors"], tape.sample, a["result"]
    if first is None or [tape.sample_of(x) for x in parts] != [*range(first.count)]:
        return NotImplemented
    content = tape.content(parts[0])
    if a["dim"] % result.dim() or tape.axis(parts[0]):
        return NotImplemented
    if isinstance(content, Summary):
        if len(result) != len(parts):
            raise Unrecordable("it joins the samples' summaries end to end; stack them")
    elif a["op"] == "stack":
        raise Unrecordable("it stacks the samples' rows, whose number may differ; use torch.cat")
    joined: Any
    if isinstance(content, SampleRows | Picks):
        each = [picks for x in parts if (picks := _picks(tape, x)) is not None]
        alike = len(each) == len(parts) and len({(x.rows, x.source) for x in each}) == 1
        alike = alike and not each[0].in_sample
        joined = replace(each[0], rows=_by_sample(tape, each[0].rows), count=len(result))
    else:
        joined, *others = (tape.flat(x) for x in parts)
        alike = all(x is joined for x in others)
        if not isinstance(content, Summary):
            joined = moved(tape, "take", joined, joined.rows, _by_sample(tape, joined.rows))
    if not alike:
        raise Unrecordable("it joins the samples' parts, but has not treated every sample alike")
    tape.mark(result, None)
    return joined
