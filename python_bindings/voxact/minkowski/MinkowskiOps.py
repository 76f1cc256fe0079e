"""Linear layers, operations across tensors of one key, and conversions."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from voxact._dialect import eager, functional, occupied, require
from voxact.minkowski.MinkowskiCommon import MinkowskiModuleBase
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor
from voxact.minkowski.MinkowskiTensor import AnyTensor, Tensor
from voxact.minkowski.MinkowskiTensorField import TensorField


class MinkowskiLinear(torch.nn.Module):
    """`torch.nn.Linear`, on the features of a sparse tensor or a tensor field.

    Args:
        in_features: The input's channels.
        out_features: The output's channels.
        bias: Whether to add a learned bias.
    """

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(in_features, out_features, bias=bias)

    @eager
    def forward(self, input: AnyTensor) -> AnyTensor:
        """Applies the layer to each row.

        Args:
            input: A sparse tensor or a tensor field.
        """
        require("the input", input, Tensor)
        return input._like(self.linear(input._F))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.linear.extra_repr()})"


def _across(given: tuple[Any, ...], combined: Callable[[list[torch.Tensor]], torch.Tensor]) -> Any:
    tensors = given[0] if len(given) == 1 and isinstance(given[0], Sequence) else given
    if not tensors:
        raise ValueError("got no tensors")
    for x in tensors:
        require("each input", x, Tensor)
        tensors[0]._is_same_key(x)
    return tensors[0]._with(combined([x._F for x in tensors]))


def _total(features: list[torch.Tensor]) -> torch.Tensor:
    total: torch.Tensor = functools.reduce(operator.add, features)
    return total


def _average(features: list[torch.Tensor]) -> torch.Tensor:
    return _total(features) / len(features)


def _variance(features: list[torch.Tensor]) -> torch.Tensor:
    centre = _average(features)
    return _average([(each - centre) ** 2 for each in features])


def cat(*sparse_tensors: Any) -> Any:
    """Joins the channels of several tensors.

    Args:
        *sparse_tensors: Tensors that share a key, or one list of them.
    """
    return _across(sparse_tensors, lambda features: torch.cat(features, dim=1))


def _sum(*sparse_tensors: Any) -> Any:
    """The sum of several tensors, element by element.

    Args:
        *sparse_tensors: Tensors that share a key, or one list of them.
    """
    return _across(sparse_tensors, _total)


def mean(*sparse_tensors: Any) -> Any:
    """The mean of several tensors, element by element.

    Args:
        *sparse_tensors: Tensors that share a key, or one list of them.
    """
    return _across(sparse_tensors, _average)


def var(*sparse_tensors: Any) -> Any:
    """The biased variance of several tensors, element by element.

    Args:
        *sparse_tensors: Tensors that share a key, or one list of them.
    """
    return _across(sparse_tensors, _variance)


def dense_coordinates(shape: Sequence[int]) -> torch.Tensor:
    """The coordinates of every cell of a grid, with the last axis varying fastest.

    Args:
        shape: The grid's shape, [batch, channels, x, ...].
    """
    if len(shape) < 3:
        raise ValueError(f"a grid must be [batch, channels, x, ...], not {list(shape)}")
    axes = (torch.arange(size, dtype=torch.int32) for size in (shape[0], *shape[2:]))
    cells: torch.Tensor = torch.cartesian_prod(*axes)  # type: ignore[no-untyped-call]
    return cells


def _at(grid: torch.Tensor, coordinates: torch.Tensor) -> SparseTensor:
    empty = grid.new_empty((len(coordinates), 0))
    x = SparseTensor(empty, coordinates, device=grid.device)
    return x._like(functional.from_dense(grid, onto=x._rows()).features)


@eager
def to_sparse(
    x: torch.Tensor,
    format: str | None = None,
    coordinates: torch.Tensor | None = None,
    device: Any = None,
) -> SparseTensor:
    """A sparse tensor of the cells of a grid that are not all 0.

    Args:
        x: The grid.
        format: Names the grid's axes, as "BCXX" or "BXXC" do. By default the channels come second.
        coordinates: The cells to read, in place of those that are not 0.
        device: Where to put the result.
    """
    require("x", x, torch.Tensor)
    format = format or "BC".ljust(x.dim(), "X")
    if (
        len(format) != x.dim()
        or format[0] != "B"
        or (format.count("B"), format.count("C")) != (1, 1)
    ):
        raise ValueError(f"format {format!r} must name {x.dim()} axes, with B first and one C")
    grid = x.movedim(format.index("C"), 1).to(device)
    return _at(grid, occupied(grid) if coordinates is None else coordinates)


@eager
def to_sparse_all(
    dense_tensor: torch.Tensor, coordinates: torch.Tensor | None = None
) -> SparseTensor:
    """A sparse tensor with a row for every cell of a grid.

    Args:
        dense_tensor: [batch, channels, x, ...].
        coordinates: The coordinates to give the cells, in their order. By default they keep their
            own.
    """
    require("dense_tensor", dense_tensor, torch.Tensor)
    cells = dense_coordinates(dense_tensor.shape) if coordinates is None else coordinates
    features = dense_tensor.movedim(1, -1).flatten(0, -2)
    return SparseTensor(features, cells, device=dense_tensor.device)


class MinkowskiToSparseTensor(MinkowskiModuleBase):
    """Voxelises a tensor field, or converts a grid [batch, channels, x, ...].

    Args:
        remove_zeros: Whether to leave out the cells of a grid that are all 0.
        coordinates: The rows to make, which overrule `remove_zeros`. With a row for every cell,
            they name the cells in order. With fewer, they pick cells.
    """

    def __init__(self, remove_zeros: bool = True, coordinates: torch.Tensor | None = None) -> None:
        super().__init__()
        self.remove_zeros = remove_zeros
        self.coordinates = coordinates

    def forward(self, input: TensorField | torch.Tensor) -> SparseTensor:
        """Converts `input` to a sparse tensor.

        Args:
            input: A tensor field or a grid.
        """
        if isinstance(input, TensorField):
            return self._voxelize(input)
        require("the input", input, torch.Tensor)
        cells = self.coordinates
        if cells is None:
            return to_sparse(input) if self.remove_zeros else to_sparse_all(input)
        if len(cells) < len(input) * input.shape[2:].numel():
            return to_sparse(input, coordinates=cells)
        return to_sparse_all(input, cells)

    def _voxelize(self, field: TensorField) -> SparseTensor:
        if self.coordinates is None:
            return field.sparse()
        manager = field.coordinate_manager
        key, _ = manager.insert_and_map(manager._checked(self.coordinates, field.device))
        return field.sparse(coordinate_map_key=key)


class MinkowskiToDenseTensor(MinkowskiModuleBase):
    """Converts a sparse tensor to a grid [batch, channels, x, ...].

    Args:
        shape: The grid's shape. By default it is the least that holds every row.
    """

    def __init__(self, shape: Sequence[int] | None = None) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, input: SparseTensor) -> torch.Tensor:
        """The grid of `input`.

        Args:
            input: The input.
        """
        require("the input", input, SparseTensor)
        return input.dense(self.shape)[0]


class MinkowskiToFeature(MinkowskiModuleBase):
    """Takes the features out of a sparse tensor or a tensor field."""

    def forward(self, x: Tensor) -> torch.Tensor:
        """The features of `x`, as a torch tensor.

        Args:
            x: The input.
        """
        require("the input", x, Tensor)
        return x._F


class _Stack(torch.nn.Sequential):
    """Gives its input to each of its modules, and combines their results."""

    _combine: Callable[..., Any]

    def forward(self, x: Any) -> Any:
        """Gives `x` to each module, and combines their results.

        Args:
            x: The input.
        """
        return type(self)._combine([module(x) for module in self])


class MinkowskiStackCat(_Stack):
    """Gives its input to each of its modules, and joins the channels of their results."""

    _combine = cat


class MinkowskiStackSum(_Stack):
    """Gives its input to each of its modules, and adds their results."""

    _combine = _sum


class MinkowskiStackMean(_Stack):
    """Gives its input to each of its modules, and averages their results."""

    _combine = mean


class MinkowskiStackVar(_Stack):
    """Gives its input to each of its modules, and takes the biased variance of their results."""

    _combine = var
