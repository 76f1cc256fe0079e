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
    @staticmethod
    def apply(
        input_features: torch.Tensor,
        input_features_global: torch.Tensor,
        operation_type: BroadcastMode,
        in_coords_key: CoordinateMapKey,
        glob_coords_key: CoordinateMapKey,
        coords_manager: CoordinateManager,
    ) -> torch.Tensor:
        x = tensor_at(input_features, in_coords_key, coords_manager)
        summary = tensor_at(input_features_global, glob_coords_key, coords_manager)
        return _combine(x, summary, operation_type)


class MinkowskiBroadcastBase(MinkowskiModuleBase):
    def __init__(self, operation_type: BroadcastMode) -> None:
        super().__init__()
        self.operation_type = BroadcastMode(operation_type)
        self.broadcast = MinkowskiBroadcastFunction()

    def forward(self, input: AnyTensor, input_glob: SparseTensor) -> AnyTensor:
        features = _combine(input, input_glob, self.operation_type)
        return input._like(features)


class MinkowskiBroadcastAddition(MinkowskiBroadcastBase):
    @old_keywords(dimension=NOTHING)
    def __init__(self) -> None:
        super().__init__(BroadcastMode.ELEMENTWISE_ADDITON)


class MinkowskiBroadcastMultiplication(MinkowskiBroadcastBase):
    @old_keywords(dimension=NOTHING)
    def __init__(self) -> None:
        super().__init__(BroadcastMode.ELEMENTWISE_MULTIPLICATION)


class MinkowskiBroadcast(MinkowskiModuleBase):
    @old_keywords(dimension=NOTHING)
    def __init__(self) -> None:
        super().__init__()

    def forward(self, input: AnyTensor, input_glob: SparseTensor) -> AnyTensor:
        features = _spread(input, input_glob)
        return input._like(features)


class MinkowskiBroadcastConcatenation(MinkowskiBroadcast):
    def forward(self, input: AnyTensor, input_glob: SparseTensor) -> AnyTensor:
        spread = _spread(input, input_glob)
        return input._like(torch.cat([input._F, spread], dim=1))
