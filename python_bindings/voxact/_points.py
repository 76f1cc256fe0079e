"""Real-valued rows (batch, x, y, ...), and their links to coordinate maps."""

from typing import Any, Literal, get_args
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from voxact._arguments import PerAxis, integers, require, require_within_limit
from voxact._autograd import wants_gradient
from voxact._coordinates import CoordinateMap
from voxact._links import Links, link_rows
from voxact._native import ops
from voxact._recording import described
from voxact._voxels import Voxels, insert_coordinates

Match = Literal["cell", "sample", "corners"]


def related(description: list[int], device: torch.device) -> tuple[CoordinateMap, Links]:
    """What the operators that make both a coordinate map and links to it return."""
    return CoordinateMap._adopt(description[4:], device), Links(description, device)


class Points:
    """Takes `coordinates` for its own: no one else may write to them."""

    def __init__(self, coordinates: Tensor) -> None:
        if coordinates.dim() != 2 or coordinates.shape[1] < 2:
            raise ValueError(
                "the coordinates must be [points, 1 + dimension], batch index first, "
                f"not {list(coordinates.shape)}"
            )
        self.coordinates = coordinates
        self._samples: tuple[CoordinateMap, Links] | None = None
        self._links: WeakKeyDictionary[CoordinateMap, dict[Match, Links]] = WeakKeyDictionary()

    @classmethod
    def copied(cls, coordinates: Tensor) -> "Points":
        require("coordinates", coordinates, Tensor)
        require_within_limit(len(coordinates) if coordinates.dim() else 0, "rows")
        return cls(coordinates.clone())

    @staticmethod
    def of(rows: CoordinateMap) -> "Points":
        """A map's own rows. Cached."""
        if rows._points is None:
            rows._points = Points(rows.coordinates())
        return rows._points

    def __len__(self) -> int:
        return len(self.coordinates)

    def __reduce__(self) -> tuple[Any, ...]:
        return Points, (self.coordinates,)

    def samples(self) -> tuple[CoordinateMap, Links]:
        """A row (batch, 0, ...) for each sample, in rising order, and each point's link to it."""
        if self._samples is None:
            description = ops.group_by_sample(self.coordinates.detach())
            self._samples = related(description, self.coordinates.device)
        return self._samples

    def locate(self, rows: CoordinateMap, match: Match) -> Links:
        """Links from `rows` to these points. Cached for as long as `rows` lives."""
        known = self._links.setdefault(rows, {})
        if match not in known:
            index = get_args(Match).index(match)
            description = ops.locate(rows._handle.id, self.coordinates.detach(), index)
            known[match] = Links(description, rows.device)
        return known[match]

    def has_met(self, rows: CoordinateMap) -> bool:
        """Whether `rows` was made from these points, or they were located in it."""
        return rows in self._links

    @described
    def voxels(self, stride: PerAxis) -> Voxels:
        """The cells of `stride` that hold a point."""
        voxels = insert_coordinates(self._cells(stride)[0], stride=stride)
        self._links[voxels.coordinate_map] = {}
        return voxels

    @described
    def corners(self, stride: PerAxis) -> CoordinateMap:
        """Every corner of those cells: by point, and then with the last axis varying fastest."""
        cells, steps = self._cells(stride)
        width = cells.shape[1]
        bits = torch.arange(width - 1, -1, -1, device=cells.device)
        above = torch.arange(2 ** (width - 1), device=cells.device)[:, None] >> bits & 1
        corners = (cells[:, None] + above * steps).flatten(0, 1)
        return insert_coordinates(corners, stride=stride).coordinate_map

    def interpolate(self, features: Tensor, rows: CoordinateMap) -> Tensor:
        return self._weigh(features, rows, self.locate(rows, "corners"))

    def splat(self, features: Tensor, rows: CoordinateMap) -> Tensor:
        return self._weigh(features, rows, self.locate(rows, "corners").reversed())

    def broadcast(self, features: Tensor, summary: CoordinateMap) -> Tensor:
        """Gives each point the row of `features` that `summary` has for its sample."""
        links = self.locate(summary, "sample")
        if links.links < len(self):
            lacking = links.pool(features.new_ones(len(summary), 1))[:, 0] == 0
            sample = int(self.coordinates[lacking][0, 0])
            raise ValueError(
                f"broadcast: the summary has no row for sample {sample}; "
                "it needs a row (batch, 0, ...) for each, as global pooling gives"
            )
        return links.copy_rows(features)

    def _cells(self, stride: PerAxis) -> tuple[Tensor, Tensor]:
        points, steps = self.coordinates.detach().double(), integers("stride", stride)
        if len(steps) not in (1, points.shape[1] - 1) or min(steps) < 1:
            raise ValueError(f"stride must be positive, with one value or one per axis: {stride}")
        sizes = points.new_tensor([1, *steps * ((points.shape[1] - 1) // len(steps))])
        cells = (points / sizes).floor() * sizes
        # Left as it is, so that one which is not whole is refused.
        cells[:, 0] = points[:, 0]
        return cells, sizes

    def _weigh(self, features: Tensor, rows: CoordinateMap, along: Links) -> Tensor:
        if not wants_gradient(self.coordinates):
            return along.pool(features)
        # The weights that the links hold are constants, so these are worked out again.
        links = self.locate(rows, "corners")
        pick = link_rows(links.targets(), len(self), None, links.links)
        distances = pick.pool(self.coordinates)[:, 1:] - rows.coordinates()[links.sources(), 1:]
        shares = torch.where(distances < 0, -distances, distances) / distances.new_tensor(
            rows.stride
        )
        return along.multiply((1 - shares).prod(1).to(features.dtype), features)
