"""Reads the point clouds that the demo and the benchmarks take."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FORMATS = "KITTI .bin, nuScenes .pcd.bin, or .npy [points, 3 or more]"


def read_cloud(path: Path, columns: int | None = None) -> NDArray[Any]:
    """Returns [points, 3 or more], x, y and z first. `columns` is the width of a .bin."""
    suffix = path.suffix.lower()
    if suffix == ".bin":
        points = _read_floats(path, columns)
    elif suffix == ".npy":
        try:
            points = np.load(path)
        except (EOFError, ValueError) as error:
            raise ValueError(f"{path} is not a whole .npy file of numbers: {error}") from None
    else:
        raise ValueError(f"cannot read {path}: the formats are {FORMATS}")
    if points.ndim != 2 or points.shape[1] < 3 or points.dtype.kind not in "fiu":
        raise ValueError(
            f"{path} holds {points.dtype} {list(points.shape)}, not [points, 3 or more]"
        )
    return points.astype(points.dtype.newbyteorder("="), order="C")


def _read_floats(path: Path, columns: int | None) -> NDArray[np.float32]:
    nuscenes = path.name.lower().endswith(".pcd.bin")
    width = columns if columns is not None else 5 if nuscenes else 4
    if width < 3:
        raise ValueError(f"--columns must be 3 or more, not {width}")
    size = path.stat().st_size
    if size % (4 * width):
        raise ValueError(
            f"{path} has {size} bytes, which is not a whole number of points of {width} "
            "float32; give its width with --columns"
        )
    points = np.fromfile(path, "<f4").reshape(-1, width)
    # The file does not say its width. Read at the wrong one, coordinates land in the last column.
    if (
        columns is None
        and (points[:, -1] < 0).any() | (points[:, -1] > (255 if nuscenes else 1)).any()
    ):
        name = "a nuScenes ring" if nuscenes else "a KITTI remission"
        raise ValueError(f"column {width} of {path} is not {name}; give its width with --columns")
    return points
