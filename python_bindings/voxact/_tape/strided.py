"""Which elements of a dense array a strided view of it shows, and in what order."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from voxact._tape.values import Unrecordable


class Factor(NamedTuple):
    """One of a view's dimensions, or a part of one, which steps along one axis of the array."""

    dim: int
    axis: int
    step: int
    length: int


class View(NamedTuple):
    factors: list[Factor]  # Outermost first. None has a length of 1.
    starts: list[int]  # On each axis.

    def order(self) -> list[int]:
        """The axes that it moves along, outermost first. One that it comes back to is repeated."""
        return [axis for axis, _ in itertools.groupby(x.axis for x in self.factors)]

    def picks(self, axis: int) -> list[int]:
        """The positions that it shows on an axis, in order."""
        found = [self.starts[axis]]
        for factor in self.factors:
            if factor.axis == axis:
                found = [at + factor.step * more for at in found for more in range(factor.length)]
        return found


def view_of(tensor: Tensor, lengths: Sequence[int], strides: Sequence[int]) -> View:
    """`lengths` and `strides` describe the array, which fills the tensor's memory."""
    tangled = Unrecordable(f"it cuts across the axes of a dense grid, to {list(tensor.shape)}")
    axes = [axis for axis, length in enumerate(lengths) if length > 1]
    starts = [0] * len(lengths)
    for axis in axes:
        starts[axis] = int(tensor.storage_offset()) // strides[axis] % lengths[axis]
    factors, ends = list[Factor](), starts[:]
    for dim in reversed(range(tensor.dim())):
        left, stride = tensor.shape[dim], tensor.stride(dim)
        while left != 1:
            within = [x for x in axes if strides[x] <= stride < strides[x] * lengths[x]]
            if not left or not within or stride % strides[within[0]]:
                raise tangled
            axis = within[0]
            step = stride // strides[axis]
            length = left if step * (left - 1) < lengths[axis] else lengths[axis] // step
            ends[axis] += step * (length - 1)
            if length == 1 or left % length or ends[axis] >= lengths[axis]:
                raise tangled
            factors.insert(0, Factor(dim, axis, step, length))
            left, stride = left // length, stride * length
    return View(factors, starts)
