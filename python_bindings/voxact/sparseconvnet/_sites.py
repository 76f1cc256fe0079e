"""Layers and functions that drop or join sites."""

from collections.abc import Sequence

import torch
from torch import Tensor

from voxact._dialect import NativeTensor, eager, functional
from voxact.sparseconvnet._containers import Sequential
from voxact.sparseconvnet._convolutions import NetworkInNetwork
from voxact.sparseconvnet._level import Level
from voxact.sparseconvnet._metadata import Metadata
from voxact.sparseconvnet._per_site import Sigmoid
from voxact.sparseconvnet._sizes import Size
from voxact.sparseconvnet._tensor import SameSize, SparseConvNetTensor, features_of, level_of, like


@eager
def _keep(x: SparseConvNetTensor, active: Tensor) -> SparseConvNetTensor:
    (size, level), features = level_of(x), features_of(x)
    kept = functional.prune(NativeTensor(features, level.rows(features.device)), active)
    metadata = Metadata._of(size, Level(kept.coordinate_map), x.batch_size())
    return SparseConvNetTensor(kept.features, metadata, x.spatial_size)


class SparsifyFCS(SameSize):
    """Keeps the sites whose first plane is positive.

    Args:
        dimension: Not used, since the input has its own.
    """

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.dimension = dimension

    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """A tensor of the sites that are kept.

        Args:
            input: The input.
        """
        return _keep(input, (features_of(input)[:, :1] > 0).any(1))


class _Step(SameSize):
    """1 where its input is positive and else 0. The gradient passes through unchanged."""

    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        scores = features_of(input)
        return like(input, (scores > 0).to(scores.dtype) + (scores - scores.detach()))


_GATES = {"sigmoid": Sigmoid, "fakeGradHardSigmoid": _Step}


class Sparsify(SameSize):
    """Keeps the sites that a linear layer scores above a threshold. The result has `mask`.

    Args:
        dimension: Not used, since the input has its own.
        nIn: The input's planes.
        activation: None, "sigmoid" or "fakeGradHardSigmoid", which is applied to the scores.
    """

    def __init__(self, dimension: int, nIn: int, activation: str | None = None) -> None:
        super().__init__()
        if activation is not None and activation not in _GATES:
            raise ValueError(f"Sparsify has no activation {activation!r}, only {list(_GATES)}")
        self.dimension, self.activation = dimension, activation
        score = NetworkInNetwork(nIn, 1, True)
        self.net = Sequential(score, _GATES[activation]()) if activation else score
        self.threshold = 0.5 if activation else 0

    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """A tensor of the sites that are kept.

        Args:
            input: The input.
        """
        mask = self.net(input).features[:, 0]
        output = _keep(input, mask > self.threshold)
        output.mask = mask
        return output


def _of_one_size(tensors: Sequence[SparseConvNetTensor]) -> tuple[Size, list[Level]]:
    sizes, levels = zip(*map(level_of, tensors), strict=True)
    if len(set(sizes)) > 1:
        raise ValueError(f"the tensors have different spatial sizes: {list(map(list, sizes))}")
    return sizes[0], list(levels)


@eager
def append_tensors(tensors: Sequence[SparseConvNetTensor]) -> SparseConvNetTensor:
    """One batch with the samples of several.

    Args:
        tensors: Tensors of one spatial size.
    """
    size, levels = _of_one_size(tensors)
    features, sites, samples = torch.cat([features_of(x) for x in tensors]), [], 0
    for x, level in zip(tensors, levels, strict=True):
        sites.append(level.sites().to(features.device))
        sites[-1][:, 0] += samples
        samples += x.batch_size()
    metadata = Metadata._of(size, Level.at(torch.cat(sites)), samples)
    return SparseConvNetTensor(features, metadata, tensors[0].spatial_size)


@eager
def compare_sparse(x: SparseConvNetTensor, y: SparseConvNetTensor) -> Tensor:
    """The squared distance between their rows, averaged over the sites that either has.

    Args:
        x: A tensor.
        y: Another, of the same spatial size.
    """
    size, levels = _of_one_size([x, y])
    rows = (level.rows(x.features.device, (1,) * len(size)) for level in levels)
    sides = zip((features_of(x), -features_of(y)), rows, strict=True)
    difference = functional.union([NativeTensor(*side) for side in sides]).features
    return difference.square().sum() / max(1, len(difference))
