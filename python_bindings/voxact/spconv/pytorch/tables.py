"""Modules that make or take a list of sparse tensors."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch

from voxact._dialect import eager, parts
from voxact.spconv.pytorch.core import SparseConvTensor
from voxact.spconv.pytorch.functional import require_alike, sparse_add
from voxact.spconv.pytorch.modules import SparseModule


class _Table(SparseModule):
    def input_spatial_size(self, out_size: Any) -> Any:
        return out_size


class JoinTable(_Table):
    """Joins the channels of rows at the same position."""

    @eager
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        require_alike(input, rows=True, channels=False)
        return input[0].replace_feature(torch.cat([x.features for x in input], dim=1))


class AddTable(_Table):
    """Adds rows at the same position."""

    @eager
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        require_alike(input, rows=True, channels=True)
        return input[0].replace_feature(functools.reduce(operator.add, (x.features for x in input)))


class AddTableMisaligned(_Table):
    """Adds rows at the same site; see `functional.sparse_add`."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)


class ConcatTable(SparseModule):
    """Gives its input to each child, and returns the list of their results."""

    def forward(self, input: Any) -> list[Any]:
        return [child(input) for child in parts(self).values()]

    def add(self, module: torch.nn.Module) -> "ConcatTable":
        parts(self)[str(len(parts(self)))] = module
        return self

    def input_spatial_size(self, out_size: Any) -> Any:
        return parts(self)["0"].input_spatial_size(out_size)
