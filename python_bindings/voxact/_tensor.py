from typing import Any

import torch
from torch import Tensor

from voxact._engine import PerAxis, eager, require
from voxact._features import Features, check_fit, copy_features, holds_features
from voxact._maps import CoordinateMap, require_same_rows
from voxact._ops.voxelize import Reduction, combine, insert_coordinates, reduction_index


@holds_features("_features")
class SparseTensor(Features):
    """A row of features at each row of a coordinate map.

    Args:
        features: [rows, channels].
        coordinates: A `CoordinateMap` with as many rows; or [rows, 1 + dimension], batch index
            first, on the features' device, which starts a new cloud.
        stride: The grid's spacing, for a new cloud. The default is 1.
        reduction: How the features of repeated coordinates are combined.
    """

    _map: CoordinateMap

    @eager
    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | CoordinateMap,
        *,
        stride: PerAxis | None = None,
        reduction: Reduction = "first",
    ) -> None:
        require("features", features, Tensor)
        if not isinstance(coordinates, CoordinateMap):
            reduction_index(reduction, features)
            voxels = insert_coordinates(coordinates, stride=1 if stride is None else stride)
            check_fit(features, len(coordinates), coordinates.device)
            features, coordinates = combine(voxels, features, reduction), voxels.coordinate_map
        elif stride is not None:
            raise ValueError("a CoordinateMap has its own stride; leave `stride` out")
        check_fit(features, len(coordinates), coordinates.device)
        self._features, self._map = features, coordinates

    @property
    def coordinate_map(self) -> CoordinateMap:
        return self._map

    def coordinates(self) -> Tensor:
        """A copy of the coordinates: int32 [rows, 1 + dimension]."""
        return self._map.coordinates()

    @eager
    def with_features(self, features: Tensor) -> "SparseTensor":
        """Other features on the same rows.

        Args:
            features: [rows, channels], with as many rows as this has, and on its device.
        """
        require("features", features, Tensor)
        check_fit(features, len(self._map), self._map._device)
        return on_rows(features, self._map)

    @eager
    def to(self, *args: Any, **kwargs: Any) -> "SparseTensor":
        """As `Tensor.to`, for the features. A move to another device starts a new cloud.

        Args:
            *args: As for `torch.Tensor.to`.
            **kwargs: As for `torch.Tensor.to`.
        """
        features, rows = self._features.to(*args, **kwargs), self._map
        if features.device == rows.device:
            return on_rows(features, rows)
        return _restore(features, rows.coordinates(), rows.stride, rows._reductions)

    def _require_same_rows(self, operation: str, other: "SparseTensor") -> None:
        require_same_rows(operation, self._map, other._map)

    # Copies keep the map, which cannot change, and with it the cloud's other levels.
    def __deepcopy__(self, memo: dict[int, Any]) -> "SparseTensor":
        return on_rows(copy_features(self._features, memo), self._map)

    def __reduce__(self) -> tuple[Any, ...]:
        rows = self._map
        return _restore, (self._features, rows.coordinates(), rows.stride, rows._reductions)

    def __repr__(self) -> str:
        rows, channels = self._features.shape
        return (
            f"SparseTensor(rows={rows}, channels={channels}, stride={self._map.stride}, "
            f"dtype={self._features.dtype}, device={self._map.device})"
        )


def on_rows(features: Tensor, rows: CoordinateMap) -> SparseTensor:
    """With no check, for features that the engine wrote on `rows`."""
    x = object.__new__(SparseTensor)
    x._features, x._map = features, rows
    return x


def residual_on(
    operation: str, rows: CoordinateMap, residual: SparseTensor | None
) -> Tensor | None:
    if residual is None:
        return None
    require("residual", residual, SparseTensor)
    if residual._map is not rows:
        require_same_rows(f"{operation} with a residual", rows, residual._map)
    return residual._features


# Pickles name this function, so it keeps its name, place and arguments.
def _restore(
    features: Tensor, coordinates: Tensor, stride: PerAxis, reductions: dict[str, int] | None = None
) -> SparseTensor:
    x = SparseTensor(features, coordinates.to(features.device), stride=stride)
    x._map._reductions.update(reductions or {})
    return x


torch.serialization.add_safe_globals([_restore])
