"""From rows back to points."""

from voxact._arguments import require
from voxact._field import PointField
from voxact._native import eager
from voxact._tensor import SparseTensor


@eager
def slice_to_points(x: SparseTensor, field: PointField) -> PointField:
    """Gives each point of `field` the row of `x` whose cell holds it, or zeros if there is none."""
    require("x", x, SparseTensor)
    require("field", field, PointField)
    return field.with_features(field._points.locate(x._map, "cell").copy_rows(x.features))


@eager
def interpolate(x: SparseTensor, field: PointField) -> PointField:
    """Interpolates `x` multilinearly at the points of `field`. An absent corner counts as 0.

    Rows lie at their own coordinates, and not at their cells' centres.
    """
    require("x", x, SparseTensor)
    require("field", field, PointField)
    return field.with_features(field._points.interpolate(x.features, x._map))
