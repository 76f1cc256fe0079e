"""Containers, and torch's layers on a sparse tensor's features."""

import time
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from voxact._dialect import batch_norm, eager, parts, stock_test
from voxact.spconv.pytorch.core import SparseConvTensor

_is_stock_norm = stock_test(nn.BatchNorm1d)


class SparseModule(nn.Module):
    """The base class of layers that take a sparse tensor.

    `SparseSequential` gives a subclass the sparse tensor, and gives other modules its features.

    Args:
        name: A name for the layer.
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""


def _on_features(function: Any, input: Any) -> Any:
    if isinstance(input, SparseConvTensor):
        return input.replace_feature(function(input.features))
    return function(input)


class SparseBatchNorm(nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d`, on a plain tensor or on a sparse tensor's features.

    Args:
        num_features: The input's channels.
        eps: What is added to the variance.
        momentum: The share of each batch's moments in the running ones. None keeps a plain average.
        affine: Whether to learn a scale and a bias.
        track_running_stats: Whether evaluation uses running moments, and not the batch's.
        device: Where to create the parameters.
        dtype: The parameters' dtype.
        bias: Whether an affine norm has a bias.
    """

    def forward(self, input: Any) -> Any:
        """Applies the layer, and returns a tensor of the input's kind.

        Args:
            input: The input.
        """
        return _on_features(super().forward, input)


class SparseSyncBatchNorm(nn.SyncBatchNorm):
    """`torch.nn.SyncBatchNorm`, on a plain tensor or on a sparse tensor's features.

    Args:
        num_features: The input's channels.
        eps: What is added to the variance.
        momentum: The share of each batch's moments in the running ones. None keeps a plain average.
        affine: Whether to learn a scale and a bias.
        track_running_stats: Whether evaluation uses running moments, and not the batch's.
        process_group: The processes that share their moments. By default it is all of them.
        device: Where to create the parameters.
        dtype: The parameters' dtype.
        bias: Whether an affine norm has a bias.
    """

    def forward(self, input: Any) -> Any:
        """Applies the layer, and returns a tensor of the input's kind.

        Args:
            input: The input.
        """
        return _on_features(super().forward, input)


class SparseReLU(nn.ReLU):
    """`torch.nn.ReLU`, on a plain tensor or on a sparse tensor's features.

    Args:
        inplace: Whether to overwrite the input's features.
    """

    def forward(self, input: Any) -> Any:
        """Applies the layer, and returns a tensor of the input's kind.

        Args:
            input: The input.
        """
        return _on_features(super().forward, input)


class SparseIdentity(nn.Identity):
    """`torch.nn.Identity`, on a plain tensor or on a sparse tensor's features."""

    def forward(self, input: Any) -> Any:
        """Applies the layer, and returns a tensor of the input's kind.

        Args:
            input: The input.
        """
        return _on_features(super().forward, input)


_TAKE_SPARSE = SparseModule, SparseBatchNorm, SparseReLU


def is_spconv_module(module: object) -> bool:
    """Whether `SparseSequential` gives a module the sparse tensor, and not its features.

    Args:
        module: A torch module.
    """
    return isinstance(module, _TAKE_SPARSE)


def is_sparse_conv(module: object) -> bool:
    """Whether a module is one of this dialect's convolutions.

    Args:
        module: A torch module.
    """
    return isinstance(module, SparseModule) and hasattr(type(module), "is_inverseable")


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    """Gives each sparse layer in a model its path as its unique name.

    Args:
        module: A torch module.
    """
    for name, part in module.named_modules():
        if isinstance(part, SparseModule):
            part._sparse_unique_name = name


class SparseSequential(SparseModule):
    """Runs its modules in turn.

    A module that does not take sparse tensors is given the features, and is skipped when there are
    no rows.

    Args:
        *args: The modules, or one `OrderedDict` of them.
        **kwargs: Further modules, by name.
    """

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in args[0].items() if named else enumerate(args):
            self.add_module(str(name), module)
        for name, module in kwargs.items():
            if name in parts(self):
                raise ValueError(f"there is already a module named {name!r}")
            self.add_module(name, module)

    def __len__(self) -> int:
        return len(parts(self))

    def __iter__(self) -> Iterator[Any]:
        return iter(parts(self).values())

    def __getitem__(self, idx: int) -> Any:
        if not -len(self) <= idx < len(self):
            raise IndexError(f"index {idx} is outside the {len(self)} modules")
        return list(self)[idx]

    def add(self, module: nn.Module, name: str | None = None) -> None:
        """Appends a module.

        Args:
            module: The module.
            name: Its name, which by default is its index.
        """
        if name is None and str(len(self)) in parts(self):
            raise KeyError(f"there is already a module named '{len(self)}'")
        self.add_module(str(len(self)) if name is None else name, module)

    @eager
    def forward(self, input: Any) -> Any:
        """Runs the modules in turn.

        Args:
            input: The input.
        """
        module: Any
        for module in parts(self).values():
            if isinstance(module, _TAKE_SPARSE) or not isinstance(input, SparseConvTensor):
                input = module(input)
            elif len(input._indices):
                features = input._features
                if _is_stock_norm(module) and features.dim() == 2:
                    input = input.replace_feature(batch_norm(module, features))
                else:
                    input = input.replace_feature(module(features))
        return input


class PrintTensorMeta(nn.Module):
    """Prints the minimum, maximum and mean of its input's features."""

    def forward(self, x: Any) -> Any:
        """Prints, and returns `x`.

        Args:
            x: The input.
        """
        values = x.features if isinstance(x, SparseConvTensor) else x
        if isinstance(values, Tensor):
            print(values.min(), values.max(), values.mean())
        return x


class PrintCurrentTime(nn.Module):
    """Waits for the GPU, and prints the seconds since it was made or reset."""

    def __init__(self) -> None:
        super().__init__()
        self.first_time = time.time()

    def forward(self, x: Any, msg: str = "", reset: bool = False) -> Any:
        """Prints, and returns `x`.

        Args:
            x: The input.
            msg: What to print before the time.
            reset: Whether to count from now.
        """
        if reset:
            self.first_time = time.time()
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            torch.cuda.synchronize()
        print(msg, time.time() - self.first_time)
        return x
