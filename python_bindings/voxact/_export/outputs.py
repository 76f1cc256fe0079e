"""A model's result, as the runtime's outputs and a description that rebuilds it from them."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from torch import Tensor

import voxact.minkowski as ME
import voxact.sparseconvnet as scn
from voxact._coordinates import CoordinateMap
from voxact._field import PointField
from voxact._kernel_shape import KernelShape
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
    if type(result) in (dict, OrderedDict) and all(isinstance(key, str) for key in result):
        return {
            "kind": type(result).__name__,
            "items": {key: flatten(x, leaves) for key, x in result.items()},
        }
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


def _on_rows_of(x: Any, features: Tensor) -> Any:
    if isinstance(x, scn.SparseConvNetTensor):
        return like(x, features)
    return (
        x._like(features)
        if isinstance(x, ME.SparseTensor | ME.TensorField)
        else x.with_features(features)
    )


@dataclass
class Rebuilder:
    """Makes one call's result. Rows that strides led to are made again from the input's, so that
    the result has its finer levels, as the model's had."""

    outputs: Iterator[Output]
    given: Any  # The model's first argument.
    points: Tensor
    samples: int

    def result(self, form: Any) -> Any:
        if form is None:
            return None
        if "items" not in form:
            return self._leaf(form, next(self.outputs))
        kind = {"tuple": tuple, "list": list, "dict": dict, "OrderedDict": OrderedDict}[
            form["kind"]
        ]
        if isinstance(form["items"], dict):
            return kind((key, self.result(x)) for key, x in form["items"].items())
        return kind(self.result(x) for x in form["items"])

    def _leaf(self, form: dict[str, Any], output: Output) -> Any:
        (features, coordinates, stride), kind = output, form["kind"]
        if kind == "Tensor":
            return features if form["axes"] == 2 else features[:, 0]
        if form["on_input"]:
            return _on_rows_of(self.given, features)
        if kind == "PointField":
            return PointField(features, coordinates)
        if kind == "ME.TensorField":
            return ME.TensorField(features, coordinates, coordinate_manager=self._manager)
        if kind == "SparseConvNetTensor":
            size, sites = as_size(form["size"]), coordinates // coordinates.new_tensor([1, *stride])
            metadata = scn.Metadata._of(size, Level.at(sites), self.samples)
            return scn.SparseConvNetTensor(features, metadata, as_tensor(size))
        if kind == "ME.SparseTensor":
            return ME.SparseTensor._of(features, self._key(form["lineage"], output), self._manager)
        if form["lineage"] is None:
            return SparseTensor(features, coordinates, stride=[max(1, step) for step in stride])
        return SparseTensor(features, self._levels(form["lineage"])[-1])

    def _levels(self, lineage: dict[str, Any]) -> list[CoordinateMap]:
        stride = tuple(lineage["stride"])
        if stride not in self._starts:
            self._starts[stride] = Points(self.points).voxels(stride).coordinate_map
        levels = [self._starts[stride]]
        for kernel in lineage["kernels"]:
            levels.append(levels[-1].after(KernelShape(**kernel)))
        return levels

    @cached_property
    def _starts(self) -> dict[tuple[int, ...], CoordinateMap]:
        rows = leaf.rows if (leaf := as_leaf(self.given)) else None
        return {rows.stride: rows} if isinstance(rows, CoordinateMap) else {}

    @cached_property
    def _manager(self) -> ME.CoordinateManager:
        if isinstance(self.given, ME.SparseTensor):
            return self.given.coordinate_manager
        return ME.CoordinateManager(self.points.shape[1] - 1)

    def _key(self, lineage: dict[str, Any] | None, output: Output) -> ME.CoordinateMapKey:
        known = self._manager._levels
        if not any(output.stride):
            return known.origin(Points(output.coordinates))[0]
        if lineage is None:
            return known.add_derived(self._manager._voxels(*output[1:]).coordinate_map)
        # A strided level takes its input's name, and only the plain name is shared.
        given, text = self.given, ""
        if isinstance(given, ME.SparseTensor):
            text = given.coordinate_map_key._named()[1]
        for rows, kernel in zip(self._levels(lineage), [{}, *lineage["kernels"]], strict=True):
            text = "" if kernel.get("generative") else text
            names = (name for name, entry in known.entries.items() if entry == rows)
            name = next(names, None)
            key = (
                known.add(rows, rows.stride, text)
                if name is None
                else ME.CoordinateMapKey._of(name, known.entries[name])
            )
        return key
