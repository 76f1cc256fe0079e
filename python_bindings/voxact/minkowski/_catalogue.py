"""The rule by which a manager names coordinates."""

from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from voxact._arguments import require
from voxact.minkowski._key import CoordinateMapKey, Name

T = TypeVar("T")
_FRESH = "#"


class Catalogue(Generic[T]):
    """Coordinates by (tensor stride, string).

    What has a name that a program can ask for again stays. What got a fresh name goes with its last
    key, so that a manager which outlives many batches does not grow.
    """

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self.entries: WeakValueDictionary[Name, T] = WeakValueDictionary()
        self.kept: list[T] = []
        self.fresh_names = 0

    def fresh(self) -> str:
        self.fresh_names += 1
        return f"{_FRESH}{self.fresh_names}"

    def add(self, entry: T, stride: tuple[int, ...], text: str | None) -> CoordinateMapKey:
        """Under `text` if that is free at this stride, and else under a fresh name."""
        while text is None or (stride, text) in self.entries:
            text = self.fresh()
        self.entries[stride, text] = entry
        if not text.startswith(_FRESH):
            self.kept.append(entry)
        return CoordinateMapKey._of((stride, text), entry)

    def restore(self, name: Name, entry: T) -> None:
        """For an unpickled entry, which stays since no key holds it."""
        self.entries[name] = entry
        self.kept.append(entry)

    def key(self, name: Name) -> CoordinateMapKey | None:
        entry = self.entries.get(name)
        return None if entry is None else CoordinateMapKey._of(name, entry)

    def __getitem__(self, key: CoordinateMapKey) -> T:
        require("a key", key, CoordinateMapKey)
        entry = self.entries.get(key._named())
        if entry is None:
            raise ValueError(f"this manager has no {self._kind} at {key}; is it another manager's?")
        return entry

    def held(self, key: CoordinateMapKey) -> CoordinateMapKey:
        """An equal key that keeps its entry."""
        entry = self[key]
        return key if key._held is entry else CoordinateMapKey._of(key._named(), entry)
