"""Tells, before each replay, whether anything that a recording depends on has changed."""

import ctypes
from collections import deque
from collections.abc import Iterator
from gc import get_referents
from itertools import repeat
from operator import attrgetter, is_
from types import CellType
from typing import Any

import torch
from torch import Tensor

from voxact._engine.torch_private import CALL_HOOKS, MEMBERS, DisableTorchFunction
from voxact._graph.live.prelude import distinct
from voxact._graph.live.survey import Entry, Place, Survey

_ABSENT = object()
_GAP = (_ABSENT,)  # Between two containers, so that an item cannot move from one to the next.
_POINTER = ctypes.sizeof(ctypes.c_void_p)
_MOST_SIZES = 8
_learns, _dtype = attrgetter("requires_grad"), attrgetter("dtype")


def _identities(items: tuple[Any, ...]) -> bytes:
    """The tuple's pointers. Comparing them by `is` would take seven times as long."""
    return ctypes.string_at(id(items) + tuple.__basicsize__, _POINTER * len(items))


def _equal(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    """A scheduler may assign a number that is equal to the one before, in every step."""
    others = ((x, y) for x, y in zip(first, second, strict=False) if x is not y)
    equal = (type(x) is type(y) and type(x) in (int, float, str) and x == y for x, y in others)
    return len(first) == len(second) and all(equal)


def _items(container: Any) -> dict[Any, Any]:
    if isinstance(container, dict):
        return dict(container)
    if slots := getattr(type(container), "__slots__", None):
        return {name: getattr(container, name) for name in slots if hasattr(container, name)}
    is_listed = isinstance(container, list | set | deque)
    return dict(enumerate(container if is_listed else get_referents(container)))


def _same_items(first: dict[Any, Any], second: dict[Any, Any]) -> bool:
    return list(first) == list(second) and all(map(is_, first.values(), second.values()))


def _refill(container: Any, items: dict[Any, Any]) -> None:
    if type(container) is CellType:
        container.cell_contents = items.get(0)
    elif isinstance(container, list | deque):
        container.clear()
        container.extend(items.values())
    elif isinstance(container, dict | set):
        container.clear()
        container.update(items if isinstance(container, dict) else items.values())
    else:
        for name, item in items.items():
            object.__setattr__(container, name, item)


def _put_back(entry: Entry, value: Any) -> None:
    name, is_class = entry.place.name, isinstance(entry.owner, type)
    if value is _ABSENT:
        delattr(entry.owner, name) if is_class else entry.members.pop(name)
    else:
        setattr(entry.owner, name, value) if is_class else entry.members.update({name: value})


def _holds_sizes(tensor: Tensor) -> bool:
    """Layers read such a tensor in Python."""
    return tensor.is_cpu and not tensor.is_floating_point() and 0 < tensor.numel() <= _MOST_SIZES


class Watch:
    """The state of a model, but for the values in its tensors. Objects are compared by identity,
    and it keeps each one alive, so that no address can be used again."""

    def __init__(self, found: Survey) -> None:
        self.survey = found
        self._containers = [(place, x, _items(x)) for place, x in found.containers]
        self._namespaces = [
            (place, x, dict(x))
            for place, module in found.modules
            for x in (vars(module), *(vars(module)[name] for name in (*MEMBERS, *CALL_HOOKS)))
        ]
        self._entries = [(x, x.members.get(x.place.name, _ABSENT)) for x in found.entries]
        self._readings = tuple(read() for _, read in found.readers)
        sizes = (x for place, x in found.tensors if place.name != "num_batches_tracked")
        self._valued = [*filter(_holds_sizes, sizes)]
        self._values, self._tensors = self._values_now(), list[Tensor]()
        self.add([x for _, x in found.tensors])
        self._flatten()

    def add(self, tensors: list[Tensor]) -> None:
        """Tensors that are read where they lie."""
        self._tensors = distinct(x for x in (*self._tensors, *tensors) if x.layout is torch.strided)
        # An alias keeps the memory, which an assignment to `.data` would free.
        self._aliases = [x.detach() for x in self._tensors]
        self._learning, self._layout = [*map(_learns, self._tensors)], self._layout_now()

    def _flatten(self) -> None:
        self._holders = (
            *(module for _, module in self.survey.modules),  # For their classes.
            *(x for _, x, _ in self._namespaces),
            *(y for _, x, _ in self._containers for y in (_GAP, x)),
        )
        self._keyed = [x for _, x, _ in self._containers if isinstance(x, dict)]
        self._keys = [*map(list, self._keyed)]
        self._dicts = [entry.members for entry, _ in self._entries]
        self._names = [entry.place.name for entry, _ in self._entries]
        self._objects = self._objects_now()
        self._identities = _identities(self._objects)

    def _objects_now(self) -> tuple[Any, ...]:
        entries = map(dict.get, self._dicts, self._names, repeat(_ABSENT))
        return (*get_referents(*self._holders), *entries)

    def _layout_now(self) -> list[Any]:
        return [*map(Tensor.data_ptr, self._tensors), *map(_dtype, self._tensors)]

    def _values_now(self) -> list[Any]:
        return [*map(Tensor.tolist, self._valued), *(read() for read in self.survey.arrays)]

    def holds(self) -> bool:
        if not _equal(tuple(read() for _, read in self.survey.readers), self._readings):
            return False
        now = self._objects_now()
        if _identities(now) != self._identities and not _equal(now, self._objects):
            return False
        # A mode such as `torch.device` would be called for each tensor.
        with DisableTorchFunction():
            return (
                self.tensors_stay()
                and [*map(_learns, self._tensors)] == self._learning
                and self._values_now() == self._values
                and [*map(list, self._keyed)] == self._keys
            )

    def memory_stays(self) -> bool:
        """Whether a replay, even a stale one, would read only what its tensors still own."""
        return [*map(Tensor.data_ptr, self._tensors)] == self._layout[: len(self._tensors)]

    def tensors_stay(self) -> bool:
        return self._layout_now() == self._layout and all(
            map(Tensor.is_set_to, self._tensors, self._aliases)
        )

    def _changes(self) -> Iterator[Place]:
        for place, members, before in self._namespaces:
            for name in {*members, *before}:
                if members.get(name, _ABSENT) is not before.get(name, _ABSENT):
                    yield place.then(name)
        yield from (at for at, x, before in self._containers if not _same_items(_items(x), before))
        for (place, _, members), before in self._entries:
            if members.get(place.name, _ABSENT) is not before:
                yield place

    def _all_changes(self) -> Iterator[Place]:
        """With those that cannot be undone."""
        yield from self._changes()
        for (place, read), before in zip(self.survey.readers, self._readings, strict=True):
            if not _equal((read(),), (before,)):
                yield place

    def change(self) -> str:
        """What is no longer as it was."""
        return next((place.path for place in self._all_changes()), "a tensor or a class")

    def is_outdated(self) -> bool:
        """Whether more has changed than modes and `requires_grad`, which change back."""
        lasting = (x for x in self._all_changes() if x.name != "training")
        return not self.tensors_stay() or any(lasting)

    def _is_tally(self, place: Place, items: dict[Any, Any]) -> bool:
        plain = all(isinstance(x, int | float | str | None) for x in items.values())
        return plain and not place.is_own and place.name not in self.survey.used

    def forget_tallies(self) -> None:
        """Stops watching what a forward pass has counted in, if nothing in reach reads it."""
        self._containers = [
            (place, x, before)
            for place, x, before in self._containers
            if _same_items(now := _items(x), before) or not self._is_tally(place, now)
        ]
        self._entries = [
            (x, before)
            for x, before in self._entries
            if (now := x.members.get(x.place.name, _ABSENT)) is before
            or not self._is_tally(x.place, {0: now})
        ]

    def undo(self) -> str | None:
        """Takes back what a trial run has changed, but for tallies, and names the first of it."""
        self.forget_tallies()
        changed = next((place.path for place in self._changes()), None)
        for _, container, before in (*self._namespaces, *self._containers):
            if changed and not _same_items(_items(container), before):
                _refill(container, before)
        for entry, before in self._entries:
            if entry.members.get(entry.place.name, _ABSENT) is not before:
                _put_back(entry, before)
        for tensor, alias in zip(self._tensors, self._aliases, strict=True):
            if not tensor.is_set_to(alias):
                tensor.data, changed = alias, changed or "the `data` of a tensor"
        self._flatten()
        return changed
