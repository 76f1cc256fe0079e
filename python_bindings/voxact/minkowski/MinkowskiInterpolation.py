from typing import Any

import torch

from voxact._dialect import Points, eager, entry_weights, pool, require
from voxact.minkowski._key import CoordinateMapKey
from voxact.minkowski._layers import Function, tensor_at
from voxact.minkowski.MinkowskiCommon import MinkowskiModuleBase
from voxact.minkowski.MinkowskiCoordinateManager import CoordinateManager
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor


class MinkowskiInterpolationFunction(Function):
    """Multilinear interpolation on plain features. Use it through `apply`."""

    @staticmethod
    @eager
    def apply(
        input_features: torch.Tensor,
        tfield: torch.Tensor,
        in_coordinate_map_key: CoordinateMapKey,
        coordinate_manager: CoordinateManager | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
        """The features; and for each corner that exists, its row, its point and its weight.

        Args:
            input_features: The input's features, [rows, channels].
            tfield: The points, as [points, 1 + D] with the batch index first.
            in_coordinate_map_key: The key of the input's rows.
            coordinate_manager: The manager that holds the keys' coordinates.
        """
        x = tensor_at(input_features, in_coordinate_map_key, coordinate_manager)
        map = Points(x._manager._checked(tfield, x.device)).locate(x._rows(), "corners")
        rows, points = map.index().int(), map.segment_ids().int()
        return pool(map, input_features), rows, points, entry_weights(map, x.dtype)


class MinkowskiInterpolation(MinkowskiModuleBase):
    """Interpolates multilinearly at real coordinates. An absent corner counts as 0.

    Args:
        return_kernel_map: Whether also to return the row and the point of each corner that exists.
        return_weights: Whether also to return the weight of each such corner.
    """

    def __init__(self, return_kernel_map: bool = False, return_weights: bool = False) -> None:
        super().__init__()
        self.return_kernel_map = return_kernel_map
        self.return_weights = return_weights
        self.interp = MinkowskiInterpolationFunction()

    def forward(self, input: SparseTensor, tfield: torch.Tensor) -> Any:
        """The features at each point, and then the map and the weights if they were asked for.

        Args:
            input: The input.
            tfield: The points, as [points, 1 + D] with the batch index first.
        """
        require("the input", input, SparseTensor)
        if not (self.return_kernel_map or self.return_weights):
            return input.features_at_coordinates(tfield)
        features, rows, points, weights = self.interp.apply(
            input._F, tfield, input.coordinate_map_key, input._manager
        )
        return (
            features,
            *[(rows, points)] * self.return_kernel_map,
            *[weights] * self.return_weights,
        )
