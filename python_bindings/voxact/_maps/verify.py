"""Verification of maps that came from elsewhere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from voxact._engine import Handle, VerificationError, decode, eager, ops, require
from voxact._maps.coordinates import CoordinateMap
from voxact._maps.kernel_map import KernelMap, adopt_map, output_of
from voxact._maps.kernel_shape import KernelShape

# In the engine's order.
_KINDS = """wrong_shape input_out_of_range output_out_of_range other_sample wrong_neighbour
    repeated_pair missing_pair broken_layout out_of_bounds"""

PairList = Tensor | Sequence[Tensor]


@dataclass(frozen=True)
class Fault:
    """The first fault of one kind in a map, and how many there are.

    Args:
        kind: Its name, such as "input_out_of_range".
        count: How many faults of this kind the map has.
        offset: The index of the first one's offset, or -1 if none applies.
        row: Its output row, or -1 if none applies.
        value: The number that is wrong.
        bound: The count that the value is measured against.
        message: The same in words.
    """

    kind: str
    count: int
    offset: int
    row: int
    value: int
    bound: int
    message: str


@dataclass(frozen=True)
class Report:
    """What verification found. It is true, and has a `map`, when there is no fault.

    Args:
        faults: One for each kind that was found.
        map: The verified map, or None if there is a fault.
        summary: The verdict in words.
    """

    faults: tuple[Fault, ...]
    map: KernelMap | None
    summary: str

    def value(self) -> KernelMap:
        """The map, or `VerificationError` with the summary."""
        if self.map is None:
            raise VerificationError(self.summary)
        return self.map

    def __bool__(self) -> bool:
        return self.map is not None

    def __str__(self) -> str:
        return self.summary


def _judge(
    verify: Any, data: object, input: CoordinateMap, output: CoordinateMap, shape: KernelShape
) -> Report:
    handle, ends = Handle(), (input._handle.id, output._handle.id)
    numbers, text = verify(data, *ends, shape._encoded, handle.id)
    len(output)  # A map knows how many rows it writes.
    verified = None if numbers else adopt_map(handle, input, output, shape)
    *messages, summary = decode(text).split("\0")
    faults = []
    for index, message in enumerate(messages):
        kind, count, offset, row, value, bound = numbers[6 * index : 6 * index + 6]
        faults.append(Fault(_KINDS.split()[kind], count, offset, row, value, bound, message))
    return Report(tuple(faults), verified, summary)


@eager
def verify_table(
    table: Tensor, input: CoordinateMap, shape: KernelShape, *, onto: CoordinateMap | None = None
) -> Report:
    """Checks a `table` [offsets, output rows] of input rows or -1, at the full level.

    Its output rows are those of `input.after(shape)`, or of `onto`. The verified map owns a copy.

    Args:
        table: int32 or int64 [offsets, output rows]. An entry is an input row, or -1 for none.
        input: The rows that the layer reads.
        shape: The layer's kernel.
        onto: The rows to write, in place of those that the kernel would choose.
    """
    require("table", table, Tensor)
    return _judge(ops.verify_table, table, input, output_of(input, shape, onto), shape)


@eager
def verify_pairs(
    pairs: Sequence[PairList] | Mapping[int, PairList],
    input: CoordinateMap,
    shape: KernelShape,
    *,
    onto: CoordinateMap | None = None,
) -> Report:
    """As `verify_table`, for each offset's (input rows, output rows), or a [2, pairs] tensor.

    A mapping goes from an offset's index to its pairs, and may leave out offsets that have none.

    Args:
        pairs: For each offset, in the order of the weights, its input rows and its output rows.
        input: The rows that the layer reads.
        shape: The layer's kernel.
        onto: The rows to write, in place of those that the kernel would choose.
    """
    output = output_of(input, shape, onto)
    if isinstance(pairs, Mapping):
        indices = range(len(shape.list_offsets(input.dimension)))
        if strays := [key for key in pairs if key not in indices]:
            raise ValueError(f"pairs has offset {strays[0]!r}, but the kernel has {len(indices)}")
        none = torch.empty(2, 0, dtype=torch.int32, device=input.device)
        pairs = [pairs.get(index, none) for index in indices]
    lists = []
    for index, pair in enumerate(pairs):
        if len(pair) != 2:
            raise ValueError(f"offset {index} has {len(pair)} lists, not input and output rows")
        for rows in pair:
            require(f"each list of offset {index}", rows, Tensor)
            lists.append(rows)
    return _judge(ops.verify_pairs, lists, input, output, shape)
