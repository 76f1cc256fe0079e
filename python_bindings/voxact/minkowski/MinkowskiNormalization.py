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
    """The `bn` of a `MinkowskiSyncBatchNorm`. Unlike torch's, it runs on the CPU too.

    Args:
        *args: As for `torch.nn.BatchNorm1d`.
        process_group: The processes that share their moments. By default it is all of them.
    """

    def __init__(self, *args: Any, process_group: object = None) -> None:
        super().__init__(*args)
        self.process_group = process_group

    @eager
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Normalises the features.

        Args:
            input: [rows, channels].
        """
        return batch_norm(self, input)


class MinkowskiBatchNorm(torch.nn.Module):
    """Batch normalisation over all rows of all samples. Its member `bn` holds the tensors.

    Args:
        num_features: The input's channels.
        eps: What is added to the variance.
        momentum: The share of each batch's moments in the running ones. None keeps a plain average.
        affine: Whether to learn a scale and a bias.
        track_running_stats: Whether evaluation uses running moments, and not the batch's.
    """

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
        """Normalises the features.

        Args:
            input: A sparse tensor or a tensor field.
        """
        require("the input", input, Tensor)
        bn = part(self, "bn")
        if _is_stock_norm(bn):
            return input._with(batch_norm(bn, input._F))
        return input._like(bn(input._F))

    def __repr__(self) -> str:
        return type(self).__name__ + repr(self.bn).removeprefix(type(self.bn).__name__)


class MinkowskiSyncBatchNorm(MinkowskiBatchNorm):
    """Batch normalisation that, in training, covers the rows of all processes of a group.

    Args:
        num_features: The input's channels.
        eps: What is added to the variance.
        momentum: The share of each batch's moments in the running ones. None keeps a plain average.
        affine: Whether to learn a scale and a bias.
        track_running_stats: Whether evaluation uses running moments, and not the batch's.
        process_group: The processes that share their moments. By default it is all of them.
    """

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
        """Replaces each `MinkowskiBatchNorm` in `module` by one of these, with the same tensors.

        Args:
            module: A model, which is changed in place, or a single norm.
            process_group: The processes that share their moments. By default it is all of them.
        """
        if isinstance(module, MinkowskiBatchNorm):
            synchronised = cls(module.bn.num_features, process_group=process_group)
            take_over(synchronised.train(module.training).bn, module.bn)
            return synchronised
        for name, child in module.named_children():
            module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module


class MinkowskiInstanceNormFunction(Function):
    """Instance normalisation on plain features. Use it through `apply`."""

    @staticmethod
    @eager
    def apply(
        in_feat: torch.Tensor,
        in_coords_key: CoordinateMapKey,
        glob_coords_key: CoordinateMapKey | None = None,
        coords_manager: CoordinateManager | None = None,
        gpooling_mode: PoolingMode = PoolingMode.GLOBAL_AVG_POOLING_KERNEL,
    ) -> torch.Tensor:
        """Normalises each sample by its own moments, and returns the features.

        Args:
            in_feat: The input's features, [rows, channels].
            in_coords_key: The key of the input's rows.
            glob_coords_key: If it is unset, it is set to the key of a row for each sample.
            coords_manager: The manager that holds the keys' coordinates.
            gpooling_mode: A mode that averages. Which one makes no difference.
        """
        if "_AVG_" not in PoolingMode(gpooling_mode).name:
            raise ValueError(f"gpooling_mode must be one that averages, not {gpooling_mode!s}")
        x = tensor_at(in_feat, in_coords_key, coords_manager)
        key, samples = x._manager._levels.origin(x._points())
        if glob_coords_key is not None and not glob_coords_key.is_key_set():
            glob_coords_key._become(key)
        return normalize(in_feat, None, None, None, _INSTANCE_EPSILON, samples=samples)


class MinkowskiInstanceNorm(MinkowskiModuleBase):
    """Normalises each sample by its own moments. `weight` and `bias` are [1, channels].

    Args:
        num_features: The input's channels.
    """

    eps = _INSTANCE_EPSILON

    @old_keywords(mode=NOTHING, dimension=NOTHING)
    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.num_features = num_features
        self.weight = torch.nn.Parameter(torch.ones(1, num_features))
        self.bias = torch.nn.Parameter(torch.zeros(1, num_features))
        self.inst_norm = MinkowskiInstanceNormFunction()

    def reset_parameters(self) -> None:
        """Sets the weight to 1 and the bias to 0."""
        torch.nn.init.ones_(self.weight)
        torch.nn.init.zeros_(self.bias)

    @eager
    def forward(self, input: AnyTensor) -> AnyTensor:
        """Normalises the features.

        Args:
            input: A sparse tensor or a tensor field.
        """
        require("the input", input, Tensor)
        samples = input._points().samples()[1]
        weight, bias = self.weight.reshape(-1), self.bias.reshape(-1)
        return input._like(normalize(input._F, None, weight, bias, self.eps, samples=samples))

    def extra_repr(self) -> str:
        return f"nchannels={self.num_features}"


class MinkowskiStableInstanceNorm(MinkowskiInstanceNorm):
    """`MinkowskiInstanceNorm`, with an epsilon of 1e-6 in place of 1e-8.

    Args:
        num_features: The input's channels.
    """

    eps = 1e-6
