import os
import stat
from dataclasses import dataclass

from torch import Tensor

from voxact._engine import eager, encode, ops


@dataclass(frozen=True, eq=False)
class PointCloud:
    """A file's points, in its order. Those that are not finite keep their place.

    Attributes:
        values: float64 [points, fields], not rescaled.
        fields: In lower case: "x", "y", "z", then the file's others.
        format: In words, such as "LAS 1.2".
        spellings: What the file calls each of `fields`, such as "Easting (m)".
    """

    values: Tensor
    fields: tuple[str, ...]
    format: str
    spellings: tuple[str, ...] = ()

    def select(self, *fields: str) -> Tensor:
        """Returns some of the fields, as [points, fields given].

        Args:
            *fields: Their names. A name may be in any case, and may be the file's own.
        """
        return self.values[:, [self._place(name) for name in fields]]

    def _place(self, name: str) -> int:
        for change in (str, str.lower):
            for names in (self.fields, self.spellings):
                if change(name) in (known := [change(other) for other in names]):
                    return known.index(change(name))
        raise ValueError(f"the cloud has no field {name!r}, only {self.fields}")


@eager
def read_cloud(path: str | os.PathLike[str], *, columns: int | None = None) -> PointCloud:
    """Reads KITTI and nuScenes .bin, NPY, PLY, PCD, LAS, LAZ, COPC, PTX or text.

    Args:
        path: A file or a pipe.
        columns: The number of float32 values per point in any other .bin.

    Raises:
        ValueError: The file is damaged, ambiguous or of another format.
    """
    # For Python's own error about a file that is missing or cannot be read. To close a pipe would
    # end its writer.
    if not stat.S_ISFIFO(os.stat(path).st_mode):
        open(path, "rb").close()
    values, names = ops.read_cloud(encode(path), [] if columns is None else [columns])
    format, *both = bytes(names.tolist()).decode(errors="replace").split("\n")
    width = values.shape[1]
    return PointCloud(values, tuple(both[:width]), format, tuple(both[width:]))
