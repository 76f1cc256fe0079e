"""The active sites at one resolution."""

import operator

import torch
from torch import Tensor

from voxact._dialect import CoordinateMap, Points, Tape, insert_coordinates, recorded_as
from voxact.sparseconvnet._sizes import Size, strided


def _record_rows(tape: Tape, made: CoordinateMap, level: "Level", *_: object) -> CoordinateMap:
    sites = tape.sites_of(level._first._identity)
    same = made.stride == level.stride
    tape.sites[made._identity] = (
        sites if same else tape.rows("rescale", sites, stride=[*made.stride])
    )
    return made


class Level:
    """SparseConvNet divides coordinates by the stride, and the engine does not. So a level is a
    coordinate map at any stride, and is inserted again where a layer needs another, or another
    device. Rows keep their order in each."""

    def __init__(self, rows: CoordinateMap) -> None:
        self._first = rows
        self.stride = rows.stride
        self._maps = {(rows.device, rows.stride): rows}
        self._coarser: dict[str, Level] = {}

    # Pickles name this function, so it keeps its name and place.
    @staticmethod
    def at(sites: Tensor) -> "Level":
        """From distinct rows (sample, x, y, ...)."""
        return Level(insert_coordinates(sites).coordinate_map)

    def __len__(self) -> int:
        return len(self._first)

    def __getstate__(self) -> tuple[Tensor, dict[str, int]]:
        return self.sites().cpu(), self._first._reductions

    def __setstate__(self, state: tuple[Tensor, dict[str, int]]) -> None:
        Level.__init__(self, insert_coordinates(state[0]).coordinate_map)
        self._first._reductions = state[1]

    def __deepcopy__(self, memo: object) -> "Level":
        return self

    def sites(self) -> Tensor:
        """int64 [rows, 1 + D]: (sample, x, y, ...), in this level's own units."""
        coordinates = self._first.coordinates().long()
        return coordinates // coordinates.new_tensor([1, *self.stride])

    def rows(self, device: torch.device, stride: Size | None = None) -> CoordinateMap:
        found = self._maps.get((device, stride or self.stride))
        return self._inserted(device, stride or self.stride) if found is None else found

    @recorded_as(_record_rows)
    def _inserted(self, device: torch.device, stride: Size) -> CoordinateMap:
        sites = self.sites().to(device)
        voxels = insert_coordinates(sites * sites.new_tensor([1, *stride]), stride=stride)
        return self._maps.setdefault((device, stride), voxels.coordinate_map)

    def rows_above(self, finer: "Level", stride: Size, device: torch.device) -> CoordinateMap:
        """In the units of `finer`, which is `stride` times finer."""
        return self.rows(device, tuple(map(operator.mul, finer.stride, stride)))

    def coarser(self, window: Size, stride: Size, size: Size, device: torch.device) -> "Level":
        """The sites within `size` whose window holds one of these. Cached."""
        overlaps = any(map(operator.gt, window, stride))
        shape = strided(window, stride, False, window != stride, size if overlaps else ())
        if shape._key not in self._coarser:
            self._coarser[shape._key] = Level(self.rows(device).after(shape))
        return self._coarser[shape._key]

    # In a recording each keeps its own sites, as on a cloud where they differ.
    @recorded_as(lambda *_: False)
    def has_the_sites_of(self, other: "Level") -> bool:
        """In any order."""
        if len(self) != len(other):
            return False
        rows = self._first
        theirs = Points.of(other.rows(rows.device, rows.stride))
        return len(theirs.locate(rows, "cell")) == len(self)
