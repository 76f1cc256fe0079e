"""Refuses an input whose manager would lead the model's layers to other rows than the runtime's.

A manager holds rows by (stride, name). A strided layer takes the rows under its input's name, and a
transposed layer those under the plain name "", if there are any. The runtime sees only the input.
"""

from collections.abc import Collection, Iterator
from typing import Any

from voxact._dialect import CoordinateMap, KernelShape, Points, corners_of, voxels_of

Nodes = list[dict[str, Any]]
Held = dict[tuple[tuple[int, ...], object], CoordinateMap]


def _derive(given: CoordinateMap | Points, nodes: Nodes) -> dict[int, CoordinateMap]:
    """The rows that the runtime makes, by node."""
    maps: dict[int, CoordinateMap] = {}
    for at, node in enumerate(nodes):
        if node["op"] == "after" and node["inputs"][0] in maps:
            maps[at] = maps[node["inputs"][0]].after(KernelShape(**node["kernel"]))
        elif node["op"] in ("voxelize", "corners") and node["inputs"] == [0]:
            if isinstance(given, CoordinateMap):
                maps[at] = given
            elif node["op"] == "corners":
                maps[at] = corners_of(given, node["stride"])
            else:
                maps[at] = voxels_of(given, node["stride"]).coordinate_map
    return maps


def _landings(
    held: Held,
    own: str | None,
    nodes: Nodes,
    maps: dict[int, CoordinateMap],
    expanding: Collection[int],
) -> Iterator[tuple[CoordinateMap | None, CoordinateMap]]:
    """For each layer, the rows that the manager gives it and those that the runtime does. The
    first are None where the layer would make new rows, and the runtime returns to earlier ones."""
    names: dict[int, object] = {}

    def add(at: int) -> None:
        names[at] = object() if (maps[at].stride, "") in held else ""
        held[maps[at].stride, names[at]] = maps[at]

    for at, node in enumerate(nodes):
        if at in maps and node["op"] != "after":
            add(at) if own is None else names.update({at: own})
        if node["op"] not in ("conv", "pool") or not maps.keys() >= set(node["inputs"][1:]):
            continue
        _, source, onto = node["inputs"]
        if at in expanding:
            add(onto)
            continue
        name = "" if node["kernel"]["transposed"] else names.get(source, "")
        if onto not in names:
            names[onto] = name
            held.setdefault((maps[onto].stride, name), maps[onto])
        yield held.get((maps[onto].stride, name)), maps[onto]


def _same(first: CoordinateMap, second: CoordinateMap) -> bool:
    return first == second or (
        first.device == second.device and first.coordinates().equal(second.coordinates())
    )


def require_own_rows(
    given: CoordinateMap | Points,
    own: str | None,
    held: Held,
    nodes: Nodes,
    expanding: Collection[int],
) -> None:
    """`own` is the name of the rows `given`; points have none. `held` is used up."""
    alone: Held = {(given.stride, ""): given} if isinstance(given, CoordinateMap) else {}
    if held == alone:
        return
    maps = _derive(given, nodes)
    recorded = _landings(alone, own and "", nodes, maps, expanding)
    now = _landings(held, own, nodes, maps, expanding)
    # A layer that did not land where a new manager would lead it was given its rows.
    for (then, wanted), (found, _) in zip(recorded, now, strict=True):
        if then == wanted and (found is None or not _same(found, wanted)):
            raise ValueError(
                f"this input's manager holds other rows at tensor stride {list(wanted.stride)} "
                "than the input leads to, so the model would give other results than the runtime; "
                "give the input a manager of its own, or export the model together with what "
                "makes its input"
            )
