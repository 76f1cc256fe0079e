from dataclasses import dataclass
from typing import Any

from torch import Tensor

from voxact._arguments import PerAxis, require
from voxact._native import eager
from voxact._points import Points
from voxact._pytree import show_features
from voxact._tensor import SparseTensor, check_fit, copy_features
from voxact._voxels import Reduction


@dataclass(init=False, repr=False, eq=False, match_args=False)
class PointField:
    """A row of features at each of a set of points, which may lie anywhere and may coincide.

    Args:
        features: [points, channels].
        coordinates: [points, 1 + dimension], batch index first, in the units of the sparse
            tensors' coordinates. They are copied.
    """

    __slots__ = ("_features", "_points")
    _features: Tensor

    @eager
    def __init__(self, features: Tensor, coordinates: Tensor) -> None:
        self._take(features, Points.copied(coordinates))

    def _take(self, features: Tensor, points: Points) -> None:
        require("features", features, Tensor)
        check_fit(features, len(points), points.coordinates.device)
        self._features, self._points = features, points

    @property
    def features(self) -> Tensor:
        return self._features

    def coordinates(self) -> Tensor:
        """A copy of the coordinates."""
        return self._points.coordinates.clone()

    @eager
    def with_features(self, features: Tensor) -> "PointField":
        """Other features at the same points."""
        field = PointField.__new__(PointField)
        field._take(features, self._points)
        return field

    @eager
    def voxelize(self, stride: PerAxis = 1, reduction: Reduction = "mean") -> SparseTensor:
        """Combines the points in each cell of `stride`. This starts a new cloud."""
        voxels = self._points.voxels(stride)
        return SparseTensor(voxels.reduce(self._features, reduction), voxels.coordinate_map)

    @eager
    def splat(self, stride: PerAxis = 1) -> SparseTensor:
        """Spreads each point over its cell's corners: the adjoint of `functional.interpolate`."""
        rows = self._points.corners(stride)
        return SparseTensor(self._points.splat(self._features, rows), rows)

    def __len__(self) -> int:
        return len(self._points)

    def __copy__(self) -> "PointField":
        return self.with_features(self._features)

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


show_features(PointField, "_features")
# Pickles should name its public home.
PointField.__module__ = "voxact"
