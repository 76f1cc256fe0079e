"""The product of a sparse matrix, with a value for each entry of an index map, and a dense one."""

from functools import partial

from torch import Tensor

from voxact._engine import ops
from voxact._maps import IndexMap
from voxact._ops.autograd import FEATURES, OUT, bilinear


def multiply_sparse(map: IndexMap, values: Tensor, features: Tensor) -> Tensor:
    return bilinear(partial(_product, map), OUT, features, values)


def _product(map: IndexMap, wanted: int, first: Tensor, second: Tensor) -> Tensor:
    if wanted == FEATURES:
        return _product(map.reversed(), OUT, second, first)
    if wanted == OUT:
        out = first.new_empty((map.num_segments, *first.shape[1:]))
        ops.multiply_sparse(map._handle.id, second, first, out)
    else:
        out = first.new_empty(len(map))
        ops.value_gradient(map._handle.id, first, second, out)
    return out
