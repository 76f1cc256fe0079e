from typing import Any

import torch

from voxact._dialect import (
    Points,
    check_fit,
    copy_rows,
    corners_of,
    eager,
    holds_features,
    interpolate,
    pool,
    require_within_limit,
    voxels_of,
)
from voxact.minkowski._enums import (
    GPUMemoryAllocatorType,
    MinkowskiAlgorithm,
    SparseTensorQuantizationMode,
)
from voxact.minkowski._key import CoordinateMapKey
from voxact.minkowski._quantize import quantize, reduction_of
from voxact.minkowski.MinkowskiCommon import StrideType, _as_tensor, convert_to_int_list
from voxact.minkowski.MinkowskiCoordinateManager import CoordinateManager, _first_entries
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor
from voxact.minkowski.MinkowskiTensor import Tensor, _Binary, _manager_for, _require_stride_of

_Mode = SparseTensorQuantizationMode


@holds_features("_F")
class TensorField(Tensor):
    """Features [points, channels] at real coordinates (batch, x, y, ...), which may coincide.

    Args:
        features: [rows, channels].
        coordinates: [rows, 1 + D], batch index first. Give either these or a key.
        tensor_stride: The grid's spacing: one value, or one for each axis.
        coordinate_field_map_key: The key of coordinates that `coordinate_manager` already holds.
        coordinate_manager: The manager to use. By default it is a new one, or the global one if
            managers are shared.
        quantization_mode: How the features of points in one cell are combined.
        allocator_type: Has no effect.
        minkowski_algorithm: Has no effect.
        requires_grad: If it is given, it is set on the features.
        device: Where to move the features and the coordinates.
    """

    @eager
    def __init__(
        self,
        features: torch.Tensor,
        coordinates: torch.Tensor | None = None,
        tensor_stride: StrideType = 1,
        coordinate_field_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: SparseTensorQuantizationMode = _Mode.UNWEIGHTED_AVERAGE,
        allocator_type: GPUMemoryAllocatorType | None = None,
        minkowski_algorithm: MinkowskiAlgorithm | None = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        features = _as_tensor("the features", features, device)
        reduction_of(quantization_mode)
        self.quantization_mode = quantization_mode
        if coordinates is not None:
            coordinates = _as_tensor("the coordinates", coordinates, device)
            check_fit(features, len(coordinates), coordinates.device)
            require_within_limit(len(coordinates), "rows")
            self._C = coordinates.clone()
        key = coordinate_field_map_key
        self._manager = _manager_for(coordinates, key, coordinate_manager, minkowski_algorithm)
        if coordinates is not None:
            self.coordinate_field_map_key = self._manager.insert_field(coordinates, tensor_stride)
        elif key is not None:
            self.coordinate_field_map_key = self._manager._fields.held(key)
            _require_stride_of(key, tensor_stride)
            check_fit(features, len(self._points()), self._points().coordinates.device)
        self._F = features if requires_grad is None else features.requires_grad_(requires_grad)

    def _with(self, features: torch.Tensor) -> "TensorField":
        field = TensorField.__new__(TensorField)
        field._F, field._manager = features, self._manager
        field.coordinate_field_map_key = self.coordinate_field_map_key
        field.quantization_mode = self.quantization_mode
        return field

    def _points(self) -> Points:
        return self._manager._fields[self.coordinate_field_map_key]

    def _get_coordinates(self) -> torch.Tensor:
        return self._manager.get_coordinate_field(self.coordinate_field_map_key)

    def _on_other_rows(self, other: "TensorField", function: _Binary) -> "TensorField":
        raise ValueError(
            f"tensor fields must share a key, but have {self.coordinate_key} and "
            f"{other.coordinate_key}, whose points need not match"
        )

    @property
    def coordinate_key(self) -> CoordinateMapKey:
        return self.coordinate_field_map_key

    @eager
    def sparse(
        self,
        tensor_stride: StrideType = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        quantization_mode: SparseTensorQuantizationMode | None = None,
    ) -> SparseTensor:
        """A sparse tensor that combines the points in each cell.

        Args:
            tensor_stride: The grid's spacing: one value, or one for each axis.
            coordinate_map_key: The rows to write. By default there is a new row for each cell that
                holds a point.
            quantization_mode: How a cell's points are combined. By default it is this field's mode.
        """
        mode, manager = quantization_mode or self.quantization_mode, self._manager
        if coordinate_map_key is None:
            stride = convert_to_int_list(tensor_stride, manager.D)
            voxels = voxels_of(self._points(), stride)
            features = quantize(self._F, voxels, mode, max(stride) > 1)
            return SparseTensor._of(features, manager._enter(voxels), manager)
        key = manager._levels.held(coordinate_map_key)
        _require_stride_of(key, tensor_stride)
        map = manager._cells_of(self.coordinate_key, key).reversed()
        reduction = reduction_of(mode)
        if reduction == "first":
            return SparseTensor._of(copy_rows(_first_entries(map), self._F), key, manager)
        return SparseTensor._of(pool(map, self._F, reduction), key, manager)

    @eager
    def splat(self) -> SparseTensor:
        """Spreads each point over the corners of its cell: the adjoint of `interpolate`."""
        rows = corners_of(self._points(), 1)
        features = interpolate(self._points(), self._F, rows, splat=True)
        return SparseTensor._of(
            features, self._manager._levels.add(rows, rows.stride, ""), self._manager
        )

    @eager
    def inverse_mapping(self, sparse_tensor_map_key: CoordinateMapKey) -> torch.Tensor:
        """The row whose cell holds each point.

        Args:
            sparse_tensor_map_key: The key of rows that hold all of this field's points.
        """
        map = self._manager._cells_of(self.coordinate_key, sparse_tensor_map_key)
        if len(map) < len(self):
            raise ValueError(
                f"{len(self) - len(map)} of {len(self)} points lie in no row at "
                f"{sparse_tensor_map_key}; `slice` gives such points zeros"
            )
        return map.index()


SparseTensor._field_kind = TensorField
torch.serialization.add_safe_globals([TensorField, _Mode])
