import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from voxact._arguments import PerAxis, require
from voxact._combining import note_reduction, reductions_onto
from voxact._coordinates import CoordinateMap
from voxact._native import eager
from voxact._pytree import show_features
from voxact._remake import Recipe
from voxact._voxels import Reduction, insert_coordinates, reduction_index


@dataclass(init=False, repr=False, eq=False, match_args=False)
class SparseTensor:
    """A row of features at each row of a coordinate map.

    Args:
        features: [rows, channels].
        coordinates: A `CoordinateMap` with as many rows; or [rows, 1 + dimension], batch index
            first, on the features' device, which starts a new cloud.
        stride: The grid's spacing, for a new cloud. The default is 1.
        reduction: How the features of repeated coordinates are combined.
    """

    __slots__ = ("_features", "_map", "_recipe")
    _features: Tensor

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
            require("coordinates", coordinates, Tensor)
            reduction_index(reduction, features)
            voxels = insert_coordinates(coordinates, stride=1 if stride is None else stride)
            check_fit(features, len(coordinates), coordinates.device)
            features = voxels._combined(features, reduction)
            coordinates = voxels.coordinate_map
        elif stride is not None:
            raise ValueError("a CoordinateMap has its own stride; leave `stride` out")
        check_fit(features, len(coordinates), coordinates.device)
        self._features = features
        self._map = coordinates
        self._recipe: Recipe | None = None

    @staticmethod
    def _of(features: Tensor, rows: CoordinateMap, recipe: Recipe | None = None) -> "SparseTensor":
        """For features that the engine wrote on `rows`. `recipe` can work them out again."""
        x = SparseTensor.__new__(SparseTensor)
        x._features, x._map, x._recipe = features, rows, recipe
        return x

    @property
    def features(self) -> Tensor:
        # Whoever has seen the features may change them.
        self._recipe = None
        return self._features

    @property
    def coordinate_map(self) -> CoordinateMap:
        return self._map

    def coordinates(self) -> Tensor:
        """A copy of the coordinates: int32 [rows, 1 + dimension]."""
        return self._map.coordinates()

    @eager
    def with_features(self, features: Tensor) -> "SparseTensor":
        """Other features on the same rows."""
        return SparseTensor(features, self._map)

    @eager
    def to(self, *args: Any, **kwargs: Any) -> "SparseTensor":
        """As `Tensor.to`, for the features. A move to another device starts a new cloud."""
        features = self.features.to(*args, **kwargs)
        if features.device == self._map.device:
            return self.with_features(features)
        return _restore(features, self.coordinates(), self._map.stride, reductions_onto(self._map))

    @eager
    def __add__(self, other: "SparseTensor") -> "SparseTensor":
        if not isinstance(other, SparseTensor):
            return NotImplemented
        require_same_rows("add", self._map, other._map)
        channels = self._features.shape[1], other._features.shape[1]
        if channels[0] != channels[1]:
            raise ValueError(f"add: the tensors have {channels[0]} and {channels[1]} channels")
        return self.with_features(self._features + other._features)

    def __len__(self) -> int:
        return len(self._map)

    # Copies keep the map, which cannot change, and with it the cloud's other levels.
    def __copy__(self) -> "SparseTensor":
        return self.with_features(self.features)

    def __deepcopy__(self, memo: dict[int, Any]) -> "SparseTensor":
        return self.with_features(copy_features(self._features, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        rows = self._map
        return _restore, (self._features, rows.coordinates(), rows.stride, reductions_onto(rows))

    def __repr__(self) -> str:
        rows, channels = self._features.shape
        return (
            f"SparseTensor(rows={rows}, channels={channels}, stride={self._map.stride}, "
            f"dtype={self._features.dtype}, device={self._map.device})"
        )


show_features(SparseTensor, "_features")


def copy_features(features: Tensor, memo: dict[int, Any]) -> Tensor:
    """Torch refuses to deep-copy a result that is part of a graph; its copy is a new leaf."""
    if features.is_leaf:
        return copy.deepcopy(features, memo)
    return features.detach().clone().requires_grad_()


# Pickles name this function, so it keeps its name, place and arguments.
def _restore(
    features: Tensor,
    coordinates: Tensor,
    stride: tuple[int, ...],
    reductions: dict[str, int] | None = None,
) -> SparseTensor:
    x = SparseTensor(features, coordinates.to(features.device), stride=stride)
    for reduction, points in (reductions or {}).items():
        note_reduction(x._map, reduction, points)
    return x


def check_fit(features: Tensor, rows: int, device: torch.device) -> None:
    if features.dim() != 2:
        raise ValueError(f"the features must be [rows, channels], not {list(features.shape)}")
    if features.shape[0] != rows:
        raise ValueError(
            f"the features have {features.shape[0]} rows but the coordinates have {rows}; "
            "give one row of features for each"
        )
    if features.device != device:
        raise ValueError(
            f"the features are on {features.device} but the coordinates are on {device}; "
            "move them to one device"
        )


def require_same_rows(operation: str, first: CoordinateMap, second: CoordinateMap) -> None:
    if first != second:
        raise ValueError(
            f"{operation}: got two different coordinate maps, {first} and {second}, whose rows "
            "need not match; share one, with `x.with_features(...)` or a convolution's `onto=`"
        )
