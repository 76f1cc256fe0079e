import torch
from torch import Tensor

from voxact._engine import Handle, decode, eager, ops, require, settings
from voxact._maps.coordinates import CoordinateMap
from voxact._maps.index_map import IndexMap, adopt_index_map
from voxact._maps.kernel_shape import KernelShape, describe_shape
from voxact._tape import Arguments, Tape, records


class KernelMap:
    """Which input row each output row reads at each offset. Verified and immutable."""

    __slots__ = ("__weakref__", "_handle", "_input", "_output", "_shape")
    _handle: Handle
    _input: CoordinateMap
    _output: CoordinateMap
    _shape: KernelShape

    def __init__(self) -> None:
        raise TypeError("make a KernelMap with kernel_map, verify_table or verify_pairs")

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

    @eager
    def __repr__(self) -> str:
        name = decode(ops.map_name(self._handle.id))
        return f"KernelMap({name}, {len(self._input)} rows onto {len(self._output)})"


def adopt_map(
    handle: Handle, input: CoordinateMap, output: CoordinateMap, shape: KernelShape
) -> KernelMap:
    """The output's rows must have been counted."""
    map = object.__new__(KernelMap)
    map._handle, map._input, map._output, map._shape = handle, input, output, shape
    return map


def output_of(
    input: CoordinateMap, shape: KernelShape, onto: CoordinateMap | None
) -> CoordinateMap:
    require("input", input, CoordinateMap)
    require("shape", shape, KernelShape)
    output = onto if onto is not None else input if shape._keeps_rows else input.after(shape)
    require("onto", output, CoordinateMap)
    return output


def find_map(
    input: CoordinateMap, shape: KernelShape, onto: CoordinateMap | None, once: bool = False
) -> KernelMap:
    """`kernel_map`, for code that is already `eager`. A large map that will be used only `once` is
    not cached."""
    if onto is None or onto is input:
        known = input._maps_onto_itself.get(shape._key)
        if known is not None:
            return adopt_map(known, input, input, shape)
    output, handle = output_of(input, shape, onto), Handle()
    ends = input._handle.id, output._handle.id
    output._count = ops.kernel_map(*ends, shape._encoded, settings.get().packed, handle.id, once)
    if output is input and shape._keeps_rows:
        input._maps_onto_itself[shape._key] = handle
    return adopt_map(handle, input, output, shape)


@eager
def kernel_map(
    input: CoordinateMap, shape: KernelShape, *, onto: CoordinateMap | None = None
) -> KernelMap:
    """Builds and verifies the map from `input` onto `input.after(shape)`, or `onto`. Cached.

    Args:
        input: The rows that the layer reads.
        shape: The layer's kernel.
        onto: The rows to write, in place of those that the kernel would choose.
    """
    return find_map(input, shape, output_of(input, shape, onto))


def find_windows(
    input: CoordinateMap, shape: KernelShape, onto: CoordinateMap | None
) -> KernelMap | IndexMap:
    """The map to pool along. A large kernel gets an index map, whose cost follows its pairs."""
    output, handle = output_of(input, shape, onto), Handle()
    ends = input._handle.id, output._handle.id
    output._count, *sizes = ops.window_map(*ends, shape._encoded, settings.get().packed, handle.id)
    if sizes:
        return adopt_index_map(handle, sizes, input.device)
    return adopt_map(handle, input, output, shape)


def count_pairs(map: KernelMap) -> int:
    """Before the map's first use, this shares the wait for its verdict."""
    handle = map._handle
    if handle.pairs is None:
        handle.pairs = ops.fetch_pairs(handle.id, map._input._handle.id)
    return handle.pairs


@records("kernel_map window_map")
def _record(tape: Tape, a: Arguments) -> None:
    ends = tape.sites_at(a["input"]), tape.sites_at(a["output"])
    tape.maps[a["new_map"]] = *ends, describe_shape(a["shape"])
