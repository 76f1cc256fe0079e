from typing import Any

import torch

from voxact._dialect import batch_norm, eager, normalize, part, require, stock_test, take_over
from voxact.minkowski._enums import PoolingMode
from voxact.minkowski._key import CoordinateMapKey
from voxact.minkowski._layers import Function, tensor_at
from voxact.minkowski._old_names import NOTHING, old_keywords
from voxact.minkowski.MinkowskiCommon import MinkowskiModuleBase
from voxact.minkowski.MinkowskiCoordinateManager import CoordinateManager
from voxact.minkowski.MinkowskiTensor import AnyTensor, Tensor

_INSTANCE_EPSILON = 1e-8
_is_stock_norm = stock_test(torch.nn.BatchNorm1d, torch.nn.SyncBatchNorm)


class SyncBatchNorm1d(torch.nn.BatchNorm1d):
    """Unlike torch's, it runs on the CPU too."""

    def __init__(self, *args: Any, process_group: object = None) -> None:
        super().__init__(*args)
        self.process_group = process_group

    @eager
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return batch_norm(self, input)


class MinkowskiBatchNorm(torch.nn.Module):
    """Over all rows of all samples. `bn` holds the tensors, and the engine does the work."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__()
        self.bn = torch.nn.BatchNorm1d(num_features, eps, momentum, affine, track_running_stats)

    @eager
    def forward(self, input: AnyTensor) -> AnyTensor:
        require("the input", input, Tensor)
        bn = part(self, "bn")
        if _is_stock_norm(bn):
            return input._with(batch_norm(bn, input._F))
        return input._like(bn(input._F))

    def __repr__(self) -> str:
        return type(self).__name__ + repr(self.bn).removeprefix(type(self.bn).__name__)


class MinkowskiSyncBatchNorm(MinkowskiBatchNorm):
    """In training, over the rows of all processes of a group."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: object = None,
    ) -> None:
        settings = num_features, eps, momentum, affine, track_running_stats
        super().__init__(*settings)
        self.bn = SyncBatchNorm1d(*settings, process_group=process_group)

    @classmethod
    def convert_sync_batchnorm(
        cls, module: torch.nn.Module, process_group: object = None
    ) -> torch.nn.Module:
        """Replaces each `MinkowskiBatchNorm` in `module` by one of these, with the same tensors."""
        if isinstance(module, MinkowskiBatchNorm):
            synchronised = cls(module.bn.num_features, process_group=process_group)
            take_over(synchronised.train(module.training).bn, module.bn)
            return synchronised
        for name, child in module.named_children():
            module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module


class MinkowskiInstanceNormFunction(Function):
    @staticmethod
    @eager
    def apply(
        in_feat: torch.Tensor,
        in_coords_key: CoordinateMapKey,
        glob_coords_key: CoordinateMapKey | None = None,
        coords_manager: CoordinateManager | None = None,
        gpooling_mode: PoolingMode = PoolingMode.GLOBAL_AVG_POOLING_KERNEL,
    ) -> torch.Tensor:
        if "_AVG_" not in PoolingMode(gpooling_mode).name:
            raise ValueError(f"gpooling_mode must be one that averages, not {gpooling_mode!s}")
        x = tensor_at(in_feat, in_coords_key, coords_manager)
        key, samples = x._manager._levels.origin(x._points())
        if glob_coords_key is not None and not glob_coords_key.is_key_set():
            glob_coords_key._become(key)
        return normalize(in_feat, None, None, None, _INSTANCE_EPSILON, samples=samples)


class MinkowskiInstanceNorm(MinkowskiModuleBase):
    """Each sample by its own moments. `weight` and `bias` are [1, channels]."""

    eps = _INSTANCE_EPSILON

    @old_keywords(mode=NOTHING, dimension=NOTHING)
    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.num_features = num_features
        self.weight = torch.nn.Parameter(torch.ones(1, num_features))
        self.bias = torch.nn.Parameter(torch.zeros(1, num_features))
        self.inst_norm = MinkowskiInstanceNormFunction()

    def reset_parameters(self) -> None:
        torch.nn.init.ones_(self.weight)
        torch.nn.init.zeros_(self.bias)

    @eager
    def forward(self, input: AnyTensor) -> AnyTensor:
        require("the input", input, Tensor)
        samples = input._points().samples()[1]
        weight, bias = self.weight.reshape(-1), self.bias.reshape(-1)
        return input._like(normalize(input._F, None, weight, bias, self.eps, samples=samples))

    def extra_repr(self) -> str:
        return f"nchannels={self.num_features}"


class MinkowskiStableInstanceNorm(MinkowskiInstanceNorm):
    eps = 1e-6
