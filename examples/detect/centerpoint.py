"""Exports a CenterPoint-style detector, from raw points to heat maps and boxes, for detect.cpp.

python -m examples.detect.centerpoint MODEL [--weights FILE]

Without a state dict of its own the network is untrained, so its boxes mean nothing.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import voxact
import voxact.spconv.pytorch as spconv
from examples.street_scene import simulate
from voxact.spconv.pytorch.utils import PointToVoxel

REACH = 54.0  # In metres from the sensor, as in detect.cpp.
# The channels of each head. The heat maps are for cars, pedestrians and cyclists.
HEADS = {"heat": 3, "offset": 2, "height": 1, "log_size": 3, "cosine_and_sine": 2}


def normed(layer: Any) -> nn.Module:
    channels = layer.out_channels
    if isinstance(layer, spconv.SparseModule):
        return spconv.SparseSequential(layer, nn.BatchNorm1d(channels), nn.ReLU())
    return nn.Sequential(layer, nn.BatchNorm2d(channels), nn.ReLU())


def dense_layer(before: int, after: int, stride: int = 1) -> nn.Module:
    return normed(nn.Conv2d(before, after, 3, stride, 1, bias=False))


class Block(spconv.SparseModule):
    def __init__(self, width: int, key: str) -> None:
        super().__init__()
        first, second = (
            spconv.SubMConv3d(width, width, 3, bias=False, indice_key=key) for _ in range(2)
        )
        self.layers = spconv.SparseSequential(normed(first), second, nn.BatchNorm1d(width))

    def forward(self, x: Any) -> Any:
        y = self.layers(x)
        return y.replace_feature((y.features + x.features).relu())


def backbone(width: int) -> nn.Module:
    """Down to an eighth of the cells across, and two in height."""
    layers = [normed(spconv.SubMConv3d(4, width, 3, bias=False, indice_key="level0"))]
    for level, padding in enumerate([None, 1, 1, (0, 1, 1)]):
        if padding is not None:
            layers.append(normed(spconv.SparseConv3d(width, 2 * width, 3, 2, padding, bias=False)))
            width *= 2
        layers += [Block(width, f"level{level}") for _ in range(2)]
    layers.append(normed(spconv.SparseConv3d(width, width, (3, 1, 1), (2, 1, 1), bias=False)))
    return spconv.SparseSequential(*layers)


class CenterPoint(nn.Module):
    """`cells` is the number of voxels across, a multiple of 16."""

    def __init__(self, width: int = 16, cells: int = 1440, device: Any = "cpu") -> None:
        super().__init__()
        size, ends = 2 * REACH / cells, [-REACH, -REACH, -5, REACH, REACH, 3]
        self.generator = PointToVoxel([size, size, 0.2], ends, 4, 160_000, 10, torch.device(device))
        self.shape = [41, cells, cells]
        self.backbone = backbone(width)
        fine, coarse, head = 8 * width, 16 * width, 4 * width
        self.fine = nn.Sequential(
            dense_layer(coarse, fine), *(dense_layer(fine, fine) for _ in range(5))
        )
        self.coarse = nn.Sequential(
            dense_layer(fine, coarse, 2), *(dense_layer(coarse, coarse) for _ in range(5))
        )
        self.side = normed(nn.Conv2d(fine, coarse, 1, bias=False))
        self.up = normed(nn.ConvTranspose2d(coarse, coarse, 2, 2, bias=False))
        self.shared = dense_layer(2 * coarse, head)
        self.heads = nn.ModuleList(
            nn.Sequential(dense_layer(head, head), nn.Conv2d(head, channels, 3, padding=1))
            for channels in HEADS.values()
        )
        self.to(device)

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """From [points, 4] to heat maps [1, 3, y, x] and boxes' parameters [1, 8, y, x]."""
        voxels, cells, counts = self.generator(points)
        means = (voxels.sum(1) / counts[:, None]).to(next(self.parameters()).dtype)
        x = spconv.SparseConvTensor(means, nn.functional.pad(cells, (1, 0)), self.shape, 1)
        fine = self.fine(self.backbone(x).dense().flatten(1, 2))
        shared = self.shared(torch.cat([self.side(fine), self.up(self.coarse(fine))], 1))
        heat, *parameters = (head(shared) for head in self.heads)
        return heat.sigmoid().float(), torch.cat(parameters, 1).float()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the file to write")
    parser.add_argument("--weights", type=Path, help="a state dict of the network")
    parser.add_argument("--width", type=int, default=16, help="the channels of the first layer")
    parser.add_argument("--cells", type=int, default=1440, help="the voxels across the scene")
    arguments = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = CenterPoint(arguments.width, arguments.cells, device).eval()
    if arguments.weights:
        network.load_state_dict(torch.load(arguments.weights, map_location=device))
    example = torch.from_numpy(simulate(beams=16, steps=300)[0]).to(device)
    voxact.export(network, example, arguments.model)


if __name__ == "__main__":
    main()
