"""The rule by which a manager names coordinates."""

import weakref
from typing import Generic, TypeVar

from voxact._dialect import require
from voxact.minkowski._key import CoordinateMapKey, Name

T = TypeVar("T")
_FRESH = "#"
_LEAST_SWEEP = 16


class Catalogue(Generic[T]):
    """Coordinates by (tensor stride, string).

    What has a name that a program can ask for again stays. What got a fresh name goes with its last
    key, so that a manager which outlives many batches does not grow.
    """

    def __init__(self, kind: str) -> None:
        self._kind = kind
        # Not a weak dictionary, whose callbacks would swallow an interrupt.
        self._entries: dict[Name, weakref.ref[T]] = {}
        self._sweep_at = _LEAST_SWEEP
        self.kept: list[T] = []
        self.fresh_names = 0

    def get(self, name: Name) -> T | None:
        reference = self._entries.get(name)
        return None if reference is None else reference()

    def items(self) -> list[tuple[Name, T]]:
        named = [(name, reference()) for name, reference in list(self._entries.items())]
        return [(name, entry) for name, entry in named if entry is not None]

    def fresh(self) -> str:
        self.fresh_names += 1
        return f"{_FRESH}{self.fresh_names}"

    def add(self, entry: T, stride: tuple[int, ...], text: str | None) -> CoordinateMapKey:
        """Under `text` if that is free at this stride, and else under a fresh name."""
        while text is None or self.get((stride, text)) is not None:
            text = self.fresh()
        if len(self._entries) >= self._sweep_at:
            for name in [name for name in list(self._entries) if self.get(name) is None]:
                self._entries.pop(name, None)
            self._sweep_at = _LEAST_SWEEP + 2 * len(self._entries)
        self._entries[stride, text] = weakref.ref(entry)
        if not text.startswith(_FRESH):
            self.kept.append(entry)
        return CoordinateMapKey._of((stride, text), entry)

    def restore(self, name: Name, entry: T) -> None:
        """For an unpickled entry, which stays since no key holds it."""
        self._entries[name] = weakref.ref(entry)
        self.kept.append(entry)

    def key(self, name: Name) -> CoordinateMapKey | None:
        entry = self.get(name)
        return None if entry is None else CoordinateMapKey._of(name, entry)

    def __getitem__(self, key: CoordinateMapKey) -> T:
        name = key._name if type(key) is CoordinateMapKey else None
        if name is None:
            require("a key", key, CoordinateMapKey)
            name = key._named()
        entry = self.get(name)
        if entry is None:
            raise ValueError(f"this manager has no {self._kind} at {key}; is it another manager's?")
        return entry

    def held(self, key: CoordinateMapKey) -> CoordinateMapKey:
        """An equal key that keeps its entry."""
        entry = self[key]
        return key if key._held is entry else CoordinateMapKey._of(key._named(), entry)
