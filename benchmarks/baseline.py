"""Sparse convolution in plain PyTorch: gather, matrix product, scatter.

It calls nothing in the engine, so in float64 it is also the reference that results are held to.
Coordinates are (batch, x, y, ...) in units of their own level.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

Pairs = list[tuple[Tensor, Tensor]]  # For each offset: input rows, output rows.


class _Grid:
    """Numbers the cells of a cloud's bounding box, with a margin for its neighbours."""

    def __init__(self, coordinates: Tensor, margin: int = 1) -> None:
        self.low = coordinates.amin(0) - margin
        extent = (coordinates.amax(0) - self.low + margin + 1).tolist()
        if math.prod(extent) >= 2**63:
            raise ValueError(f"the baseline's 64-bit keys cannot number a box of {extent}")
        self.steps = [math.prod(extent[axis + 1 :]) for axis in range(len(extent))]

    def keys(self, coordinates: Tensor) -> Tensor:
        return ((coordinates - self.low) * coordinates.new_tensor(self.steps)).sum(1)


def neighbour_pairs(coordinates: Tensor, size: int = 3) -> Pairs:
    """The map of a cloud onto itself for an odd size, with x varying fastest."""
    grid, reach = _Grid(coordinates, size // 2), range(-(size // 2), size // 2 + 1)
    keys = grid.keys(coordinates)
    ordered, rows = keys.sort()
    pairs = []
    for offset in itertools.product(reach, repeat=coordinates.shape[1] - 1):
        wanted = keys + sum(x * step for x, step in zip(offset, grid.steps[:0:-1], strict=True))
        places = torch.searchsorted(ordered, wanted).clamp(max=len(keys) - 1)
        outputs = torch.nonzero(ordered[places] == wanted).squeeze(1)
        pairs.append((rows[places[outputs]], outputs))
    return pairs


def halve(coordinates: Tensor) -> tuple[Tensor, Pairs]:
    """The next level's coordinates, and the size-2, stride-2 map onto them."""
    cells = torch.cat([coordinates[:, :1], coordinates[:, 1:] >> 1], dim=1)
    keys, parents = torch.unique(_Grid(cells).keys(cells), return_inverse=True)
    coarse = cells.new_empty(len(keys), cells.shape[1]).index_copy_(0, parents, cells)
    bits = [2**axis for axis in range(cells.shape[1] - 1)]
    corners = ((coordinates[:, 1:] & 1) * coordinates.new_tensor(bits)).sum(1)
    children = (torch.nonzero(corners == corner).squeeze(1) for corner in range(2 ** len(bits)))
    return coarse, [(rows, parents[rows]) for rows in children]


def convolve(features: Tensor, weight: Tensor, pairs: Pairs, rows: int) -> Tensor:
    # Under autocast, the products choose the dtype.
    out = (features[:0] @ weight[0]).new_zeros(rows, weight.shape[2])
    for matrix, (inputs, outputs) in zip(weight, pairs, strict=True):
        out.index_add_(0, outputs, features.index_select(0, inputs) @ matrix)
    return out


def convolve_depthwise(features: Tensor, weight: Tensor, pairs: Pairs) -> Tensor:
    """Onto the same rows. `weight` is [offsets, 1, channels]."""
    out = torch.zeros_like(features)
    for factors, (inputs, outputs) in zip(weight, pairs, strict=True):
        out.index_add_(0, outputs, features.index_select(0, inputs) * factors)
    return out


@dataclass
class Work:
    """What any engine must do: the useful arithmetic, and each tensor's elements moved once."""

    flops: int
    elements: int

    @classmethod
    def of_layer(cls, features: Tensor, weight: Tensor, pairs: int, rows: int) -> "Work":
        _, before, after = weight.shape
        return cls(2 * pairs * before * after, features.numel() + weight.numel() + rows * after)


@dataclass
class MinkUNet:
    """`voxact.models.MinkUNet`, from its state dict."""

    state: Mapping[str, Tensor]
    training: bool = False
    work: list[Work] = field(default_factory=list)  # Of each layer, in the last call.

    def __call__(self, x: Tensor, coordinates: Tensor) -> Tensor:
        self.work = []
        stages = sum(key.endswith(".resample.conv.weight") for key in self.state) // 2
        coordinates = coordinates.long()
        near = neighbour_pairs(coordinates)
        for layer in ("stem.0", "stem.1"):
            x = self._layer(layer, x, near, len(x)).relu()
        skips = []
        for stage in range(stages):
            coordinates, down = halve(coordinates)
            skips.append((x, near, [(outputs, inputs) for inputs, outputs in down]))
            x = self._layer(f"encoder.{stage}.resample", x, down, len(coordinates)).relu()
            near = neighbour_pairs(coordinates)
            x = self._blocks(f"encoder.{stage}", x, near)
        for stage in range(stages):
            skip, near, up = skips.pop()
            x = self._layer(f"decoder.{stage}.resample", x, up, len(skip)).relu()
            x = self._blocks(f"decoder.{stage}", torch.cat([x, skip], dim=1), near)
        return self._product(x, self.state["head.weight"], None, len(x))

    def _product(self, x: Tensor, weight: Tensor, pairs: Pairs | None, rows: int) -> Tensor:
        count = rows if pairs is None else sum(len(inputs) for inputs, _ in pairs)
        self.work.append(Work.of_layer(x, weight, count, rows))
        return x @ weight[0] if pairs is None else convolve(x, weight, pairs, rows)

    def _layer(self, name: str, x: Tensor, pairs: Pairs | None, rows: int) -> Tensor:
        terms = ("running_mean", "running_var", "weight", "bias")
        mean, variance, scale, bias = (self.state[f"{name}.norm.{term}"] for term in terms)
        x = self._product(x, self.state[f"{name}.conv.weight"], pairs, rows)
        return torch.nn.functional.batch_norm(x, mean, variance, scale, bias, self.training)

    def _blocks(self, stage: str, x: Tensor, near: Pairs) -> Tensor:
        for block in (f"{stage}.first", f"{stage}.second"):
            y = self._layer(f"{block}.first", x, near, len(x)).relu()
            y = self._layer(f"{block}.second", y, near, len(x))
            if f"{block}.shortcut.conv.weight" in self.state:
                x = self._layer(f"{block}.shortcut", x, None, len(x))
            x = (x + y).relu()
        return x


class Trainable(torch.nn.Module):
    """Runs the tensors of a `voxact.models.MinkUNet` through the plain network."""

    def __init__(self, tensors: torch.nn.Module) -> None:
        super().__init__()
        self.tensors = tensors

    def forward(self, features: Tensor, coordinates: Tensor) -> Tensor:
        return MinkUNet(self.tensors.state_dict(keep_vars=True), self.training)(
            features, coordinates
        )
