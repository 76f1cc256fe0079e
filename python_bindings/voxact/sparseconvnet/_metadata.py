"""What the tensors of one input share: its resolutions, and the way back to its points."""

import copy
from typing import Any

import torch
from torch import Tensor

from voxact._dialect import AnyBatchSize, IndexMap, count_rows, eager
from voxact.sparseconvnet._level import Level
from voxact.sparseconvnet._sizes import Size, as_size


class PointLinks:
    """From the rows at `size` to the input's points, of which there are `shape`.

    Pickles name this class, so it keeps its name and place.
    """

    def __init__(self, size: Size, shape: Size, map: IndexMap) -> None:
        self.size, self.shape = size, shape
        self._maps = {map.device: map}

    def on(self, device: torch.device) -> IndexMap:
        if device not in self._maps:
            self._maps[device] = _from_lists(*self._lists(device))
        return self._maps[device]

    def _lists(self, device: torch.device | str) -> tuple[Tensor, int, Tensor, int]:
        map = next(iter(self._maps.values()))
        return map.index().to(device), map.rows, map.segment_ids().to(device), map.num_segments

    def __getstate__(self) -> tuple[Any, ...]:
        return self.size, self.shape, self._lists("cpu")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        PointLinks.__init__(self, state[0], state[1], _from_lists(*state[2]))


def _from_lists(index: Tensor, rows: int, places: Tensor, points: int) -> IndexMap:
    return IndexMap(index, rows, segment_ids=places, num_segments=points)


class Metadata:
    """The active sites of a batch, by spatial size.

    Args:
        dim: The number of spatial axes.
    """

    # After an InputLayer of mode 0, rows stand for themselves at every spatial size.
    _rows_are_points = False

    def __init__(self, dim: int) -> None:
        self.dimension = dim
        self.clear()

    def clear(self) -> None:
        """Forgets all sites and samples."""
        self._levels: dict[Size, Level] = {}
        self._samples = 0
        self._points: PointLinks | None = None
        # What an InputBatch has gathered, until a layer needs it: each site's row.
        self._gathered: tuple[Size, dict[Size, int]] | None = None

    @staticmethod
    def _of(size: Size, level: Level, samples: int) -> "Metadata":
        metadata = Metadata(len(size))
        metadata._levels[size], metadata._samples = level, samples
        return metadata

    def _level(self, size: Size, device: torch.device | str = "cpu") -> Level:
        if not self._levels and self._gathered is not None:
            sites = torch.tensor(list(self._gathered[1]), dtype=torch.int64, device=device)
            self._levels[self._gathered[0]] = Level.at(sites.view(-1, 1 + self.dimension))
        if size not in self._levels:
            raise ValueError(
                f"this input has no sites at spatial size {list(size)}, only at "
                f"{[list(known) for known in self._levels]}; FullConvolution makes new ones"
            )
        return self._levels[size]

    def _holding(self, size: Size, level: Level) -> "Metadata":
        """Itself, with these sites at `size`; or a copy, if it has other sites there."""
        known = self._levels.setdefault(size, level)
        if known is level or known.has_the_sites_of(level):
            return self
        other = copy.copy(self)
        other._levels = {**self._levels, size: level}
        return other

    @eager
    def getSpatialLocations(self, spatial_size: Any) -> Tensor:
        """The active sites, as int64 [rows, D + 1] on the CPU, with the sample last.

        Args:
            spatial_size: The resolution whose sites to give.
        """
        return self._level(as_size(spatial_size)).sites().roll(-1, 1).cpu()

    def getBatchSize(self, spatial_size: Any) -> int:
        """The number of samples.

        Args:
            spatial_size: Has no effect.
        """
        if not isinstance(self._samples, AnyBatchSize):
            count_rows()
        return self._samples
