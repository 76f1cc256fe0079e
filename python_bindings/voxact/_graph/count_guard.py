"""Hands a model stand-ins for its row counts, and judges what it does with them."""

from typing import Any

from torch import Tensor

from voxact._graph.refusals import spelling
from voxact._graph.row_counts import COUNTED, RowCount, Shape, plain
from voxact._tape import Content, Count, Sample, Tape, Unrecordable
from voxact._tape.counts import BATCH_SIZE, Offer
from voxact._tape.values import tensors_in

_ENTRIES = object()  # What the length of a list with an entry for each sample counts.


def counts_in(expression: Any) -> list[Count]:
    if isinstance(expression, tuple):
        return [count for part in expression for count in counts_in(part)]
    return [expression] if isinstance(expression, Count) else []


class CountGuard:
    """The part of a recorder that `RowCount` and the shadows of built-in functions report to."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        # Sizes that were taken for constants, and where. A second cloud shows if they are not.
        self.sizes: list[tuple[str, int]] = []
        self._in_user_code = False
        self._count_read_in: str | None = None
        self._lengths: list[Any] | None = None  # Those of tensors, while `length` runs.
        self._integers: list[Offer] = []  # The counts that `int` was called on.
        self._given: list[Offer] = []  # The counts that torch's running function was given.

    def refuse(self, error: Unrecordable | str) -> None:
        raise NotImplementedError

    def count_rows(self) -> None:
        if self._in_user_code:
            self.refuse(COUNTED)

    def stand_in(self, count: int, rows: object, sample: Sample | None = None) -> RowCount:
        return RowCount(count, Count(rows, sample), self)

    def used(self, count: RowCount) -> None:
        self.refuse(COUNTED)
        for part in counts_in(count.expression):
            if isinstance(part.rows, Unrecordable):
                self.refuse(part.rows)

    def read(self, count: RowCount) -> None:
        # A loop over every sample is recorded for any number of them.
        loops = count.expression == Count(_ENTRIES)
        if self._count_read_in is None and self._in_user_code and not loops:
            self._count_read_in = self.tape.where

    def offer(self, value: int, expression: Any) -> None:
        self._integers.append(Offer(value, expression, self.tape.where))

    def length(self, sized: Any) -> Any:
        """`len`, in the user's code."""
        outer, self._lengths = self._lengths, []
        try:
            count, seen = len(sized), self._lengths
        finally:
            self._lengths = outer
        if len(seen) == 1 and plain(seen[0]) == count:
            return seen[0]
        if any(isinstance(size, RowCount) for size in seen):
            self.refuse(COUNTED)
        return self.stand_in(count, _ENTRIES) if self._lists_samples(sized) else count

    def beside_samples(self, lists: tuple[Any, ...]) -> list[Any]:
        """For `zip`, in the user's code. Numbers that it pairs with the samples differ from one
        pass of the loop to the next, as counts do, and end the loop when they run out."""

        def by_sample(values: Any) -> Any:
            is_list = type(values) in (list, tuple)
            if not is_list or not all(type(x) in (int, float) for x in values):
                return values
            return [RowCount(x, ("each", tuple(values)), self) for x in values]

        return [*map(by_sample, lists)] if any(map(self._lists_samples, lists)) else [*lists]

    def _lists_samples(self, items: Any) -> bool:
        if type(items) not in (list, tuple) or not items:
            return False
        ends = (next(iter(tensors_in(items[at])), None) for at in (0, -1))
        first, last = map(self.tape.sample_of, ends)
        return first == 0 and last is not None and last + 1 == last.count == len(items)

    def _judge_counts(self) -> None:
        if self._count_read_in is not None:
            self.refuse(Unrecordable(COUNTED, self._count_read_in))
            self._count_read_in = None

    def _judge_offers(self, offers: list[Offer], result: Any = None) -> None:
        for offer in offers:
            if not offer.claimed:
                self.refuse(error := Unrecordable(COUNTED, offer.where))
                for tensor in tensors_in(result):
                    if self.tape.content(tensor) is None:
                        self.tape.hold(tensor, error)

    def _call_with(self, counts: list[Any], function: Any, args: Any, kwargs: Any) -> Any:
        """The rules of the function's operators must claim each of the counts."""
        tape = self.tape
        offers = [Offer(plain(x), getattr(x, "expression", BATCH_SIZE), tape.where) for x in counts]
        before = tape.called, tape.offers, self._given
        tape.called, self._given = spelling(function), offers
        tape.offers = [*self._integers, *offers] if self._in_user_code else offers
        try:
            result = function(*args, **kwargs)
        finally:
            tape.called, tape.offers, self._given = before
        self._judge_offers(offers, result)
        return result

    def _guarded(self, tensor: Tensor, content: Content, name: str, result: Any, dims: Any) -> Any:
        def size(dim: int, value: int) -> int | RowCount:
            if (rows := content.counted(tensor, dim % tensor.dim())) is None:
                self.sizes.append((self.tape.where, value))
                return value
            return self.stand_in(value, rows, self.tape.sample_of(tensor))

        if tensor.dim() == 0:
            return result
        if not isinstance(result, int):
            return Shape(size(dim, value) for dim, value in enumerate(result))
        if name in ("size", "__len__"):
            return size(dims[0] if dims else 0, result)
        elements = Shape(size(*axis) for axis in enumerate(tensor.shape)).numel()
        return elements * tensor.itemsize if name == "nbytes" else elements
