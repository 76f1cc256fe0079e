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
        """The input's spatial size that gives an output of `out_size`.

        Args:
            out_size: The output's spatial size.
        """
        return out_size


class JoinTable(_Table):
    """Joins the channels of rows at the same position.

    Args:
        name: A name for the layer.
    """

    @eager
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """A tensor with the channels of all the inputs, in their order.

        Args:
            input: A list of sparse tensors.
        """
        require_alike(input, rows=True, channels=False)
        return input[0].replace_feature(torch.cat([x.features for x in input], dim=1))


class AddTable(_Table):
    """Adds rows at the same position.

    Args:
        name: A name for the layer.
    """

    @eager
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """The sum of the inputs.

        Args:
            input: A list of sparse tensors.
        """
        require_alike(input, rows=True, channels=True)
        return input[0].replace_feature(functools.reduce(operator.add, (x.features for x in input)))


class AddTableMisaligned(_Table):
    """Adds rows at the same site; see `functional.sparse_add`.

    Args:
        name: A name for the layer.
    """

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """The sum of the inputs.

        Args:
            input: A list of sparse tensors.
        """
        return sparse_add(*input)


class ConcatTable(SparseModule):
    """Gives its input to each child, and returns the list of their results.

    Args:
        name: A name for the layer.
    """

    def forward(self, input: Any) -> list[Any]:
        """The list of each child's result for `input`.

        Args:
            input: The input.
        """
        return [child(input) for child in parts(self).values()]

    def add(self, module: torch.nn.Module) -> "ConcatTable":
        """Appends a child, and returns the table.

        Args:
            module: The child.
        """
        parts(self)[str(len(parts(self)))] = module
        return self

    def input_spatial_size(self, out_size: Any) -> Any:
        """The input's spatial size that gives an output of `out_size`.

        Args:
            out_size: The output's spatial size.
        """
        return parts(self)["0"].input_spatial_size(out_size)
