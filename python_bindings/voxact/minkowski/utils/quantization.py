"""From points to voxels, on arrays and tensors alike."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import voxact
from voxact._arguments import require_within_limit
from voxact._native import eager
from voxact.minkowski.MinkowskiCommon import (
    StrideType,
    _as_coordinates,
    _as_tensor,
    convert_to_int_list,
)

_FNV_BASIS, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


def fnv_hash_vec(arr: NDArray[Any]) -> NDArray[np.uint64]:
    """FNV-1 of each row, a column at a time. Different rows can collide."""
    hashes = np.full(len(arr), _FNV_BASIS)
    for column in arr.astype(np.int64).view(np.uint64).T:
        hashes = hashes * _FNV_PRIME ^ column
    return hashes


def ravel_hash_vec(arr: NDArray[Any]) -> NDArray[np.uint64]:
    """Each row's index in the bounding box, with the last column varying fastest."""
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
        voxels, skipped = voxact.voxelize(points, 1.0), 1
    else:
        voxels, skipped = voxact.insert_coordinates(points.floor()), 0
    cells = voxels.coordinate_map.coordinates()[:, skipped:].contiguous()
    return cells, voxels._first_points(), voxels.inverse()


def _agreed(labels: Tensor, first: Tensor, inverse: Tensor, ignore_label: int) -> Tensor:
    """Each voxel's label, or `ignore_label` where its points disagree."""
    if len(labels) != len(inverse):
        raise ValueError(f"got {len(labels)} labels for {len(inverse)} points")
    agreed = labels[first]
    differ = labels != agreed[inverse]
    agreed[inverse[differ if differ.dim() == 1 else differ.flatten(1).any(1)]] = ignore_label
    return agreed


def _wide_labels(labels: Any, device: torch.device) -> Tensor:
    """Wide enough for any `ignore_label`."""
    tensor = _as_tensor("the labels", labels, device)
    return (tensor[:, 0] if tensor.shape[1:] == (1,) else tensor).long()


def _like(original: Any, *results: Tensor) -> list[Any]:
    arrays = isinstance(original, np.ndarray)
    return [result.int().cpu().numpy() if arrays else result for result in results]


@eager
def quantize(coords: Any) -> list[Any]:
    """Each voxel's first point, and each point's voxel."""
    return _like(coords, *_voxels(_as_coordinates(coords))[1:])


@eager
def quantize_label(coords: Any, labels: Any, ignore_label: int) -> list[Any]:
    """The same, and each voxel's label."""
    _, first, inverse = _voxels(_as_coordinates(coords))
    agreed = _agreed(_wide_labels(labels, first.device), first, inverse, ignore_label)
    return _like(coords, first, inverse, agreed)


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

    Returns those that are asked for of: coordinates, features, labels, index, inverse. Arrays give
    coordinates and maps as tensors, unless there are labels.
    """
    _as_tensor("the coordinates", coordinates[:0])
    require_within_limit(len(coordinates), "rows")
    if features is not None and len(features) != len(coordinates):
        raise ValueError(f"got {len(features)} rows of features for {len(coordinates)} points")
    scaled = coordinates if quantization_size is None else _scaled(coordinates, quantization_size)
    cells, first, inverse = _voxels(_as_coordinates(scaled, device))
    if return_maps_only and labels is None:
        return (first, inverse) if return_inverse else first

    results = [cells]
    if labels is not None:
        results.append(_agreed(_wide_labels(labels, first.device), first, inverse, ignore_label))
    results += [first] * return_index + [inverse] * return_inverse
    if labels is not None:
        results = _like(coordinates, *results)
    if features is not None:
        picks = first.to(features.device) if isinstance(features, Tensor) else first.cpu().numpy()
        results.insert(1, features[picks])
    return results[0] if len(results) == 1 else tuple(results)


@eager
def unique_coordinate_map(
    coordinates: Tensor, tensor_stride: StrideType = 1
) -> tuple[Tensor, Tensor]:
    """Each distinct row's first occurrence, and each row's number among the distinct ones."""
    rows = _as_coordinates(coordinates)
    stride = convert_to_int_list(tensor_stride, rows.shape[-1] - 1)
    voxels = voxact.insert_coordinates(rows, stride=stride)
    return voxels._first_points(), voxels.inverse()
