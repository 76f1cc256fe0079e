"""From a row for each sample back to each of its points."""

from torch import Tensor

from voxact._maps import CoordinateMap, Points
from voxact._ops.pooling import copy_rows, pool


def broadcast(points: Points, features: Tensor, summary: CoordinateMap) -> Tensor:
    """Gives each point the row of `features` that `summary` has for its sample."""
    map = points.locate(summary, "sample")
    if len(map) < len(points):
        lacking = pool(map, features.new_ones(len(summary), 1))[:, 0] == 0
        sample = int(points.coordinates[lacking][0, 0])
        raise ValueError(
            f"broadcast: the summary has no row for sample {sample}; "
            "it needs a row (batch, 0, ...) for each, as global pooling gives"
        )
    return copy_rows(map, features)
