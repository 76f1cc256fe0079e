from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from typing import Literal, get_args

from voxact._arguments import PerAxis, each, index_in, integers
from voxact._native import ops

Region = Literal["cube", "cross", "custom"]


@dataclass(frozen=True)
class KernelShape:
    """Which neighbours a layer reads, and which rows it writes.

    Attributes:
        size: One value, or one for each axis, as are `stride` and `dilation`. An odd size is
            centred; an even one covers 0 to size - 1.
        region: "cube" (the first axis varies fastest), "cross", or "custom" with `offsets`.
        transposed: Each input adds to the outputs at its offsets, on a grid `stride` times finer.
        generative: The output gets a row at every site of its grid that some input reaches.
    """

    size: PerAxis = 3
    _: KW_ONLY
    stride: PerAxis = 1
    dilation: PerAxis = 1
    region: Region = "cube"
    offsets: Sequence[Sequence[int]] = ()
    transposed: bool = False
    generative: bool = False

    def __post_init__(self) -> None:
        index_in("region", self.region, get_args(Region))
        # Tuples make it hashable, and safe from later changes to the caller's lists.
        for name in ("size", "stride", "dilation"):
            values = integers(name, getattr(self, name))
            object.__setattr__(self, name, values[0] if len(values) == 1 else values)
        object.__setattr__(self, "offsets", tuple(integers("an offset", x) for x in self.offsets))

    def list_offsets(self, dimension: int) -> list[tuple[int, ...]]:
        """The offsets in the order of the weights, before dilation and stride scale them."""
        flat = ops.kernel_offsets(self._encoded, dimension)
        return [tuple(flat[at : at + dimension]) for at in range(0, len(flat), dimension)]

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _keeps_rows(self) -> bool:
        return not self.generative and all(step == 1 for step in each(self.stride))

    @cached_property
    def _encoded(self) -> tuple[int, ...]:
        encoded = [get_args(Region).index(self.region), int(self.transposed), int(self.generative)]
        for given in (self.size, self.stride, self.dilation, *self.offsets):
            values = (given,) if isinstance(given, int) else given
            encoded += [len(values), *values]
        return tuple(encoded)


# Pickled models hold one, and should name its public home.
KernelShape.__module__ = "voxact"
