"""From torch's operators that rank rows to nodes; and the numbers of the rows that were chosen."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from voxact._graph.row_counts import COUNTED
from voxact._graph.summary_rules import summarised
from voxact._graph.ties import break_ties, ranks_largest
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
    records,
)
from voxact._tape.rows import BY_ORDER, by_batch, counted, groups_of, moved, reduced, spread, typed

_ALL = 2**31  # More rows than there can be.
_ARITHMETIC = {
    "min": "minimum",
    "max": "maximum",
    "truediv": "div",
    "floordiv": "div",
    "sub": "add",
}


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
        head = best(tape, self.rows.inputs[1], a["end"], self.rows.attributes["largest"])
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


class Ranked(Table):
    """Scores in their order, of which the first and the last may serve as thresholds."""

    def view(self, tape: Tape, a: Arguments) -> None:
        given, rows = a["self"], self.rows
        is_end = a["op"] == "select" and a["index"] in (0, -1) and a["result"].numel() == 1
        if not is_end or self.find_axis(given) not in cut_axes(a):
            return super().view(tape, a)
        x = tape.flat(given)
        if x.op != "take" or x.inputs[0] is not rows.inputs[1]:
            return super().view(tape, a)
        sign = 1 if rows.attributes["largest"] == (a["index"] == 0) else -1
        end = reduced(tape, tape.affine(x, sign), rows.inputs[2].rows, "max")
        # The tape knows a tensor by its memory, so this one gets its own.
        result = a["result"].set_(a["result"].clone())
        tape.mark(result, tape.sample)
        return tape.write(result, summarised(tape, result, tape.affine(end, sign)))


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


def best(tape: Tape, scores: Node, k: int | None, largest: bool) -> Node:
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
    rows = best(tape, scores, a.get("k"), ranks_largest(a))
    values = moved(tape, "take", scores, scores.rows, rows)
    if a["op"] == "kthvalue":
        return summarised(tape, a["result"][0], reduced(tape, values, rows.inputs[2].rows, "max"))
    break_ties(a)
    ranked = a["result"][0]
    tape.hold(
        ranked, Ranked(**vars(tape.blank(ranked, rows, ranked.numel(), a["dim"] % given.dim())))
    )
    return values, Picks(rows, scores.rows, a["result"][1].numel(), tape.sample is not None)
