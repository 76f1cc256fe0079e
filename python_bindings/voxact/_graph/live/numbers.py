"""Numbers that a model reads from its coordinates or its weights, and what it assumes of them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

Readings = Sequence[Any]  # The flat values of each tensor that was read, in this call.
Formula = Callable[[Readings], Any]


class Assumptions:
    """What must be true of a call's readings for its recording to be right."""

    def __init__(self) -> None:
        self.where: Callable[[], str] = str
        self._made: list[tuple[Formula, Any, str]] = []

    def note(self, formula: Formula, value: Any) -> Any:
        self._made.append((formula, value, self.where()))
        return value

    def values(self) -> list[Any]:
        return [value for _, value, _ in self._made]

    def broken(self, readings: Readings) -> str | None:
        """Where the first that does not hold was made."""
        return next((where for f, value, where in self._made if f(readings) != value), None)


class Number:
    """An integer that may differ in the next call. Arithmetic gives another, and any other use
    assumes that it has the same outcome there.

    It is not an int, since a float would take an int's value without asking it.
    """

    def __init__(self, value: int, formula: Formula, assumptions: Assumptions) -> None:
        self.value, self.formula, self._assumptions = value, formula, assumptions

    def fix(self) -> int:
        self._assumptions.note(self.formula, self.value)
        return self.value

    def like(self, value: int, formula: Formula) -> "Number":
        return Number(value, formula, self._assumptions)

    def __index__(self) -> int:
        return self.fix()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def __hash__(self) -> int:
        return hash(self.fix())

    def __format__(self, specification: str) -> str:
        return format(self.fix(), specification)

    def __repr__(self) -> str:
        return repr(self.fix())

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.fix(), name)


def formula_of(x: Number | int) -> Formula:
    return x.formula if isinstance(x, Number) else lambda _: x


def value_of(x: Any) -> Any:
    return x.value if isinstance(x, Number) else x


def _binary(function: Callable[[Any, Any], Any], is_exact: bool, swaps: bool = False) -> Any:
    def method(self: Number, other: Any) -> Any:
        sides = [other, self] if swaps else [self, other]
        if not isinstance(other, Number | int) or not is_exact:
            return function(*(x.fix() if isinstance(x, Number) else x for x in sides))
        first, second = map(formula_of, sides)
        value, formula = function(*map(value_of, sides)), lambda r: function(first(r), second(r))
        if isinstance(value, bool):
            return self._assumptions.note(formula, value)
        return self.like(value, formula)

    return method


def _unary(function: Callable[[int], Any]) -> Any:
    return lambda self: function(self.fix())


for _name in [
    "add",
    "sub",
    "mul",
    "floordiv",
    "mod",
    "truediv",
    "pow",
    "lshift",
    "rshift",
    "and",
    "or",
    "xor",
]:
    _exact = _name in ("add", "sub", "mul", "floordiv", "mod")
    setattr(Number, f"__{_name}__", _binary(getattr(operator, f"__{_name}__"), _exact))
    setattr(Number, f"__r{_name}__", _binary(getattr(operator, f"__{_name}__"), _exact, True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Number, f"__{_name}__", _binary(getattr(operator, _name), True))
for _name in ("neg", "pos", "abs", "invert", "round", "trunc", "floor", "ceil"):
    setattr(Number, f"__{_name}__", _unary(getattr(int, f"__{_name}__")))
