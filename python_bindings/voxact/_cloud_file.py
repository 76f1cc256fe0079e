import os
from dataclasses import dataclass

from torch import Tensor

from voxact._native import decode, eager, encode, ops


@dataclass(frozen=True, eq=False)
class PointCloud:
    """A file's points, in its order. Those that are not finite keep their place.

    Attributes:
        values: float64 [points, fields], not rescaled.
        fields: In lower case: "x", "y", "z", then the file's others.
        format: In words, such as "LAS 1.2".
    """

    values: Tensor
    fields: tuple[str, ...]
    format: str

    def select(self, *fields: str) -> Tensor:
        """[points, fields given]."""
        if absent := [name for name in fields if name not in self.fields]:
            raise ValueError(f"the cloud has no field {absent[0]!r}, only {self.fields}")
        return self.values[:, [self.fields.index(name) for name in fields]]


@eager
def read_cloud(path: str | os.PathLike[str], *, columns: int | None = None) -> PointCloud:
    """Reads KITTI and nuScenes .bin, NPY, PLY, PCD, LAS or text.

    `columns` is the number of float32 values per point in any other .bin.
    """
    # For Python's own error about a file that is missing or cannot be read.
    open(path, "rb").close()
    values, names = ops.read_cloud(encode(path), [] if columns is None else [columns])
    format, *fields = decode(names).split("\n")
    return PointCloud(values, tuple(fields), format)


PointCloud.__module__ = "voxact"
