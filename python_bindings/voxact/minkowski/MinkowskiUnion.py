from collections.abc import Sequence

import torch

from voxact._dialect import eager, functional, require
from voxact.minkowski._key import CoordinateMapKey
from voxact.minkowski._layers import Function, deliver, tensor_at
from voxact.minkowski.MinkowskiCommon import MinkowskiModuleBase
from voxact.minkowski.MinkowskiCoordinateManager import CoordinateManager
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor


@eager
def _unite(inputs: Sequence[SparseTensor]) -> SparseTensor:
    for x in inputs:
        require("each input", x, SparseTensor)
        inputs[0]._require_same_manager(x)
    total = functional.union([x._native() for x in inputs])
    manager = inputs[0]._manager
    return SparseTensor._of(
        total.features, manager._levels.add_derived(total.coordinate_map), manager
    )


class MinkowskiUnionFunction(Function):
    """The union on plain features. Use it through `apply`."""

    @staticmethod
    def apply(
        in_coords_keys: list[CoordinateMapKey],
        out_coords_key: CoordinateMapKey,
        coordinate_manager: CoordinateManager,
        *in_feats: torch.Tensor,
    ) -> torch.Tensor:
        """Adds the inputs on every row that any of them has, and returns the features.

        Args:
            in_coords_keys: The key of each input's rows.
            out_coords_key: The key of the rows to write. An unset key is set to the rows that are
                written.
            coordinate_manager: The manager that holds the keys' coordinates.
            *in_feats: Each input's features.
        """
        pairs = zip(in_feats, in_coords_keys, strict=True)
        return deliver(
            _unite([tensor_at(*pair, coordinate_manager) for pair in pairs]), out_coords_key
        )


class MinkowskiUnion(MinkowskiModuleBase):
    """Adds tensors of one manager, on every row that any of them has."""

    def __init__(self) -> None:
        super().__init__()
        self.union = MinkowskiUnionFunction()

    def forward(self, *inputs: SparseTensor) -> SparseTensor:
        """The sum of the inputs, on every row that any of them has.

        Args:
            *inputs: Sparse tensors of one manager, with the same number of channels.
        """
        return _unite(inputs)
