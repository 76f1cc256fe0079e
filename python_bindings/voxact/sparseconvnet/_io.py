"""Into and out of sparse tensors."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from voxact._dialect import (
    AnyBatchSize,
    Coordinates,
    IndexMap,
    Match,
    Tape,
    Unrecordable,
    Voxels,
    batch_size_of,
    copy_rows,
    eager,
    gather_from_grid,
    insert_coordinates,
    occupied,
    pool,
    read_sizes,
    recorded_as,
    require,
    require_within_limit,
    scatter_to_grid,
)
from voxact.sparseconvnet._level import Level
from voxact.sparseconvnet._metadata import Metadata, PointLinks
from voxact.sparseconvnet._sizes import Size, as_size, as_tensor, positive_sizes
from voxact.sparseconvnet._tensor import SameSize, SparseConvNetTensor, features_of, level_of


def checked_sites(
    coordinates: Tensor, size: Size, places: Tensor | None = None
) -> tuple[Tensor, int]:
    """From (x, y, ..., sample) to int64 (sample, x, y, ...), and the number of samples. `places`
    numbers the points."""
    require_within_limit(len(coordinates), "rows")
    cells = coordinates if coordinates.dtype in (torch.int32, torch.int64) else coordinates.double()
    ends, samples = [*size, 2**31], 0
    if len(cells):
        least, most = torch.stack(torch.aminmax(cells, dim=0)).tolist()
        if not all(
            low > -1 and high < end for low, high, end in zip(least, most, ends, strict=True)
        ):
            inside = (cells > -1) & (cells < cells.new_tensor(ends, dtype=torch.float64))
            at = int(torch.nonzero(~inside.all(1))[0])
            *site, sample = coordinates[at].tolist()
            raise ValueError(
                f"point {at if places is None else int(places[at])} is {tuple(site)} of sample "
                f"{sample}, but sites lie within the spatial size {list(size)}, and samples count "
                "from 0"
            )
        samples = int(most[-1]) + 1
    return cells.long().roll(1, 1), samples


def _kept_points(voxels: Voxels, rule: str, places: Tensor | None, points: int) -> IndexMap:
    """From the points that `rule` keeps, which are at `places` among all, to their rows."""
    count = len(voxels.coordinate_map)
    if places is None and (rule in ("sum", "mean") or count == points):
        return voxels._index_map
    rows = voxels.inverse()
    numbers = torch.arange(len(rows), device=rows.device)
    places = numbers if places is None else places
    if rule == "none" and count < len(rows):
        at = int(torch.nonzero(rows != numbers)[0])
        raise ValueError(
            f"point {int(places[at])} repeats the site of point {int(places[rows[at]])}, which "
            "mode 0 does not allow; choose another mode"
        )
    if rule in ("first", "last"):
        kept = voxels.reduce(numbers[:, None].double(), "first" if rule == "first" else "max")
        rows, places = numbers[:count], places[kept[:, 0].long()]
    return IndexMap(places, points, segment_ids=rows, num_segments=count)


def _record_input(
    tape: Tape, x: SparseConvNetTensor, layer: Any, input: Any
) -> SparseConvNetTensor:
    rows, size = tape.whole(input[0], Coordinates).rows, layer.spatial_size.tolist()
    if rows is not tape.points:
        raise Unrecordable("its InputLayer is given other coordinates than the input's")
    tape.use_points("last" if input[0].shape[1] > len(size) else "none", len(size))
    sites = tape.rows("voxelize", rows, stride=[1] * len(size), size=size)
    tape.sites[x.metadata._level(tuple(size))._first._identity] = sites
    rule = layer._MODES[layer.mode]
    tape.needs_distinct_points |= rule == "none"
    reduction = tape.reduction if rule == "none" else rule
    back = Match(sites, rows, only=reduction if reduction in ("first", "last") else None)
    stated = input[2] if len(input) > 2 else 0
    if isinstance(stated, AnyBatchSize) or not stated:
        x.metadata._samples = AnyBatchSize(x.metadata._samples)
    tape.maps[x.metadata._points.on(x.features.device)._handle.id] = back
    tape.write(x.features, tape.move(input[1], replace(back, inward=True), reduction))
    return x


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
        """Makes the layer move the features that it is given, and returns the layer.

        Args:
            device: Where to move them.
        """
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
        sites, found = checked_sites(coordinates, size, places)
        voxels, flat = insert_coordinates(sites), features.flatten(0, -2)
        inward = _kept_points(voxels, rule, places, shape.numel())
        combined = pool(inward, flat, rule) if rule in ("sum", "mean") else copy_rows(inward, flat)  # type: ignore[arg-type]
        voxels.coordinate_map._reductions = {rule: len(sites)}
        metadata = Metadata._of(size, Level(voxels.coordinate_map), max(samples, found))
        metadata._points = PointLinks(size, tuple(shape), inward.reversed())
        return SparseConvNetTensor(combined, metadata, self.spatial_size)

    def extra_repr(self) -> str:
        return f"{self.dimension}, {list(as_size(self.spatial_size))}, mode={self.mode}"


class InputLayer(_Input):
    """Makes a sparse tensor from points.

    Args:
        dimension: The number of spatial axes.
        spatial_size: The number of cells: one value, or one for each axis.
        mode: What happens to the points of one site. 0 promises that there is only one, 1 keeps the
            first, 2 keeps the last, 3 sums them and 4 averages them.
    """

    _MODES = ("none", "first", "last", "sum", "mean")

    @recorded_as(_record_input)
    def forward(self, input: Sequence[Any]) -> SparseConvNetTensor:
        """The sparse tensor of the points.

        Args:
            input: [coordinates, features], or [coordinates, features, batch size]. Coordinates are
                [points, D], or [points, D + 1] with the sample last.
        """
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
        read_sizes(input[2:])
        samples = operator.index(input[2]) if len(input) > 2 else 0
        if coordinates.shape[1] == self.dimension:
            coordinates, samples = torch.nn.functional.pad(coordinates, (0, 1)), max(samples, 1)
        x = self._enter(coordinates, features, None, samples)
        x.metadata._rows_are_points = self.mode == 0
        return x


class BLInputLayer(_Input):
    """Makes a sparse tensor from samples that are padded to one length.

    Args:
        dimension: The number of spatial axes.
        spatial_size: The number of cells: one value, or one for each axis.
        mode: What happens to the points of one site. 0 promises that there is only one, 1 keeps the
            last, 2 keeps the first, 3 sums them and 4 averages them.
    """

    _MODES = ("none", "last", "first", "sum", "mean")

    @eager
    def forward(self, input: Sequence[Any]) -> SparseConvNetTensor:
        """The sparse tensor of the points.

        Args:
            input: [coordinates, features], of [batch, length, D] and [batch, length, planes]. A
                negative first coordinate marks padding.
        """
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

    Args:
        dimension: Not used, since the input has its own.
    """

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.dimension = dimension

    @eager
    def forward(self, input: SparseConvNetTensor) -> Tensor:
        """A torch tensor with a row for each point that the input layer was given.

        Args:
            input: The input.
        """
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
        rows = copy_rows(points.on(features.device), features)
        return rows if len(points.shape) == 1 else rows.view(*points.shape, rows.shape[1])


