"""Coordinates, kernel shapes, kernel maps, index maps and their verification."""

from voxact._maps.coordinates import CoordinateMap, require_same_rows
from voxact._maps.index_map import IndexMap, entry_weights, make_index_map, rows_by_segment
from voxact._maps.kernel_map import (
    KernelMap,
    count_pairs,
    find_map,
    find_windows,
    kernel_map,
    output_of,
)
from voxact._maps.kernel_shape import KernelShape, Region
from voxact._maps.points import Points
from voxact._maps.subsets import pruned, united
