"""The rules that pick a layer's output coordinates."""

import math
from dataclasses import replace
from functools import lru_cache

from torch import Tensor

from voxact._dialect import (
    CoordinateMap,
    IndexMap,
    KernelShape,
    Node,
    Points,
    Tape,
    in_backward_pass,
    insert_coordinates,
    recorded_as,
)
from voxact.minkowski._catalogue import Catalogue
from voxact.minkowski._key import CoordinateMapKey
from voxact.minkowski.MinkowskiKernelGenerator import KernelGenerator


def _after(key: CoordinateMapKey, stride: list[int], transposed: bool) -> tuple[int, ...]:
    return _next_stride(key._named()[0], tuple(stride), transposed)


@lru_cache(maxsize=1024)
def _next_stride(
    before: tuple[int, ...], stride: tuple[int, ...], transposed: bool
) -> tuple[int, ...]:
    if len(before) != len(stride):
        raise ValueError(
            f"the layer was made with dimension={len(stride)}, but its input has {len(before)} "
            "spatial axes"
        )
    if not transposed:
        return tuple(t * s for t, s in zip(before, stride, strict=True))
    if any(t % s for t, s in zip(before, stride, strict=True)):
        raise ValueError(
            f"a transposed stride of {[*stride]} does not divide the tensor stride {[*before]}"
        )
    return tuple(t // s for t, s in zip(before, stride, strict=True))


@lru_cache
def _striding(*stride: int) -> KernelShape:
    return KernelShape(1, stride=stride)


def _record_same(tape: Tape, same: bool, first: CoordinateMap, second: CoordinateMap) -> bool:
    """On another cloud, pruning may leave a sample with no rows."""
    ours, theirs = (tape.sites.get(rows._identity) for rows in (first, second))
    return same and (ours is theirs or not all(isinstance(x, Node) for x in (ours, theirs)))


@recorded_as(_record_same)
def _same_samples(first: CoordinateMap, second: CoordinateMap) -> bool:
    return Points.of(first).coordinates.equal(Points.of(second).coordinates)


class Levels(Catalogue[CoordinateMap]):
    def __init__(self) -> None:
        super().__init__("coordinates")

    def add(
        self, entry: CoordinateMap, stride: tuple[int, ...], text: str | None
    ) -> CoordinateMapKey:
        """A checkpointed block runs again in the backward pass, and must get the same key."""
        if text is not None and in_backward_pass():
            known = self.get((stride, text))
            if known is not None and known.coordinates().equal(entry.coordinates()):
                return CoordinateMapKey._of((stride, text), known)
        return super().add(entry, stride, text)

    def add_derived(self, rows: CoordinateMap) -> CoordinateMapKey:
        """For pruned and united rows, which no layer lands on unless it is told to."""
        return self.add(rows, rows.stride, None)

    def strided(self, key: CoordinateMapKey, stride: list[int], text: str = "") -> CoordinateMapKey:
        """Keeps the input's name, and takes the rows that are already there under it."""
        name = _after(key, stride, False), text or key._named()[1]
        if name == key._name:
            return key
        return self.key(name) or self.add(self[key].after(_striding(*stride)), *name)

    def output(
        self, key: CoordinateMapKey, generator: KernelGenerator, shape: KernelShape
    ) -> CoordinateMapKey:
        """The rows that a layer writes when it is given no target."""
        if not (shape.transposed or generator.expand_coordinates):
            return self.strided(key, generator.kernel_stride)
        stride = _after(key, generator.kernel_stride, shape.transposed)
        if not generator.expand_coordinates and (known := self.key((stride, ""))) is not None:
            return known
        if not shape.transposed:
            # MinkowskiEngine adds the offsets to its inputs, although outputs read the other way.
            offsets = [[-x for x in offset] for offset in shape.list_offsets(len(stride))]
            shape = replace(shape, region="custom", offsets=offsets)
        return self.add(self[key].after(replace(shape, generative=True)), stride, "")

    def target(
        self, coordinates: Tensor, key: CoordinateMapKey, stride: list[int], transposed: bool
    ) -> CoordinateMapKey:
        """Rows given to a layer get its output stride, or a finer one if they are off that grid."""
        wanted = [max(1, t) for t in _after(key, stride, transposed)]
        rows = insert_coordinates(coordinates).coordinate_map
        if rows.dimension != len(wanted):
            raise ValueError(f"the target has {rows.dimension} spatial axes, not {len(wanted)}")
        if math.prod(wanted) > 1:
            sites = rows.coordinates()
            rests = (sites[:, 1:] % sites.new_tensor(wanted)).t()
            strides = [t if not rest.any() else 1 for t, rest in zip(wanted, rests, strict=True)]
            rows = insert_coordinates(sites, stride=strides).coordinate_map
        return self.add_derived(rows)

    def origin(self, points: Points) -> tuple[CoordinateMapKey, IndexMap]:
        """A row for each sample, at tensor stride 0. Equal sets of samples share a key."""
        rows, map = points.samples()
        stride = (0,) * rows.dimension
        for name, known in self.items():
            alike = name[0] == stride and known.device == rows.device
            if alike and (known is rows or _same_samples(known, rows)):
                return CoordinateMapKey._of(name, known), map
        return self.add(rows, stride, ""), map
