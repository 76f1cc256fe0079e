"""A model's result, as the runtime's outputs and a description that rebuilds it from them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor

import voxact.minkowski as ME
import voxact.sparseconvnet as scn
from voxact._coordinates import CoordinateMap
from voxact._field import PointField
from voxact._points import Points
from voxact._tensor import SparseTensor
from voxact.sparseconvnet._level import Level
from voxact.sparseconvnet._sizes import as_size, as_tensor
from voxact.sparseconvnet._tensor import level_of, like


class Leaf(NamedTuple):
    form: dict[str, Any]
    features: Tensor
    rows: CoordinateMap | Points | None


def as_leaf(x: Any) -> Leaf | None:
    if isinstance(x, Tensor):
        return Leaf({"kind": "Tensor", "axes": x.dim()}, x, None)
    if isinstance(x, SparseTensor):
        return Leaf({"kind": "SparseTensor"}, x.features, x.coordinate_map)
    if isinstance(x, PointField):
        return Leaf({"kind": "PointField"}, x.features, x._points)
    if isinstance(x, ME.SparseTensor):
        return Leaf({"kind": "ME.SparseTensor"}, x.F, x._rows())
    if isinstance(x, ME.TensorField):
        return Leaf({"kind": "ME.TensorField"}, x.F, x._points())
    if isinstance(x, scn.SparseConvNetTensor):
        size, level = level_of(x)
        return Leaf({"kind": "SparseConvNetTensor", "size": list(size)}, x.features, level._first)
    return None


def flatten(result: Any, leaves: list[Leaf]) -> Any:
    """Returns the description, which holds each leaf's own `form`."""
    if (leaf := as_leaf(result)) is not None:
        leaves.append(leaf)
        return leaf.form
    if type(result) in (tuple, list):
        return {"kind": type(result).__name__, "items": [flatten(x, leaves) for x in result]}
    if type(result) is dict and all(isinstance(key, str) for key in result):
        return {"kind": "dict", "items": {key: flatten(x, leaves) for key, x in result.items()}}
    if result is None:
        return None
    raise TypeError(
        f"the model returns a {type(result).__name__}, but export takes tensors, sparse tensors "
        "and fields, alone or in tuples, lists and dicts"
    )


class Output(NamedTuple):
    features: Tensor
    coordinates: Tensor
    stride: list[int]


def rebuild(form: Any, outputs: Iterator[Output], given: Any, samples: int) -> Any:
    """`given` is the model's first argument."""
    if form is None:
        return None
    if form["kind"] == "dict":
        return {key: rebuild(x, outputs, given, samples) for key, x in form["items"].items()}
    if "items" in form:
        items = [rebuild(x, outputs, given, samples) for x in form["items"]]
        return items if form["kind"] == "list" else tuple(items)
    return _leaf(form, next(outputs), given, samples)


def _leaf(form: dict[str, Any], output: Output, given: Any, samples: int) -> Any:
    (features, coordinates, stride), kind = output, form["kind"]
    if kind == "Tensor":
        return features if form["axes"] == 2 else features[:, 0]
    if form["on_input"]:
        if kind == "SparseConvNetTensor":
            return like(given, features)
        return given._like(features) if kind.startswith("ME.") else given.with_features(features)
    if kind == "PointField":
        return PointField(features, coordinates)
    if kind == "SparseTensor":
        return SparseTensor(features, coordinates, stride=[max(1, step) for step in stride])
    if kind == "SparseConvNetTensor":
        size, sites = as_size(form["size"]), coordinates // coordinates.new_tensor([1, *stride])
        metadata = scn.Metadata._of(size, Level.at(sites), samples)
        return scn.SparseConvNetTensor(features, metadata, as_tensor(size))
    manager = getattr(given, "_manager", None) or ME.CoordinateManager(coordinates.shape[1] - 1)
    if kind == "ME.TensorField":
        return ME.TensorField(features, coordinates, coordinate_manager=manager)
    if any(stride):
        key = manager._levels.add_derived(manager._voxels(coordinates, stride).coordinate_map)
    else:
        key = manager._levels.origin(Points(coordinates))[0]
    return ME.SparseTensor._of(features, key, manager)
