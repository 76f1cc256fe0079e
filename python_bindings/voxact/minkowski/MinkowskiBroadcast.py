"""From a row for each sample, as global pooling gives, back to each of its rows."""

import torch

from voxact._dialect import broadcast, eager, require
from voxact.minkowski._enums import BroadcastMode
from voxact.minkowski._key import CoordinateMapKey
from voxact.minkowski._layers import Function, tensor_at
from voxact.minkowski._old_names import NOTHING, old_keywords
from voxact.minkowski.MinkowskiCommon import MinkowskiModuleBase
from voxact.minkowski.MinkowskiCoordinateManager import CoordinateManager
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor
from voxact.minkowski.MinkowskiTensor import AnyTensor, Tensor


@eager
def _spread(x: Tensor, summary: SparseTensor) -> torch.Tensor:
    require("the input", x, Tensor)
    require("input_glob", summary, SparseTensor)
    return broadcast(x._points(), summary._F, summary._rows())


def _combine(x: Tensor, summary: SparseTensor, mode: BroadcastMode) -> torch.Tensor:
    spread = _spread(x, summary)
    adding = BroadcastMode(mode) == BroadcastMode.ELEMENTWISE_ADDITON
    return x._F + spread if adding else x._F * spread


class MinkowskiBroadcastFunction(Function):
    """Broadcast addition and multiplication on plain features. Use it through `apply`."""

    @staticmethod
    def apply(
        input_features: torch.Tensor,
        input_features_global: torch.Tensor,
        operation_type: BroadcastMode,
        in_coords_key: CoordinateMapKey,
        glob_coords_key: CoordinateMapKey,
        coords_manager: CoordinateManager,
    ) -> torch.Tensor:
        """Combines each row with its sample's row, and returns the features.

        Args:
            input_features: The input's features, [rows, channels].
            input_features_global: The features of the samples' rows.
            operation_type: Whether to add or to multiply.
            in_coords_key: The key of the input's rows.
            glob_coords_key: The key of the samples' rows.
            coords_manager: The manager that holds the keys' coordinates.
        """
        x = tensor_at(input_features, in_coords_key, coords_manager)
        summary = tensor_at(input_features_global, glob_coords_key, coords_manager)
        return _combine(x, summary, operation_type)


class MinkowskiBroadcastBase(MinkowskiModuleBase):
    """Combines each row with a row for its sample.

    Args:
        operation_type: Whether to add or to multiply.
    """

    def __init__(self, operation_type: BroadcastMode) -> None:
        super().__init__()
        self.operation_type = BroadcastMode(operation_type)
        self.broadcast = MinkowskiBroadcastFunction()

    def forward(self, input: AnyTensor, input_glob: SparseTensor) -> AnyTensor:
        """Combines each row of `input` with its sample's row of `input_glob`.

        Args:
            input: A sparse tensor or a tensor field.
            input_glob: A row for each sample, as global pooling gives.
        """
        features = _combine(input, input_glob, self.operation_type)
        return input._like(features)


class MinkowskiBroadcastAddition(MinkowskiBroadcastBase):
    """Adds each sample's row to all the rows of that sample."""

    @old_keywords(dimension=NOTHING)
    def __init__(self) -> None:
        super().__init__(BroadcastMode.ELEMENTWISE_ADDITON)


class MinkowskiBroadcastMultiplication(MinkowskiBroadcastBase):
    """Multiplies all the rows of each sample by that sample's row."""

    @old_keywords(dimension=NOTHING)
    def __init__(self) -> None:
        super().__init__(BroadcastMode.ELEMENTWISE_MULTIPLICATION)


class MinkowskiBroadcast(MinkowskiModuleBase):
    """Copies each sample's row to all the rows of that sample."""

    @old_keywords(dimension=NOTHING)
    def __init__(self) -> None:
        super().__init__()

    def forward(self, input: AnyTensor, input_glob: SparseTensor) -> AnyTensor:
        """A tensor on the rows of `input`, with the features of `input_glob`.

        Args:
            input: A sparse tensor or a tensor field.
            input_glob: A row for each sample, as global pooling gives.
        """
        features = _spread(input, input_glob)
        return input._like(features)


class MinkowskiBroadcastConcatenation(MinkowskiBroadcast):
    """Appends the channels of each sample's row to all the rows of that sample."""

    def forward(self, input: AnyTensor, input_glob: SparseTensor) -> AnyTensor:
        """The channels of `input`, followed by those of its sample's row of `input_glob`.

        Args:
            input: A sparse tensor or a tensor field.
            input_glob: A row for each sample, as global pooling gives.
        """
        spread = _spread(input, input_glob)
        return input._like(torch.cat([input._F, spread], dim=1))
