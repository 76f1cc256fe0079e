"""Into and out of sparse tensors."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import voxact
from voxact._arguments import require, require_within_limit
from voxact._combining import note_reduction
from voxact._dense import gather_from_grid, occupied, scatter_to_grid
from voxact._links import link_rows
from voxact._native import eager
from voxact._recording import described
from voxact.sparseconvnet._level import Level
from voxact.sparseconvnet._metadata import Metadata, PointLinks
from voxact.sparseconvnet._sizes import Size, as_size, as_tensor, positive_sizes
from voxact.sparseconvnet._tensor import SameSize, SparseConvNetTensor, features_of, level_of


def checked_sites(coordinates: Tensor, size: Size, places: Tensor | None = None) -> Tensor:
    """From (x, y, ..., sample) to int64 (sample, x, y, ...). `places` numbers the points."""
    require_within_limit(len(coordinates), "rows")
    cells = coordinates.double().trunc()
    outside = ~((cells >= 0) & (cells < cells.new_tensor([*size, 2**31]))).all(1)
    if bool(outside.any()):
        at = int(torch.nonzero(outside)[0])
        *site, sample = coordinates[at].tolist()
        raise ValueError(
            f"point {at if places is None else int(places[at])} is {tuple(site)} of sample "
            f"{sample}, but sites lie within the spatial size {list(size)}, and samples count "
            "from 0"
        )
    return cells.long().roll(1, 1)


class _Input(SameSize):
    """`_MODES` says what each mode does with the points of one site."""

    _MODES: tuple[str, ...]

    def __init__(self, dimension: int, spatial_size: Any, mode: int = 3) -> None:
        super().__init__()
        if mode not in range(5):
            raise ValueError(f"mode must be 0 to 4, not {mode!r}")
        self.dimension = dimension
        self.spatial_size = positive_sizes("spatial_size", dimension, spatial_size)
        self.mode = mode
        self.device: Any = None

    def to(self, device: Any) -> Any:  # type: ignore[override]
        """The layer then moves the features that it is given."""
        self.device = device
        return self

    def _take(self, input: Sequence[Any]) -> tuple[Tensor, Tensor]:
        require("the coordinates", input[0], Tensor)
        require("the features", input[1], Tensor)
        features = input[1] if self.device is None else input[1].to(self.device)
        return input[0].detach().to(features.device), features

    def _enter(
        self, coordinates: Tensor, features: Tensor, places: Tensor | None, samples: int
    ) -> SparseConvNetTensor:
        """`coordinates` are those of the points at `places` among the features' rows."""
        size, shape, rule = as_size(self.spatial_size), features.shape[:-1], self._MODES[self.mode]
        sites = checked_sites(coordinates, size, places)
        voxels = voxact.insert_coordinates(sites)
        count, rows = len(voxels.coordinate_map), voxels.inverse()
        numbers = torch.arange(len(sites), device=sites.device)
        places = numbers if places is None else places
        if rule == "none" and count < len(sites):
            at = int(torch.nonzero(rows != numbers)[0])
            raise ValueError(
                f"point {int(places[at])} repeats the site of point {int(places[rows[at]])}, which "
                "mode 0 does not allow; choose another mode"
            )
        if rule in ("first", "last"):
            kept = voxels.reduce(numbers[:, None].double(), "first" if rule == "first" else "max")
            rows, places = numbers[:count], places[kept[:, 0].long()]
        links = link_rows(rows, count, places, shape.numel())
        flat, inward = features.flatten(0, -2), links.reversed()
        combined = inward.pool(flat, rule) if rule in ("sum", "mean") else inward.copy_rows(flat)  # type: ignore[arg-type]
        samples = max(samples, int(sites[:, 0].max()) + 1 if count else 0)
        note_reduction(voxels.coordinate_map, rule, len(sites))
        metadata = Metadata._of(size, Level(voxels.coordinate_map), samples)
        metadata._points = PointLinks(size, tuple(shape), links)
        return SparseConvNetTensor(combined, metadata, self.spatial_size)

    def extra_repr(self) -> str:
        return f"{self.dimension}, {list(as_size(self.spatial_size))}, mode={self.mode}"


