"""A tensor of coordinates, which may also serve as features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from torch import Tensor

from voxact._tape.rows import is_sites, moved
from voxact._tape.table import Table
from voxact._tape.values import Arguments, Content, Node, Unrecordable, cut_axes

if TYPE_CHECKING:
    from voxact._tape.tape import Tape


def _has_unit_stride(sites: Node) -> bool:
    sites = sites.inputs[0] if sites.op == "all_rows" else sites
    return set(sites.attributes.get("stride", ())) == {1}


def _placed_as(tape: "Tape", rows: Node, chosen: Node) -> Node:
    """`rows` are the source of `chosen`, perhaps at other coordinates. Gives `chosen` those."""
    if rows is rows.rows:
        return chosen
    source = rows.inputs[0]
    if rows.op == "rescale":
        return tape.rows("rescale", _placed_as(tape, source, chosen), **rows.attributes)
    if rows.op == "points_at":
        return tape.rows("points_at", moved(tape, "take", source, source.rows, chosen))
    if source.op != "voxelize":
        raise Unrecordable("it picks from the voxels that it has generated")
    points = _placed_as(tape, source.inputs[0], chosen)
    return tape.rows("all_rows", tape.rows("voxelize", points, **source.attributes))


@dataclass
class Coordinates(Content):
    rows: Node
    shape: tuple[int, ...]
    floored: bool = False
    in_cells: bool = False  # Divided by their stride. A model may return these.

    def view(self, tape: "Tape", a: Arguments) -> None:
        if 0 in cut_axes(a):
            raise Unrecordable("it picks rows by their number")

    def _table(self, tape: "Tape", tensor: Tensor) -> Table:
        if len(self.shape) != 2 or not self.shape[0]:
            raise Unrecordable("it uses coordinates that have no rows; use a larger example")
        rows, (count, width) = self.rows, self.shape
        if self.in_cells and not _has_unit_stride(rows):
            rows = tape.rows("rescale", rows, stride=[1] * (width - 1))
        node = tape.add("coordinates", rows, on=rows.rows, channels=width)
        if not is_sites(rows) and (self.floored or not tensor.is_floating_point()):
            node = tape.function("floor", node)
        for made in (node, *(x for x in node.inputs if x.channels)):
            made.dtypes = made.dtypes or [tensor.dtype]
        return Table(rows.rows, count, [(node, at) for at in range(width)])

    def read(self, tape: "Tape", tensor: Tensor) -> Node:
        table = self._table(tape, tensor)
        if table.find_axis(tensor) or tensor.dim() > 2:
            raise Unrecordable(f"it rearranges coordinates, to the shape {list(tensor.shape)}")
        cells = [table.columns[at] for at in table.places(tensor)]
        return tape.joined([cell for cell in cells if cell is not None], tensor.dtype)

    def write(self, tape: "Tape", tensor: Tensor, node: Node) -> bool:
        """The columns that are left as they were become features too."""
        tape.hold(tensor, self._table(tape, tensor))
        tape.write(tensor, node)
        return True

    def chosen(self, tape: "Tape", choices: Sequence[Node], count: int) -> "Coordinates":
        """Those of the rows that the choices, one after the other, leave."""
        rows = self.rows
        for choice in choices:
            rows = _placed_as(tape, rows, choice)
        return replace(self, rows=rows, shape=(count, self.shape[1]))
