import torch
from torch import Tensor

from voxact._arguments import require
from voxact._coordinates import CoordinateMap
from voxact._kernel_shape import KernelShape
from voxact._native import Handle, decode, eager, ops


class KernelMap:
    """Which input row each output row reads at each offset. Verified and immutable."""

    _handle: Handle
    _input: CoordinateMap
    _output: CoordinateMap
    _shape: KernelShape

    def __init__(self) -> None:
        raise TypeError("make a KernelMap with kernel_map, verify_table or verify_pairs")

    @classmethod
    def _adopt(
        cls, handle: Handle, input: CoordinateMap, output: CoordinateMap, shape: KernelShape
    ) -> "KernelMap":
        self = cls.__new__(cls)
        self._handle, self._input, self._output, self._shape = handle, input, output, shape
        return self

    @property
    def input(self) -> CoordinateMap:
        return self._input

    @property
    def output(self) -> CoordinateMap:
        return self._output

    @eager
    def table(self) -> Tensor:
        """A copy, as input rows or -1: int32 [offsets, output rows]."""
        volume = len(self._shape.list_offsets(self._input.dimension))
        out = torch.empty(volume, len(self._output), dtype=torch.int32, device=self._input.device)
        ops.copy_table(self._handle.id, out)
        return out

    @eager
    def pairs(self) -> list[tuple[Tensor, Tensor]]:
        """A copy, as each offset's int64 (input rows, output rows), by rising output row."""
        pairs = []
        for inputs in self.table():
            outputs = torch.nonzero(inputs >= 0).squeeze(1)
            pairs.append((inputs[outputs].long(), outputs))
        return pairs

    def __repr__(self) -> str:
        name = decode(ops.map_name(self._handle.id))
        return f"KernelMap({name}, {len(self._input)} rows onto {len(self._output)})"


@eager
def kernel_map(
    input: CoordinateMap, shape: KernelShape, *, onto: CoordinateMap | None = None
) -> KernelMap:
    """Builds and verifies the map from `input` onto `input.after(shape)`, or `onto`. Cached."""
    require("input", input, CoordinateMap)
    handle, output = input._route(shape, onto)
    return KernelMap._adopt(handle, input, output, shape)
