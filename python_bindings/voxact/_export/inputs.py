"""A model's arguments, as the coordinates and features that the runtime takes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

import voxact.minkowski as ME
import voxact.sparseconvnet as scn
from voxact._combining import reductions_onto
from voxact._export.graph import Node
from voxact._field import PointField
from voxact._tensor import SparseTensor
from voxact._voxels import insert_coordinates
from voxact.minkowski.MinkowskiTensor import _reduction
from voxact.sparseconvnet._sizes import as_size
from voxact.sparseconvnet._tensor import level_of


class Cloud(NamedTuple):
    """`form` is all else about the arguments. The coordinates are as the model is given them."""

    form: dict[str, Any]
    coordinates: Tensor
    features: Tensor
    states_samples: bool = False  # SparseConvNet's third item.


def _is_pair(values: Any) -> bool:
    return len(values) == 2 and all(isinstance(x, Tensor) for x in values)


def _as_points(x: ME.SparseTensor, reduction: str) -> tuple[Tensor, Tensor]:
    """The points that `x` came from, with features that `reduction` combines into its own."""
    rows = x.inverse_mapping
    if reduction == "sum":
        features = x.F.new_zeros(len(rows), x.F.shape[1]).index_copy(0, x.unique_index, x.F)
    else:
        features = x.F[rows]
    return x._get_coordinates()[rows], features


def take_apart(
    arguments: tuple[Any, ...], calling: dict[str, Any] | None = None, reduction: str = "mean"
) -> Cloud:
    """`calling` is what recording the model found out, and `reduction` what it was given."""
    if _is_pair(arguments):
        whole = [at for at, x in enumerate(arguments) if not x.is_floating_point()]
        if calling is None and len(whole) != 1:
            raise ValueError(
                "of two tensors, the coordinates must be the one of integers; for points at real "
                "coordinates, pass a PointField or a TensorField"
            )
        at = whole[0] if calling is None else calling["takes"].get("coordinates_at", 0)
        return Cloud(
            {"kind": "two tensors", "coordinates_at": at}, arguments[at], arguments[1 - at]
        )
    x = arguments[0] if len(arguments) == 1 else None
    if isinstance(x, SparseTensor):
        stride = list(x.coordinate_map.stride)
        return Cloud({"kind": "SparseTensor", "stride": stride}, x.coordinates(), x.features)
    if isinstance(x, PointField):
        return Cloud({"kind": "PointField"}, x.coordinates(), x.features)
    if isinstance(x, ME.SparseTensor):
        form: dict[str, Any] = {"kind": "ME.SparseTensor", "stride": x.tensor_stride}
        if calling and calling["needs_points"]:
            return Cloud(form, *_as_points(x, reduction))
        return Cloud(form, x._get_coordinates(), x.F)
    if isinstance(x, ME.TensorField):
        mode = x.quantization_mode.name
        return Cloud({"kind": "ME.TensorField", "mode": mode}, x._points().coordinates, x.F)
    if isinstance(x, scn.SparseConvNetTensor):
        form = {"kind": "SparseConvNetTensor", "size": list(as_size(x.spatial_size))}
        return Cloud(form, x.get_spatial_locations(), x.features)
    if isinstance(x, list | tuple | scn.InputLayerInput) and len(x) in (2, 3) and _is_pair(x[:2]):  # type: ignore[index]
        return Cloud({"kind": "[coordinates, features]"}, x[0], x[1], len(x) == 3)
    raise TypeError(
        "the input must be a sparse tensor or a field of voxact or a dialect, a list [coordinates, "
        f"features], or those two tensors; got {[type(x).__name__ for x in arguments]}"
    )


def reductions_of(x: Any) -> dict[str, int] | None:
    """How a sparse tensor's points were combined, each with their number; None for other input."""
    if isinstance(x, SparseTensor):
        return reductions_onto(x.coordinate_map)
    if isinstance(x, ME.SparseTensor):
        mode = x.quantization_mode
        own = "none" if mode.name == "NO_QUANTIZATION" else _reduction(mode)
        return reductions_onto(x._rows()) or {own: len(x.inverse_mapping)}
    if isinstance(x, scn.SparseConvNetTensor):
        # Any earlier one only picked the points that the input layer keeps.
        return dict(list(reductions_onto(level_of(x)[1]._first).items())[-1:])
    return None


