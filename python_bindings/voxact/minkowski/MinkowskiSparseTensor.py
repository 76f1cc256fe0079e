from typing import TYPE_CHECKING, Any, ClassVar

import torch

from voxact._dialect import (
    CoordinateMap,
    IndexMap,
    NativeTensor,
    Points,
    Voxels,
    check_fit,
    copy_rows,
    eager,
    holds_features,
    interpolate,
    require,
    side_by_side,
)
from voxact.minkowski import _conversions
from voxact.minkowski._enums import (
    GPUMemoryAllocatorType,
    MinkowskiAlgorithm,
    SparseTensorQuantizationMode,
)
from voxact.minkowski._key import CoordinateMapKey
from voxact.minkowski._old_names import NOTHING, old_attributes, old_keywords
from voxact.minkowski._quantize import quantize
from voxact.minkowski.MinkowskiCommon import StrideType, _as_coordinates, _as_tensor
from voxact.minkowski.MinkowskiCoordinateManager import CoordinateManager
from voxact.minkowski.MinkowskiTensor import (
    Tensor,
    _Binary,
    _lasting,
    _manager_for,
    _require_stride_of,
)

if TYPE_CHECKING:
    from voxact.minkowski.MinkowskiTensorField import TensorField

_Mode = SparseTensorQuantizationMode


