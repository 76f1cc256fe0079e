"""New coordinates from old, with an index map from the old rows to the new."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxact._engine import Handle, ops
from voxact._maps.coordinates import CoordinateMap
from voxact._maps.index_map import IndexMap, adopt_index_map
from voxact._tape import cannot_record

Derived = tuple[CoordinateMap, IndexMap]


def derive(operator: Any, device: torch.device, *arguments: object) -> Derived:
    rows, entries = Handle(), Handle()
    of_rows, of_entries = operator(*arguments, rows.id, entries.id)
    return CoordinateMap._adopt(rows, of_rows, device), adopt_index_map(entries, of_entries, device)


def pruned(rows: CoordinateMap, keep: Tensor) -> Derived:
    return derive(ops.prune, rows.device, rows._handle.id, keep.int())


def united(maps: Sequence[CoordinateMap]) -> Derived:
    """The old rows are those of each map in turn."""
    return derive(ops.unite, maps[0].device, [rows._handle.id for rows in maps])


cannot_record("prune", "it prunes rows")
cannot_record("unite", "it unites tensors that lie on different coordinates")
