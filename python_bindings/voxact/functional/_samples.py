"""Operations over each sample of a batch."""

from torch import Tensor

from voxact._engine import eager, number, require
from voxact._field import PointField
from voxact._maps import CoordinateMap, Points
from voxact._ops.broadcast import broadcast as broadcast_to_points
from voxact._ops.normalization import normalize
from voxact._ops.pooling import Pooling, pool
from voxact._tensor import SparseTensor


@eager
def global_pool(x: SparseTensor | PointField, reduction: Pooling = "mean") -> SparseTensor:
    """A row (batch, 0, ...) for each sample that has rows, by rising batch index.

    Args:
        x: A sparse tensor or a point field.
        reduction: "sum", "mean" or "max".
    """
    if isinstance(x, PointField):
        points = x._points
    else:
        require("x", x, SparseTensor)
        points = Points.of(x._map)
    rows, samples = points.samples()
    return SparseTensor(pool(samples, x.features, reduction), rows)


@eager
def broadcast(summary: SparseTensor, onto: CoordinateMap) -> SparseTensor:
    """Copies each sample's row to all the rows of that sample.

    Args:
        summary: A row for each sample, as `global_pool` gives.
        onto: The rows to write.
    """
    require("summary", summary, SparseTensor)
    require("onto", onto, CoordinateMap)
    return SparseTensor(broadcast_to_points(Points.of(onto), summary.features, summary._map), onto)


@eager
def instance_norm(
    x: SparseTensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> SparseTensor:
    """Normalises each channel of each sample by its own mean and biased variance.

    Args:
        x: The input.
        weight: A factor for each channel.
        bias: What is added to each channel.
        eps: What is added to the variance.
    """
    require("x", x, SparseTensor)
    for name, tensor in (("weight", weight), ("bias", bias)):
        if tensor is not None:
            require(name, tensor, Tensor)
    samples = Points.of(x._map).samples()[1]
    result = normalize(x.features, None, weight, bias, number("eps", eps), samples=samples)
    return x.with_features(result)
