"""Where the package tells an export in progress what its operators alone would not show."""

import functools
import threading
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class Listener(Protocol):
    def describe(self, name: str, result: Any, *args: Any, **kwargs: Any) -> Any: ...

    def count_rows(self) -> None: ...


class _State(threading.local):
    listener: Listener | None = None


state = _State()


def described(function: Function) -> Function:
    """For one that branches on its data, or computes with coordinates. `_export/engine_rules.py`
    says what its result means."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        result, listener = function(*args, **kwargs), state.listener
        if listener is None:
            return result
        return listener.describe(function.__qualname__, result, *args, **kwargs)

    return cast(Function, call)
