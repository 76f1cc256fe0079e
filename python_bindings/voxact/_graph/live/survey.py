"""Finds all that a model's forward pass could depend on, but for its arguments."""

import array
import ctypes
import enum
import gc
import os
import random
import sys
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.util import resolve_name
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from voxact._engine.torch_private import CALL_HOOKS, MEMBERS, MODULE_FIELDS
from voxact._graph.live.source import is_users, mentions, reached_through
from voxact._maps import KernelShape

_IMMUTABLE = (
    *(type(None), int, float, complex, str, bytes, range, slice, enum.Enum, np.generic),
    *(torch.dtype, torch.device, KernelShape),
)
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState
_BY_COMPUTED_NAME = frozenset({"getattr", "hasattr", "vars", "__dict__", "__getattr__"})
_BUFFERS = array.array, bytearray, ctypes.Array, *ctypes.c_int.__bases__
# The methods that syntax and built-in functions call to read an object.
_OPERATORS = {name for name in dir(int) if name.startswith("__")} - {*dir(object)}
_OPERATORS |= {"__getattr__", "__getitem__", "__missing__", "__iter__", "__len__", "__contains__"}
_OPERATORS |= {"__get__", "__matmul__", "__rmatmul__"}
_CONSTRUCTORS = "__new__", "__init__", "__post_init__"


class Place(NamedTuple):
    """How something was reached."""

    path: str
    name: str  # The last attribute or variable on the way.
    is_own: bool  # Whether the model holds it. Else it is a global, a closure's or a class's.

    def then(self, name: Any, is_own: bool = True) -> "Place":
        return Place(f"{self.path}.{name}".lstrip("."), str(name), self.is_own and is_own)


class Entry(NamedTuple):
    """One name of a namespace whose others do not matter. `members` is the owner's dictionary."""

    place: Place
    owner: Any
    members: dict[str, Any]


def _class_attributes(kind: type) -> set[str]:
    """Those that the user has given it or its bases, which a subclass or an instance may hide."""
    return {name for base in kind.__mro__ if is_users(base.__module__) for name in vars(base)}


