"""Checks of what only Python can get wrong: types and names. The engine checks the rest."""

import operator
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
PerAxis = int | Sequence[int]
# The engine's limits, for where Python would allocate before the engine could refuse.
_LIMITS = {"rows": 2**30, "cells": 2**30, "offsets": 2**15}


def require(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        wanted, given = kind.__name__, type(value).__name__
        if wanted == given:
            wanted, given = (_public_name(x) for x in (kind, type(value)))
        raise TypeError(f"{name} must be a {wanted}, not {given}")


def _public_name(kind: type) -> str:
    """By the first package that offers it."""
    parts = kind.__module__.split(".")
    homes = (".".join(parts[:length]) for length in range(1, len(parts)))
    offering = (x for x in homes if vars(sys.modules.get(x, sys)).get(kind.__name__) is kind)
    return f"{next(offering, kind.__module__)}.{kind.__name__}"


def require_within_limit(count: int, unit: str) -> None:
    if count > _LIMITS[unit]:
        raise ValueError(f"got {count} {unit}, but the limit is {_LIMITS[unit]} {unit}")


def number(name: str, value: Any) -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


def each(values: Any) -> Iterable[Any]:
    """The items of a list, array or tensor; anything else is its own only item."""
    single = isinstance(values, str) or getattr(values, "ndim", 1) == 0
    return values if isinstance(values, Iterable) and not single else (values,)


def index_in(name: str, value: T, choices: Sequence[T]) -> int:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices.index(value)


def integers(name: str, values: PerAxis) -> tuple[int, ...]:
    try:
        result = tuple(map(operator.index, each(values)))
    except TypeError:
        raise TypeError(f"{name} must be an integer or one for each axis, not {values!r}") from None
    if any(not -(2**31) <= value < 2**31 for value in result):
        raise ValueError(f"{name} {values!r} is outside int32")
    return result
