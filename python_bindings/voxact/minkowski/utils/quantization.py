"""From points to voxels, on arrays and tensors alike."""

import itertools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from voxact._dialect import eager, insert_coordinates, require_within_limit, voxelize
from voxact.minkowski._old_names import old_keywords
from voxact.minkowski.MinkowskiCommon import (
    StrideType,
    _as_coordinates,
    _as_tensor,
    convert_to_int_list,
)

_FNV_BASIS, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


def fnv_hash_vec(arr: NDArray[Any]) -> NDArray[np.uint64]:
    """FNV-1 of each row, a column at a time. Different rows can collide.

    Args:
        arr: The coordinates, as [points, D].
    """
    hashes = np.full(len(arr), _FNV_BASIS)
    for column in arr.astype(np.int64).view(np.uint64).T:
        hashes = hashes * _FNV_PRIME ^ column
    return hashes


def ravel_hash_vec(arr: NDArray[Any]) -> NDArray[np.uint64]:
    """Each row's index in the bounding box, with the last column varying fastest.

    Args:
        arr: The coordinates, as [points, D].
    """
    wide = arr if arr.dtype.kind == "f" else arr.astype(np.int64)
    keys = np.zeros(len(arr), np.uint64)
    for column in (wide - wide.min(0)).astype(np.uint64).T:
        keys = keys * (column.max() + np.uint64(1)) + column
    return keys


