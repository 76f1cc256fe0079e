"""Lets `len`, `min`, `max`, `zip` and `range` give stand-ins in a recorded model's own files.

Python makes a plain integer of whatever `__len__` returns, so the built-in names are shadowed, as
torch.fx does. In a file that is missed, the length of a tensor of rows is refused.
"""

import functools
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident
from types import FunctionType, ModuleType
from typing import Any

import torch

from voxact._engine import observers
from voxact._graph.row_counts import RowCount, combined
from voxact._tape.counts import AnyBatchSize, batch_range

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def _len(sized: Any, /) -> Any:
    recorder: Any = observers.get(get_ident())
    return len(sized) if recorder is None else recorder.length(sized)


def _zip(*lists: Any, strict: bool = False) -> Any:
    recorder: Any = observers.get(get_ident())
    return zip(*(lists if recorder is None else recorder.beside_samples(lists)), strict=strict)


class _Ranges(type):
    """So that the shadow of `range` still serves `isinstance`."""

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, range)

    def __call__(cls, *bounds: Any) -> Any:
        numbers = range(*bounds)
        is_batch = type(bounds[-1]) is AnyBatchSize and bounds[:-1] in ((), (0,))
        return batch_range(len(numbers)) if is_batch and get_ident() in observers else numbers


def _extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    def pair(left: Any, right: Any) -> Any:
        counted = isinstance(left, RowCount) or isinstance(right, RowCount)
        return combined(function, left, right) if counted else function(left, right)

    def extreme(*args: Any, **kwargs: Any) -> Any:
        return (
            function(*args, **kwargs) if kwargs or len(args) < 2 else functools.reduce(pair, args)
        )

    return extreme


_SHADOWS = {
    "len": _len,
    "min": _extreme(min),
    "max": _extreme(max),
    "zip": _zip,
    "range": _Ranges("range", (), {}),
}


def _package(namespace: dict[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def _namespaces(model: torch.nn.Module) -> list[dict[str, Any]]:
    """Of the packages that define the model's modules, and of every file that is not installed."""
    holders = {holder for module in model.modules() for holder in (module, *type(module).__mro__)}
    attributes = (value for holder in holders for value in vars(holder).values())
    found = [value.__globals__ for value in attributes if type(value) is FunctionType]
    packages = {_package(namespace) for namespace in found} - sys.stdlib_module_names
    for module in [*sys.modules.values()]:
        namespace = vars(module) if type(module) is ModuleType else {}
        file = namespace.get("__file__")
        if _package(namespace) in packages or (file and not str(file).startswith(_INSTALLED)):
            found.append(namespace)
    others = {"torch", "voxact", *(sys.stdlib_module_names - {"__main__"})}
    return [namespace for namespace in found if _package(namespace) not in others]


@contextmanager
def shadowed(model: torch.nn.Module) -> Iterator[None]:
    added = []
    try:
        for namespace in _namespaces(model):
            for name, shadow in _SHADOWS.items():
                if name not in namespace:
                    added.append((namespace, name))
                    namespace[name] = shadow
        yield
    finally:
        for namespace, name in added:
            if namespace.get(name) is _SHADOWS[name]:
                del namespace[name]
