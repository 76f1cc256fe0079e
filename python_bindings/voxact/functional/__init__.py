"""Operations on sparse tensors. All have gradients."""

from voxact.functional._kernels import conv, pool
from voxact.functional._points import interpolate, slice_to_points
from voxact.functional._rows import cat, from_dense, prune, spmm, to_dense, union
from voxact.functional._samples import broadcast, global_pool, instance_norm
from voxact.functional._segments import gather, segment_reduce

__all__ = [
    "broadcast",
    "cat",
    "conv",
    "from_dense",
    "gather",
    "global_pool",
    "instance_norm",
    "interpolate",
    "pool",
    "prune",
    "segment_reduce",
    "slice_to_points",
    "spmm",
    "to_dense",
    "union",
]
