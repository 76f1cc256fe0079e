import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from voxact._engine import Handle, eager, ops, require
from voxact._maps.coordinates import CoordinateMap
from voxact._tape import Arguments, Inverse, Match, Tape, Unrecordable, records
from voxact._tape.rows import selected


class IndexMap:
    """Index lists, copied and verified once. Immutable.

    Entry i takes row `index[i]` of the features to segment `segment_ids[i]` of the result. Where a
    list is left out, that is i itself. Each use checks only sizes, dtype and device.

    Args:
        index: int32 or int64 [entries].
        rows: The rows of the features. Without `index`, it is the number of entries.
        segment_ids: int32 or int64 [entries], in any order.
        num_segments: The rows of the result, with `segment_ids`.
        lengths: In place of those two: how many consecutive entries each segment has.
    """

    __slots__ = ("_device", "_entries", "_gathers", "_handle", "_row_count", "_segments")

    @eager
    def __init__(
        self,
        index: Tensor | None = None,
        rows: int | None = None,
        *,
        segment_ids: Tensor | None = None,
        num_segments: int | None = None,
        lengths: Tensor | None = None,
    ) -> None:
        lists = {"index": index, "segment_ids": segment_ids, "lengths": lengths}
        given = {name: tensor for name, tensor in lists.items() if tensor is not None}
        for name, tensor in given.items():
            require(name, tensor, Tensor)
        if not given or (segment_ids is not None and lengths is not None):
            raise ValueError("give an index, or else or as well one of segment_ids and lengths")
        if segment_ids is not None and num_segments is None:
            raise ValueError("segment_ids need num_segments, the rows of the result")
        if rows is None and (index is not None or segment_ids is None):
            raise ValueError("give `rows`, the rows of the features, to verify the entries against")
        first, last = next(iter(given.values())), next(reversed(given.values()))
        rows = first.numel() if rows is None else operator.index(rows)
        segments = last.numel() if num_segments is None else operator.index(num_segments)
        handle = Handle()
        description = ops.index_map(index, rows, segment_ids, segments, lengths, handle.id)
        self._take(handle, description, first.device)
        self._gathers = segment_ids is None and lengths is None

    def _take(self, handle: Handle, description: Sequence[int], device: torch.device) -> "IndexMap":
        self._handle, self._device, self._gathers = handle, device, False
        self._entries, self._row_count, self._segments = description
        return self

    @property
    def rows(self) -> int:
        return self._row_count

    @property
    def num_segments(self) -> int:
        return self._segments

    @property
    def device(self) -> torch.device:
        return self._device

    def __len__(self) -> int:
        """The number of entries."""
        return self._entries

    @eager
    def reversed(self) -> "IndexMap":
        """The same entries, from the segments back to the rows."""
        return make_index_map(ops.reverse_index_map, self._device, self._handle.id)

    @eager
    def index(self) -> Tensor:
        """A copy of each entry's row: int64 [entries]."""
        out = torch.empty(self._entries, dtype=torch.int64, device=self._device)
        ops.copy_sources(self._handle.id, out)
        return out

    def segment_ids(self) -> Tensor:
        """A copy of each entry's segment: int64 [entries]."""
        return self.reversed().index()

    def __deepcopy__(self, memo: object) -> "IndexMap":
        return self

    def __getstate__(self) -> tuple[Any, ...]:
        segment_ids = None if self._gathers else self.segment_ids()
        return self.index(), self.rows, segment_ids, self._segments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        index, rows, segment_ids, num_segments = state
        IndexMap.__init__(self, index, rows, segment_ids=segment_ids, num_segments=num_segments)

    def __repr__(self) -> str:
        return (
            f"IndexMap(entries={len(self)}, rows={self.rows}, num_segments={self.num_segments}, "
            f"device={self.device})"
        )


Derived = tuple[CoordinateMap, IndexMap]  # New rows, and the entries from old rows to them.


def adopt_index_map(handle: Handle, description: Sequence[int], device: torch.device) -> IndexMap:
    return IndexMap.__new__(IndexMap)._take(handle, description, device)


def make_index_map(operator: Any, device: torch.device, *arguments: object) -> IndexMap:
    handle = Handle()
    return adopt_index_map(handle, operator(*arguments, handle.id), device)


def derive(operator: Any, device: torch.device, *arguments: object) -> Derived:
    rows, entries = Handle(), Handle()
    of_rows, of_entries = operator(*arguments, rows.id, entries.id)
    return CoordinateMap._adopt(rows, of_rows, device), adopt_index_map(entries, of_entries, device)


def pruned(rows: CoordinateMap, keep: Tensor) -> Derived:
    return derive(ops.prune, rows.device, rows._handle.id, keep.int())


def united(maps: Sequence[CoordinateMap]) -> Derived:
    """The old rows are those of each map in turn."""
    return derive(ops.unite, maps[0].device, [rows._handle.id for rows in maps])


def entry_weights(map: IndexMap, dtype: torch.dtype) -> Tensor:
    """Those of an interpolation."""
    out = torch.empty(len(map), dtype=dtype, device=map.device)
    ops.copy_weights(map._handle.id, out)
    return out


def rows_by_segment(map: IndexMap) -> tuple[Tensor, ...]:
    """Each segment's rows, in the order of the entries."""
    starts = torch.empty(map.num_segments + 1, dtype=torch.int64, device=map.device)
    rows = starts.new_empty(len(map))
    ops.copy_by_target(map._handle.id, starts, rows)
    return torch.split(rows, starts.diff().tolist()) if map.num_segments else ()


@records("index_map")
def _record(tape: Tape, a: Arguments) -> None:
    if a["sources"] is None or a["targets"] is not None or a["lengths"] is not None:
        raise Unrecordable("it moves rows by its own index lists")
    inverse = tape.whole(a["sources"], Inverse)
    tape.maps[a["new_index_map"]] = Match(inverse.sites, inverse.rows)


@records("reverse_index_map")
def _record_reverse(tape: Tape, a: Arguments) -> None:
    match = tape.map_at(a["map"])
    tape.maps[a["new_index_map"]] = replace(match, inward=not match.inward)


@records("copy_sources")
def _record_index(tape: Tape, a: Arguments) -> Inverse:
    match = tape.map_at(a["map"])
    if match != Match(match.sites, match.rows):
        raise Unrecordable("it uses the lists of a map")
    return Inverse(match.sites, match.rows, a["out"].shape)


@records("prune")
def _record_prune(tape: Tape, a: Arguments) -> None:
    source = tape.sites_at(a["map"])
    kept = selected(tape, tape.read(a["keep"]))
    if kept.inputs[0] is not source:
        raise Unrecordable("it prunes rows by a mask that was made for other rows")
    tape.name_sites(a["new_coordinates"], a["result"][0], kept)
    tape.maps[a["new_index_map"]] = Match(source, kept, "choice")


@records("unite")
def _record_union(tape: Tape, a: Arguments) -> None:
    union = tape.rows("union", *map(tape.sites_at, a["maps"]))
    tape.name_sites(a["new_coordinates"], a["result"][0], union)
    tape.maps[a["new_index_map"]] = Unrecordable("it uses the lists of a union", tape.where)