def forbids_shared_voxels(cloud: Cloud) -> bool:
    return cloud.form.get("mode") == "NO_QUANTIZATION"


def held_levels(x: Any) -> tuple[dict[Any, Any], str | None]:
    """What `x`'s manager holds, by (stride, name); and the name of `x`'s rows, if it has rows."""
    if not isinstance(x, ME.SparseTensor | ME.TensorField):
        return {}, None
    own = x.coordinate_map_key._named()[1] if isinstance(x, ME.SparseTensor) else None
    return dict(x._manager._levels.entries), own


def expanding_layers(model: torch.nn.Module, nodes: list[Node]) -> list[int]:
    """The nodes of layers that make new rows, whatever their input's manager holds."""
    places = {
        f"{name} ({type(module).__name__})" if name else type(module).__name__
        for name, module in model.named_modules()
        if getattr(getattr(module, "kernel_generator", None), "expand_coordinates", False)
    }
    return [at for at, x in enumerate(nodes) if x.op in ("conv", "pool") and x.where in places]


def put_together(cloud: Cloud, reduction: str) -> tuple[Any, ...]:
    """New arguments. `reduction` combines the points of one row of a sparse tensor."""
    (form, coordinates, features, _), kind = cloud, cloud.form["kind"]
    if kind == "two tensors":
        return (features, coordinates) if form["coordinates_at"] else (coordinates, features)
    if kind == "[coordinates, features]":
        return ([coordinates, features],)
    if kind == "PointField":
        return (PointField(features, coordinates),)
    if kind == "SparseConvNetTensor":
        modes = scn.InputLayer._MODES
        if reduction not in modes:
            raise ValueError(f"SparseConvNet cannot combine points by {reduction!r}")
        layer = scn.InputLayer(len(form["size"]), form["size"], modes.index(reduction))
        return (layer([coordinates, features]),)
    manager = ME.CoordinateManager(coordinates.shape[1] - 1)
    if kind == "ME.TensorField":
        mode = ME.SparseTensorQuantizationMode[form["mode"]]
        return (
            ME.TensorField(
                features, coordinates, coordinate_manager=manager, quantization_mode=mode
            ),
        )
    voxels = insert_coordinates(coordinates, stride=form["stride"])
    features = voxels.reduce(features, reduction)  # type: ignore[arg-type]
    if kind == "SparseTensor":
        return (SparseTensor(features, voxels.coordinate_map),)
    x = ME.SparseTensor._of(features, manager._enter(voxels), manager)
    x._voxels = voxels
    return (x,)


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
    # SparseConvNet rounds towards 0.
    cells = coordinates.trunc() if coordinates.is_floating_point() else coordinates
    rows = torch.nn.functional.pad(cells, (1, 0)) if column is None else cells.roll(1, -1)
    if (rows[..., :1] < 0).any():
        raise ValueError("a point has a negative sample, but samples count from 0")
    return rows


def another(cloud: Cloud, calling: dict[str, Any]) -> Cloud:
    """The first three quarters of the points; and the first eighth again, as a further sample."""
    _, coordinates, features, _ = cloud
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


def samples_in(given: Any, rows: Tensor) -> int:
    """SparseConvNet's batch size, which may count samples that have no points."""
    if isinstance(given, scn.SparseConvNetTensor):
        return given.batch_size()
    stated = int(given[2]) if isinstance(given, list | tuple) and len(given) > 2 else 0
    return max(stated, int(rows[:, 0].max()) + 1 if len(rows) else 0)
