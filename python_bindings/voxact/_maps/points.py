"""Real-valued rows (batch, x, y, ...), and index maps between them and coordinate maps."""

import weakref
from typing import Literal, get_args

from torch import Tensor

from voxact._engine import ops
from voxact._engine.arguments import PerAxis, integers, require, require_within_limit
from voxact._maps.coordinates import CoordinateMap
from voxact._maps.index_map import Derived, IndexMap, derive, make_index_map
from voxact._tape import Arguments, Match, Tape, records
from voxact._tape.rows import samples_of

MatchBy = Literal["cell", "sample", "corners"]


class Points:
    """Takes `coordinates` for its own: no one else may write to them."""

    def __init__(self, coordinates: Tensor) -> None:
        if coordinates.dim() != 2 or coordinates.shape[1] < 2:
            raise ValueError(
                "the coordinates must be [points, 1 + dimension], batch index first, "
                f"not {list(coordinates.shape)}"
            )
        self.coordinates = coordinates
        self._samples: Derived | None = None
        self._located: dict[weakref.ref[CoordinateMap], dict[MatchBy, IndexMap]] = {}

    @classmethod
    def copied(cls, coordinates: Tensor) -> "Points":
        require("coordinates", coordinates, Tensor)
        require_within_limit(len(coordinates) if coordinates.dim() else 0, "rows")
        return cls(coordinates.clone())

    @staticmethod
    def of(rows: CoordinateMap) -> "Points":
        """A map's own rows. Cached."""
        points: Points = Points(rows.coordinates()) if rows._points is None else rows._points
        rows._points = points
        return points

    def __len__(self) -> int:
        return len(self.coordinates)

    def samples(self) -> Derived:
        """A row (batch, 0, ...) for each sample, in rising order, and each point's entry to it."""
        if self._samples is None:
            points = self.coordinates.detach()
            self._samples = derive(ops.group_by_sample, points.device, points)
        return self._samples

    def meet(self, rows: CoordinateMap) -> dict[MatchBy, IndexMap]:
        """The cache for `rows`. Those of maps that are gone are dropped here, since a weak
        dictionary's callback would swallow an interrupt."""
        if not self.has_met(rows):
            living = {key: x for key, x in list(self._located.items()) if key() is not None}
            self._located = living
        return self._located.setdefault(weakref.ref(rows), {})

    def has_met(self, rows: CoordinateMap) -> bool:
        """Whether `rows` was made from these points, or they were located in it."""
        return weakref.ref(rows) in self._located

    def locate(self, rows: CoordinateMap, by: MatchBy) -> IndexMap:
        """From `rows` to these points. Cached."""
        known = self.meet(rows)
        if by not in known:
            arguments = rows._handle.id, self.coordinates.detach(), get_args(MatchBy).index(by)
            known[by] = make_index_map(ops.locate, rows.device, *arguments)
        return known[by]

    def cells(self, stride: PerAxis) -> tuple[Tensor, Tensor]:
        """Each point's cell of `stride`, and a cell's size in each column."""
        points, strides = self.coordinates.detach().double(), integers("stride", stride)
        if len(strides) not in (1, points.shape[1] - 1) or min(strides) < 1:
            raise ValueError(f"stride must be positive, with one value or one per axis: {stride}")
        sizes = points.new_tensor([1, *strides * ((points.shape[1] - 1) // len(strides))])
        cells = (points / sizes).floor() * sizes
        # Left as it is, so that one which is not whole is refused.
        cells[:, 0] = points[:, 0]
        return cells, sizes


@records("group_by_sample")
def _record_samples(tape: Tape, a: Arguments) -> None:
    rows = tape.rows_of(a["points"])
    samples = samples_of(tape, rows)
    tape.name_sites(a["new_coordinates"], a["result"][0], samples)
    tape.maps[a["new_index_map"]] = Match(samples, rows, "sample", inward=True)


@records("locate")
def _record_locate(tape: Tape, a: Arguments) -> None:
    by = get_args(MatchBy)[a["match"]]
    rows = tape.rows_of(a["points"], exact=by == "corners")
    tape.maps[a["new_index_map"]] = Match(tape.sites_at(a["map"]), rows, by)
