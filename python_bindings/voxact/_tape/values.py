"""What a tensor or a map stands for while a model is recorded."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from voxact._tape.tape import Tape

Arguments = dict[str, Any]  # An operator's, by name; and its own name and value, "op" and "result".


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


class Content:
    """What the memory of a tensor holds. Each method is given one view of that memory, and may
    raise Unrecordable."""

    def read(self, tape: "Tape", tensor: Tensor) -> Node:
        """The view as features."""
        raise Unrecordable("it uses coordinates as features")

    def write(self, tape: "Tape", tensor: Tensor, node: Node) -> bool:
        """Takes features that are written to the view. With False, a Table replaces this."""
        return False

    def view(self, tape: "Tape", a: Arguments) -> None:
        """Sees each operator that makes a view, which then shares this content."""

    def counted(self, tensor: Tensor, dim: int) -> object:
        """What an axis counts, such as a node's rows; None if every cloud gives it this size."""
        return None if dim else getattr(self, "rows", self)

    def end(self, tape: "Tape", tensor: Tensor, form: dict[str, Any]) -> Node:
        """The output for a view that the model returns. It may give `form` another "kind", and
        what `outputs.rebuilds` needs for that."""
        return tape.read(tensor)


class Unrecordable(Content, Exception):
    """Also stands for a value that was not recorded: an error only if an output needs it."""

    def __init__(self, cause: str, where: str | None = None) -> None:
        self.cause, self.where = cause, where

    def read(self, tape: "Tape", tensor: Tensor) -> Node:
        raise self

    def counted(self, tensor: Tensor, dim: int) -> object:
        return None if dim == 1 else self


@dataclass
class Table(Content):
    """A matrix with a row for each of `rows`. Each column is a node's channel, or not written."""

    rows: Node
    count: int
    columns: list[tuple[Node, int] | None]

    def counted(self, tensor: Tensor, dim: int) -> object:
        moved = tensor.shape[dim] == self.count and tensor.stride(dim) > 1
        return self.rows if moved or not dim else None


@dataclass
class Coordinates(Content):
    rows: Node
    shape: tuple[int, ...]
    floored: bool = False
    in_cells: bool = False  # Divided by their stride. A model may return these.


@dataclass
class Inverse(Content):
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
