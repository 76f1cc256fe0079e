"""Keeps a model from using, as a number, what changes from cloud to cloud."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

_OPERATORS = """add sub mul truediv floordiv mod pow divmod lshift rshift and or xor"""
_OTHERS = """lt le gt ge neg pos abs invert bool int float round trunc floor ceil hash"""
COUNTED = "it uses a row count as a number, which would be frozen at the example's"


class RowCount:
    """Stands in a shape. It can be printed, compared with itself, and given back to `view`.

    It is not an int, since a float would take an int's value without asking it.
    """

    def __init__(
        self, value: int, rows: object, refuse: Callable[[str], NoReturn], read: Callable[[], None]
    ) -> None:
        self.value, self._counted, self._refuse, self._read = value, (rows, value), refuse, read

    def __index__(self) -> int:
        """Torch asks before it shows the call, so this use is judged afterwards."""
        self._read()
        return self.value

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, RowCount) and other._counted == self._counted):
            self._refuse(COUNTED)
        return True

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


def _used(count: RowCount, *_: Any) -> NoReturn:
    count._refuse(COUNTED)


for _name in (*_OTHERS.split(), *(side + op for op in _OPERATORS.split() for side in ("", "r"))):
    setattr(RowCount, f"__{_name}__", _used)
