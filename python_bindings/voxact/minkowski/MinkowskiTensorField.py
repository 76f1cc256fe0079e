from typing import Any

import torch

from voxact._arguments import require_within_limit
from voxact._native import eager
from voxact._points import Points
from voxact._pytree import show_features
from voxact._tensor import check_fit
from voxact.minkowski._enums import (
    GPUMemoryAllocatorType,
    MinkowskiAlgorithm,
    SparseTensorQuantizationMode,
)
from voxact.minkowski._key import CoordinateMapKey
from voxact.minkowski.MinkowskiCommon import (
    StrideType,
    _as_tensor,
    convert_to_int_list,
)
from voxact.minkowski.MinkowskiCoordinateManager import CoordinateManager
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor, _quantize
from voxact.minkowski.MinkowskiTensor import (
    Tensor,
    _Binary,
    _manager_for,
    _reduction,
    _require_stride_of,
)

_Mode = SparseTensorQuantizationMode


class TensorField(Tensor):
    """Features [points, channels] at real coordinates (batch, x, y, ...), which may coincide."""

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
        _reduction(quantization_mode)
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

    @eager
    def _like(self, features: torch.Tensor) -> "TensorField":
        check_fit(features, len(self._F), self._F.device)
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
        """Combines the points in each cell: of a new map, or of the one at `coordinate_map_key`."""
        mode, manager = quantization_mode or self.quantization_mode, self._manager
        if coordinate_map_key is None:
            voxels = self._points().voxels(convert_to_int_list(tensor_stride, manager.D))
            features = _quantize(self._F, voxels, mode)
            return SparseTensor._of(features, manager._enter(voxels), manager)
        key = manager._levels.held(coordinate_map_key)
        _require_stride_of(key, tensor_stride)
        links = manager._voxel_links(self.coordinate_key, key).reversed()
        reduction = _reduction(mode)
        if reduction == "first":
            return SparseTensor._of(links.first_links().copy_rows(self._F), key, manager)
        return SparseTensor._of(links.pool(self._F, reduction), key, manager)

    @eager
    def splat(self) -> SparseTensor:
        """Spreads each point over the corners of its cell: the adjoint of `interpolate`."""
        rows = self._points().corners(1)
        features = self._points().splat(self._F, rows)
        return SparseTensor._of(
            features, self._manager._levels.add(rows, rows.stride, ""), self._manager
        )

    @eager
    def inverse_mapping(self, sparse_tensor_map_key: CoordinateMapKey) -> torch.Tensor:
        """The row whose cell holds each point."""
        links = self._manager._voxel_links(self.coordinate_key, sparse_tensor_map_key)
        if links.links < len(self):
            raise ValueError(
                f"{len(self) - links.links} of {len(self)} points lie in no row at "
                f"{sparse_tensor_map_key}; `slice` gives such points zeros"
            )
        return links.sources()


show_features(TensorField, "_F")
