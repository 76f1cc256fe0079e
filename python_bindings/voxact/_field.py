from typing import Any

from torch import Tensor

from voxact._engine import PerAxis, eager, require
from voxact._features import Features, check_fit, copy_features, holds_features
from voxact._maps import Points
from voxact._ops.interpolation import corners_of, interpolate
from voxact._ops.voxelize import Reduction, voxels_of
from voxact._tensor import SparseTensor


@holds_features("_features")
class PointField(Features):
    """A row of features at each of a set of points, which may lie anywhere and may coincide.

    Args:
        features: [points, channels].
        coordinates: [points, 1 + dimension], batch index first, in the units of the sparse
            tensors' coordinates. They are copied.
    """

    @eager
    def __init__(self, features: Tensor, coordinates: Tensor) -> None:
        self._take(features, Points.copied(coordinates))

    def _take(self, features: Tensor, points: Points) -> None:
        require("features", features, Tensor)
        check_fit(features, len(points), points.coordinates.device)
        self._features, self._points = features, points

    def coordinates(self) -> Tensor:
        """A copy of the coordinates."""
        return self._points.coordinates.clone()

    @eager
    def with_features(self, features: Tensor) -> "PointField":
        """Other features at the same points.

        Args:
            features: [rows, channels], with as many rows as this has, and on its device.
        """
        field = PointField.__new__(PointField)
        field._take(features, self._points)
        return field

    @eager
    def to(self, *args: Any, **kwargs: Any) -> "PointField":
        """As `Tensor.to`, for the features. The coordinates follow to another device.

        Args:
            *args: As for `torch.Tensor.to`.
            **kwargs: As for `torch.Tensor.to`.
        """
        features = self._features.to(*args, **kwargs)
        if features.device == self.device:
            return self.with_features(features)
        return PointField(features, self._points.coordinates.to(features.device))

    @eager
    def voxelize(self, stride: PerAxis = 1, reduction: Reduction = "mean") -> SparseTensor:
        """Combines the points in each cell of `stride`. This starts a new cloud.

        Args:
            stride: The size of a cell: one value, or one for each axis.
            reduction: "first", "sum", "mean" or "max".
        """
        voxels = voxels_of(self._points, stride)
        return SparseTensor(voxels.reduce(self._features, reduction), voxels.coordinate_map)

    @eager
    def splat(self, stride: PerAxis = 1) -> SparseTensor:
        """Spreads each point over its cell's corners: the adjoint of `functional.interpolate`.

        Args:
            stride: The size of a cell: one value, or one for each axis.
        """
        rows = corners_of(self._points, stride)
        return SparseTensor(interpolate(self._points, self._features, rows, splat=True), rows)

    def _require_same_rows(self, operation: str, other: "PointField") -> None:
        if other._points is not self._points:
            raise ValueError(
                f"{operation}: got fields at two different sets of points; share one, with "
                "`field.with_features(...)`"
            )

    def __deepcopy__(self, memo: dict[int, Any]) -> "PointField":
        return PointField(copy_features(self._features, memo), self._points.coordinates.detach())

    def __reduce__(self) -> tuple[type["PointField"], tuple[Tensor, Tensor]]:
        return PointField, (self._features, self._points.coordinates)

    def __repr__(self) -> str:
        points, channels = self._features.shape
        return (
            f"PointField(points={points}, channels={channels}, dtype={self._features.dtype}, "
            f"device={self._features.device})"
        )
