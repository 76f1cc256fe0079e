"""What a tensor or a map stands for while a model is recorded."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from voxact._engine.torch_private import tree_flatten

if TYPE_CHECKING:
    from voxact._tape.tape import Tape

Arguments = dict[str, Any]  # An operator's, by name; and its own name and value, "op" and "result".
REFUSED = (
    "refused"  # The op of features that could not be recorded. Its attribute `why` has the cause.
)
_ORDER = itertools.count()
_CUTS = ("slice", "select", "split", "split_with_sizes", "unbind", "unfold", "as_strided")


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_flatten(tree)[0] if isinstance(leaf, Tensor)]


def either(a: Arguments, *names: str) -> Any:
    """An argument that operators call by different names."""
    return next(a[name] for name in names if name in a)


def cut_axes(a: Arguments) -> list[int]:
    """The axes of which a view leaves something out, or would if they were longer."""
    to_the_end = a["op"] == "slice" and (a["end"] is None or a["end"] >= 2**62)
    if a["op"] not in _CUTS or (to_the_end and not a["start"] and a["step"] == 1):
        return []
    return [a.get("dim", a.get("dimension", 0)) % a["self"].dim()]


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


def _same(first: Any, second: Any) -> bool:
    if not (isinstance(first, Tensor) and isinstance(second, Tensor)):
        return bool(first == second)
    bits = (x.contiguous().flatten().view(torch.uint8) for x in (first, second))
    return first.shape == second.shape and torch.equal(*bits)


def same_attributes(first: Node, second: Node) -> bool:
    ours, theirs = first.attributes, second.attributes
    return ours.keys() == theirs.keys() and all(_same(x, theirs[key]) for key, x in ours.items())


class Content:
    """What the memory of a tensor holds. Each method is given one view of that memory, and may
    raise Unrecordable."""

    def read(self, tape: "Tape", tensor: Tensor) -> Node:
        """The view as features."""
        raise Unrecordable("it uses indices as features")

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

    def __init__(
        self, cause: str, where: str | None = None, sources: "Sequence[Node | Unrecordable]" = ()
    ) -> None:
        """`sources` are what the refused operation was given, which may have causes too."""
        self.cause, self.where, self.sources, self.order = cause, where, sources, next(_ORDER)

    def write(self, tape: "Tape", tensor: Tensor, node: Node) -> bool:
        return tensor.nbytes < tensor.untyped_storage().nbytes()

    def read(self, tape: "Tape", tensor: Tensor) -> Node:
        raise self

    def counted(self, tensor: Tensor, dim: int) -> object:
        return None if dim == 1 else self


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
    by: str = "cell"  # With "choice", `rows` were chosen from `sites`.
    inward: bool = False
    only: str | None = None  # "first" or "last", if each site has only that entry.
