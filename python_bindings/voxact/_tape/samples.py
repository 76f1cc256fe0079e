"""Lists with an entry for each sample.

The model's loop runs over the example's samples. Each entry is marked as one sample's part of its
content, and the same work on each part makes the same nodes, which then stand for every sample.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from voxact._engine import each
from voxact._tape.coordinates import Coordinates
from voxact._tape.counts import Sample
from voxact._tape.rows import indexed_by_batch
from voxact._tape.rules import records
from voxact._tape.table import Table
from voxact._tape.tape import Tape
from voxact._tape.values import Arguments, Content, Node, Unrecordable, cut_axes


@dataclass
class SampleRows(Content):
    """The numbers of those of `rows` that lie in one sample, in rising order."""

    rows: Node
    shape: tuple[int, ...]

    def read(self, tape: Tape, tensor: Tensor) -> Node:
        raise Unrecordable("it uses the numbers of a sample's rows for more than indexing")

    def view(self, tape: Tape, a: Arguments) -> None:
        if 0 in cut_axes(a):
            raise Unrecordable("it picks rows by their number")


class SampleMask(SampleRows):
    """The same rows, as a mask of all."""

    def counted(self, tensor: Tensor, dim: int) -> object:
        return self


class NoRows(Content):
    """A sample's part that is empty in the example, or what comes of one. It makes no nodes, since
    the other samples' passes make them."""

    END = Node("no rows")  # Stands for it among the results.
    CAUSE = "a result has no rows; export with a larger example"

    def read(self, tape: Tape, tensor: Tensor) -> Node:
        raise Unrecordable(self.CAUSE)

    def end(self, tape: Tape, tensor: Tensor, form: dict[str, Any]) -> Node:
        return self.END


def passes_over(tape: Tape, a: Arguments, contents: list[Content], results: list[Tensor]) -> bool:
    """Whether an operator of one sample's pass has no rows to work on. Its results then say so."""
    emptied = any(x.shape[:1] == (0,) for x in results)
    if tape.sample is None or not (emptied or any(isinstance(x, NoRows) for x in contents)):
        return False
    for name in ("k", "size", "repeats"):
        for number in each(a.get(name, ())):
            tape.count_of(number)
    for tensor in results:
        if tape.sample_of(tensor) is not None:
            tape.hold(tensor, NoRows())
    return True


@dataclass
class PointSamples(Content):
    """The sample of each point, for an input that has no coordinates."""

    rows: Node
    shape: tuple[int, ...]

    def read(self, tape: Tape, tensor: Tensor) -> Node:
        raise Unrecordable("it uses the points' samples as features")


def split_by_sample(tape: Tape, rows: Node, lists: Sequence[Tensor]) -> list[Tensor]:
    """Copies of the lists of each sample's rows, which the tape then knows."""
    copies = [numbers.clone() for numbers in lists]
    for index, numbers in enumerate(copies):
        sample = Sample(index)
        sample.count, sample.rows = len(copies), rows.rows
        tape.hold(numbers, SampleRows(rows.rows, tuple(numbers.shape)))
        tape.mark(numbers, sample)
    return copies


def take_turn(tape: Tape, whole: Tensor) -> None:
    """Before the running sample reads or writes its rows of a tensor. What an earlier sample wrote
    stands for every sample's rows, but this one finds its own as they were before the loop."""
    table, sample = tape.content(whole), tape.sample
    if isinstance(table, Table) and sample is not None and tape.sample_of(whole) is None:
        if table.turn is None or sample < table.turn[0]:
            table.turn = sample, [*table.columns]
        elif sample > table.turn[0]:
            table.turn = sample, table.turn[1]
            table.columns[:] = table.turn[1]


@records("eq", "aten", on=(Table, Coordinates))
def _of_sample(tape: Tape, a: Arguments) -> Any:
    """`indices[:, 0] == b`, in a loop over `range(batch_size)`."""
    if tape.sample is None or tape.sample.rows is not None or isinstance(a["other"], Tensor):
        return NotImplemented
    rows = indexed_by_batch(tape.read(a["self"]))
    if rows is None or a["self"].dim() != 1 or tape.count_of(a["other"]) is None:
        raise Unrecordable("it compares the number of a sample with more than the batch indices")
    sample = copy.copy(tape.sample)
    sample.rows = rows.rows
    tape.mark(a["result"], sample)
    return SampleMask(rows.rows, tuple(a["result"].shape))


@records("nonzero", "aten", on=SampleMask)
def _numbers(tape: Tape, a: Arguments) -> SampleRows:
    return SampleRows(tape.whole(a["self"], SampleMask).rows, (len(a["result"]),))


@records("clone _to_copy", "aten", on=SampleRows)
def _copy(tape: Tape, a: Arguments) -> Any:
    given, made = a["self"].dtype, a["result"].dtype
    exact = made == given or {made, given} == {torch.int32, torch.int64}
    return tape.whole(a["self"], SampleRows) if exact else NotImplemented


@records("index index_select", "aten", on=SampleRows)
def _part(tape: Tape, a: Arguments) -> Any:
    given = a["self"]
    indices: list[Any] = a.get("indices") or [None] * (a["dim"] % given.dim()) + [a["index"]]
    if not isinstance(tape.content(indices[-1]), SampleRows):
        return NotImplemented
    alone = all(index is None for index in indices[:-1]) and tape.sample_of(given) is None
    take_turn(tape, given)
    node, rows = tape.flat(given), tape.whole(indices[-1], SampleRows).rows
    if not alone or node.rows is not rows or tape.axis(given) != len(indices) - 1:
        raise Unrecordable("it indexes a tensor by the rows of another one's sample")
    return node
