"""Features in a tensor's memory, and which of them a view shows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import Tensor

from voxact._engine import each
from voxact._tape.values import Arguments, Content, Node, Unrecordable, cut_axes, either

if TYPE_CHECKING:
    from voxact._tape.tape import Tape

Cell = tuple[Node, int]  # A node's channel.


@dataclass
class Table(Content):
    """Has `count` rows, which are those of `rows`. Each column is a node's channel, or not written.

    The memory is blocks of [count, spacing]. A matrix is one block, and its transpose, once that is
    made contiguous, is a block for each column.
    """

    rows: Node
    count: int
    columns: list[Cell | None]
    spacing: int = 0
    # While samples take turns to read and write their rows: whose it is, and the columns before.
    turn: tuple[int, list[Cell | None]] | None = None

    def __post_init__(self) -> None:
        self.spacing = self.spacing or len(self.columns)

    def find_axis(self, tensor: Tensor) -> int | None:
        """The axis of the rows. With one row, any axis of one will do."""
        sized = (dim for dim, size in enumerate(tensor.shape) if size == self.count)
        return next((d for d in sized if self.count == 1 or tensor.stride(d) == self.spacing), None)

    def places(self, tensor: Tensor) -> list[int]:
        """The columns that the view shows, with its other axes flattened."""
        axis, block = self.find_axis(tensor), self.count * self.spacing
        if axis is not None and tensor.numel():
            offsets = [int(tensor.storage_offset())]
            for dim, (size, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)):
                if dim != axis:
                    offsets = [start + stride * at for start in offsets for at in range(size)]
            places = [at // block * self.spacing + at % block for at in offsets]
            if all(at % block < self.spacing for at in offsets) and max(places) < len(self.columns):
                return places
        raise Unrecordable(f"it rearranges the rows, to the shape {list(tensor.shape)}")

    def view(self, tape: "Tape", a: Arguments) -> None:
        axes, given = cut_axes(a), either(a, "self", "input")
        # Whether one row is left alone shows in the axes that remain.
        if a["op"] == "squeeze" and (self.count == 1 or self.rows.op == "samples"):
            axes = [dim % max(given.dim(), 1) for dim in each(a.get("dim", [*range(given.dim())]))]
        if axes and self.find_axis(given) in {*axes}:
            first = a["result"] if isinstance(a["result"], Tensor) else a["result"][0]
            if self.count > 1 or 1 not in first.shape:
                raise Unrecordable("it picks rows by their number, or squeezes their axis")

    def counted(self, tensor: Tensor, dim: int) -> object:
        axis = self.find_axis(tensor)
        return self if axis is None else self.rows if dim == axis else None

    def end(self, tape: "Tape", tensor: Tensor, form: dict[str, Any]) -> Node:
        node, axis = tape.flat(tensor), tape.axis(tensor)
        if axis or tensor.dim() > 2:
            form["shape"] = [-1 if dim == axis else size for dim, size in enumerate(tensor.shape)]
        return node
