"""Marks where the caller's code ends and Voxact's begins, for the compiler and for a recording."""

import functools
from collections.abc import Callable
from threading import get_ident
from typing import Any, Protocol, TypeVar, cast

from voxact._engine.torch_private import hide_from_compiler

Function = TypeVar("Function", bound=Callable[..., Any])
Rule = Callable[..., Any] | None


class Observer(Protocol):
    def enter(self, function: Any, rule: Rule, args: Any, kwargs: dict[str, Any]) -> Any: ...

    def count_rows(self) -> None: ...

    def read_sizes(self, sizes: Any) -> None: ...


observers: dict[int, Observer] = {}  # The recordings in progress, by thread.


def eager(function: Function, rule: Rule = None) -> Function:
    """`torch.compile` breaks its graph at the function, and a recording lets it read row counts."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if observers and (observer := observers.get(get_ident())) is not None:
            return observer.enter(function, rule, args, kwargs)
        return function(*args, **kwargs)

    return cast(Function, hide_from_compiler(call))


def recorded_as(rule: Rule) -> Callable[[Function], Function]:
    """`eager`, for a function that branches on its data or computes with coordinates. A recording
    calls `rule(tape, result, *args)` after it, and goes on with what that returns."""
    return lambda function: eager(function, rule)


def read_sizes(*sizes: Any) -> None:
    """Call it before taking numbers from arguments that may hold tensors. A recording then knows
    if they follow the data, as it would had the caller read them."""
    if observers and (observer := observers.get(get_ident())) is not None:
        observer.read_sizes(sizes)


def count_rows() -> None:
    """Call it before handing out a number that changes from cloud to cloud."""
    if observers and (observer := observers.get(get_ident())) is not None:
        observer.count_rows()