class InputLayer(_Input):
    """Takes [coordinates, features] or [coordinates, features, batch size].

    Coordinates are [points, D], or [points, D + 1] with the sample last. Of the points of one site,
    mode 0 promises there is one, 1 keeps the first, 2 keeps the last, 3 sums and 4 averages.
    """

    _MODES = ("none", "first", "last", "sum", "mean")

    @eager
    @described
    def forward(self, input: Sequence[Any]) -> SparseConvNetTensor:
        coordinates, features = self._take(input)
        if coordinates.dim() != 2 or coordinates.shape[1] - self.dimension not in (0, 1):
            raise ValueError(
                f"the coordinates must be [points, {self.dimension}], or have one more column for "
                f"the sample, not {list(coordinates.shape)}"
            )
        if features.dim() != 2 or len(features) != len(coordinates):
            raise ValueError(
                f"the features must be [{len(coordinates)}, planes], a row for each point, not "
                f"{list(features.shape)}"
            )
        samples = operator.index(input[2]) if len(input) > 2 else 0
        if coordinates.shape[1] == self.dimension:
            coordinates, samples = torch.nn.functional.pad(coordinates, (0, 1)), max(samples, 1)
        x = self._enter(coordinates, features, None, samples)
        x.metadata._rows_are_points = self.mode == 0
        return x


class BLInputLayer(_Input):
    """Takes [coordinates [batch, length, D], features [batch, length, planes]].

    A negative first coordinate marks padding. Mode 1 keeps a site's last point, and 2 its first.
    """

    _MODES = ("none", "last", "first", "sum", "mean")

    @eager
    def forward(self, input: Sequence[Any]) -> SparseConvNetTensor:
        coordinates, features = self._take(input)
        if features.dim() != 3 or coordinates.shape != (*features.shape[:2], self.dimension):
            raise ValueError(
                f"got coordinates {list(coordinates.shape)} and features {list(features.shape)}, "
                f"but they must be [batch, length, {self.dimension}] and [batch, length, planes]"
            )
        flat = coordinates.flatten(0, 1).double()
        places = torch.nonzero(~(flat[:, 0] <= -1))[:, 0]
        samples = places // max(1, features.shape[1])
        points = torch.cat([flat[places], samples[:, None]], dim=1)
        return self._enter(points, features, places, len(features))


class OutputLayer(SameSize):
    """Gives each input point its site's row. In modes 1 and 2, all but the kept point get zeros.

    After an `InputLayer` of mode 0 it gives a copy of the rows, at any spatial size.
    """

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.dimension = dimension

    @eager
    def forward(self, input: SparseConvNetTensor) -> Tensor:
        (size, _), features, points = level_of(input), features_of(input), input.metadata._points
        if points is None:
            raise ValueError(
                "this tensor has no link to input points: it did not come from an input layer, or "
                "has been through FullConvolution or Sparsify"
            )
        if size != points.size:
            if input.metadata._rows_are_points:
                return features.clone()
            raise ValueError(
                f"the points were given at spatial size {list(points.size)}, but this tensor has "
                f"{list(size)}; bring it back with Deconvolution or UnPooling"
            )
        rows: Tensor = points.on(features.device).copy_rows(features)
        return rows if len(points.shape) == 1 else rows.view(*points.shape, rows.shape[1])


class BLOutputLayer(OutputLayer):
    """The same as [batch, length, planes], with zeros for padding."""


class InputLayerInput:
    """[coordinates, features], for code that calls `.cuda()` on its input."""

    def __init__(self, coords: Tensor, features: Tensor) -> None:
        self.x = [coords, features]

    def __getitem__(self, n: int) -> Tensor:
        return self.x[n]

    def __len__(self) -> int:
        return len(self.x)

    def cuda(self) -> "InputLayerInput":
        self.x[1] = self.x[1].cuda()
        return self


class SparseToDense(SameSize):
    """Gives [batch, planes, *spatial size]."""

    def __init__(self, dimension: int, nPlanes: int) -> None:
        super().__init__()
        self.dimension = dimension
        self.nPlanes = nPlanes

    @eager
    def forward(self, input: SparseConvNetTensor) -> Tensor:
        size, level = level_of(input)
        features = features_of(input, self.nPlanes)
        shape, origin = (input.batch_size(), *size), (0,) * len(size)
        return scatter_to_grid(features, level.rows(features.device), shape, origin, level.stride)


class DenseToSparse(SameSize):
    """Keeps the sites of [batch, planes, *spatial size] that have a plane other than 0."""

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.dimension = dimension

    @eager
    def forward(self, input: Tensor) -> SparseConvNetTensor:
        require("the input", input, Tensor)
        if input.dim() != 2 + self.dimension:
            raise ValueError(f"the input needs {2 + self.dimension} axes, not {list(input.shape)}")
        level, size = Level.at(occupied(input)), tuple(input.shape[2:])
        features = gather_from_grid(input, level.rows(input.device), (0,) * len(size), level.stride)
        return SparseConvNetTensor(features, Metadata._of(size, level, len(input)), as_tensor(size))
