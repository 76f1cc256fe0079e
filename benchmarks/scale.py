"""Time and memory for each voxel as a cloud grows: voxelising, a size-3 layer and its backward."""

import argparse
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

import voxact
from benchmarks.report import Row, print_table
from benchmarks.timing import measure
from examples.street_scene import simulate

CHANNELS = 32
VOXEL_SIZE = 0.05


def step(points: Tensor, batch: Tensor, features: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    voxels = voxact.voxelize(points, VOXEL_SIZE, batch=batch)
    x = voxact.SparseTensor(voxels.reduce(features).requires_grad_(), voxels.coordinate_map)
    y = voxact.functional.conv(x, weight, voxact.KernelShape(3)).features
    return y, *torch.autograd.grad(y, (x.features, weight), y.detach())


def sizes(device: torch.device, millions: list[float]) -> Iterator[Row]:
    """Batches of one street, so that each sample must give what the street gives alone."""
    street = torch.from_numpy(simulate()[0])[:, :3].to(device)
    features = torch.randn(len(street), CHANNELS, device=device).half()
    weight = (torch.randn(27, CHANNELS, CHANNELS, device=device) / 64).half().requires_grad_()
    alone = step(street, street.new_zeros(len(street), dtype=torch.int32), features, weight)
    first = None
    for wanted in millions:
        copies = max(1, round(1e6 * wanted / len(alone[0])))
        batch = torch.arange(copies, device=device).repeat_interleave(len(street))
        work = partial(step, street.repeat(copies, 1), batch, features.repeat(copies, 1), weight)
        before = torch.cuda.memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)
        found = work()
        voxels = len(found[0])
        peak = (torch.cuda.max_memory_allocated(device) - before) / voxels
        for own, right in zip(found[:2], alone, strict=False):
            if not (own.view(copies, *right.shape) == right).all():
                raise AssertionError(f"a sample of {copies} differs from the street alone")
        del found, own
        time = 1e3 * measure(work, device, 0.2, 0).wall / voxels
        first = first or (time, peak)
        yield {
            "voxels": voxels,
            "ns_per_voxel": time,
            "times_first": time / first[0],
            "bytes_per_voxel": peak,
            "times_first_bytes": peak / first[1],
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", nargs="*", type=float, default=[1, 10], help="of voxels")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    print_table(list(sizes(torch.device("cuda"), arguments.millions)))
