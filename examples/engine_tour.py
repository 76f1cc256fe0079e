"""Voxelises a cloud, builds and verifies its maps, and runs MinkUNet on it."""

import argparse
import statistics
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

import voxact
from examples.run_options import describe, device_and_dtype

LEVELS = 5
KERNELS = {
    "size 3": voxact.KernelShape(3),
    "halving": voxact.KernelShape(2, stride=2),
    "doubling": voxact.KernelShape(2, stride=2, transposed=True),
}


def load_points(path: Path, columns: int | None) -> Tensor:
    """[points, 4]: x, y, z and the next field, or zeros if there is none."""
    points = voxact.read_cloud(path, columns=columns).values[:, :4]
    finite = points[points.isfinite().all(dim=1)]
    dropped = f" ({len(points) - len(finite):,} more are not finite)" * (len(finite) < len(points))
    print(f"Cloud:  {path}, {len(finite):,} points{dropped}")
    return torch.nn.functional.pad(finite, (0, 4 - finite.shape[1]))


def build_maps(coordinates: voxact.CoordinateMap) -> list[dict[str, voxact.KernelMap]]:
    """The kernel maps from each level of the U-Net."""
    levels = []
    for level in range(LEVELS):
        absent = {"doubling"} if level == 0 else {"halving"} if level == LEVELS - 1 else set()
        maps = {
            name: voxact.kernel_map(coordinates, shape)
            for name, shape in KERNELS.items()
            if name not in absent
        }
        levels.append(maps)
        if "halving" in maps:
            coordinates = maps["halving"].output
    return levels


def show_maps(coordinates: voxact.CoordinateMap) -> None:
    with voxact.options(verification="full"):
        levels = build_maps(coordinates)
    print(
        f"\n{'level':>5} {'stride':>6} {'voxels':>10}",
        *(f"{name + ' pairs':>15}" for name in KERNELS),
    )
    total = 0
    for level, maps in enumerate(levels):
        rows = maps["size 3"].input
        pairs = {name: int((each.table() >= 0).sum()) for name, each in maps.items()}
        total += sum(pairs.values())
        cells = (f"{pairs[name]:>15,}" if name in pairs else f"{'-':>15}" for name in KERNELS)
        print(f"{level:>5} {rows.stride[0]:>6} {len(rows):>10,}", *cells)
    print(
        f"\nVerified {sum(map(len, levels))} kernel maps ({total:,} pairs) at the full level:\n"
        "  every index is in bounds and joins voxels that differ by its offset,\n"
        "  each row order is a permutation, and no pair is missing or repeated."
    )


def milliseconds(work: Callable[[], object], device: torch.device) -> float:
    """The median of several calls, each waited for."""
    times = []
    for _ in range(21 if device.type == "cuda" else 3):
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


@torch.inference_mode()
def show(cloud: Path, arguments: argparse.Namespace) -> None:
    device, dtype = device_and_dtype(arguments)
    print(voxact.build_info())
    print(f"Device: {describe(device)}; {str(dtype).removeprefix('torch.')}")
    points = load_points(cloud, arguments.columns).to(device)

    def voxelise() -> voxact.SparseTensor:
        voxels = voxact.voxelize(points[:, :3], arguments.voxel_size)
        return voxact.SparseTensor(voxels.reduce(points, "mean").to(dtype), voxels.coordinate_map)

    x = voxelise()
    print(f"Voxels: {len(x):,} at {arguments.voxel_size:g} m")
    show_maps(x.coordinate_map)

    torch.manual_seed(0)
    model = voxact.models.MinkUNet().to(device, dtype).eval()
    coordinates = x.coordinates()

    def infer() -> voxact.SparseTensor:
        with voxact.options(path=arguments.path, verification=arguments.verification):
            y: voxact.SparseTensor = model(voxact.SparseTensor(x.features, coordinates))
        return y

    with voxact.trace() as records:
        scores = infer().features
    if not scores.isfinite().all():
        raise ValueError(f"the scores overflow {dtype}; centre the cloud, or pass --dtype float32")
    print(f"\nMinkUNet (random weights) gave scores {list(scores.shape)}, by these paths:")
    for (path, reason), layers in Counter((r.path, r.reason) for r in records).items():
        print(f"  {layers} layers on {path}: {reason}")

    print(f"\nTimes (medians, {arguments.verification} verification):")
    for name, work in {
        "voxelise": voxelise,
        "build and verify the maps above": lambda: build_maps(
            voxact.insert_coordinates(coordinates).coordinate_map
        ),
        "MinkUNet, with its maps": infer,
    }.items():
        with voxact.options(verification=arguments.verification):
            print(f"  {name:<32}{milliseconds(work, device):>10.2f} ms")
