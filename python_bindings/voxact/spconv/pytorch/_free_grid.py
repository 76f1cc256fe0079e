"""A spatial shape that changes from cloud to cloud, in one recording.

Many programs size the grid to each cloud. Where the grid's edge cuts off no row, its place does not
matter. The graph is then left without that edge, and each call shows that it still cuts off none.
Else the graph drops the rows beyond limits that each call sets.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxact._dialect import (
    LiveTape,
    Node,
    Number,
    Scene,
    Step,
    Unrecordable,
    eager,
    formula_of,
    value_of,
)
from voxact.spconv.pytorch._geometry import get_conv_output_size, get_deconv_output_size
from voxact.spconv.pytorch.core import SparseConvTensor, level_of

NO_EDGE = 2**31 - 1
_CLOSE = 4
Axes = list[Any]  # An int or a Number for each.


def _per_axis(values: list[int], axes: int) -> list[int]:
    return values * (axes // len(values))


def _window(kernel: dict[str, Any], axes: int) -> list[list[int]]:
    return [_per_axis(kernel[name], axes) for name in ("size", "stride", "padding", "dilation")]


def _stride_of(node: Node, axes: int) -> list[int]:
    if "stride" in node.attributes:
        return _per_axis(node.attributes["stride"], axes)
    before = _stride_of(node.inputs[0], axes)
    if node.op != "after":
        return before
    kernel = node.attributes["kernel"]
    pairs = zip(before, _per_axis(kernel["stride"], axes), strict=True)
    return [own // by if kernel["transposed"] else own * by for own, by in pairs]


class Grid:
    """The spatial shape of each level in one recording, in terms of the input's."""

    def __init__(self, tape: LiveTape, shape: Axes, top: Axes) -> None:
        self._tape, self._shape, self._top = tape, shape, top
        self.is_free = [type(size) is Number for size in shape]
        self._levels: dict[Node, tuple[Axes, Axes]] = {}

    def fix(self, axes: Sequence[int] | None = None) -> None:
        for axis in range(len(self._shape)) if axes is None else axes:
            if self.is_free[axis]:
                self._shape[axis].fix()
                self.is_free[axis] = False

    def level(self, node: Node) -> tuple[Axes, Axes]:
        """Its shape, and how high its rows can lie."""
        if node not in self._levels:
            self._levels[node] = self._derive(node)
        return self._levels[node]

    def _derive(self, node: Node) -> tuple[Axes, Axes]:
        if node.op == "points":
            return self._shape, [*self._top]
        if not node.inputs or node.op not in ("voxelize", "all_rows", "rescale", "after", "select"):
            self.fix()
            return self._shape, [*self._top]
        shape, top = self.level(node.inputs[0])
        if node.op != "after":
            return shape, top
        kernel = node.attributes["kernel"]
        size, stride, padding, dilation = window = _window(kernel, len(shape))
        if not kernel["bounds"]:
            self.fix()
            return shape, top
        if not kernel["transposed"]:
            top = [(x + p) // s for x, p, s in zip(top, padding, stride, strict=True)]
            return get_conv_output_size(shape, *window), top
        plain = get_deconv_output_size(shape, size, stride, padding, dilation, [0] * len(shape))
        bounds = _per_axis(kernel["bounds"], len(shape))
        grown = [n + (given - value_of(n)) for n, given in zip(plain, bounds, strict=True)]
        axes = zip(top, size, stride, padding, dilation, strict=True)
        return grown, [x * s - p + d * (k - 1) for x, k, s, p, d in axes]

    def shape_of(self, node: Node, seen: Sequence[int]) -> Axes:
        """`seen` is the shape that the model had there."""
        shape = self.level(node)[0]
        if [*map(value_of, shape)] == [*seen]:
            return shape
        self.fix()
        return [*seen]

    def owns(self, shape: Axes) -> bool:
        """Whether the shape follows the input's on each free axis."""
        known = [self._shape, *(level[0] for level in self._levels.values())]
        free = [axis for axis, is_free in enumerate(self.is_free) if is_free]
        fits = len(shape) == len(self._shape)
        return fits and any(all(shape[axis] is own[axis] for axis in free) for own in known)

    def _stays_inside(self, axis: int, levels: list[tuple[Axes, Axes]]) -> bool:
        """If its rows do in this call, then that is assumed of each."""
        pairs = {(id(s[axis]), id(t[axis])): (s[axis], t[axis]) for s, t in levels}.values()
        inside = all(0 <= value_of(top) < value_of(size) for size, top in pairs)
        return inside and all(top < size for size, top in pairs)

    def release(self, scene: Scene, may_crop: bool) -> None:
        """Takes the edges that may move out of the graph."""
        bounded = {
            node: _per_axis(node.attributes["kernel"]["bounds"], len(self._shape))
            for node in self._tape.nodes
            if node.attributes.get("kernel", {}).get("bounds")
        }
        for node, bounds in bounded.items():
            self.shape_of(node if node.op == "after" else node.inputs[2], bounds)
        # A grid that fits its cloud closely would soon cut rows off.
        margins = zip(self._shape, self._top, strict=True)
        fits = all(0 < value_of(size) - value_of(top) <= _CLOSE for size, top in margins)
        crops = False
        for axis in (axis for axis, is_free in enumerate(self.is_free) if is_free):
            if not fits and self._stays_inside(axis, [*self._levels.values()]):
                continue
            if (fits or may_crop) and self._stays_inside(axis, [(self._shape, self._top)]):
                crops = all(shape[axis] > 0 for shape, _ in self._levels.values())
            else:
                self.fix([axis])
        for node, bounds in bounded.items():
            sizes = [NO_EDGE if free else n for n, free in zip(bounds, self.is_free, strict=True)]
            node.attributes["kernel"] = {**node.attributes["kernel"], "bounds": sizes}
        made = [node for node in bounded if node.op == "after"] if crops else []
        for node, stride in [(node, _stride_of(node, len(self._shape))) for node in made]:
            self._crop(node, stride, scene)

    def _crop(self, node: Node, stride: list[int], scene: Scene) -> None:
        """Turns the node into a selection of its own rows."""
        formulas = [*map(formula_of, self.level(node)[0])]

        def shape(step: Step) -> list[int]:
            return [formula(step.readings) for formula in formulas]

        def limits(step: Step) -> list[int]:
            return [-NO_EDGE - 1, *(-n * s for n, s in zip(shape(step), stride, strict=True))]

        def features(op: str, x: Node, channels: int, **attributes: Any) -> Node:
            return Node(op, (x,), attributes, node.where, channels, uncut, [torch.float64])

        scene.bound(node, shape)
        uncut, width = Node("after", node.inputs, node.attributes, node.where), 1 + len(stride)
        places = features("coordinates", uncut, width)
        beyond = features("affine", places, width, bias=scene.variable(width, limits))
        farthest = features("max", beyond, 1)
        inside = features("clamp_max", farthest, 1, parameters=[0.0])
        at = self._tape.nodes.index(node)
        self._tape.nodes[at:at] = uncut, places, beyond, farthest, inside
        node.op, node.inputs, node.attributes = "select", (uncut, inside), {}


class OnFreeGrid(SparseConvTensor):
    """What a recorded model has in place of a tensor whose shape may change."""

    _grid: Grid

    @property
    @eager
    def spatial_shape(self) -> list[int]:
        try:
            node = self._grid._tape.sites_of(level_of(self).rows._identity)
        except Unrecordable:
            self._grid.fix()
            return self._shape
        return [*self._grid.shape_of(node, self._shape)]

    @spatial_shape.setter
    def spatial_shape(self, shape: Any) -> None:
        self._grid.fix()
        self._shape = [] if shape is None else [int(size) for size in shape]

    @property
    def spatial_size(self) -> int:
        self._grid.fix()
        return super().spatial_size

    def dense(self, channels_first: bool = True) -> Tensor:
        self._grid.fix()
        return super().dense(channels_first)
