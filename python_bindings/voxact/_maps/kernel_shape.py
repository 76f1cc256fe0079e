from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from typing import Any, Literal, get_args

from voxact._engine import PerAxis, each, index_in, integers, ops

Region = Literal["cube", "cross", "custom", "window"]

_PER_AXIS = "size", "stride", "dilation", "padding", "bounds"


@dataclass(frozen=True)
class KernelShape:
    """Which neighbours a layer reads, and which rows it writes.

    Attributes:
        size: One size, or one for each axis. An odd size is centred, and an even one covers 0 to
            size - 1.
        stride: How many times coarser the output's grid is: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        region: "cube" (the first axis varies fastest), "cross", "custom" with `offsets`, or
            "window" (0 to size - 1, the last axis varying fastest, as in torch's dense layers).
        offsets: For the region "custom", each offset's position on every axis.
        transposed: Each input adds to the outputs at its offsets, on a grid `stride` times finer.
        generative: The output gets a row at every site of its grid that some input reaches.
        padding: Taken from each dilated offset.
        bounds: The output's size in its own cells, from 0. A layer makes no row outside it, and a
            row that is there anyway has no neighbours. By default there is no edge.
        samples: The same for the batch index, if it is not 0.
    """

    size: PerAxis = 3
    _: KW_ONLY
    stride: PerAxis = 1
    dilation: PerAxis = 1
    region: Region = "cube"
    offsets: Sequence[Sequence[int]] = ()
    transposed: bool = False
    generative: bool = False
    padding: PerAxis = 0
    bounds: PerAxis = ()
    samples: int = 0

    def __post_init__(self) -> None:
        index_in("region", self.region, get_args(Region))
        # Tuples make it hashable, and safe from later changes to the caller's lists.
        for name in _PER_AXIS:
            values = integers(name, getattr(self, name))
            object.__setattr__(self, name, values[0] if len(values) == 1 else values)
        object.__setattr__(self, "offsets", tuple(integers("an offset", x) for x in self.offsets))

    def list_offsets(self, dimension: int) -> list[tuple[int, ...]]:
        """The offsets in the order of the weights, before dilation, padding and stride.

        Args:
            dimension: The number of spatial axes.
        """
        flat = ops.kernel_offsets(self._encoded, dimension)
        return [tuple(flat[at : at + dimension]) for at in range(0, len(flat), dimension)]

    def check(self, dimension: int) -> None:
        """Raises ValueError unless a layer with that many axes can have this shape.

        Args:
            dimension: The number of spatial axes.
        """
        ops.check_kernel_shape(self._encoded, dimension)

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _keeps_rows(self) -> bool:
        return not self.generative and all(stride == 1 for stride in each(self.stride))

    @cached_property
    def _encoded(self) -> tuple[int, ...]:
        encoded = [get_args(Region).index(self.region), int(self.transposed), int(self.generative)]
        encoded += integers("samples", [self.samples])
        for given in (*(getattr(self, name) for name in _PER_AXIS), *self.offsets):
            values = (given,) if isinstance(given, int) else given
            encoded += [len(values), *values]
        return tuple(encoded)

    @cached_property
    def _key(self) -> str:
        """Unlike a tuple, it keeps its hash."""
        return repr(self._encoded)


def describe_shape(encoded: Sequence[int]) -> dict[str, Any]:
    """`KernelShape`'s arguments, as a model file holds them."""
    (region, transposed, generative, samples, *rest), lists = encoded, []
    while rest:
        lists.append(rest[1 : 1 + rest[0]])
        del rest[: 1 + rest[0]]
    shape = dict(zip(_PER_AXIS, lists, strict=False), offsets=lists[len(_PER_AXIS) :])
    flags = {"transposed": bool(transposed), "generative": bool(generative), "samples": samples}
    return {"region": get_args(Region)[region], **shape, **flags}
