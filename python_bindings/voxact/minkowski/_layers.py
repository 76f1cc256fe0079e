"""What the layers over a kernel's windows share."""

from typing import Any

import torch

from voxact._dialect import CoordinateMap, KernelShape, Points, require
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


def landing(
    x: SparseTensor,
    target: Target,
    generator: KernelGenerator,
    transposed: bool,
    pool: bool = False,
) -> tuple[CoordinateMap, KernelShape, CoordinateMap, CoordinateMapKey]:
    """The input's rows, the layer's shape, the rows that it writes, and their key."""
    if type(x) is not SparseTensor:
        require("the input", x, SparseTensor)
    own, levels = x.coordinate_map_key, x._manager._levels
    rows, shape = levels[own], generator._shape(transposed, pool)
    stays = target is own or (target is None and not (transposed or generator.expand_coordinates))
    if stays and shape._keeps_rows and generator.dimension == len(rows._stride) and not pool:
        return rows, shape, rows, own
    if target is None or (isinstance(target, CoordinateMapKey) and not target.is_key_set()):
        key = levels.output(own, generator, shape)
    elif isinstance(target, SparseTensor | CoordinateMapKey):
        key = levels.held(_get_coordinate_map_key(x, target))
        shape = generator._between(rows.stride, levels[key].stride, transposed, pool)
    else:
        given = x._manager._checked(target, x.device)
        key = levels.target(given, own, generator.kernel_stride, transposed)
    return rows, shape, levels[key], key
