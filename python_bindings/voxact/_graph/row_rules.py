"""From torch's operators that pick, write and join rows to nodes."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from voxact._graph.channel_rules import crosses_rows
from voxact._graph.rank_rules import Picks, best
from voxact._graph.summary_rules import Summary
from voxact._graph.torch_rules import copied, rule, spread_to, truth
from voxact._tape import Arguments, Coordinates, Node, Table, Tape, Unrecordable, either, records
from voxact._tape.rows import (
    BY_ORDER,
    by_batch,
    end_to_end,
    indexed_by_batch,
    moved,
    selected,
    spread,
)
from voxact._tape.samples import NoRows, SampleMask, SampleRows, take_turn

_ROWS = (Table, Coordinates, SampleRows)


def _picks(tape: Tape, index: Tensor) -> Picks | None:
    """What an index picks; None unless it is a mask of rows or numbers of rows."""
    content = tape.content(index)
    if isinstance(content, SampleRows):
        count = index.count_nonzero() if isinstance(content, SampleMask) else index.numel()
        return Picks(content.rows, content.rows, int(count), False)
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
    indices: Any = a.get("indices") or [None] * (a["dim"] % max(given.dim(), 1)) + [a["index"]]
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


def _by_batch_index(tape: Tape, a: Arguments) -> Node | None:
    """`pooled[coordinates[:, 0]]`, which gives each row its sample's."""
    index, axis = _index_of(tape, a) or (None, 0)
    content = tape.content(a["self"])
    if (
        index is None
        or index.dim() != 1
        or index.dtype == torch.bool
        or axis
        or tape.sample is not None
    ):
        return None
    if not isinstance(content, Table) or content.rows.op not in ("samples", "batches"):
        return None
    is_numbers = isinstance(tape.content(index), Table | Coordinates)
    if not is_numbers or (rows := indexed_by_batch(tape.read(index))) is None:
        return None
    x = tape.read(a["self"])
    if x.rows.op == "batches":
        return spread(tape, x, rows)
    return moved(tape, "gather", x, x.rows, rows.rows, match="sample", reduction="sum")


@records("index index_select gather masked_select", "aten", on=(*_ROWS, Picks))
def _pick(tape: Tape, a: Arguments) -> Any:
    given = a["self"]
    if a["op"] == "gather" and given.dim() > 1:
        # It picks whole rows if one column of numbers is repeated for every channel.
        index = a["index"]
        if given.dim() > 2 or a["dim"] % 2 or index.shape[1] != given.shape[1]:
            return NotImplemented
        if not isinstance(tape.content(index), Picks) or (index.stride(1) and index.shape[1] > 1):
            return NotImplemented
        a = {**a, "index": index[:, 0]}
    if (x := _by_batch_index(tape, a)) is not None:
        return x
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
    return best(tape, by_batch(tape, rows, [0], torch.bool), None, True)


@records("cat stack", "aten", on=(*_ROWS, Picks, Summary))
def _join_samples(tape: Tape, a: Arguments) -> Any:
    """Joins a list that has the same for each sample."""
    parts, first, result = a["tensors"], tape.sample, a["result"]
    if first is None or [tape.sample_of(x) for x in parts] != [*range(first.count)]:
        return NotImplemented
    parts = [x for x in parts if not isinstance(tape.content(x), NoRows)]
    content = tape.content(parts[0])
    if a["dim"] % result.dim() or tape.axis(parts[0]):
        return NotImplemented
    if isinstance(content, Summary):
        if len(result) != first.count:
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


@records("cat", "aten", on=(Table, Coordinates))
def _join_rows(tape: Tape, a: Arguments) -> Any:
    parts = a["tensors"]
    known = all(isinstance(tape.content(x), Table | Coordinates) for x in parts)
    if (
        not known
        or tape.sample is not None
        or not all(crosses_rows(tape, x, [a["dim"]]) for x in parts)
    ):
        return NotImplemented
    nodes = [tape.read(x) for x in parts]
    if len(nodes) == 1:
        return copied(tape, parts[0], a["result"].dtype)
    return end_to_end(tape, nodes)