def _voxels(points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct rows, rounded down; each one's first point; and each point's row."""
    if points.dim() != 2:
        raise ValueError(f"the coordinates must be [points, D], not {list(points.shape)}")
    if points.shape[1] <= 6:
        voxels, skipped = voxelize(points, 1.0), 1
    else:
        voxels, skipped = insert_coordinates(points.floor()), 0
    cells = voxels.coordinate_map.coordinates()[:, skipped:].contiguous()
    return cells, voxels._first_points(), voxels.inverse()


def _agreed(given: Any, first: Tensor, inverse: Tensor, ignore_label: int) -> Tensor:
    """Each voxel's label, or `ignore_label` where its points disagree."""
    labels = _wide_labels(given, ignore_label, first.device)
    if len(labels) != len(inverse):
        raise ValueError(f"got {len(labels)} labels for {len(inverse)} points")
    agreed = labels[first]
    theirs = agreed[inverse]
    differ = (labels != theirs) & ~(labels.isnan() & theirs.isnan())
    agreed[inverse[differ if differ.dim() == 1 else differ.flatten(1).any(1)]] = ignore_label
    return agreed


def _wide_labels(labels: Any, ignore_label: float, device: torch.device) -> Tensor:
    """In a dtype that holds each of them, and `ignore_label` too."""
    given = _as_tensor("the labels", labels, device)
    given = given[:, 0] if given.shape[1:] == (1,) else given
    if given.is_floating_point():
        stored = torch.tensor(float(ignore_label), dtype=given.dtype, device="cpu")
        return given if stored.isnan() or stored.item() == ignore_label else given.double()
    if not (float(ignore_label).is_integer() and -(2**63) <= ignore_label < 2**63):
        raise ValueError(f"ignore_label {ignore_label} does not fit integer labels")
    wide = given.long()
    if given.dtype == torch.uint64 and bool((wide < 0).any()):
        raise ValueError("the labels must be below 2^63")
    # Arrays get MinkowskiEngine's int32 where that is enough; torch's losses need int64.
    small = given.itemsize < 4 or given.dtype == torch.int32
    enough = small and -(2**31) <= ignore_label < 2**31
    return wide.int() if isinstance(labels, np.ndarray) and enough else wide


def _like(original: Any, *results: Tensor) -> list[Any]:
    """Coordinates and maps, which int32 always holds."""
    arrays = isinstance(original, np.ndarray)
    return [result.int().cpu().numpy() if arrays else result for result in results]


def _labels_like(original: Any, labels: Tensor) -> Any:
    return labels.cpu().numpy() if isinstance(original, np.ndarray) else labels


@eager
def quantize(coords: Any) -> list[Any]:
    """Each voxel's first point, and each point's voxel.

    Args:
        coords: An array or a tensor of [points, D].
    """
    return _like(coords, *_voxels(_as_coordinates(coords))[1:])


@eager
def quantize_label(coords: Any, labels: Any, ignore_label: int) -> list[Any]:
    """Each voxel's first point, each point's voxel, and each voxel's label.

    Args:
        coords: An array or a tensor of [points, D].
        labels: Each point's label.
        ignore_label: The label of a voxel whose points disagree.
    """
    _, first, inverse = _voxels(_as_coordinates(coords))
    agreed = _agreed(labels, first, inverse, ignore_label)
    return [*_like(coords, first, inverse), _labels_like(coords, agreed)]


def _scaled(coordinates: Any, size: Any) -> Any:
    """Divided in the dtype that MinkowskiEngine uses, so that points fall into the same voxels."""
    sizes = torch.as_tensor(size, dtype=torch.float64, device="cpu")
    if sizes.shape not in ((), coordinates.shape[1:]) or not bool((sizes > 0).all()):
        raise ValueError(
            f"quantization_size must be positive, with one value or one per axis: {size}"
        )
    if bool((sizes == 1).all()):
        return coordinates
    if isinstance(coordinates, np.ndarray):
        return coordinates / (
            size if np.isscalar(size) else np.asarray(sizes if isinstance(size, Tensor) else size)
        )
    # Torch would take integers through float32.
    if not coordinates.is_floating_point():
        return coordinates.double() / sizes.to(coordinates.device)
    return coordinates / (sizes.float().to(coordinates.device) if sizes.dim() else float(sizes))


@eager
@old_keywords(coords="coordinates=", feats="features=")
def sparse_quantize(
    coordinates: Any,
    features: Any = None,
    labels: Any = None,
    ignore_label: int = -100,
    return_index: bool = False,
    return_inverse: bool = False,
    return_maps_only: bool = False,
    quantization_size: Any = None,
    device: Any = "cpu",
) -> Any:
    """Keeps the first point in each voxel at floor(coordinates / quantization_size).

    It returns the coordinates, and then those of the features, labels, index and inverse that were
    given or asked for. Arrays give their coordinates and maps as tensors, unless there are labels.

    Args:
        coordinates: An array or a tensor of [points, D].
        features: [points, channels].
        labels: Each point's label.
        ignore_label: The label of a voxel whose points disagree.
        return_index: Whether also to return each voxel's first point.
        return_inverse: Whether also to return each point's voxel.
        return_maps_only: Whether to return only the index, and the inverse if it is asked for.
        quantization_size: The size of a voxel: one value, or one for each axis. The default is 1.
        device: Where to do the work.
    """
    if return_maps_only not in (False, True, None):
        raise TypeError(
            f"return_maps_only must be True or False, not {return_maps_only!r}; give "
            "quantization_size by its name"
        )
    _as_tensor("the coordinates", coordinates[:0])
    require_within_limit(len(coordinates), "rows")
    if features is not None and len(features) != len(coordinates):
        raise ValueError(f"got {len(features)} rows of features for {len(coordinates)} points")
    scaled = coordinates if quantization_size is None else _scaled(coordinates, quantization_size)
    cells, first, inverse = _voxels(_as_coordinates(scaled, device))
    results = [cells, first, inverse]
    if labels is not None:
        results = _like(coordinates, *results)
    if return_maps_only:
        return tuple(results[1:]) if return_inverse else results[1]

    results = list(itertools.compress(results, (True, return_index, return_inverse)))
    if labels is not None:
        results.insert(1, _labels_like(coordinates, _agreed(labels, first, inverse, ignore_label)))
    if features is not None:
        picks = first.to(features.device) if isinstance(features, Tensor) else first.cpu().numpy()
        results.insert(1, features[picks])
    return results[0] if len(results) == 1 else tuple(results)


@eager
def unique_coordinate_map(
    coordinates: Tensor, tensor_stride: StrideType = 1
) -> tuple[Tensor, Tensor]:
    """Each distinct row's first occurrence, and each row's number among the distinct ones.

    Args:
        coordinates: [rows, 1 + D], batch index first.
        tensor_stride: The grid's spacing: one value, or one for each axis.
    """
    rows = _as_coordinates(coordinates)
    stride = convert_to_int_list(tensor_stride, rows.shape[-1] - 1)
    voxels = insert_coordinates(rows, stride=stride)
    return voxels._first_points(), voxels.inverse()
