"""A dense grid while a model is recorded.

A grid is known by how its axes lie in memory, so any reshape or permutation of it is free. Nothing
is written until a view is returned or computed on, and then it is written once, in that view's
order. Dense layers see it as features on a row for every cell.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxact._engine import each
from voxact._tape.counts import BATCH_SIZE, AnyBatchSize
from voxact._tape.rows import is_sites
from voxact._tape.strided import View, view_of
from voxact._tape.tape import Tape
from voxact._tape.values import Arguments, Content, Node, Unrecordable, cut_axes

SAMPLES, CHANNELS = 0, 1  # Axes of a grid. Those of its cells follow.
_MOST_AXES, _MOST_CHANNELS = 6, 2**20
_MIXED = "it picks among the samples of a dense grid, or moves them from its first axis"
# For one axis: the cells that are written, those that they read, and perhaps weights.
Taps = dict[str, list[Any]]


@dataclass(frozen=True)
class Box:
    """The cells that sites lie in. The others hold zeros."""

    sites: Node
    size: tuple[int, ...]
    origin: tuple[int, ...]
    spacing: tuple[int, ...]
    samples: int | None  # None: as many as a run has.

    @staticmethod
    def of(cells: Node) -> "Box":
        """That of a `grid` node."""
        size = tuple(cells.attributes["size"])
        return Box(cells, size, (0,) * len(size), (1,) * len(size), cells.attributes.get("samples"))

    def cells(self, tape: Tape, size: Sequence[int]) -> Node:
        """Every cell of a grid with these samples."""
        if len(size) > _MOST_AXES:
            raise Unrecordable(f"it computes on a dense grid of more than {_MOST_AXES} axes")
        return tape.rows("grid", size=list(size), **self._samples())

    def _samples(self) -> dict[str, int]:
        return {} if self.samples is None else {"samples": self.samples}

    def _dense(self, tape: Tape, x: Node, order: Sequence[int], *onto: Node, **rest: Any) -> Node:
        return tape.add(
            "dense",
            *(x, self.sites, *onto),
            size=list(self.size),
            origin=list(self.origin),
            spacing=list(self.spacing),
            order=[axis - CHANNELS for axis in order],
            **rest,
        )

    def written(self, tape: Tape, x: Node, order: Sequence[int], onto: Node) -> Node:
        """The grid in the `order` of its axes, cut into a row for each cell of another."""
        channels = math.prod(self.size) * x.channels // math.prod(onto.attributes["size"])
        if channels > _MOST_CHANNELS:
            raise Unrecordable(
                f"it takes a dense grid for {channels} channels, but the limit is {_MOST_CHANNELS}"
            )
        return self._dense(tape, x, order, onto, on=onto, channels=channels)

    def returned(self, tape: Tape, x: Node, order: Sequence[int], shape: list[int]) -> Node:
        """The same as a result, which has `shape` for each sample."""
        rest = {"shape": shape, **self._samples()}
        return self._dense(tape, x, order, on=x.rows, channels=x.channels, **rest)

    def filled(self, tape: Tape, x: Node) -> Node:
        """Features on the sites, as features on every cell."""
        if self.sites.op == "grid":
            return x
        order = [*range(CHANNELS + 1, CHANNELS + 1 + len(self.size)), CHANNELS]
        return self.written(tape, x, order, self.cells(tape, self.size))


def copying(cells: Sequence[int]) -> Taps:
    """Each cell takes the one that is listed for it, or none for -1."""
    kept = [(at, cell) for at, cell in enumerate(cells) if cell >= 0]
    return {"to": [at for at, _ in kept], "from": [cell for _, cell in kept]}


def resampled(
    tape: Tape, x: Node, size: Sequence[int], taps: list[Taps], reduction: str = "sum"
) -> Node:
    """From features on every cell of a grid to those of one of `size`."""
    box = Box.of(x.rows)
    if tuple(size) == box.size and taps == [copying(range(length)) for length in size]:
        return x
    sides = x, box.sites, box.cells(tape, size)
    return tape.features("resample", *sides, taps=taps, reduction=reduction)


class Shown(NamedTuple):
    """What a view shows: all of a grid, with its axes after the samples in some order."""

    features: Node
    box: Box
    order: list[int]

    def lengths(self) -> list[int]:
        lengths = (0, self.features.channels, *self.box.size)
        return [lengths[axis] for axis in self.order]

    def is_by_rows(self) -> bool:
        """Whether it is its features as they are."""
        moving = [axis for axis, n in zip(self.order, self.lengths(), strict=True) if n > 1]
        in_turn = sorted(moving, key=lambda axis: math.inf if axis == CHANNELS else axis)
        return self.box.sites.op == "grid" and moving == in_turn

    def held_by(self, tensor: Tensor) -> "Grid":
        """The content of a tensor whose elements, in their own order, are these."""
        try:
            split = tensor.view(-1, *self.lengths())
        except RuntimeError:
            raise Unrecordable("it writes a dense grid in a layout that mixes its axes") from None
        places = [0, *(1 + self.order.index(axis) for axis in sorted(self.order))]
        array = split.permute(places)
        return Grid(self.features, self.box, tuple(array.shape), array.stride())


@dataclass
class Grid(Content):
    features: Node
    box: Box
    lengths: tuple[int, ...]  # Of the example's samples, the channels and each axis of cells.
    strides: tuple[int, ...]  # Of the same, in memory.
    _read: dict[object, Node] = field(default_factory=dict)

    def view_of(self, tensor: Tensor) -> View:
        view = view_of(tensor, self.lengths, self.strides)
        first = [(x.dim, x.axis, x.length) for x in view.factors[:1]]
        if self.lengths[SAMPLES] > 1 and first != [(0, SAMPLES, self.lengths[SAMPLES])]:
            raise Unrecordable(_MIXED)
        return view

    def channel_dim(self, tensor: Tensor) -> int | None:
        """The dimension whose neighbours are neighbouring channels, if there are several."""
        dims = [x.dim for x in self.view_of(tensor).factors if x.axis == CHANNELS]
        return dims[-1] if dims and dims[-1] else None

    def shown(self, tape: Tape, tensor: Tensor) -> Shown:
        shown = self._shown(tape, tensor)
        tape.settle(shown.features, tensor.dtype)
        return shown._replace(features=tape.seen_through(tensor, shown.features))

    def _shown(self, tape: Tape, tensor: Tensor) -> Shown:
        view = self.view_of(tensor)
        order = [axis for axis in view.order() if axis != SAMPLES]
        if len(set(order)) < len(order):
            return self._split(tape, tensor, view)
        axes = range(CHANNELS, len(self.lengths))
        x = tape.joined([(self.features, at) for at in view.picks(CHANNELS)], tensor.dtype)
        box, picks = self.box, [view.picks(axis) for axis in axes[1:]]
        if picks != [list(range(length)) for length in box.size]:
            x = resampled(tape, box.filled(tape, x), [*map(len, picks)], [*map(copying, picks)])
            box = Box.of(x.rows)
        return Shown(x, box, [axis for axis in axes if axis not in order] + order)

    def _split(self, tape: Tape, tensor: Tensor, view: View) -> Shown:
        """The parts of an axis lie apart, so each becomes an axis of a new grid."""
        parts = [x for x in view.factors if x.axis != SAMPLES]
        in_turn = sorted(parts, key=lambda x: (x.axis == CHANNELS, x.axis, -x.step))
        lengths = [self.lengths[SAMPLES], *(x.length for x in in_turn)]
        strides = [self.strides[SAMPLES], *(x.step * self.strides[x.axis] for x in in_turn)]
        memory = torch.empty(math.prod(self.lengths), dtype=tensor.dtype, device="meta")
        finer = memory.as_strided(lengths, strides, tensor.storage_offset())
        x = self._by_rows(tape, finer, lengths[1:-1])
        axes = [*range(CHANNELS + 1, CHANNELS + len(parts)), CHANNELS]
        return Shown(x, Box.of(x.rows), [axes[in_turn.index(part)] for part in parts])

    def on_cells(
        self, tape: Tape, tensor: Tensor, dim: int | None, size: Sequence[int] | None = None
    ) -> Node:
        """A view as features on every cell of a grid, of `size` if that is given. Its channels are
        along `dim`; with None there is one."""
        return tape.seen_through(tensor, self._by_rows(tape, channels_last(tensor, dim), size))

    def _by_rows(self, tape: Tape, moved: Tensor, size: Sequence[int] | None) -> Node:
        key = moved.shape, moved.stride(), moved.storage_offset(), size and tuple(size)
        if key not in self._read:
            x, box, order = shown = self._shown(tape, moved)
            as_it_is = shown.is_by_rows() and moved.shape[-1] == x.channels
            if not as_it_is or (size is not None and tuple(size) != box.size):
                x = box.written(tape, x, order, box.cells(tape, size or self.size_of(moved)))
            tape.settle(x, moved.dtype)
            self._read[key] = x
        return self._read[key]

    def size_of(self, moved: Tensor) -> list[int]:
        """The cells of a view whose channels are last."""
        inner = moved.shape[0] // self.lengths[SAMPLES]
        return [inner] * (inner > 1 or moved.dim() == 2) + list(moved.shape[1:-1])

    def updated(self, tape: Tape, tensor: Tensor, dim: int | None, x: Node) -> "Grid":
        """After `x` is written to a view of a part of it."""
        view = self.view_of(channels_last(tensor, dim))
        axes = [axis for axis in range(CHANNELS + 1, len(self.lengths)) if self.lengths[axis] > 1]
        order = [axis for axis in view.order() if axis != SAMPLES]
        whole = all(view.picks(axis) == list(range(self.lengths[axis])) for axis in axes)
        old = self.box.filled(tape, self.features)
        if not whole or order not in (axes, [*axes, CHANNELS]) or x.rows is not old.rows:
            raise Unrecordable("it writes to some cells of a dense grid")
        columns = [(old, channel) for channel in range(old.channels)]
        for channel, at in enumerate(view.picks(CHANNELS)):
            columns[at] = x, channel
        tape.settle(joined := tape.joined(columns, tensor.dtype), tensor.dtype)
        return replace(self, features=joined, box=Box.of(old.rows), _read={})

    def read(self, tape: Tape, tensor: Tensor) -> Node:
        raise Unrecordable("it uses a dense grid as the features of sparse rows")

    def view(self, tape: Tape, a: Arguments) -> None:
        """An example with one sample does not show this in its strides."""
        axes = cut_axes(a)
        if a["op"] == "squeeze":
            axes = [dim % a["self"].dim() for dim in each(a.get("dim", 0))]
        if self.box.samples is None and 0 in axes:
            raise Unrecordable(_MIXED)

    def counted(self, tensor: Tensor, dim: int) -> object:
        if dim or self.box.samples is not None:
            return None
        return BATCH_SIZE.rows if len(tensor) == self.lengths[SAMPLES] else self

    def end(self, tape: Tape, tensor: Tensor, form: dict[str, Any]) -> Node:
        x, box, order = self.shown(tape, tensor)
        form.update(kind="grid", shape=list(tensor.shape[1:]))
        end = box.returned(tape, x, order, self.size_of(tensor.unsqueeze(-1)))
        tape.settle(end, tensor.dtype)
        return end


def channels_last(tensor: Tensor, dim: int | None) -> Tensor:
    if dim is not None and dim % tensor.dim() == 0:
        raise Unrecordable("it computes across the samples of a dense grid")
    return tensor.unsqueeze(-1) if dim is None else tensor.movedim(dim, -1)


def hold_grid(
    tape: Tape,
    grid: Tensor,
    features: Tensor,
    rows: Any,
    samples: int,
    origin: Sequence[int],
    spacing: Sequence[int],
) -> None:
    """Notes that the features on a CoordinateMap's `rows` were written to `grid`, which is a view
    [samples, channels, cells...] of new memory. A plain int of `samples` holds for every run."""
    fixed = None if isinstance(samples, AnyBatchSize) else len(grid)
    try:
        x, sites = tape.read(features), tape.sites_of(rows._identity)
        if x.rows is not sites.rows or not grid.numel():
            raise Unrecordable("it makes a dense grid with no cells, or from other rows' features")
    except Unrecordable as error:
        return tape.hold(grid, Unrecordable(error.cause, error.where or tape.where, error.sources))
    tape.fixed_samples = tape.fixed_samples or fixed
    box = Box(sites, tuple(grid.shape[2:]), tuple(origin), tuple(spacing), fixed)
    return tape.hold(grid, Grid(x, box, tuple(grid.shape), grid.stride()))


def grid_of(tape: Tape, tensor: Any) -> Grid:
    content = tape.content(tensor)
    if isinstance(content, Unrecordable):
        raise content
    if not isinstance(content, Grid):
        raise Unrecordable("it takes a tensor that does not come from sparse rows for a dense grid")
    return content


def by_cell(tape: Tape, tensor: Tensor) -> Node:
    """A view [samples, channels, cells...] as features on every cell."""
    grid = grid_of(tape, tensor)
    if len(tensor) != grid.lengths[SAMPLES]:
        raise Unrecordable("it takes more than the samples of a dense grid for its batch")
    return grid.on_cells(tape, tensor, 1, tensor.shape[2:])


def hold_from_grid(
    tape: Tape,
    features: Tensor,
    grid: Tensor,
    sites: Node,
    origin: Sequence[int],
    spacing: Sequence[int],
) -> None:
    """Notes that the sites took their cells' features from a view [samples, channels, cells...]."""
    x = by_cell(tape, grid)
    if not is_sites(sites.rows):
        raise Unrecordable("it reads a dense grid at rows that may repeat")
    tape.forget(features)
    node = tape.features("from_dense", x, x.rows, sites, origin=[*origin], spacing=[*spacing])
    tape.write(features, node)


def hold_on_cells(tape: Tape, tensor: Tensor, dim: int | None, x: Node) -> None:
    """Notes that features on every cell of a grid were written to a tensor."""
    tape.settle(x, tensor.dtype)
    if tensor.untyped_storage().nbytes() == tensor.nbytes:
        box = Box.of(x.rows)
        order = [*range(CHANNELS + 1, CHANNELS + 1 + len(box.size)), CHANNELS]
        tape.hold(tensor, Shown(x, box, order).held_by(channels_last(tensor, dim)))
    elif isinstance(old := tape.content(tensor), Grid):
        tape.hold(tensor, old.updated(tape, tensor, dim, x))
    else:
        raise Unrecordable("it writes a dense grid into a part of another tensor")
