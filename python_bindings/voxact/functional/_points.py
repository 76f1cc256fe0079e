"""From rows back to points."""

from voxact._engine import eager, require
from voxact._field import PointField
from voxact._ops import interpolation
from voxact._ops.pooling import copy_rows
from voxact._tensor import SparseTensor


@eager
def slice_to_points(x: SparseTensor, field: PointField) -> PointField:
    """Gives each point of `field` the row of `x` whose cell holds it, or zeros if there is none.

    Args:
        x: A sparse tensor at any level.
        field: The points, in the units of the coordinates of `x`. Its features are not read.
    """
    require("x", x, SparseTensor)
    require("field", field, PointField)
    return field.with_features(copy_rows(field._points.locate(x._map, "cell"), x.features))


@eager
def interpolate(x: SparseTensor, field: PointField) -> PointField:
    """Interpolates `x` multilinearly at the points of `field`. An absent corner counts as 0.

    Rows lie at their own coordinates, and not at their cells' centres.

    Args:
        x: A sparse tensor at any level.
        field: The points, in the units of the coordinates of `x`. Its features are not read.
    """
    require("x", x, SparseTensor)
    require("field", field, PointField)
    return field.with_features(interpolation.interpolate(field._points, x.features, x._map))