@holds_features("_F")
@old_attributes(
    coords="coordinates",
    feats="features",
    coords_key="coordinate_map_key",
    coords_man="coordinate_manager",
    features_at_coords="features_at_coordinates",
    set_tensor_stride="SparseTensor(..., tensor_stride=)",
    to="SparseTensor(..., device=)",
    cpu="SparseTensor(..., device=)",
    _get_coords="coordinates",
)
class SparseTensor(Tensor):
    """Features [rows, channels] at distinct integer coordinates (batch, x, y, ...).

    Args:
        features: [rows, channels].
        coordinates: [rows, 1 + D], batch index first. Give either these or a key.
        tensor_stride: The grid's spacing: one value, or one for each axis.
        coordinate_map_key: The key of coordinates that `coordinate_manager` already holds.
        coordinate_manager: The manager to use. By default it is a new one, or the global one if
            managers are shared.
        quantization_mode: How the features of points in one cell are combined.
        allocator_type: Has no effect.
        minkowski_algorithm: Has no effect.
        requires_grad: If it is given, it is set on the features.
        device: Where to move the features and the coordinates.
    """

    quantization_mode = _Mode.RANDOM_SUBSAMPLE
    _voxels: Voxels | None = None
    _field_kind: ClassVar[type["TensorField"]]  # Set by its own module, which imports this one.

    @eager
    @old_keywords(
        feats="features=",
        coords="coordinates=",
        coords_key="coordinate_map_key=",
        coords_manager="coordinate_manager=",
        force_creation=f"{NOTHING}: coordinates always get a new key",
        allow_duplicate_coords="quantization_mode=",
        memory_manager_backend="allocator_type=",
    )
    def __init__(
        self,
        features: torch.Tensor,
        coordinates: torch.Tensor | None = None,
        tensor_stride: StrideType = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: SparseTensorQuantizationMode = _Mode.RANDOM_SUBSAMPLE,
        allocator_type: GPUMemoryAllocatorType | None = None,
        minkowski_algorithm: MinkowskiAlgorithm | None = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        features = _as_tensor("the features", features, device)
        coordinates = None if coordinates is None else _as_coordinates(coordinates, device)
        self.quantization_mode = quantization_mode
        self._manager = _manager_for(
            coordinates, coordinate_map_key, coordinate_manager, minkowski_algorithm
        )
        if coordinates is not None:
            check_fit(features, len(coordinates), coordinates.device)
            self._voxels = self._manager._voxels(coordinates, tensor_stride)
            features = quantize(features, self._voxels, quantization_mode)
            self.coordinate_map_key = self._manager._enter(self._voxels)
        elif coordinate_map_key is not None:
            self.coordinate_map_key = self._manager._levels.held(coordinate_map_key)
            _require_stride_of(coordinate_map_key, tensor_stride)
            rows = self._rows()
            check_fit(features, len(rows), rows.device)
        self._F = features if requires_grad is None else features.requires_grad_(requires_grad)

    @staticmethod
    def _of(
        features: torch.Tensor, key: CoordinateMapKey, manager: CoordinateManager
    ) -> "SparseTensor":
        """For features that the engine wrote on the rows of `key`."""
        x = object.__new__(SparseTensor)
        x._F, x.coordinate_map_key, x._manager = features, key, manager
        return x

    def _rows(self) -> CoordinateMap:
        return self._manager._levels[self.coordinate_map_key]

    def _native(self) -> NativeTensor:
        return NativeTensor(self._F, self._rows())

    def _with(self, features: torch.Tensor) -> "SparseTensor":
        x = object.__new__(SparseTensor)
        x._F, x.coordinate_map_key, x._manager = features, self.coordinate_map_key, self._manager
        return x

    def _points(self) -> Points:
        return Points.of(self._rows())

    def _get_coordinates(self) -> torch.Tensor:
        return self._manager.get_coordinates(self.coordinate_map_key)

    @eager
    def _on_other_rows(self, other: "SparseTensor", function: _Binary) -> "SparseTensor":
        """On the union of both tensors' rows, where an absent side is 0."""
        sides, rows = side_by_side([(x._F, x._rows()) for x in (self, other)])
        key = self._manager._levels.add_derived(rows)
        return SparseTensor._of(function(*sides), key, self._manager)

    @property
    def coordinate_key(self) -> CoordinateMapKey:
        return self.coordinate_map_key

    @_lasting
    def unique_index(self) -> torch.Tensor:
        """Each row's first row in the coordinates that were given."""
        return self._in_order() if self._voxels is None else self._voxels._first_points()

    @_lasting
    def inverse_mapping(self) -> torch.Tensor:
        """The row of each row in the coordinates that were given."""
        return self._in_order() if self._voxels is None else self._voxels.inverse()

    def _in_order(self) -> torch.Tensor:
        return torch.arange(len(self), device=self.device)

    @eager
    @old_keywords(
        min_coords="min_coordinate=", max_coords="shape=", contract_coords="contract_stride="
    )
    def dense(
        self, shape: Any = None, min_coordinate: Any = None, contract_stride: bool = True
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """A grid [batch, channels, x, ...], the least coordinates, and the tensor stride.

        Args:
            shape: The grid's shape. By default it is the least that holds every row.
            min_coordinate: The coordinates of the first cell, which are 0 by default.
            contract_stride: Whether to divide the coordinates by the tensor stride.
        """
        grid, least = _conversions.to_grid(self._native(), shape, min_coordinate, contract_stride)
        return grid, least, self._stride_tensor()

    @eager
    def sparse(
        self, min_coords: Any = None, max_coords: Any = None, contract_coords: bool = True
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Torch's sparse [batch, x, ..., channels], where it starts, and the tensor stride.

        Args:
            min_coords: The coordinates of the first cell. By default they are the least that any
                row has.
            max_coords: The coordinates of the last cell. By default they are the greatest that any
                row has.
            contract_coords: Whether to divide the coordinates by the tensor stride.
        """
        coo, least = _conversions.to_coo(self._native(), min_coords, max_coords, contract_coords)
        return coo, least, self._stride_tensor()

    def _stride_tensor(self) -> torch.Tensor:
        return torch.tensor(self.tensor_stride, dtype=torch.int32, device="cpu")

    def _as_field(self) -> "TensorField":
        """Its features at the coordinates that were given, repeats included."""
        rows = self.inverse_mapping
        features = copy_rows(IndexMap(rows, len(self)), self._F)
        coordinates = self._get_coordinates()[rows]
        mode = _Mode.RANDOM_SUBSAMPLE if self.quantization_mode == _Mode.NO_QUANTIZATION else None
        return self._field_kind(
            features,
            coordinates,
            coordinate_manager=self._manager,
            quantization_mode=mode or self.quantization_mode,
        )

    def _as_field_or_self(self, X: "SparseTensor | TensorField") -> "TensorField":
        require("X", X, Tensor)
        return X._as_field() if isinstance(X, SparseTensor) else X

    @eager
    @old_keywords(slicing_mode=NOTHING)
    def slice(self, X: "SparseTensor | TensorField") -> "TensorField":
        """Gives each point of `X` the row whose cell holds it, or zeros if there is none.

        Args:
            X: A tensor field, or a sparse tensor, which stands for the points that it was made
                from.
        """
        field = self._as_field_or_self(X)
        return field._like(copy_rows(field._points().locate(self._rows(), "cell"), self._F))

    @eager
    def cat_slice(self, X: "SparseTensor | TensorField") -> "TensorField":
        """The channels of `slice`, followed by those of `X`.

        Args:
            X: A tensor field, or a sparse tensor, which stands for the points that it was made
                from.
        """
        field = self._as_field_or_self(X)
        return field._like(torch.cat([self.slice(field)._F, field._F], dim=1))

    @eager
    def interpolate(self, X: "TensorField") -> "TensorField":
        """A field of these features, interpolated multilinearly at the points of `X`.

        Args:
            X: A tensor field, or a sparse tensor, which stands for the points that it was made
                from.
        """
        field = self._as_field_or_self(X)
        return field._like(interpolate(field._points(), self._F, self._rows()))

    @eager
    def features_at_coordinates(self, query_coordinates: torch.Tensor) -> torch.Tensor:
        """These features, interpolated multilinearly at some points, as [points, channels].

        Args:
            query_coordinates: [points, 1 + D], batch index first.
        """
        queries = Points(self._manager._checked(query_coordinates, self.device))
        return interpolate(queries, self._F, self._rows())

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in self.__dict__.items() if name != "_voxels"}
        if self._voxels is not None:
            state.update(unique_index=self.unique_index, inverse_mapping=self.inverse_mapping)
        return state


torch.serialization.add_safe_globals([SparseTensor])


Target = torch.Tensor | CoordinateMapKey | SparseTensor | None


def _get_coordinate_map_key(
    input: Tensor,
    coordinates: Target = None,
    tensor_stride: StrideType = 1,
    expand_coordinates: bool = False,
) -> CoordinateMapKey:
    """The key of a layer's target; an unset key if it has none."""
    manager = input._manager
    if coordinates is None or expand_coordinates:
        return CoordinateMapKey(1 + manager.D)
    if isinstance(coordinates, SparseTensor):
        input._require_same_manager(coordinates)
        return coordinates.coordinate_map_key
    if isinstance(coordinates, CoordinateMapKey):
        return coordinates
    voxels = manager._voxels(manager._checked(coordinates, input.device), tensor_stride)
    return manager._levels.add_derived(voxels.coordinate_map)
