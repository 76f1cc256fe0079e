"""Times single layers of every kind on a GPU, and compares two builds.

    python -m benchmarks.kernels FOLDER --save before.json       # with one build on the path
    python -m benchmarks.kernels FOLDER --against before.json    # with the other

FOLDER holds nus10, kitti, bunny, shell, kitti4 and kitti11, each as a .npy file of integer rows
(batch, x, y, z).
"""

import argparse
import json
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

import voxact
from benchmarks import baseline
from benchmarks.accuracy import relative_error
from benchmarks.timing import measure

# The dtype, and how far by relative norm a result may be from float64.
_PRECISIONS = {
    "float16": (torch.float16, 2e-3),
    "float32": (torch.float32, 3e-6),
    "tf32": (torch.float32, 1e-3),
}
_RUNS = 20


@dataclass(frozen=True)
class Layer:
    cloud: str
    channels: int
    precision: str = "float16"
    stride: int = 1  # That the cloud is coarsened by.
    size: int = 3
    depthwise: bool = False
    path: Literal["auto", "mma_sync"] = "auto"

    def __str__(self) -> str:
        cloud = self.cloud if self.stride == 1 else f"{self.cloud} / {self.stride}"
        kind = f", depthwise, size {self.size}" if self.depthwise else ""
        path = "" if self.path == "auto" else f", {self.path}"
        return f"{cloud}, {self.channels}, {self.precision}{kind}{path}"


_USUAL = list(product(("nus10", "kitti", "bunny", "kitti11"), (32, 64, 128, 256)))
LAYERS = [
    *(Layer(cloud, width) for cloud, width in _USUAL),
    *(Layer(cloud, width, path="mma_sync") for cloud, width in _USUAL),
    *(Layer(cloud, width) for cloud, width in product(("kitti", "bunny"), (96, 384))),
    *(Layer("shell", width) for width in (128, 256)),
    *(Layer(cloud, 512) for cloud in ("bunny", "kitti11", "shell")),
    Layer("shell", 512, stride=2),
    Layer("shell", 1024, stride=4),
    *(Layer("kitti4", width, kind) for kind in ("float32", "tf32") for width in (64, 128, 256)),
    *(Layer("kitti4", width) for width in (16, 36, 54, 108, 252)),
    *(Layer("kitti4", 96, size=size, depthwise=True) for size in (3, 5, 7)),
]


@cache
def _coordinates(file: Path, stride: int) -> Tensor:
    rows = torch.from_numpy(np.load(file)).cuda()
    rows[:, 1:] //= stride
    distinct: Tensor = rows if stride == 1 else torch.unique(rows, dim=0)
    return distinct


def _reference(
    layer: Layer, coordinates: Tensor, x: Tensor, weight: Tensor, upstream: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The result and both gradients, in float64."""
    x, weight, upstream = x.detach().double(), weight.detach().double(), upstream.double()
    out, of_x, of_weight = torch.zeros_like(x), torch.zeros_like(x), torch.zeros_like(weight)
    multiply = torch.mul if layer.depthwise else torch.matmul
    for k, (inputs, outputs) in enumerate(baseline.neighbour_pairs(coordinates.long(), layer.size)):
        rows, above = x[inputs], upstream[outputs]
        out.index_add_(0, outputs, multiply(rows, weight[k]))
        of_x.index_add_(0, inputs, multiply(above, weight[k] if layer.depthwise else weight[k].T))
        of_weight[k] = (rows * above).sum(0) if layer.depthwise else rows.T @ above
    return out, of_x, of_weight


def time_layer(layer: Layer, folder: Path) -> list[float]:
    """Microseconds of GPU time: forward, the weight gradient, and forward and backward."""
    dtype, tolerance = _PRECISIONS[layer.precision]
    torch.backends.cuda.matmul.allow_tf32 = layer.precision == "tf32"
    coordinates = _coordinates(folder / f"{layer.cloud}.npy", layer.stride)
    groups, shape = layer.channels if layer.depthwise else 1, voxact.KernelShape(layer.size)
    features, upstream = torch.randn(2, len(coordinates), layer.channels, device="cuda").to(dtype)
    features, upstream = features.clone().requires_grad_(), upstream.clone()
    weight = torch.randn(layer.size**3, layer.channels // groups, layer.channels, device="cuda")
    weight = (weight * weight[..., 0].numel() ** -0.5).to(dtype).requires_grad_()
    x = voxact.SparseTensor(features, coordinates)
    frozen = x.with_features(features.detach())

    def forward(rows: voxact.SparseTensor = x) -> Tensor:
        return voxact.functional.conv(rows, weight, shape, groups=groups).features

    def both() -> tuple[Tensor, ...]:
        out = forward()
        return out.detach(), *torch.autograd.grad(out, (features, weight), upstream)

    first = both()
    expected = _reference(layer, coordinates, features, weight, upstream)
    for name, found, right in zip(("result", "input", "weights"), first, expected, strict=True):
        if not (error := relative_error(found, right)) <= tolerance:
            raise AssertionError(f"{layer}: the {name} is {error:.1e} from float64")
    if not all(all(map(torch.equal, both(), first)) for _ in range(_RUNS - 1)):
        raise AssertionError(f"{layer}: the bits changed between runs")

    kept = forward(frozen)
    works = forward, lambda: torch.autograd.grad(kept, weight, upstream, retain_graph=True), both
    return [measure(work, weight.device, 0.02, 10).busy for work in works]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--save", type=Path, help="write the times to this file")
    parser.add_argument("--against", type=Path, help="show the gain over the times in this file")
    arguments = parser.parse_args()
    before = json.loads(arguments.against.read_text()) if arguments.against else {}
    times = {}
    print("| Layer | Forward, µs | Weight gradient | Forward and backward |\n|---|---|---|---|")
    for layer in LAYERS:
        with voxact.options(path=layer.path):
            own = times[str(layer)] = time_layer(layer, arguments.folder)
        cells = [f"{time:,.{int(time < 20)}f}" for time in own]
        for at, other in enumerate(before.get(str(layer), ())):
            cells[at] += f" ({other / own[at]:.2f}x)"
        print(f"| {layer} | {' | '.join(cells)} |", flush=True)
    if arguments.save:
        arguments.save.write_text(json.dumps(times))


if __name__ == "__main__":
    main()
