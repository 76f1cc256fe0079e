"""Checks of what only Python can get wrong: types and names. The engine checks the rest."""

import operator
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
PerAxis = int | Sequence[int]


def require(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")


def index_in(name: str, value: T, choices: Sequence[T]) -> int:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices.index(value)


def integers(name: str, values: PerAxis) -> tuple[int, ...]:
    try:
        listed = values if isinstance(values, Iterable) else (values,)
        result = tuple(map(operator.index, listed))
    except TypeError:
        raise TypeError(f"{name} must be an integer or one for each axis, not {values!r}") from None
    if any(not -(2**31) <= value < 2**31 for value in result):
        raise ValueError(f"{name} {values!r} is outside int32")
    return result
