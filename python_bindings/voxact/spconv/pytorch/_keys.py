"""What a layer stores under its `indice_key`."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from voxact._dialect import KernelMap, KernelShape, kernel_map
from voxact.spconv.pytorch._geometry import Size, generating, submanifold
from voxact.spconv.pytorch._indices import Indices, Level


def divisible(level: Level, stride: Size, device: torch.device) -> Level:
    """On a grid that a transposed layer can make `stride` times finer."""
    fits = all(own % by == 0 for own, by in zip(level.rows.stride, stride, strict=True))
    return level.on(device, None if fits else stride)


def pair_lists(map: KernelMap) -> tuple[Tensor, Tensor]:
    """int32 [2, offsets, input rows], each offset's input and output rows and then -1; and the
    number of pairs at each offset."""
    pairs, options = map.pairs(), {"dtype": torch.int32, "device": map.input.device}
    lists = torch.full((2, len(pairs), len(map.input)), -1, **options)  # type: ignore[call-overload]
    for offset, sides in enumerate(pairs):
        lists[:, offset, : len(sides[0])] = torch.stack(sides)
    return lists, lists.new_tensor([len(inputs) for inputs, _ in pairs])


@dataclass(eq=False, repr=False)
class IndiceData:
    """The rows that a layer read and wrote, and its geometry. Pair tables are made on request."""

    _window: tuple[Size, Size, Size, Size]
    _extra: Size | None  # The output padding, if the layer is transposed.
    _samples: int
    _indices: Indices
    _level: Level
    _out_indices: Indices
    _out_level: Level
    spatial_shape: list[int]
    out_spatial_shape: list[int]
    is_subm: bool
    algo: Any
    _kernel: KernelShape | None = None  # A submanifold layer's, which tells a fit at a glance.

    voxel_num = in_voxel_num = out_voxel_num = None
    ksize = property(lambda self: list(self._window[0]))
    stride = property(lambda self: list(self._window[1]))
    padding = property(lambda self: list(self._window[2]))
    dilation = property(lambda self: list(self._window[3]))
    indices = property(lambda self: self._indices.tensor())
    out_indices = property(lambda self: self._out_indices.tensor())
    indice_pairs = property(lambda self: pair_lists(self._map())[0])
    indice_pair_num = property(lambda self: pair_lists(self._map())[1])

    @property
    def pair_fwd(self) -> Tensor:
        """int32 [offsets, output rows]: the input row that is read, or -1."""
        return self._map().table()

    @property
    def pair_bwd(self) -> Tensor:
        """int32 [offsets, input rows]: the first output row that reads it, or -1."""
        table = self.pair_fwd
        readers = torch.arange(table.shape[1], dtype=table.dtype, device=table.device)
        back = table.new_full((len(table), 1 + len(self._level.rows)), -1)
        back.scatter_reduce_(
            1, table.long() + 1, readers.expand_as(table), "amin", include_self=False
        )
        return back[:, 1:].contiguous()

    def _map(self) -> KernelMap:
        (size, stride, _, dilation), shape = self._window, tuple(self.spatial_shape)
        device = self.indices.device
        level = self._level.on(device)
        if self.is_subm:
            return kernel_map(level.rows, submanifold(size, dilation, shape, self._samples))
        level = level if self._extra is None else divisible(level, stride, device)
        return kernel_map(
            level.rows, generating(self._window, self._extra, shape, self._samples)[0]
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kernel": None}
