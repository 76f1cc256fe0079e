"""How a cloud's points were combined into its rows, which `export` reads from its example."""

from weakref import WeakKeyDictionary

from voxact._coordinates import CoordinateMap

_USED: WeakKeyDictionary[CoordinateMap, dict[str, int]] = WeakKeyDictionary()


def note_reduction(rows: CoordinateMap, reduction: str, points: int) -> None:
    """`reduction` may also be "last", "splat", or "none" if no two points may share a row."""
    _USED.setdefault(rows, {})[reduction] = points


def reductions_onto(rows: CoordinateMap) -> dict[str, int]:
    """Each that was used, in order, with the number of points that it combined."""
    return dict(_USED.get(rows, {}))