class BLOutputLayer(OutputLayer):
    """Gives each point of a `BLInputLayer` its site's row, with zeros for padding.

    Args:
        dimension: Not used, since the input has its own.
    """


class InputLayerInput:
    """[coordinates, features], for code that calls `.cuda()` on its input.

    Args:
        coords: The points' coordinates.
        features: The points' features.
    """

    def __init__(self, coords: Tensor, features: Tensor) -> None:
        self.x = [coords, features]

    def __getitem__(self, n: int) -> Tensor:
        return self.x[n]

    def __len__(self) -> int:
        return len(self.x)

    def cuda(self) -> "InputLayerInput":
        """Moves the features to the GPU, and returns this same object."""
        self.x[1] = self.x[1].cuda()
        return self


Sequence.register(InputLayerInput)
torch.serialization.add_safe_globals([(InputLayerInput, "voxact.sparseconvnet.InputLayerInput")])


class SparseToDense(SameSize):
    """Converts a sparse tensor to a dense one.

    Args:
        dimension: Not used, since the input has its own.
        nPlanes: The input's planes.
    """

    def __init__(self, dimension: int, nPlanes: int) -> None:
        super().__init__()
        self.dimension = dimension
        self.nPlanes = nPlanes

    @eager
    def forward(self, input: SparseConvNetTensor) -> Tensor:
        """A grid of [batch, planes, *spatial size], with zeros at inactive sites.

        Args:
            input: The input.
        """
        size, level = level_of(input)
        features = features_of(input, self.nPlanes)
        shape, origin = (input.batch_size(), *size), (0,) * len(size)
        return scatter_to_grid(features, level.rows(features.device), shape, origin, level.stride)


class DenseToSparse(SameSize):
    """Keeps the sites of [batch, planes, *spatial size] that have a plane other than 0.

    Args:
        dimension: The number of spatial axes.
    """

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.dimension = dimension

    @eager
    def forward(self, input: Tensor) -> SparseConvNetTensor:
        """The sparse tensor of the sites that have a plane other than 0.

        Args:
            input: [batch, planes, *spatial size].
        """
        require("the input", input, Tensor)
        if input.dim() != 2 + self.dimension:
            raise ValueError(f"the input needs {2 + self.dimension} axes, not {list(input.shape)}")
        level, size = Level.at(occupied(input)), tuple(input.shape[2:])
        features = gather_from_grid(input, level.rows(input.device), (0,) * len(size), level.stride)
        metadata = Metadata._of(size, level, batch_size_of(input))
        return SparseConvNetTensor(features, metadata, as_tensor(size))
