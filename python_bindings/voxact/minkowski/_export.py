"""The dialect's tensors, as arguments and results of exported models."""

from typing import Any

import torch

from voxact._dialect import Call, Cloud, Form, Leaf, Output, Points, insert_coordinates
from voxact.minkowski._enums import SparseTensorQuantizationMode
from voxact.minkowski._held_rows import require_own_rows
from voxact.minkowski._key import CoordinateMapKey
from voxact.minkowski._quantize import reduction_of
from voxact.minkowski.MinkowskiCoordinateManager import CoordinateManager
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor
from voxact.minkowski.MinkowskiTensorField import TensorField

_DISTINCT = SparseTensorQuantizationMode.NO_QUANTIZATION


def _manager_of(call: Call) -> CoordinateManager:
    if isinstance(call.given, SparseTensor):
        return call.given.coordinate_manager
    manager = CoordinateManager(call.points.shape[1] - 1)
    return call.shared.setdefault(CoordinateManager, manager)  # type: ignore[no-any-return]


def _key_of(lineage: dict[str, Any] | None, output: Output, call: Call) -> CoordinateMapKey:
    manager = _manager_of(call)
    known = manager._levels
    if not any(output.stride):
        return known.origin(Points(output.coordinates))[0]
    if lineage is None:
        return known.add_derived(manager._voxels(*output[1:]).coordinate_map)
    # A strided level takes its input's name, and only the plain name is shared.
    text = call.given.coordinate_map_key._named()[1] if isinstance(call.given, SparseTensor) else ""
    kernels: list[Any] = [{}, *lineage["kernels"]]
    for rows, kernel in zip(call.levels(lineage), kernels, strict=True):
        text = "" if kernel.get("generative") else text
        held = next((pair for pair in known.items() if pair[1] == rows), None)
        key = known.add(rows, rows.stride, text) if held is None else CoordinateMapKey._of(*held)
    return key


def _require_mode(mode: SparseTensorQuantizationMode, nodes: list[Any]) -> None:
    """A slice at a sparse tensor's points inherits its mode, and a model may voxelise that."""
    ways = [node["reduction"] for node in nodes if node["op"] == "scatter"]
    if "first" in ways[1:] and reduction_of(mode) not in ("first", ways[0]):
        raise ValueError(
            f"the model voxelises its input's points again, and was not exported for {mode.name}; "
            "give the input the example's quantization_mode"
        )


class _Sparse(Form):
    kind, holder = "ME.SparseTensor", SparseTensor

    def leaf(self, x: SparseTensor) -> Leaf:
        return Leaf({"kind": self.kind}, x.F, x._rows())

    def take_apart(self, x: SparseTensor, points_for: str | None) -> Cloud:
        form = {"kind": self.kind, "stride": x.tensor_stride}
        if points_for is None:
            return Cloud(form, x._get_coordinates(), x.F)
        rows = x.inverse_mapping
        if points_for == "sum":
            features = x.F.new_zeros(len(rows), x.F.shape[1]).index_copy(0, x.unique_index, x.F)
        else:
            features = x.F[rows]
        return Cloud(form, x._get_coordinates()[rows], features)

    def put_together(self, cloud: Cloud, reduction: Any) -> SparseTensor:
        manager = CoordinateManager(cloud.coordinates.shape[1] - 1)
        voxels = insert_coordinates(cloud.coordinates, stride=cloud.form["stride"])
        features = voxels.reduce(cloud.features, reduction)
        x = SparseTensor._of(features, manager._enter(voxels), manager)
        x._voxels = voxels
        return x

    def rebuild(self, form: dict[str, Any], output: Output, call: Call) -> SparseTensor:
        key = _key_of(form["lineage"], output, call)
        return SparseTensor._of(output.features, key, _manager_of(call))

    def with_features(self, x: SparseTensor, features: torch.Tensor) -> SparseTensor:
        return x._like(features)

    def reductions(self, x: SparseTensor) -> dict[str, int]:
        own = "none" if x.quantization_mode == _DISTINCT else reduction_of(x.quantization_mode)
        return x._rows()._reductions or {own: len(x.inverse_mapping)}

    def notes(self, layers: dict[int, Any], back: Any) -> dict[str, Any]:
        """The layers that make new rows, whatever their input's manager holds; and whether the
        tensor must be made from the points that it came from, since the model returns to them."""
        generators = {at: getattr(layer, "kernel_generator", None) for at, layer in layers.items()}
        return {
            "expanding": [at for at, x in generators.items() if x and x.expand_coordinates],
            "needs_points": back is not None and self.holder is SparseTensor,
        }

    def require_runnable(self, x: Any, nodes: list[Any], calling: dict[str, Any]) -> None:
        held: Any = dict(x._manager._levels.items())
        own = x.coordinate_map_key._named()[1] if isinstance(x, SparseTensor) else None
        if own is not None and calling["needs_points"]:
            _require_mode(x.quantization_mode, nodes)
        if held:
            rows = x._points() if own is None else x._rows()
            require_own_rows(rows, own, held, nodes, calling.get("expanding", ()))


class _Field(Form):
    kind, holder = "ME.TensorField", TensorField
    with_features: Any = _Sparse.with_features
    notes: Any = _Sparse.notes
    require_runnable: Any = _Sparse.require_runnable

    def leaf(self, x: TensorField) -> Leaf:
        return Leaf({"kind": self.kind}, x.F, x._points())

    def take_apart(self, x: TensorField, points_for: str | None) -> Cloud:
        form = {"kind": self.kind, "mode": x.quantization_mode.name}
        return Cloud(form, x._points().coordinates, x.F)

    def put_together(self, cloud: Cloud, reduction: Any) -> TensorField:
        manager = CoordinateManager(cloud.coordinates.shape[1] - 1)
        mode = SparseTensorQuantizationMode[cloud.form["mode"]]
        return TensorField(
            cloud.features, cloud.coordinates, coordinate_manager=manager, quantization_mode=mode
        )

    def rebuild(self, form: dict[str, Any], output: Output, call: Call) -> TensorField:
        return TensorField(*output[:2], coordinate_manager=_manager_of(call))