@dataclass
class Survey:
    """Code is not run. Methods, globals and attributes are followed if code in reach names them."""

    names: set[str] = field(default_factory=lambda: {"forward", "__call__"})
    used: set[str] = field(default_factory=set)
    modules: list[tuple[Place, torch.nn.Module]] = field(default_factory=list)
    containers: list[tuple[Place, Any]] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    tensors: list[tuple[Place, Tensor]] = field(default_factory=list)
    arrays: list[Callable[[], bytes]] = field(default_factory=list)
    # State that lies in no dictionary, or that a trial may change for good, as an import does.
    readers: list[tuple[Place, Callable[[], Any]]] = field(default_factory=list)
    generators: list[Any] = field(default_factory=list)
    _objects: list[tuple[Place, dict[str, Any]]] = field(default_factory=list)
    _scopes: list[tuple[Place, dict[str, Any]]] = field(default_factory=list)  # Of Python modules.
    _seen: set[int] = field(default_factory=set)
    _waiting: deque[tuple[Place, Any]] = field(default_factory=deque)
    # The attributes that no code has named so far.
    _unnamed: list[Entry] = field(default_factory=list)

    @classmethod
    def of(cls, model: torch.nn.Module) -> "Survey":
        self = cls()
        self._waiting.append((Place("", "", True), model))
        while self._waiting:
            while self._waiting:
                self._visit(*self._waiting.popleft())
            unnamed, self._unnamed = self._unnamed, []
            within = cache(partial(reached_through, names=self.names | _OPERATORS))
            for entry in unnamed:
                is_named = self._is_named(entry, within)
                self._follow(entry) if is_named else self._unnamed.append(entry)
        # An attribute that is looked up with a default may come into being.
        if not self.names.isdisjoint(_BY_COMPUTED_NAME):
            self.containers += self._objects
            self.readers += ((place, partial(len, own)) for place, own in self._scopes)
        return self

    def _is_named(self, entry: Entry, within: Callable[[type], set[str]]) -> bool:
        name, owner = entry.place.name, entry.owner
        if name in self.names or name in _OPERATORS:
            return True
        any_name = not self.names.isdisjoint(_BY_COMPUTED_NAME)
        if isinstance(owner, type | ModuleType):
            return any_name and isinstance(entry.members.get(name), int | float | str)
        return any_name or (not isinstance(owner, torch.nn.Module) and name in within(type(owner)))

    def _read(self, place: Place, reader: Callable[[], Any]) -> None:
        self.readers.append((place, reader))
        self._waiting.append((place, reader()))

    def _follow(self, entry: Entry) -> None:
        if isinstance(entry.owner, ModuleType) and not is_users(entry.owner.__name__):
            self._read(entry.place, partial(entry.members.get, entry.place.name))
            return
        if not isinstance(entry.owner, torch.nn.Module):
            self.entries.append(entry)
        self._waiting.append((entry.place, entry.members.get(entry.place.name)))

    def _visit(self, place: Place, x: Any) -> None:
        if isinstance(x, _IMMUTABLE) or id(x) in self._seen:
            return
        self._seen.add(id(x))
        if isinstance(x, Tensor):
            self.tensors.append((place, x))
            self._visit_attributes(place, x)
        elif isinstance(x, (np.ndarray, *_BUFFERS)):
            self.arrays.append(x.tobytes if isinstance(x, np.ndarray) else partial(bytes, x))
        elif isinstance(x, ContextVar):
            self._read(place, partial(x.get, None))
        elif isinstance(x, weakref.ref):
            self._read(place, x)
        elif isinstance(x, MappingProxyType):
            self._waiting += ((place, item) for item in gc.get_referents(x))
        elif isinstance(x, ModuleType):
            self._visit_scope(place, x)
        elif isinstance(x, _GENERATORS):
            self.generators.append(x)
        elif isinstance(x, torch.nn.Module):
            self._visit_module(place, x)
        elif isinstance(x, dict | list | set | deque | tuple | frozenset):
            if not isinstance(x, tuple | frozenset):
                self.containers.append((place, x))
            for key, item in list(x.items() if isinstance(x, dict) else enumerate(x)):
                self._waiting.append((place._replace(path=f"{place.path}[{key!r}]"), item))
            if is_users(type(x).__module__):
                self._waiting.append((place, type(x)))
                self._visit_attributes(place, x)
        elif isinstance(x, FunctionType):
            self._visit_function(x)
        elif isinstance(x, MethodType | partial | property | staticmethod | classmethod):
            parts = "__func__", "__self__", "func", "args", "keywords", "fget"
            self._waiting += ((place, getattr(x, name, None)) for name in parts)
        elif isinstance(x, type):
            self._visit_class(x)
        else:
            self._visit_object(place, x)

    def _visit_attributes(self, place: Place, x: Any) -> None:
        own = getattr(x, "__dict__", {})
        self._unnamed += (Entry(place.then(name), x, own) for name in own)

    def _visit_scope(self, place: Place, module: ModuleType) -> None:
        """Of a library's, only the functions matter, since a program may patch them."""
        own = vars(module)
        if is_users(module.__name__):
            self._scopes.append((place, own))
            self._visit_attributes(place, module)
            return
        names = (name for name, x in own.items() if isinstance(x, FunctionType | ModuleType))
        self._unnamed += (Entry(place.then(name), module, own) for name in names)

    def _visit_module(self, place: Place, module: torch.nn.Module) -> None:
        self.modules.append((place, module))
        own, kind = vars(module), type(module)
        self._waiting.append((place, kind))
        self._seen.update(id(own[name]) for name in (*MEMBERS, *CALL_HOOKS))
        for members in MEMBERS:
            self._waiting += ((place.then(name), x) for name, x in own[members].items())
        bases = set(kind.__mro__) - set(torch.nn.Module.__mro__)
        is_stock = not all(is_users(base.__module__) for base in bases)
        for entry in (Entry(place.then(name), module, own) for name in own.keys() - MODULE_FIELDS):
            self._follow(entry) if is_stock else self._unnamed.append(entry)

    def _visit_class(self, kind: type) -> None:
        place, (members,) = Place(kind.__name__, "", False), gc.get_referents(vars(kind))
        self._waiting += ((place, base) for base in kind.__bases__)
        if is_users(kind.__module__):
            names = {"forward", *_class_attributes(kind)}
            self._unnamed += (Entry(place.then(name), kind, members) for name in names)
        elif issubclass(kind, torch.nn.Module):
            # A program may patch a layer of the library, or set one of its defaults.
            plain = (name for name, x in members.items() if isinstance(x, int | float))
            for name in {"forward", "__call__", *plain}:
                self._follow(Entry(place.then(name), kind, members))

    def _visit_function(self, function: FunctionType) -> None:
        place, code, scope = Place("", "", False), function.__code__, function.__globals__
        self._waiting.append((place, getattr(function, "__wrapped__", None)))
        if not is_users(scope.get("__name__")):
            return
        said = mentions(code)
        self.names |= said.names
        self.used |= said.used
        for name in said.globals | (said.names if "globals" in said.globals else set()):
            self._follow(Entry(place.then(name), None, scope))
            kind = scope.get(name)
            if isinstance(kind, type) and not issubclass(kind, torch.nn.Module):
                self._waiting += ((place, getattr(kind, x, None)) for x in _CONSTRUCTORS)
        for name in said.imports:
            with suppress(ImportError):
                whole = resolve_name(name, scope.get("__package__"))
                for part in filter(is_users, {whole, whole.partition(".")[0]}):
                    self._read(place.then(part), partial(sys.modules.get, part))
        if not said.names.isdisjoint(("environ", "getenv")):
            self._waiting.append((place.then("os.environ"), os.environ))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self.containers.append((place.then(name), cell))
            self._waiting += ((place.then(name), x) for x in gc.get_referents(cell))
        place = place.then(function.__qualname__)
        for name in ("__code__", "__defaults__", "__kwdefaults__"):  # Reloading replaces them.
            self._read(place, partial(getattr, function, name))
        self._visit_attributes(place, function)

    def _visit_object(self, place: Place, x: Any) -> None:
        home = type(x).__module__
        if is_users(home) and getattr(type(x), "__slots__", None):
            self.containers.append((place, x))
            self._waiting += ((place, item) for item in gc.get_referents(x))
        if not hasattr(x, "__dict__") or home == "logging":
            return
        names = {*vars(x), *_class_attributes(type(x))}
        entries = [Entry(place.then(name), x, vars(x)) for name in names]
        if not home.startswith("voxact"):
            self._waiting.append((place, type(x)))
            self._unnamed += entries
            self._objects.append((place, vars(x)))
        else:
            # What is private to one of Voxact's objects follows from the rest.
            for entry in entries:
                if not entry.place.name.startswith("_"):
                    self._follow(entry)
