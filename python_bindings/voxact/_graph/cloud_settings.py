"""What the caller and the example say about the clouds that the file will be given."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from torch import Tensor

from voxact._engine import each, encode, number, ops
from voxact._tape import Node


def _names(what: str, given: Sequence[str]) -> list[str]:
    if isinstance(given, str) or not all(isinstance(name, str) for name in given):
        raise TypeError(f"{what} must be a list of names, not {given!r}")
    return list(given)


def stated(voxel_size: Any, fields: Any, classes: Any) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if voxel_size is not None:
        sizes = [number("voxel_size", size) for size in each(voxel_size)]
        if not sizes or not all(0 < size < math.inf for size in sizes):
            raise ValueError(f"voxel_size must be positive, not {voxel_size}")
        settings["voxel_size"] = sizes if len(sizes) > 1 else sizes[0]
    if fields is not None:
        # As the readers do, this lowers only ASCII letters.
        settings["fields"] = [name.encode().lower().decode() for name in _names("fields", fields)]
    if classes is not None:
        settings["classes"] = _names("classes", classes)
    return settings


def require_sizes_for(dimension: int, settings: dict[str, Any]) -> None:
    if isinstance(sizes := settings.get("voxel_size"), list) and len(sizes) != dimension:
        raise ValueError(f"voxel_size has {len(sizes)} sizes, but the model has {dimension} axes")


def choose_reduction(asked: str | None, used: Collection[str], reads_clouds: bool) -> str:
    """`used` are the ways in which the example's points were combined."""
    if "splat" in used and reads_clouds:
        raise ValueError(
            "the example was splatted from points, which the runtime would voxelise instead; "
            "export a model that takes the field and splats it"
        )
    ways = [way for way in used if way not in ("none", "splat")]
    if asked is None:
        if len(ways) > 1 and reads_clouds:
            raise ValueError(
                f"the example's points were combined in several ways, {ways}; say which one made "
                "its features with reduction="
            )
        return ways[0] if ways else "mean"
    # "first" is what a sparse tensor does unless it is told otherwise.
    if ways not in ([], ["first"]) and asked not in ways:
        raise ValueError(
            f"reduction is {asked!r}, but the example's points were combined by {ways[0]!r}; leave "
            "reduction out, or make the example as the model expects it"
        )
    return asked


def require_used(asked: str, nodes: list[Node]) -> None:
    """For a model that is given points, and combines them itself."""
    scatters = (x for x in nodes if x.op == "scatter" and x.inputs[1].op == "points")
    if asked not in (ways := [x.attributes["reduction"] for x in scatters]):
        raise ValueError(
            f"reduction is {asked!r}, but the model takes points and combines them itself, by "
            f"{ways}; leave reduction out"
        )


def ranges(fields: list[str], features: Tensor) -> dict[str, list[float]]:
    """Of each intensity and colour, as the runtime measures a cloud's."""
    columns = zip(fields, features.detach().cpu().double().t(), strict=True)
    return {name: found for name, x in columns if (found := ops.scale_range(encode(name), x))}
