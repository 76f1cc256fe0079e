"""Numbers that change from cloud to cloud."""

import sys
from dataclasses import dataclass
from typing import Any

from voxact._engine import count_rows
from voxact._tape.places import is_users


class Sample(int):
    """A place in the list that has an entry for each of the `count` samples of `rows`."""

    count: int
    rows: Any
    stated = False  # Whether the list is as long as the batch size that the model is given.


class BatchIndex(int):
    """One of `range(batch_size)`. A rule must claim it, as it does a count."""

    expression: "Count"


@dataclass(frozen=True)
class Count:
    """The number of some rows, or of those among them that lie in one sample."""

    rows: Any
    sample: Sample | None = None


BATCH_SIZE = Count("samples")  # Empty samples count too.


def batch_range(size: int) -> list[BatchIndex]:
    indices = [*map(BatchIndex, range(size))]
    for index in indices:
        sample = Sample(index)
        sample.count, sample.rows, sample.stated = size, None, True
        index.expression = Count(BatchIndex, sample)
    return indices


@dataclass
class Offer:
    """A number that an operator may be given, and that is refused unless a rule claims it."""

    value: int
    expression: Any  # A Count, a number, ("int", expression) or (operator, left, right).
    where: str
    claimed: bool = False


class AnyBatchSize(int):
    """The batch size that a recorded model is given. Layers take it for no limit, so that the
    recording serves any. The model may pass it on and test that it is positive."""

    __hash__ = int.__hash__


def _guarded(name: str) -> Any:
    compares = name in ("eq", "ne", "lt", "le", "gt", "ge")

    def method(self: AnyBatchSize, other: Any) -> Any:
        result = getattr(int, f"__{name}__")(self, other)
        if result is NotImplemented or (compares and isinstance(other, AnyBatchSize)):
            return result
        for_all = compares and other <= (1 if name in ("lt", "ge") else 0)
        if not for_all and is_users(sys._getframe(1)):
            count_rows()
        return result

    return method


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(AnyBatchSize, f"__{_name}__", _guarded(_name))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(AnyBatchSize, f"__{_name}__", _guarded(_name))
    setattr(AnyBatchSize, f"__r{_name}__", _guarded(f"r{_name}"))
