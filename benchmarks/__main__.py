"""Times layers, maps, MinkUNet and their training beside a plain PyTorch baseline and the floor."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import voxact
from benchmarks.dialect import minkowski, sparseconvnet, spconv
from benchmarks.report import print_table
from benchmarks.shapes import shapes
from benchmarks.suites import Case, layers, maps, network, runtime
from benchmarks.timing import Ceilings, wall_only
from benchmarks.training import gradients, training
from examples.run_options import FORMATS, add_run_options, columns_for, describe, device_and_dtype
from examples.street_scene import simulate

PEERS = json.loads((Path(__file__).parent / "peers.json").read_text())
SUITES = {
    suite.__name__: suite
    for suite in (
        layers,
        maps,
        network,
        runtime,
        minkowski,
        sparseconvnet,
        spconv,
        shapes,
        gradients,
        training,
    )
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        type=Path,
        help=f"integer .npy rows (batch, x, y, z), folders of them, or clouds ({FORMATS}); "
        "default: a simulated street",
    )
    parser.add_argument("--suites", nargs="+", choices=list(SUITES), default=list(SUITES))
    parser.add_argument("--channels", nargs="+", type=int, default=[32, 64, 128, 256])
    parser.add_argument(
        "--wall-only",
        action="store_true",
        help="take wall times in place of GPU times, with no profiler to slow the launches",
    )
    add_run_options(parser)
    parser.add_argument(
        "--json", type=Path, default=Path("benchmark.json"), help="default: %(default)s"
    )
    return parser.parse_args()


def load_workloads(arguments: argparse.Namespace) -> dict[str, Tensor]:
    """Distinct int32 rows (batch, x, y, z), by name."""
    if not arguments.workloads:
        street = voxact.voxelize(torch.from_numpy(simulate()[0])[:, :3], arguments.voxel_size)
        return {"street": street.coordinate_map.coordinates()}
    workloads: dict[str, Tensor] = {}
    for given in arguments.workloads:
        paths = sorted(given.glob("*.npy")) if given.is_dir() else [given]
        if not paths:
            raise ValueError(f"{given} holds no .npy file")
        for path in paths:
            workloads[str(path) if path.stem in workloads else path.stem] = voxels_in(
                path, arguments
            )
    return workloads


def voxels_in(path: Path, arguments: argparse.Namespace) -> Tensor:
    columns = columns_for(path, arguments.workloads, arguments.columns)
    cloud = voxact.read_cloud(path, columns=columns)
    if len(cloud.values) == 0:
        raise ValueError(f"{path} has no points, so there is nothing to time")
    is_array = cloud.format == "NPY" and len(cloud.fields) == 4
    if is_array and np.load(path, mmap_mode="r").dtype.kind in "iu":
        return voxact.insert_coordinates(cloud.values).coordinate_map.coordinates()
    return voxact.voxelize(cloud.values[:, :3], arguments.voxel_size).coordinate_map.coordinates()


def run(arguments: argparse.Namespace) -> None:
    device, dtype = device_and_dtype(arguments)
    workloads = load_workloads(arguments)
    wall_only.set(arguments.wall_only)
    ceilings = Ceilings.measured(device, dtype)
    card = describe(device)
    header = {
        "build": voxact.build_info(),
        "torch": torch.__version__,
        "device": card,
        "dtype": str(dtype),
        "wall_only": arguments.wall_only,
        "dense_tflops": round(ceilings.flops / 1e6, 3),
        "copy_terabytes_per_second": round(ceilings.bytes / 1e6, 3),
    }
    print(*(f"{name}: {value}" for name, value in header.items()), sep="\n")
    comparable = "H100" in card and dtype == torch.float16
    results: dict[str, Any] = {**header, "peers_method": PEERS["method"] if comparable else None}

    for suite in arguments.suites:
        torch.manual_seed(0)
        results[suite] = rows = []
        for name, coordinates in workloads.items():
            peers = PEERS["workloads"].get(name, {})
            peers = peers if comparable and peers.get("voxels") == len(coordinates) else {}
            case = Case(coordinates.to(device), dtype, ceilings, arguments.channels, peers)
            with voxact.options(path=arguments.path):
                for row in SUITES[suite](case):
                    ratio = row["best_peer_us"] and row["best_peer_us"] / row["voxact_us"]
                    rows.append(
                        {"workload": name, "voxels": len(coordinates), **row, "times_peer": ratio}
                    )
        print(f"\n{SUITES[suite].__doc__}")
        print_table(rows)
        arguments.json.write_text(json.dumps(results, indent=1) + "\n")
    print(f"\nWrote {arguments.json}")


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except (OSError, ValueError) as error:
        sys.exit(f"benchmark: {error}")
