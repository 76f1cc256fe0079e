"""Finds the cloud among a model's arguments, and says what each of the others is.

A layout has the model's parameter `names`, the `keys` that it looks up in each dict, and `leaves`.
A leaf is a path, a role and what else the role needs: the "cloud" is a sparse tensor or a field;
"coordinates", "features" and "point samples" are its tensors; "samples" is the batch size; and a
"constant" has its fingerprint.
"""

import numbers
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxact._graph import arguments
from voxact._graph.arguments import Keys, Path, shown
from voxact._graph.forms import form_of

Layout = dict[str, Any]
_COORDINATES = re.compile("coor|indices|indexes|(^|_)loc|cells|sites|^c$")
_PLACES = re.compile("points|pos|xyz")
_SAMPLE = re.compile("batch|sample")
_BATCH_SIZE = re.compile("batch_?size|bs|(n|num)_?(batch|batches|samples)")


def _name(path: Path) -> str:
    return path[-1].lower() if isinstance(path[-1], str) else ""


def _could_be_coordinates(x: Tensor) -> bool:
    return x.dim() == 2 and 1 <= x.shape[1] <= 7 and x.dtype != torch.bool


def _most_rows(tensors: dict[Path, Tensor]) -> int:
    return max(len(x) for x in tensors.values() if x.dim() > 1)


def _coordinates(tensors: dict[Path, Tensor]) -> Path | None:
    """By their dtype, then by their name, and then as the first of a list."""
    matrices = [path for path, x in tensors.items() if _could_be_coordinates(x)]
    whole = [path for path in matrices if not tensors[path].is_floating_point()]
    named = [path for path in matrices if _COORDINATES.search(_name(path))]
    most = _most_rows(tensors)
    longest = [path for path, x in tensors.items() if x.dim() > 1 and len(x) == most]
    if not whole and len({*longest, *named}) == 1:
        return None  # The points are features, from which the model makes its own.
    for candidates in (
        [path for path in whole if path in named],
        [] if whole else named,
        whole,
        [path for path in matrices if _PLACES.search(_name(path))],
        [path for path in matrices if len(path) > 1 and path[-1] == 0],
    ):
        if len(candidates) == 1:
            return candidates[0]
    raise ValueError(
        f"export cannot tell which of {', '.join(map(shown, tensors))} are the coordinates; they "
        "must be the one of integers, or have a name such as 'coordinates'"
    )


def states_samples(path: Path, x: Any, pair: Sequence[Path]) -> bool:
    """Whether it is the third of a list [coordinates, features, batch size]."""
    listed = len(path) > 1 and path[-1] == 2 and [*pair] == [(*path[:-1], 0), (*path[:-1], 1)]
    return listed and is_count(x)


def is_count(x: Any) -> bool:
    if isinstance(x, Tensor):
        return x.dim() == 0 and not x.is_floating_point()
    return isinstance(x, numbers.Integral) and not isinstance(x, bool)


def _roles_of_tensors(tensors: dict[Path, Tensor]) -> dict[Path, list[Any]]:
    found = _coordinates(tensors)
    rows = _most_rows(tensors) if found is None else len(tensors[found])
    roles: dict[Path, list[Any]] = {} if found is None else {found: ["coordinates"]}
    for path, x in tensors.items():
        if path == found or len(x) != rows:
            continue
        numbers = x.dim() == 1 and not x.is_floating_point() and _SAMPLE.search(_name(path))
        is_samples = found is None and numbers
        roles[path] = ["point samples"] if is_samples else ["features", list(x.shape[1:])]
    return roles


def find(given: tuple[Any, ...], names: Sequence[str], keys: Keys) -> Layout:
    leaves = dict(arguments.leaves(arguments.named(given, names), keys))
    holders = [path for path, x in leaves.items() if form_of(x) is not None]
    tensors = {path: x for path, x in leaves.items() if isinstance(x, Tensor) and x.dim()}
    if len(holders) > 1:
        raise TypeError(
            f"a model takes one cloud, but got {' and '.join(map(shown, holders))}; join their "
            "features, or export a model for each"
        )
    if not holders and not any(x.dim() > 1 for x in tensors.values()):
        raise TypeError(
            "the arguments must hold a sparse tensor or a field of voxact or a dialect, or tensors "
            f"of coordinates and features; got {[type(x).__name__ for x in leaves.values()]}"
        )
    roles = {holders[0]: ["cloud"]} if holders else _roles_of_tensors(tensors)
    pair = [*roles]
    for path, x in leaves.items():
        if path in roles:
            continue
        if states_samples(path, x, pair) or (is_count(x) and _BATCH_SIZE.fullmatch(_name(path))):
            roles[path] = ["samples"]
        elif (fingerprint := arguments.fingerprint(x)) is not None:
            roles[path] = ["constant", fingerprint]
        else:
            raise TypeError(
                f"{shown(path)} is a {type(x).__name__}, which a later call cannot be compared "
                "with; pass its values, or make it an attribute of the model"
            )
    for key in (key for path in (*leaves, *keys, *keys.values()) for key in path):
        if type(key) not in (str, int):
            raise TypeError(f"the keys of an argument must be strings or integers, not {key!r}")
    return {
        "names": [*names],
        "keys": [[[*path], asked] for path, asked in keys.items()],
        "leaves": [[[*path], *roles[path]] for path in leaves],
    }


def keys_of(layout: Layout) -> Keys:
    return {tuple(path): asked for path, asked in layout["keys"]}


def roles_of(layout: Layout) -> dict[Path, list[Any]]:
    return {tuple(path): role for path, *role in layout["leaves"]}


def stored(calling: dict[str, Any]) -> Layout:
    """Files before format 3 name one of three layouts."""
    if "layout" in calling:
        return calling["layout"]  # type: ignore[no-any-return]
    takes, leaves = calling["takes"], [[[0], "cloud"]]
    if takes["kind"] == "two tensors":
        at = takes["coordinates_at"]
        leaves = [[[at], "coordinates"], [[1 - at], "features", None]]  # type: ignore[list-item]
    elif takes["kind"] == "[coordinates, features]":
        leaves = [[[0, 0], "coordinates"], [[0, 1], "features", None]]  # type: ignore[list-item]
    return {"names": [], "keys": [], "leaves": leaves}
