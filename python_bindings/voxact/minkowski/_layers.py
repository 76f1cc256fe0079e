"""What the layers over a kernel's windows share."""

from typing import Any

import torch

from voxact import KernelShape
from voxact._arguments import require
from voxact._coordinates import CoordinateMap
from voxact._native import Handle
from voxact.minkowski._key import CoordinateMapKey
from voxact.minkowski.MinkowskiCoordinateManager import CoordinateManager
from voxact.minkowski.MinkowskiKernelGenerator import KernelGenerator
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor, Target, _get_coordinate_map_key


class Function:
    """Stands in for one of MinkowskiEngine's autograd functions, which are used through `apply`."""


def tensor_at(features: torch.Tensor, key: CoordinateMapKey, manager: Any) -> SparseTensor:
    require("coordinate_manager", manager, CoordinateManager)
    return SparseTensor(features, coordinate_map_key=key, coordinate_manager=manager)


def deliver(result: SparseTensor, out_key: CoordinateMapKey | None) -> torch.Tensor:
    """A function returns features, and sets the caller's key to their rows."""
    if out_key is not None and not out_key.is_key_set():
        out_key._become(result.coordinate_map_key)
    return result._F


def route(
    x: SparseTensor, target: Target, generator: KernelGenerator, shape: KernelShape
) -> tuple[CoordinateMap, tuple[Handle, CoordinateMap], CoordinateMapKey]:
    """The input's rows; the kernel map and the rows that it lands on; and their key."""
    require("the input", x, SparseTensor)
    manager = x._manager
    levels = manager._levels
    if target is None or (isinstance(target, CoordinateMapKey) and not target.is_key_set()):
        key = levels.output(x.coordinate_map_key, generator, shape)
    elif isinstance(target, SparseTensor | CoordinateMapKey):
        key = levels.held(_get_coordinate_map_key(x, target))
    else:
        given = manager._checked(target, x.device)
        key = levels.target(given, x.coordinate_map_key, generator.kernel_stride, shape.transposed)
    rows = levels[x.coordinate_map_key]
    onto = rows if key is x.coordinate_map_key else levels[key]
    return rows, rows._route(shape, onto), key
