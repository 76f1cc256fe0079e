"""Plain tensors, along the caller's own index lists."""

import math
from collections.abc import Callable

from torch import Tensor

from voxact._engine import eager, require
from voxact._maps import IndexMap
from voxact._ops.pooling import Pooling, copy_rows, pool


def _rows_of(features: Tensor) -> int:
    require("features", features, Tensor)
    if features.dim() == 0:
        raise ValueError("the features must be [rows, ...], not one number")
    return features.shape[0]


def _as_matrix(features: Tensor, apply: Callable[[Tensor], Tensor]) -> Tensor:
    rows, rest = _rows_of(features), features.shape[1:]
    if len(rest) == 1:
        return apply(features)
    result = apply(features.reshape(rows, math.prod(rest)))
    return result.view(len(result), *rest)


@eager
def gather(features: Tensor, index: Tensor | IndexMap) -> Tensor:
    """Gives `features[index]`, after checking the index.

    Args:
        features: [rows, ...].
        index: int32 or int64 [entries], each from 0 to rows - 1; or an `IndexMap` with no segments.
    """
    if not isinstance(index, IndexMap):
        require("index", index, Tensor)
        index = IndexMap(index, _rows_of(features))
    if not index._gathers:
        raise ValueError(f"gather: {index} has segments; pass it to segment_reduce")
    return _as_matrix(features, lambda matrix: copy_rows(index, matrix))


@eager
def segment_reduce(
    features: Tensor,
    segment_ids: Tensor | IndexMap | None = None,
    num_segments: int | None = None,
    reduce: Pooling = "sum",
    *,
    lengths: Tensor | None = None,
    index: Tensor | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of each segment's rows of `features` [rows, ...].

    An empty segment gives 0. A maximum keeps NaN, and its gradient goes to the first of a tie.

    Args:
        features: [rows, ...].
        segment_ids: Each row's segment, in any order; or an `IndexMap` that holds all the lists.
        num_segments: The number of segments, which is the result's number of rows.
        reduce: "sum", "mean" or "max".
        lengths: In place of `segment_ids`: how many consecutive rows each segment has.
        index: Reduces `features[index]`, without making that tensor.
    """
    if isinstance(segment_ids, IndexMap):
        if lengths is not None or index is not None:
            raise ValueError("segment_reduce: an IndexMap has its own lists; leave the others out")
        map = segment_ids
        if num_segments is not None and num_segments != map.num_segments:
            raise ValueError(f"segment_reduce: num_segments is {num_segments}, but got {map}")
    elif segment_ids is None and lengths is None:
        raise ValueError("segment_reduce: give segment_ids or lengths")
    else:
        lists = {"segment_ids": segment_ids, "lengths": lengths}
        map = IndexMap(index, _rows_of(features), num_segments=num_segments, **lists)
    return _as_matrix(features, lambda matrix: pool(map, matrix, reduce))
