"""What the layers over a kernel's windows share."""

from typing import Any

import torch

from voxact._arguments import require
from voxact._coordinates import CoordinateMap
from voxact._native import Handle
from voxact._points import Points
from voxact.minkowski._key import CoordinateMapKey
from voxact.minkowski.MinkowskiCoordinateManager import CoordinateManager
from voxact.minkowski.MinkowskiKernelGenerator import KernelGenerator
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor, Target, _get_coordinate_map_key
from voxact.minkowski.MinkowskiTensor import Tensor
from voxact.minkowski.MinkowskiTensorField import TensorField


class Function:
    """Stands in for one of MinkowskiEngine's autograd functions, which are used through `apply`."""


def tensor_at(features: torch.Tensor, key: CoordinateMapKey, manager: Any) -> SparseTensor:
    require("coordinate_manager", manager, CoordinateManager)
    return SparseTensor(features, coordinate_map_key=key, coordinate_manager=manager)


def rows_or_points_at(features: torch.Tensor, key: CoordinateMapKey, manager: Any) -> Tensor:
    require("the key", key, CoordinateMapKey)
    if isinstance(key._held, Points):
        return TensorField(features, coordinate_field_map_key=key, coordinate_manager=manager)
    return tensor_at(features, key, manager)


def deliver(result: SparseTensor, out_key: CoordinateMapKey | None) -> torch.Tensor:
    """A function returns features, and sets the caller's key to their rows."""
    if out_key is not None and not out_key.is_key_set():
        out_key._become(result.coordinate_map_key)
    return result._F


def route(
    x: SparseTensor,
    target: Target,
    generator: KernelGenerator,
    transposed: bool,
    pool: bool = False,
) -> tuple[CoordinateMap, tuple[Handle, CoordinateMap], CoordinateMapKey]:
    """The input's rows; the kernel map and the rows that it lands on; and their key."""
    require("the input", x, SparseTensor)
    manager = x._manager
    levels, shape = manager._levels, generator._shape(transposed, pool)
    rows = levels[x.coordinate_map_key]
    stays = target is x.coordinate_map_key or (
        target is None and not (transposed or generator.expand_coordinates)
    )
    if stays and shape._keeps_rows and generator.dimension == rows.dimension and not pool:
        return rows, rows._route(shape, None), x.coordinate_map_key
    if target is None or (isinstance(target, CoordinateMapKey) and not target.is_key_set()):
        key = levels.output(x.coordinate_map_key, generator, shape)
    elif isinstance(target, SparseTensor | CoordinateMapKey):
        key = levels.held(_get_coordinate_map_key(x, target))
        shape = generator._between(rows.stride, levels[key].stride, transposed, pool)
    else:
        given = manager._checked(target, x.device)
        key = levels.target(given, x.coordinate_map_key, generator.kernel_stride, transposed)
    onto = rows if key is x.coordinate_map_key else levels[key]
    return rows, rows._route(shape, onto), key
