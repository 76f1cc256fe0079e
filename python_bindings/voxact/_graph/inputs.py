"""A model's arguments, as the coordinates and features that the runtime takes."""

from collections.abc import Mapping, Sized
from typing import Any

import torch
from torch import Tensor

from voxact._graph.forms import Cloud, form_named, form_of


def _is_pair(values: Any) -> bool:
    return len(values) == 2 and all(isinstance(x, Tensor) for x in values)


def take_apart(
    arguments: tuple[Any, ...], calling: dict[str, Any] | None = None, reduction: str = "mean"
) -> Cloud:
    """`calling` is what recording the model found out, and `reduction` what it was given."""
    if _is_pair(arguments):
        whole = [at for at, x in enumerate(arguments) if not x.is_floating_point()]
        if calling is None and len(whole) != 1:
            raise ValueError(
                "of two tensors, the coordinates must be the one of integers; for points at real "
                "coordinates, pass a field"
            )
        at = whole[0] if calling is None else calling["takes"].get("coordinates_at", 0)
        takes = {"kind": "two tensors", "coordinates_at": at}
        return Cloud(takes, arguments[at], arguments[1 - at])
    x: Any = arguments[0] if len(arguments) == 1 else None
    if (form := form_of(x)) is not None:
        return form.take_apart(x, reduction if calling and calling["needs_points"] else None)
    is_list = hasattr(x, "__getitem__") and not isinstance(x, Tensor | Mapping)
    if is_list and isinstance(x, Sized) and len(x) in (2, 3) and _is_pair(x[:2]):  # type: ignore[index]
        return Cloud({"kind": "[coordinates, features]"}, x[0], x[1], len(x) == 3)  # type: ignore[index]
    raise TypeError(
        "the input must be a sparse tensor or a field of voxact or a dialect, a list [coordinates, "
        f"features], or those two tensors; got {[type(x).__name__ for x in arguments]}"
    )


def put_together(cloud: Cloud, reduction: str) -> tuple[Any, ...]:
    """New arguments. `reduction` combines the points of one row of a sparse tensor."""
    pair, kind = (cloud.coordinates, cloud.features), cloud.form["kind"]
    if kind == "two tensors":
        return pair[::-1] if cloud.form["coordinates_at"] else pair
    if kind == "[coordinates, features]":
        return (list(pair),)
    return (form_named(kind).put_together(cloud, reduction),)


def _batch_column(coordinates: Tensor, calling: dict[str, Any]) -> int | None:
    if calling["batch_first"]:
        return 0
    return None if coordinates.shape[-1:] == (calling["dimension"],) else -1


def batch_first(coordinates: Tensor, calling: dict[str, Any]) -> Tensor:
    column = _batch_column(coordinates, calling)
    if column == 0:
        if calling["integers"] and coordinates.is_floating_point():
            raise ValueError(
                f"the model was exported for integer coordinates, not {coordinates.dtype}"
            )
        return coordinates
    # Layers that take the sample last round towards 0.
    cells = coordinates.trunc() if coordinates.is_floating_point() else coordinates
    rows = torch.nn.functional.pad(cells, (1, 0)) if column is None else cells.roll(1, -1)
    if (rows[..., :1] < 0).any():
        raise ValueError("a point has a negative sample, but samples count from 0")
    return rows


def another(cloud: Cloud, calling: dict[str, Any]) -> Cloud:
    """The first three quarters of the points; and the first eighth again, as a further sample."""
    coordinates, features = cloud.coordinates, cloud.features
    kept, again = (3 * len(features) + 3) // 4, (len(features) + 7) // 8
    added, column = coordinates[:0], _batch_column(coordinates, calling)
    if column is not None:
        batches = coordinates[:, column].tolist()
        # With every sample kept, there is one more than before.
        kept = kept if set(batches[:kept]) == set(batches) else len(features)
        added = coordinates[: again + (kept + again == len(features))].clone()
        added[:, column] = max(batches) + 1
    return cloud._replace(
        coordinates=torch.cat([coordinates[:kept], added]),
        features=torch.cat([features[:kept], features[: len(added)]]).flip(0),
    )
