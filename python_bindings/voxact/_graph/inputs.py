"""A model's arguments, as the coordinates and features that the runtime takes."""

import math
import statistics
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from voxact._graph import arguments, layout
from voxact._graph.arguments import Keywords, Path, Watched, shown
from voxact._graph.forms import Cloud, form_named, form_of
from voxact._tape import AnyBatchSize

TENSORS, POINTS = {"kind": "tensors"}, {"kind": "points"}  # With and without coordinates.


def bound(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
    """One tuple for all the arguments of a call."""
    return (*args, Keywords(kwargs)) if kwargs else args


def call(function: Callable[..., Any], given: tuple[Any, ...]) -> Any:
    if given and isinstance(given[-1], Keywords):
        return function(*given[:-1], **given[-1])
    return function(*given)


def take_example(model: torch.nn.Module, given: tuple[Any, ...]) -> Cloud:
    """A batch's dict also holds labels and names, so the model is run to see what it looks up."""
    names, watched = arguments.parameters(model), dict[Path, Watched]()

    def watch(path: Path, container: Any) -> Any:
        return (
            watched.setdefault(path, Watched(container)) if type(container) is dict else container
        )

    trial = arguments.mapped(given, names, {}, arguments.clone, watch)
    if watched:
        call(model, trial)
    keys = {path: [*entries.asked] for path, entries in watched.items() if not entries.listed}
    return _take(given, layout.find(given, names, keys), None)


def take_apart(
    given: tuple[Any, ...], calling: dict[str, Any] | None = None, reduction: str = "mean"
) -> Cloud:
    """`calling` is what recording the model found out, and `reduction` what it was given."""
    if calling is None:
        return _take(given, layout.find(given, [], {}), None)
    cloud = _take(given, layout.stored(calling), reduction if calling["needs_points"] else None)
    if cloud.holder is not None and cloud.form != calling["takes"]:
        raise ValueError(f"the model was exported for {calling['takes']}, but got {cloud.form}")
    return cloud


def _misfit(leaves: dict[Path, Any]) -> type[Exception]:
    """Another kind of cloud is a wrong value, and what is no cloud has a wrong type."""
    tensors = sum(isinstance(x, Tensor) for x in leaves.values())
    return ValueError if tensors > 1 or any(map(form_of, leaves.values())) else TypeError


def _by_role(given: tuple[Any, ...], known: layout.Layout) -> dict[str, list[tuple[Path, Any]]]:
    """Refuses arguments that are laid out otherwise, or whose constants are others."""
    roles, named = layout.roles_of(known), arguments.named(given, known["names"])
    leaves, found = dict(arguments.leaves(named, layout.keys_of(known))), dict[str, Any]()
    pair = [path for path, (role, *_) in roles.items() if role in ("coordinates", "features")]
    for path, x in leaves.items():
        role, *rest = roles.get(path) or ["samples" if layout.states_samples(path, x, pair) else ""]
        fits = {"cloud": form_of(x), "samples": layout.is_count(x), "constant": True, "": False}
        if not fits.get(role, isinstance(x, Tensor) and x.dim()):
            wanted = ", ".join(f"{shown(path)} ({role})" for path, (role, *_) in roles.items())
            raise _misfit(leaves)(
                f"the model was exported for {wanted}, but got a {type(x).__name__} as "
                + shown(path)
            )
        if role == "constant" and (fingerprint := arguments.fingerprint(x)) != rest[0]:
            raise ValueError(
                f"the model was exported for {shown(path)} being {rest[0]}, but got "
                f"{fingerprint or type(x).__name__}; export it again for that"
            )
        found.setdefault(role, []).append((path, x))
    for path in roles.keys() - leaves.keys():
        if not layout.states_samples(path, 0, pair):
            raise _misfit(leaves)(
                f"the model was exported with {shown(path)}, which this call lacks"
            )
    # The order of a dict's keys does not decide that of the channels.
    found.get("features", []).sort(key=lambda leaf: [*roles].index(leaf[0]))
    return found


def _joined(parts: list[tuple[Path, Tensor]], known: layout.Layout) -> Tensor:
    """The channels of several tensors, in a dtype that holds them all."""
    roles, first = layout.roles_of(known), parts[0][1]
    if len(parts) == 1 and first.dim() == 2 and len(roles[parts[0][0]][1] or [0]) == 1:
        return first
    for path, x in parts:
        if list(x.shape) != (wanted := [len(first), *(roles[path][1] or [])]):
            raise ValueError(f"{shown(path)} must have the shape {wanted}, not {list(x.shape)}")
    columns = [x.reshape(len(x), math.prod(x.shape[1:])) for _, x in parts]
    return torch.cat([x if x.is_floating_point() else x.float() for x in columns], 1)


def _take(given: tuple[Any, ...], known: layout.Layout, points_for: str | None) -> Cloud:
    return assembled(given, _by_role(given, known), known, points_for)


def assembled(
    given: tuple[Any, ...], found: dict[str, Any], known: layout.Layout, points_for: str | None
) -> Cloud:
    """`found` has the paths and the leaves of each role."""
    first = {role: leaves[0][1] for role, leaves in found.items()}
    if (form := form_of(first.get("cloud"))) is not None:
        cloud = form.take_apart(first["cloud"], points_for)
    elif "features" not in first:
        ones = first["coordinates"].new_ones(len(first["coordinates"]), 1, dtype=torch.float32)
        cloud = Cloud(TENSORS, first["coordinates"], ones)
    elif "coordinates" in first:
        cloud = Cloud(TENSORS, first["coordinates"], _joined(found["features"], known))
    else:
        points = _joined(found["features"], known)
        samples = first.get("point samples", points.new_zeros(len(points), dtype=torch.int32))
        cloud = Cloud(POINTS, samples.reshape(len(samples), 1), points)
    stated = int(first.get("samples", cloud.samples))
    return cloud._replace(layout=known, arguments=given, holder=first.get("cloud"), samples=stated)


def put_together(
    cloud: Cloud, reduction: str, note: Callable[[Tensor, str, slice], None] = lambda *_: None
) -> tuple[Any, ...]:
    """New arguments. `reduction` combines the points of one row of a sparse tensor. `note` is told
    the role of each new tensor, and which of the cloud's channels it has."""
    if cloud.layout is None:
        return (form_named(cloud.form["kind"]).put_together(cloud, reduction),)
    roles, channels = layout.roles_of(cloud.layout), dict[Path, slice]()
    for path, (role, *rest) in roles.items():
        if role == "features":
            start = max((part.stop for part in channels.values()), default=0)
            channels[path] = slice(start, start + math.prod(rest[0]))

    def leaf(path: Path, x: Any) -> Any:
        role = roles.get(path, ["samples"])[0]
        if role == "cloud":
            return form_named(cloud.form["kind"]).put_together(cloud, reduction)
        if role == "samples":
            return AnyBatchSize(cloud.samples)
        if role == "constant":
            return x
        made = cloud.features[:, channels[path]] if role == "features" else cloud.coordinates
        made = made.reshape(len(made), *x.shape[1:]).to(x.dtype, copy=True).contiguous()
        note(made, role, channels.get(path, slice(0)))
        return made

    return arguments.mapped(
        cloud.arguments, cloud.layout["names"], layout.keys_of(cloud.layout), leaf
    )


def _batch_column(coordinates: Tensor, calling: dict[str, Any]) -> int | None:
    if calling["takes"] == POINTS:
        return 0 if ["point samples"] in layout.roles_of(calling["layout"]).values() else None
    if calling["batch_first"]:
        return 0
    return None if coordinates.shape[-1:] == (calling["dimension"],) else -1


def batch_first(coordinates: Tensor, calling: dict[str, Any]) -> Tensor:
    if calling["takes"] == POINTS:
        return torch.nn.functional.pad(coordinates, (0, calling["dimension"]))
    column = _batch_column(coordinates, calling)
    if column == 0:
        if calling["integers"] and coordinates.is_floating_point():
            raise ValueError(
                f"the model was exported for integer coordinates, not {coordinates.dtype}"
            )
        if calling.get("truncates") and (coordinates.trunc() > coordinates).any():
            raise ValueError(
                "the model casts its coordinates to integers, which rounds negative ones up, but "
                "the runtime rounds down; give it whole numbers"
            )
        return coordinates
    # Layers that take the sample last round towards 0.
    cells = coordinates.trunc() if coordinates.is_floating_point() else coordinates
    rows = torch.nn.functional.pad(cells, (1, 0)) if column is None else cells.roll(1, -1)
    if (rows[..., :1] < 0).any():
        raise ValueError("a point has a negative sample, but samples count from 0")
    return rows


def samples_of(cloud: Cloud, rows: Tensor, calling: dict[str, Any]) -> int:
    """Those of a dense grid; -1 for one more than the largest batch index of the `rows`."""
    if calling["batch_first"] or calling["takes"] == POINTS:
        return cloud.samples or -1
    # Layers that take the sample last make room for any that the stated number lacks.
    if _batch_column(cloud.coordinates, calling) is None:
        return max(cloud.samples, 1)
    found = int(rows[:, 0].max()) + 1 if cloud.samples and len(rows) else 0
    return max(cloud.samples, found) or -1


def another(cloud: Cloud, calling: dict[str, Any]) -> Cloud:
    """The first three quarters of the points; and an eighth again, as a further sample. That
    eighth comes from the largest sample alone, so distinct points stay distinct."""
    coordinates, features = cloud.coordinates, cloud.features
    kept, again = (3 * len(features) + 3) // 4, (len(features) + 7) // 8
    added, column = coordinates[:0], _batch_column(coordinates, calling)
    samples = cloud.samples
    if column is not None:
        batches = coordinates[:, column].tolist()
        # With every sample kept, there is one more than before.
        kept = kept if set(batches[:kept]) == set(batches) else len(features)
    if column is not None and calling.get("fixed_samples") is None:
        own = coordinates[coordinates[:, column] == statistics.mode(batches)]
        again = min(again, len(own))
        if kept + again == len(features):  # The two clouds must differ in size.
            again, kept = (again + 1, kept) if again < len(own) else (again, len(features))
        added = own[:again].clone()
        added[:, column] = max(batches) + 1
        samples = samples and max(samples, int(max(batches)) + 2)
    else:
        kept -= kept == len(features)
        samples = samples and samples + 1  # So that a model which has frozen it shows that.
    return cloud._replace(
        coordinates=torch.cat([coordinates[:kept], added]),
        features=torch.cat([features[:kept], features[: len(added)]]).flip(0),
        samples=samples,
    )
