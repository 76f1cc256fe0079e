"""Convolutions. `weight` is [offsets, groups, nIn / groups, nOut / groups]."""

import math
from typing import Any

import torch
from torch import Tensor

from voxact._dialect import (
    KernelMap,
    KernelShape,
    Upgrading,
    convolve,
    count_pairs,
    dense_weight,
    eager,
    find_map,
    parameter,
    require_within_limit,
)
from voxact.sparseconvnet import _landings
from voxact.sparseconvnet._counters import count
from voxact.sparseconvnet._sizes import (
    Size,
    as_size,
    as_tensor,
    centred,
    grown,
    positive_sizes,
    require_dimension,
    shrunk,
    simplex,
)
from voxact.sparseconvnet._tensor import SameSize, SparseConvNetTensor, features_of, level_of, like


def _convolve(map: KernelMap, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    volume, groups, before, after = weight.shape
    if groups > 1:
        weight = weight.transpose(1, 2).reshape(volume, before, groups * after)
    # Asked first, the count arrives in the wait that the convolution needs anyway.
    pairs = count_pairs(map)
    result = convolve(map, features, weight, bias, groups)
    count(pairs * groups * before * after, result)
    return result


def _stay(
    layer: Any, x: SparseConvNetTensor, shape: KernelShape, *tensors: Any
) -> SparseConvNetTensor:
    """Onto the input's own sites. `tensors` are the weight and the bias."""
    features = features_of(x, layer.nIn)
    size, level = level_of(x, features)
    require_dimension(layer.dimension, size)
    map = find_map(level.rows(features.device), shape, None)
    return like(x, _convolve(map, features, *tensors))


def _parameters_of(layer: torch.nn.Module) -> tuple[Tensor, Tensor | None]:
    return dense_weight(parameter(layer, "weight")), parameter(layer, "bias")


def _normal(deviation: float, *shape: int) -> torch.nn.Parameter:
    return torch.nn.Parameter(torch.empty(shape, dtype=torch.float32).normal_(0, deviation))


class _Weights(SameSize, Upgrading):
    """Has no `bias` attribute unless it has a bias. Weights start at a variance of `gain` / fan."""

    def __init__(
        self, dimension: int, nIn: int, nOut: int, volume: int, bias: bool, groups: int, gain: int
    ) -> None:
        super().__init__()
        if min(nIn, nOut, groups) < 1 or nIn % groups or nOut % groups:
            raise ValueError(f"{groups} groups do not divide {nIn} and {nOut} planes")
        require_within_limit(volume, "offsets")
        self.dimension, self.groups, self.nIn, self.nOut = dimension, groups, nIn, nOut
        self.filter_volume = volume
        deviation = (gain / nIn / volume) ** 0.5
        self.weight = _normal(deviation, volume, groups, nIn // groups, nOut // groups)
        if bias:
            self.bias = torch.nn.Parameter(torch.zeros(nOut, dtype=torch.float32))

    def _run(self, x: SparseConvNetTensor, landing: _landings.Landing) -> SparseConvNetTensor:
        features, map = features_of(x, self.nIn), find_map(*landing[:3])
        return landing.arrive(_convolve(map, features, *_parameters_of(self)))

    def _upgrade(self, state_dict: Any, prefix: str) -> None:
        # Before it had groups, SparseConvNet saved [offsets, nIn, nOut], and before that
        # [offsets * nIn, nOut].
        saved, volume = state_dict.get(prefix + "weight"), self.filter_volume
        early = (volume, self.nIn, self.nOut), (volume * self.nIn, self.nOut)
        if isinstance(saved, Tensor) and saved.shape in early and self.groups == 1:
            state_dict[prefix + "weight"] = saved.reshape(volume, 1, self.nIn, self.nOut)


class PermutohedralSubmanifoldConvolution(_Weights):
    """A convolution over a site and its nearest neighbours on the permutohedral lattice.

    `permutohedral_basis` takes points to that lattice.

    Args:
        dimension: The number of spatial axes.
        nIn: The input's planes.
        nOut: The output's planes.
        bias: Whether to add a learned bias.
        groups: The number of runs of input planes that each feed their own run of output planes.
    """

    def __init__(self, dimension: int, nIn: int, nOut: int, bias: bool, groups: int = 1) -> None:
        super().__init__(dimension, nIn, nOut, len(simplex(dimension).offsets), bias, groups, 2)

    @eager
    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """Convolves `input`.

        Args:
            input: The input.
        """
        return _stay(self, input, simplex(self.dimension), *_parameters_of(self))


def permutohedral_basis(dimension: int) -> tuple[Tensor, Tensor]:
    """Unit rows at 60 degrees to each other; and the inverse, which takes points to the lattice.

    Args:
        dimension: The number of spatial axes.
    """
    basis: Tensor = torch.linalg.cholesky((torch.eye(dimension) + 1) / 2)
    return basis, basis.inverse()


class _Filter(_Weights):
    def __init__(
        self, dimension: int, nIn: int, nOut: int, filter_size: Any, bias: bool, groups: int = 1
    ) -> None:
        size = positive_sizes("filter_size", dimension, filter_size)
        super().__init__(dimension, nIn, nOut, math.prod(as_size(size)), bias, groups, 2 * groups)
        self.filter_size = size

    def extra_repr(self) -> str:
        return f"{self.nIn}->{self.nOut}, size {list(as_size(self.filter_size))}"


class SubmanifoldConvolution(_Filter):
    """A convolution that keeps its input's sites.

    out[p] is the sum over offsets o of in[p + o - floor(size / 2)] weight[o].

    Args:
        dimension: The number of spatial axes.
        nIn: The input's planes.
        nOut: The output's planes.
        filter_size: One size, or one for each axis.
        bias: Whether to add a learned bias.
        groups: The number of runs of input planes that each feed their own run of output planes.
    """

    @eager
    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """Convolves `input`.

        Args:
            input: The input.
        """
        return _stay(self, input, centred(as_size(self.filter_size)), *_parameters_of(self))


class ValidConvolution(SubmanifoldConvolution):
    """The older name of `SubmanifoldConvolution`.

    Args:
        dimension: The number of spatial axes.
        nIn: The input's planes.
        nOut: The output's planes.
        filter_size: One size, or one for each axis.
        bias: Whether to add a learned bias.
        groups: The number of runs of input planes that each feed their own run of output planes.
    """


class _Strided(_Filter):
    def __init__(
        self,
        dimension: int,
        nIn: int,
        nOut: int,
        filter_size: Any,
        filter_stride: Any,
        bias: bool,
        groups: int = 1,
    ) -> None:
        super().__init__(dimension, nIn, nOut, filter_size, bias, groups)
        self.filter_stride = positive_sizes("filter_stride", dimension, filter_stride)

    def _window(self) -> tuple[Size, Size]:
        return as_size(self.filter_size), as_size(self.filter_stride)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, stride {list(as_size(self.filter_stride))}"


class Convolution(_Strided):
    """A strided convolution with no padding, which writes every site that an input reaches.

    out[q] is the sum over offsets o of in[q * stride + o] weight[o].

    Args:
        dimension: The number of spatial axes.
        nIn: The input's planes.
        nOut: The output's planes.
        filter_size: One size, or one for each axis.
        filter_stride: One stride, or one for each axis.
        bias: Whether to add a learned bias.
        groups: The number of runs of input planes that each feed their own run of output planes.
    """

    @eager
    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """Convolves `input`.

        Args:
            input: The input.
        """
        return self._run(input, _landings.down(input, *self._window()))

    def input_spatial_size(self, out_size: Any) -> Tensor:
        """The input's spatial size that gives an output of `out_size`.

        Args:
            out_size: The output's spatial size.
        """
        return as_tensor(grown(as_size(out_size), *self._window()))


class _Transposed(_Strided):
    """out[q * stride + o] += in[q] weight[o]."""

    @eager
    def deconvolutionForward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """Convolves onto the sites that `input` already had at the larger size.

        Args:
            input: The input.
        """
        return self._run(input, _landings.back_up(input, *self._window()))

    @eager
    def fullForward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """Convolves onto every site that `input` reaches.

        Args:
            input: The input.
        """
        return self._run(input, _landings.spread(input, *self._window()))

    def input_spatial_size(self, out_size: Any) -> Tensor:
        """The input's spatial size that gives an output of `out_size`.

        Args:
            out_size: The output's spatial size.
        """
        return as_tensor(shrunk(as_size(out_size), *self._window()))


class Deconvolution(_Transposed):
    """A transposed convolution, back to the sites that its input had at the larger size.

    Args:
        dimension: The number of spatial axes.
        nIn: The input's planes.
        nOut: The output's planes.
        filter_size: One size, or one for each axis.
        filter_stride: One stride, or one for each axis.
        bias: Whether to add a learned bias.
        groups: The number of runs of input planes that each feed their own run of output planes.
    """

    forward = _Transposed.deconvolutionForward


class FullConvolution(_Transposed):
    """A transposed convolution that makes every site that an input reaches active.

    Args:
        dimension: The number of spatial axes.
        nIn: The input's planes.
        nOut: The output's planes.
        filter_size: One size, or one for each axis.
        filter_stride: One stride, or one for each axis.
        bias: Whether to add a learned bias.
        groups: The number of runs of input planes that each feed their own run of output planes.
    """

    forward = _Transposed.fullForward


TransposeConvolution = FullConvolution


class NetworkInNetwork(SameSize):
    """A linear layer at each site. `weight` is [nIn, nOut].

    Args:
        nIn: The input's planes.
        nOut: The output's planes.
        bias: Whether to add a learned bias.
    """

    def __init__(self, nIn: int, nOut: int, bias: bool) -> None:
        super().__init__()
        self.nIn, self.nOut = nIn, nOut
        self.weight = _normal((2.0 / nIn) ** 0.5, nIn, nOut)
        if bias:
            self.bias = torch.nn.Parameter(torch.zeros(nOut, dtype=torch.float32))

    @eager
    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """Applies the layer to each site.

        Args:
            input: The input.
        """
        features, (weight, bias) = features_of(input, self.nIn), _parameters_of(self)
        result = torch.nn.functional.linear(features, weight.t(), bias)
        count(features.shape[0] * self.nIn * self.nOut, result)
        return like(input, result)

    def extra_repr(self) -> str:
        return f"{self.nIn}->{self.nOut}"


class ShapeContext(SameSize):
    """Joins the planes of each site's neighbours.

    Args:
        dimension: The number of spatial axes.
        nIn: The input's planes.
        filter_size: One size, or one for each axis.
    """

    weight: Tensor

    def __init__(self, dimension: int, nIn: int, filter_size: Any = 3) -> None:
        super().__init__()
        self.filter_size = positive_sizes("filter_size", dimension, filter_size)
        self.filter_volume = math.prod(as_size(self.filter_size))
        self.dimension, self.nIn, self.nOut = dimension, nIn, nIn * self.filter_volume
        self.register_buffer("weight", torch.eye(self.nOut).view(-1, nIn, self.nOut))

    @eager
    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """Gives each site the planes of all its neighbours, with zeros for absent ones.

        Args:
            input: The input.
        """
        shape = centred(as_size(self.filter_size))
        return _stay(self, input, shape, self.weight[:, None], None)
