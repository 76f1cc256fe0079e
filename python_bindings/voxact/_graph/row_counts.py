"""Keeps a model from using, as a number, what changes from cloud to cloud."""

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol

from voxact._tape.counts import BATCH_SIZE, AnyBatchSize

COUNTED = "it uses a row count as a number, which would be frozen at the example's"


class Judge(Protocol):
    def used(self, count: "RowCount") -> None:
        """The count became a plain number, or decided a comparison."""

    def read(self, count: "RowCount") -> None:
        """Something took it for a size, and it may turn out to be a call of torch's."""

    def offer(self, value: int, expression: Any) -> None:
        """It became a plain integer that a rule must claim."""


class RowCount:
    """Stands in a shape. It can be printed, compared with itself, and given to the operators whose
    rules claim it. Arithmetic gives another, whose `expression` is as `Tape.count_of` returns it.

    It is not an int, since a float would take an int's value without asking it.
    """

    __array_ufunc__ = None  # NumPy's numbers then leave the arithmetic to this class.

    def __init__(self, value: Any, expression: Any, judge: Judge) -> None:
        self.value, self.expression, self._judge = value, expression, judge

    def __index__(self) -> int:
        """Torch asks before it shows the call, so this use is judged afterwards."""
        self._judge.read(self)
        return operator.index(self.value)

    def __int__(self) -> int:
        self._judge.offer(int(self.value), ("int", self.expression))
        return int(self.value)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, RowCount) and vars(other) == vars(self):
            return True
        if isinstance(other, AnyBatchSize) and self.expression == BATCH_SIZE:
            return int(other) == self.value  # type: ignore[no-any-return]
        return bool(self.frozen() == plain(other))

    def frozen(self) -> Any:
        """Its value, whose use is refused."""
        self._judge.used(self)
        return self.value

    def __format__(self, specification: str) -> str:
        return format(self.value, specification)

    def __repr__(self) -> str:
        return repr(self.value)


class Shape(tuple[Any, ...]):
    """A `torch.Size` that can hold a RowCount."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Shape(found) if isinstance(index, slice) else found

    def numel(self) -> Any:
        return math.prod(self)


def plain(value: Any) -> Any:
    return value.value if isinstance(value, RowCount) else value


def combined(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """One of the two is a RowCount."""
    count = left if isinstance(left, RowCount) else right
    if not all(isinstance(side, RowCount | int | float) for side in (left, right)):
        count.frozen()
        return function(plain(left), plain(right))
    sides = (side.expression if isinstance(side, RowCount) else side for side in (left, right))
    return RowCount(function(plain(left), plain(right)), (function.__name__, *sides), count._judge)


def _as_number(name: str) -> Any:
    def method(count: RowCount, *others: Any) -> Any:
        value, others = count.frozen(), tuple(map(plain, others))
        value = float(value) if others and isinstance(others[0], float) else value
        return getattr(value, name)(*others)

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv"):
    _function = getattr(operator, _name)
    setattr(RowCount, f"__{_name}__", lambda x, other, f=_function: combined(f, x, other))
    setattr(RowCount, f"__r{_name}__", lambda x, other, f=_function: combined(f, other, x))
_BINARY = "mod pow divmod lshift rshift and or xor"
_OTHERS = "lt le gt ge neg pos abs invert bool float round trunc floor ceil hash"
for _name in (*_OTHERS.split(), *(side + op for op in _BINARY.split() for side in ("", "r"))):
    setattr(RowCount, f"__{_name}__", _as_number(f"__{_name}__"))
