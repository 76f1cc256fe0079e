"""Clouds with a class for each point: from files, or simulated."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import voxact
from examples.street_scene import simulate

UNLABELLED = 0
MOST_CLASSES = 4096
LAYOUTS = "X_points.npy or any cloud X with X_labels.npy, or X.bin with SemanticKITTI's X.label"

# SemanticKITTI's raw labels, by the training class that they belong to.
_SEMANTIC_KITTI = (
    *((0, 1, 52, 99), (10, 252), (11,), (15,), (18, 258), (13, 16, 20, 256, 257, 259)),
    *((30, 254), (31, 253), (32, 255), (40, 60), (44,), (48,), (49,), (50,), (51,), (70,), (71,)),
    *((72,), (80,), (81,)),
)


class Scan(NamedTuple):
    points: Tensor  # float32 [points, 3]: metres from the scan's median point.
    labels: Tensor  # int64 [points]: UNLABELLED, or a class from 1 up.


def _centred(points: NDArray[np.number], labels: NDArray[np.int64]) -> Scan:
    positions = points[:, :3].astype(np.float64)
    centred = positions - np.median(positions, axis=0)
    return Scan(torch.from_numpy(centred).float(), torch.from_numpy(labels))


def simulated_scan(seed: int) -> Scan:
    points, classes = simulate(seed, steps=900)
    return _centred(points, classes + 1)


def read_scan(path: Path, columns: int | None = None) -> Scan:
    """Points that are not finite are left out."""
    size, labels = path.stat().st_size, _read_labels(path)
    if columns is None and path.suffix == ".bin" and size == 16 * len(labels):
        columns = 4  # The labels settle the width, where the values alone might not.
    points = voxact.read_cloud(path, columns=columns).values.numpy()
    if labels.shape != (len(points),):
        raise ValueError(f"{path} has {len(points)} points but {labels.size} labels")
    finite = np.isfinite(points[:, :3]).all(1)
    if not (labels[finite] != UNLABELLED).any():
        raise ValueError(f"{path} has no finite point with a label other than {UNLABELLED}")
    return _centred(points[finite], labels[finite])


def _read_labels(cloud: Path) -> NDArray[np.int64]:
    stem = cloud.stem.removesuffix("_points")
    beside = cloud.with_name(f"{stem}_labels.npy"), cloud.with_suffix(".label")
    for path in (*beside, cloud.resolve().parent.with_name("labels") / f"{stem}.label"):
        if path.exists():
            return _read_array(path) if path.suffix == ".npy" else _read_semantic_kitti(path)
    raise ValueError(f"{cloud} has no labels beside it; the layouts are {LAYOUTS}")


def _read_array(path: Path) -> NDArray[np.int64]:
    try:
        labels: NDArray[np.int64] = np.load(path).reshape(-1)
    except (EOFError, ValueError) as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers: {error}") from None
    if (
        labels.dtype.kind not in "iu"
        or ((labels < 0) | (labels.astype("i8") >= MOST_CLASSES)).any()
    ):
        raise ValueError(f"{path} must hold whole numbers from 0 to {MOST_CLASSES - 1}")
    return labels.astype(np.int64)


def _read_semantic_kitti(path: Path) -> NDArray[np.int64]:
    if path.stat().st_size % 4:
        raise ValueError(f"{path} is not a whole number of 32-bit labels")
    classes = np.full(2**16, -1)
    for number, raws in enumerate(_SEMANTIC_KITTI):
        classes[list(raws)] = number
    raw = np.fromfile(path, "<u4") & 0xFFFF
    if (unknown := raw[classes[raw] < 0]).size:
        raise ValueError(f"{path} holds label {unknown[0]}, which SemanticKITTI does not have")
    return np.asarray(classes[raw], np.int64)
