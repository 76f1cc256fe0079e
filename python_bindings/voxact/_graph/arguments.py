"""A model's arguments as a tree, whose leaves are known by their paths."""

import argparse
import copy
import dataclasses
import enum
import inspect
import numbers
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxact._engine.torch_private import tree_map
from voxact._graph.forms import form_of

Path = tuple[Any, ...]  # A parameter's name or number, and then keys, indices and attributes.
Keys = dict[Path, list[Any]]  # Those that the model looks up, for each dict that it does not list.
Change = Callable[[Path, Any], Any]
_NAMESPACES = SimpleNamespace, argparse.Namespace


class Keywords(dict[str, Any]):
    """The last of a tuple of arguments, if there are any by keyword."""


def parameters(model: torch.nn.Module) -> list[str]:
    """The names of those that can be given by position."""
    declared = inspect.signature(model.forward).parameters.values()
    return [x.name for x in declared if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]


def named(arguments: tuple[Any, ...], names: Sequence[str]) -> dict[Any, Any]:
    keywords = arguments[-1] if arguments and isinstance(arguments[-1], Keywords) else {}
    positional = arguments[: len(arguments) - bool(keywords)]
    found = {names[at] if at < len(names) else at: x for at, x in enumerate(positional)}
    if twice := found.keys() & keywords.keys():
        raise TypeError(f"got several values for the argument {min(twice)!r}")
    return found | keywords


def _children(x: Any) -> dict[Any, Any] | None:
    """None for a leaf."""
    if form_of(x) is not None or isinstance(x, Tensor | np.ndarray | str | bytes | torch.Size):
        return None
    if isinstance(x, Mapping):
        return dict(x)
    if isinstance(x, tuple) and hasattr(x, "_fields"):
        return dict(zip(x._fields, x, strict=True))
    if isinstance(x, _NAMESPACES):
        return dict(vars(x))
    if dataclasses.is_dataclass(x):
        return {field.name: getattr(x, field.name) for field in dataclasses.fields(x)}
    return dict(enumerate(x)) if isinstance(x, Sequence) else None


def _with_children(x: Any, children: dict[Any, Any]) -> Any:
    if type(x) is dict:
        return children
    if isinstance(x, tuple):
        return type(x)(**children) if hasattr(x, "_fields") else tuple(children.values())
    if not (isinstance(x, (Mapping, *_NAMESPACES)) or dataclasses.is_dataclass(x)):
        return [*children.values()]
    twin: Any = copy.copy(x)
    for key, child in children.items():
        twin.__setitem__(key, child) if isinstance(x, Mapping) else object.__setattr__(
            twin, key, child
        )
    return twin


def _branches(x: Any, path: Path, keys: Keys) -> dict[Any, Any] | None:
    children = _children(x)
    if children is None or path not in keys:
        return children
    return {key: child for key, child in children.items() if key in keys[path]}


def leaves(x: Any, keys: Keys, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """An empty container is one."""
    children = _branches(x, path, keys)
    if not children and path and path not in keys:
        yield path, x
    for key, child in (children or {}).items():
        yield from leaves(child, keys, (*path, key))


def at(tree: Any, path: Sequence[Any]) -> Any:
    for key in path:
        tree = (_children(tree) or {})[key]
    return tree


def _mapped(x: Any, path: Path, keys: Keys, change: Change, wrap: Change) -> Any:
    if (children := _branches(x, path, keys)) is None:
        return change(path, x)
    made = {key: _mapped(y, (*path, key), keys, change, wrap) for key, y in children.items()}
    return wrap(path, _with_children(x, made))


def mapped(
    arguments: tuple[Any, ...],
    names: Sequence[str],
    keys: Keys,
    change: Change,
    wrap: Change = lambda _, container: container,
) -> tuple[Any, ...]:
    """New arguments, with `change` applied to each leaf and `wrap` to each new container."""
    given = named(arguments, names)
    values = {name: _mapped(x, (name,), keys, change, wrap) for name, x in given.items()}
    if not (arguments and isinstance(arguments[-1], Keywords)):
        return tuple(values.values())
    keywords = Keywords({name: values.pop(name) for name in arguments[-1]})
    return *values.values(), keywords


def clone(_: Path, x: Any) -> Any:
    return tree_map(torch.clone, x) if isinstance(x, Tensor) or form_of(x) is not None else x


class Watched(dict[Any, Any]):
    """Notes which of its entries are looked up before they are assigned."""

    def __init__(self, entries: dict[Any, Any]) -> None:
        super().__init__(entries)
        self.asked: dict[Any, None] = {}
        self.assigned: set[Any] = set()
        self.listed = False

    def __bool__(self) -> bool:
        return super().__len__() > 0

    def __setitem__(self, key: Any, value: Any) -> None:
        self.assigned.add(key)
        super().__setitem__(key, value)


def _looking_up(name: str) -> Any:
    def method(self: Watched, key: Any, *rest: Any) -> Any:
        if key not in self.assigned:
            self.asked[key] = None
        return getattr(dict, name)(self, key, *rest)

    return method


def _listing(name: str) -> Any:
    def method(self: Watched, *rest: Any) -> Any:
        self.listed = True
        return getattr(dict, name)(self, *rest)

    return method


_LOOKUPS = "__getitem__ __contains__ __delitem__ get pop setdefault"
_LISTINGS = "__iter__ __len__ __or__ __ror__ __reversed__ keys values items copy popitem"
for _names, _noting in ((_LOOKUPS, _looking_up), (_LISTINGS, _listing)):
    for _name in _names.split():
        setattr(Watched, _name, _noting(_name))


def fingerprint(x: Any) -> str | None:
    """Text that is the same for equal constants; None for what cannot be compared."""
    if isinstance(x, Tensor):
        data = x.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
        return f"a {x.dtype} tensor {list(x.shape)} with the checksum {zlib.crc32(data.data)}"
    if isinstance(x, np.ndarray) and not x.dtype.hasobject:
        return f"a {x.dtype} array {list(x.shape)} with the checksum {zlib.crc32(x.tobytes())}"
    if isinstance(x, torch.device):
        return "a device"  # A loaded model runs where its features are.
    if _children(x) == {}:
        return "empty"
    plain = x.item() if isinstance(x, np.generic) else x
    kinds = numbers.Number, str, bytes, enum.Enum, torch.dtype, torch.Size
    return repr(plain) if plain is None or isinstance(plain, kinds) else None


def shown(path: Path) -> str:
    first = path[0] if isinstance(path[0], str) else f"arguments[{path[0]}]"
    return first + "".join(f"[{key!r}]" for key in path[1:])
