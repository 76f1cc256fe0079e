"""Between points and the corners of their cells."""

import torch
from torch import Tensor

from voxact._engine import PerAxis, recorded_as
from voxact._engine.torch_private import wants_gradient
from voxact._maps import CoordinateMap, IndexMap, Points
from voxact._ops.pooling import pool
from voxact._ops.sparse_product import multiply_sparse
from voxact._ops.voxelize import insert_coordinates
from voxact._tape import Tape


def _record_corners(tape: Tape, made: CoordinateMap, points: Points, _: PerAxis) -> CoordinateMap:
    rows = tape.rows_of(points.coordinates)
    tape.sites[made._identity] = tape.rows("corners", rows, stride=list(made.stride))
    return made


@recorded_as(_record_corners)
def corners_of(points: Points, stride: PerAxis) -> CoordinateMap:
    """Every corner of the points' cells: by point, and then with the last axis varying fastest."""
    cells, sizes = points.cells(stride)
    width = cells.shape[1]
    bits = torch.arange(width - 1, -1, -1, device=cells.device)
    above = torch.arange(2 ** (width - 1), device=cells.device)[:, None] >> bits & 1
    corners = (cells[:, None] + above * sizes).flatten(0, 1)
    rows = insert_coordinates(corners, stride=stride).coordinate_map
    rows._reductions["splat"] = len(points)
    return rows


def interpolate(
    points: Points, features: Tensor, rows: CoordinateMap, splat: bool = False
) -> Tensor:
    """From `rows` to the points; or, with `splat`, the other way."""
    corners = points.locate(rows, "corners")
    map = corners.reversed() if splat else corners
    if not wants_gradient(points.coordinates):
        return pool(map, features)
    # The weights that the map holds are constants, so these are worked out again.
    places = pool(IndexMap(corners.segment_ids(), len(points)), points.coordinates)
    distances = places[:, 1:] - rows.coordinates()[corners.index(), 1:]
    shares = torch.where(distances < 0, -distances, distances) / distances.new_tensor(rows.stride)
    return multiply_sparse(map, (1 - shares).prod(1).to(features.dtype), features)
