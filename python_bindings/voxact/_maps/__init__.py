"""Coordinates, kernel shapes, kernel maps, index maps and their verification."""

from voxact._maps.coordinates import CoordinateMap, require_same_rows
from voxact._maps.index_map import IndexMap, make_index_map, pruned, united
from voxact._maps.kernel_map import KernelMap, find_map, find_windows, output_of
from voxact._maps.kernel_shape import KernelShape, Region
from voxact._maps.points import Points
