import operator
from typing import Any

import torch
from torch import Tensor

from voxact._arguments import require
from voxact._links import Links
from voxact._native import eager, ops


class IndexMap:
    """The caller's own index lists, copied and verified once. Immutable.

    Entry i takes row `index[i]` of the features to segment `segment_ids[i]` of the result. Where a
    list is left out, that is i itself. Each use checks only sizes, dtype and device.

    Args:
        index: int32 or int64 [entries].
        rows: The rows of the features. Without `index`, it is the number of entries.
        segment_ids: int32 or int64 [entries], in any order.
        num_segments: The rows of the result, with `segment_ids`.
        lengths: In place of those two: how many consecutive entries each segment has.
    """

    __slots__ = ("_gathers", "_links")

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
        description = ops.index_map(index, rows, segment_ids, segments, lengths)
        self._links = Links(description, first.device)
        self._gathers = segment_ids is None and lengths is None

    @property
    def rows(self) -> int:
        return self._links.source_rows

    @property
    def num_segments(self) -> int:
        return self._links.target_rows

    @property
    def device(self) -> torch.device:
        return self._links.device

    def __len__(self) -> int:
        """The number of entries."""
        return self._links.links

    def __deepcopy__(self, memo: object) -> "IndexMap":
        return self

    def __getstate__(self) -> tuple[Any, ...]:
        targets = None if self._gathers else self._links.targets()
        return self._links.sources(), self.rows, targets, self.num_segments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        index, rows, segment_ids, num_segments = state
        IndexMap.__init__(self, index, rows, segment_ids=segment_ids, num_segments=num_segments)

    def __repr__(self) -> str:
        return (
            f"IndexMap(entries={len(self)}, rows={self.rows}, num_segments={self.num_segments}, "
            f"device={self.device})"
        )


# Pickles should name its public home.
IndexMap.__module__ = "voxact"
