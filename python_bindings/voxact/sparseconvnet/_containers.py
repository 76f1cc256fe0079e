"""Sequences and tables of layers."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from voxact._dialect import eager, parts
from voxact.sparseconvnet._sizes import as_size
from voxact.sparseconvnet._tensor import SameSize, SparseConvNetTensor, features_of, level_of, like

AnyContainer = TypeVar("AnyContainer", bound="_Container")


class _Container(torch.nn.Sequential):
    def add(self: AnyContainer, module: torch.nn.Module) -> AnyContainer:
        """Appends a child, named by its index, and returns the container.

        Args:
            module: The child.
        """
        parts(self)[str(len(self))] = module  # `add_module` would refuse a plain function.
        return self


class Sequential(_Container):
    """Runs its layers in turn."""

    def input_spatial_size(self, out_size: Any) -> Any:
        """The input's spatial size that gives an output of `out_size`.

        Args:
            out_size: The output's spatial size.
        """
        layer: Any
        for layer in reversed(self):
            out_size = layer.input_spatial_size(out_size)
        return out_size

    def __add__(self, x: Any) -> "Sequential":
        return Sequential(*self, *x)

    def reweight(self, input: Any) -> Any:
        """Sets each weight and bias so that its layer's planes have mean 0 and deviation 1.

        Args:
            input: A batch to measure the layers on.
        """
        return self._standardise(input, True)

    def rebias(self, input: Any) -> Any:
        """Sets each bias so that its layer's planes have mean 0.

        Args:
            input: A batch to measure the layers on.
        """
        return self._standardise(input, False)

    @torch.no_grad()
    def _standardise(self, x: Any, scales: bool) -> Any:
        layer: Any
        for layer in self:
            if isinstance(layer, Sequential):
                x = layer._standardise(x, scales)
                continue
            if hasattr(x, "features") and hasattr(layer, "bias"):
                raw = layer(x).features - layer.bias
                if scales and hasattr(layer, "weight"):
                    deviation = raw.std(0)
                    groups = getattr(layer, "groups", 1)
                    layer.weight /= deviation.view(groups, 1, -1) if groups > 1 else deviation
                    raw = raw / deviation
                layer.bias.copy_(-raw.mean(0))
            x = layer(x)
        return x


class CheckpointedSequential(Sequential):
    """Keeps only its input, and runs again in the backward pass."""

    def forward(self, x: Any) -> Any:
        """Runs the layers, and keeps only `x` for the backward pass.

        Args:
            x: The input.
        """
        return checkpoint(super().forward, x, use_reentrant=False)


class ConcatTable(_Container):
    """Gives its input to each child, and returns the list of their results."""

    def forward(self, input: Any) -> list[Any]:
        """The list of each child's result for `input`.

        Args:
            input: The input.
        """
        return [module(input) for module in self]

    def input_spatial_size(self, out_size: Any) -> Any:
        """The input's spatial size that gives an output of `out_size`.

        Args:
            out_size: The output's spatial size.
        """
        first: Any = self[0]
        return first.input_spatial_size(out_size)


@eager
def _aligned(tensors: Sequence[SparseConvNetTensor]) -> list[Tensor]:
    """Their features, whose rows must be the same sites in the same order."""
    if not tensors:
        raise ValueError("got no tensors to combine")
    first, features = tensors[0], list(map(features_of, tensors))
    for x, own in zip(tensors[1:], features[1:], strict=True):
        shared = x.metadata is first.metadata and own.shape[0] == features[0].shape[0]
        if shared and x.spatial_size is first.spatial_size:
            continue
        sizes = as_size(first.spatial_size), as_size(x.spatial_size)
        if sizes[0] != sizes[1] or not (shared or _same_sites(first, x)):
            raise ValueError(
                f"cannot combine {first} and {x}, whose rows are not the same sites in the same "
                "order"
            )
    return features


def _same_sites(first: SparseConvNetTensor, second: SparseConvNetTensor) -> bool:
    own, other = level_of(first)[1], level_of(second)[1]
    return own is other or torch.equal(own.sites().cpu(), other.sites().cpu())


def concatenate_feature_planes(input: Sequence[SparseConvNetTensor]) -> SparseConvNetTensor:
    """A tensor with the planes of all the inputs, in their order.

    Args:
        input: Tensors whose rows are the same sites in the same order.
    """
    features = torch.cat(_aligned(input), dim=1)
    return like(input[0], features)


def add_feature_planes(input: Sequence[SparseConvNetTensor]) -> SparseConvNetTensor:
    """The sum of the inputs.

    Args:
        input: Tensors whose rows are the same sites in the same order.
    """
    features = functools.reduce(operator.add, _aligned(input))
    return like(input[0], features)


class JoinTable(torch.nn.Sequential, SameSize):
    """Joins the planes of a list of tensors."""

    def forward(self, input: Sequence[SparseConvNetTensor]) -> SparseConvNetTensor:
        """A tensor with the planes of all the inputs, in their order.

        Args:
            input: Tensors whose rows are the same sites in the same order.
        """
        return concatenate_feature_planes(input)


class AddTable(torch.nn.Sequential, SameSize):
    """Adds a list of tensors."""

    def forward(self, input: Sequence[SparseConvNetTensor]) -> SparseConvNetTensor:
        """The sum of the inputs.

        Args:
            input: Tensors whose rows are the same sites in the same order.
        """
        return add_feature_planes(input)
