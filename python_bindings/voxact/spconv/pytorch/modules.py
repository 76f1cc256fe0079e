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
    """`SparseSequential` gives a subclass the sparse tensor, and other modules its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""


def _on_features(function: Any, input: Any) -> Any:
    if isinstance(input, SparseConvTensor):
        return input.replace_feature(function(input.features))
    return function(input)


class SparseBatchNorm(nn.BatchNorm1d):
    def forward(self, input: Any) -> Any:
        return _on_features(super().forward, input)


class SparseSyncBatchNorm(nn.SyncBatchNorm):
    def forward(self, input: Any) -> Any:
        return _on_features(super().forward, input)


class SparseReLU(nn.ReLU):
    def forward(self, input: Any) -> Any:
        return _on_features(super().forward, input)


class SparseIdentity(nn.Identity):
    def forward(self, input: Any) -> Any:
        return _on_features(super().forward, input)


_TAKE_SPARSE = SparseModule, SparseBatchNorm, SparseReLU


def is_spconv_module(module: object) -> bool:
    return isinstance(module, _TAKE_SPARSE)


def is_sparse_conv(module: object) -> bool:
    return isinstance(module, SparseModule) and hasattr(type(module), "is_inverseable")


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    for name, part in module.named_modules():
        if isinstance(part, SparseModule):
            part._sparse_unique_name = name


class SparseSequential(SparseModule):
    """Takes modules, one `OrderedDict` of them, or keywords. A module that is given the features
    is skipped when there are no rows."""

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
        if name is None and str(len(self)) in parts(self):
            raise KeyError(f"there is already a module named '{len(self)}'")
        self.add_module(str(len(self)) if name is None else name, module)

    @eager
    def forward(self, input: Any) -> Any:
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
    def forward(self, x: Any) -> Any:
        values = x.features if isinstance(x, SparseConvTensor) else x
        if isinstance(values, Tensor):
            print(values.min(), values.max(), values.mean())
        return x


class PrintCurrentTime(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first_time = time.time()

    def forward(self, x: Any, msg: str = "", reset: bool = False) -> Any:
        if reset:
            self.first_time = time.time()
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            torch.cuda.synchronize()
        print(msg, time.time() - self.first_time)
        return x
