"""From the `indices` that programs may edit to the engine's coordinates, which never change."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from voxact._dialect import (
    CoordinateMap,
    Coordinates,
    Points,
    Table,
    Tape,
    Unrecordable,
    Voxels,
    all_rows,
    insert_coordinates,
    is_sites,
    recorded_as,
    require,
    write_count,
)
from voxact.spconv._errors import UsageError

Size = tuple[int, ...]


def check_indices(indices: Tensor) -> None:
    require("indices", indices, Tensor)
    if indices.dim() != 2 or indices.dtype not in (torch.int32, torch.int64):
        raise UsageError(
            "indices must be int32 or int64 [rows, 1 + axes], with the sample first, not "
            f"{indices.dtype} {list(indices.shape)}"
        )


def cells_of(rows: CoordinateMap) -> Tensor:
    """spconv divides coordinates by the stride, and the engine does not."""
    cells, stride = rows.coordinates(), rows.stride
    # By numbers, since copying the strides to a GPU would wait for it.
    columns: Any = [slice(1, None)] if len(set(stride)) == 1 else range(1, 1 + len(stride))
    for column, spacing in zip(columns, stride, strict=False):
        if spacing > 1:
            cells[:, column].floor_divide_(spacing)
    return cells


def _record_level(tape: Tape, level: "Level", indices: Tensor) -> "Level":
    rows = tape.rows_of(indices)
    if is_sites(rows):
        tape.sites[level.rows._identity] = rows
    return level


def _rescaled(tape: Tape, level: "Level", stride: Size) -> Any:
    sites = tape.sites_of(level.rows._identity)
    if stride == level.rows.stride:
        return sites
    # The runtime can rescale only distinct rows.
    tape.needs_distinct_points |= sites.op == "all_rows"
    return tape.rows("rescale", sites, stride=list(stride))


def _record_twin(tape: Tape, twin: "Level", level: "Level", _: object, stride: Size) -> "Level":
    tape.sites[twin.rows._identity] = _rescaled(tape, level, stride)
    if twin.voxels is not None and len(twin.voxels.coordinate_map) == len(twin.rows):
        twin.voxels = None
    return twin


def _record_indices(tape: Tape, indices: Tensor, level: "Level") -> Tensor:
    sites = _rescaled(tape, level, (1,) * level.rows.dimension)
    tape.hold(indices, Coordinates(sites, tuple(indices.shape), in_cells=True))
    return indices


def _record_match(tape: Tape, equal: bool, _: "Level", indices: Tensor) -> bool:
    """Refuses indices that were computed, even if that left the example's as they were."""
    if isinstance(tape.content(indices), Table):
        raise Unrecordable("it edits a tensor's indices in place; make a new SparseConvTensor")
    tape.whole(indices, Coordinates)
    return equal


class Level:
    """Rows that never change, in their order and with their repeats."""

    def __init__(
        self, rows: CoordinateMap, voxels: Voxels | None = None, within: Size | None = None
    ) -> None:
        self.rows = rows
        # From the rows to their distinct sites, if any repeat.
        self.voxels = None if voxels is None or voxels.coordinate_map == rows else voxels
        self.within = within  # The samples and shape that the rows are known to lie in.
        self._twins: dict[tuple[torch.device, Size], Level] = {}

    @staticmethod
    @recorded_as(_record_level)
    def at(indices: Tensor) -> "Level":
        voxels = insert_coordinates(indices)
        return Level(all_rows(voxels), voxels)

    def on(self, device: torch.device, stride: Size | None = None) -> "Level":
        """The same rows on another device, or on a grid of another spacing. Cached."""
        rows = self.rows
        if rows.device == device and (stride is None or stride == rows.stride):
            return self
        key = device, stride or rows.stride
        return self._twins.get(key) or self._twins.setdefault(key, self._twin(*key))

    @recorded_as(_record_twin)
    def _twin(self, device: torch.device, stride: Size) -> "Level":
        cells = cells_of(self.rows).to(device, torch.int64)
        voxels = insert_coordinates(cells * cells.new_tensor([1, *stride]), stride=stride)
        return Level(all_rows(voxels), voxels, self.within)

    @recorded_as(_record_indices)
    def new_indices(self) -> Tensor:
        # A tensor made in inference mode would not count its edits.
        with torch.inference_mode(False):
            return cells_of(self.rows)

    @cached_property
    def _cells(self) -> Tensor:
        return cells_of(self.rows)

    @recorded_as(_record_match)
    def holds(self, indices: Tensor) -> bool:
        """Waits for a GPU."""
        return torch.equal(indices, self._cells.to(indices.device, indices.dtype))

    def reorders(self, other: "Level") -> bool:
        """Whether these are the distinct rows of `other`, in any order."""
        found = Points.of(self.rows).locate(other.rows, "cell")
        return self.voxels is None and len(found) == len(self.rows) == len(other.rows)

    def __getstate__(self) -> tuple[Tensor]:
        return (cells_of(self.rows).cpu(),)

    def __setstate__(self, state: tuple[Tensor]) -> None:
        vars(self).update(vars(Level.at(*state)))

    def __deepcopy__(self, memo: object) -> "Level":
        return self


class Indices:
    """The `indices` that some sparse tensors share, and the level that they were last seen to be.

    Either may be missing until it is needed. While no one has the tensor, no one can edit it.
    """

    __slots__ = ("given", "known", "version")

    def __init__(self, given: Tensor | None, known: Level | None = None) -> None:
        self.given, self.known = given, known
        self.version: int | None = None

    def __len__(self) -> int:
        if self.given is None and self.known is not None:
            return len(self.known.rows)
        return len(self.tensor())

    def tensor(self) -> Any:
        """Whatever was assigned. It is checked when a layer reads it."""
        if self.given is None and self.known is not None:
            self.given = self.known.new_indices()
            self.version = write_count(self.given)
        return self.given

    def current(self, keyed: bool) -> Level | None:
        """The known level, if the tensor still holds its rows.

        Torch does not count writes through `.data`, NumPy or a kernel, so this compares the values.
        On a GPU that waits, so a layer with a stored key goes by the count where there is one.
        """
        given, known = self.given, self.known
        if given is None or known is None:
            return known
        version = write_count(given)
        if keyed and version == self.version and version is not None and given.is_cuda:
            return known
        if not known.holds(given):
            self.known = None
        self.version = version
        return self.known

    def insert(self, device: torch.device) -> Level:
        given = self.tensor()
        check_indices(given)
        self.known, self.version = Level.at(given.to(device)), write_count(given)
        return self.known

    def __getstate__(self) -> tuple[Tensor]:
        return (self.tensor(),)

    def __setstate__(self, state: tuple[Tensor]) -> None:
        Indices.__init__(self, *state)
