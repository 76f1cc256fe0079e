"""What a tensor or a map stands for while a model is recorded."""

from dataclasses import dataclass, field
from typing import Any

import torch


@dataclass(eq=False)
class Node:
    """Rows, or features on rows."""

    op: str
    inputs: tuple["Node", ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    where: str = ""  # The module that made it.
    channels: int = 0
    on: "Node | None" = None  # The node whose rows it has, if that is not itself.
    # Of the tensors that held it. It was computed in the first, and cast to the others.
    dtypes: list[torch.dtype] = field(default_factory=list)

    @property
    def rows(self) -> "Node":
        return self.on or self


class Unrecordable(Exception):
    """Also stands for a value that was not recorded: an error only if an output needs it."""

    def __init__(self, cause: str, where: str | None = None) -> None:
        self.cause, self.where = cause, where


@dataclass
class Table:
    """A matrix with a row for each of `rows`. Each column is a node's channel, or not written."""

    rows: Node
    count: int
    columns: list[tuple[Node, int] | None]


@dataclass
class Coordinates:
    rows: Node
    shape: tuple[int, ...]
    floored: bool = False
    in_cells: bool = False  # Divided by their stride. A model may return these.


@dataclass
class Inverse:
    """For each of `rows`, its row of `sites`."""

    sites: Node
    rows: Node
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Match:
    """An index map from `sites` to `rows`, or back if `inward`; or a voxelisation."""

    sites: Node
    rows: Node
    by: str = "cell"
    inward: bool = False
    only: str | None = None  # "first" or "last", if each site has only that entry.


Content = Table | Coordinates | Inverse | Unrecordable
