"""Finds all that a model's forward pass could depend on, but for its arguments."""

import enum
import gc
import random
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from voxact._engine.torch_private import CALL_HOOKS, MEMBERS, MODULE_FIELDS
from voxact._graph.live.source import is_users, mentions
from voxact._maps import KernelShape

_IMMUTABLE = (
    *(type(None), int, float, complex, str, bytes, range, slice, enum.Enum, np.generic),
    *(torch.dtype, torch.device, KernelShape),
)
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState
_BY_COMPUTED_NAME = frozenset({"getattr", "hasattr", "vars", "__dict__", "__getattr__"})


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
    arrays: list[tuple[Place, Any]] = field(default_factory=list)
    generators: list[Any] = field(default_factory=list)
    _objects: list[tuple[Place, dict[str, Any]]] = field(default_factory=list)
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
            for entry in unnamed:
                self._follow(entry) if self._is_named(entry) else self._unnamed.append(entry)
        # An attribute that is looked up with a default may come into being.
        self.containers += [] if self.names.isdisjoint(_BY_COMPUTED_NAME) else self._objects
        return self

    def _is_named(self, entry: Entry) -> bool:
        name, is_code = entry.place.name, isinstance(entry.owner, type | ModuleType)
        any_name = not is_code and not self.names.isdisjoint(_BY_COMPUTED_NAME)
        is_operator = name in ("__getattr__", "__getitem__", "__iter__", "__len__", "__bool__")
        return name in self.names or any_name or is_operator

    def _follow(self, entry: Entry) -> None:
        if not isinstance(entry.owner, torch.nn.Module):
            self.entries.append(entry)
        self._waiting.append((entry.place, entry.members.get(entry.place.name)))

    def _visit(self, place: Place, x: Any) -> None:
        if isinstance(x, _IMMUTABLE) or id(x) in self._seen:
            return
        self._seen.add(id(x))
        if isinstance(x, Tensor):
            self.tensors.append((place, x))
        elif isinstance(x, np.ndarray):
            self.arrays.append((place, x))
        elif isinstance(x, _GENERATORS):
            self.generators.append(x)
        elif isinstance(x, torch.nn.Module):
            self._visit_module(place, x)
        elif isinstance(x, dict | list | set | deque | tuple | frozenset):
            if not isinstance(x, tuple | frozenset):
                self.containers.append((place, x))
            for key, item in list(x.items() if isinstance(x, dict) else enumerate(x)):
                self._waiting.append((place._replace(path=f"{place.path}[{key!r}]"), item))
        elif isinstance(x, FunctionType):
            self._visit_function(x)
        elif isinstance(x, MethodType | partial | property | staticmethod | classmethod):
            parts = "__func__", "__self__", "func", "args", "keywords", "fget"
            self._waiting += ((place, getattr(x, name, None)) for name in parts)
        elif isinstance(x, type):
            self._visit_class(x)
        else:
            self._visit_object(place, x)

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
        for name in said.globals:
            self._follow(Entry(place.then(name), None, scope))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self.containers.append((place.then(name), cell))
            self._waiting += ((place.then(name), x) for x in gc.get_referents(cell))
        self._waiting += ((place, x) for x in (function.__defaults__, function.__kwdefaults__))

    def _visit_object(self, place: Place, x: Any) -> None:
        home = x.__name__ if isinstance(x, ModuleType) else type(x).__module__
        if is_users(home) and getattr(type(x), "__slots__", None):
            self.containers.append((place, x))
            self._waiting += ((place, item) for item in gc.get_referents(x))
        if not hasattr(x, "__dict__") or home == "logging":
            return
        names = {*vars(x), *_class_attributes(type(x))}
        entries = [Entry(place.then(name), x, vars(x)) for name in names]
        if not home.startswith("voxact"):
            if is_users(home) or not isinstance(x, ModuleType):
                self._waiting.append((place, type(x)))
                self._unnamed += entries
                self._objects += [] if isinstance(x, ModuleType) else [(place, vars(x))]
        elif not isinstance(x, ModuleType):
            # What is private to one of Voxact's objects follows from the rest.
            for entry in entries:
                if not entry.place.name.startswith("_"):
                    self._follow(entry)
