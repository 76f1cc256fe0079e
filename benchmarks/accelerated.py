"""Times networks as users write them, eagerly and under `voxact.accelerate`.

The cloud changes in each step. Inference runs in the dtype, and training under its autocast.

python -m benchmarks.accelerated [WORKLOAD...]
"""

import argparse
import copy
import gc
import itertools
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import voxact
import voxact.minkowski
import voxact.sparseconvnet
import voxact.spconv.pytorch
from benchmarks.__main__ import load_workloads
from benchmarks.accuracy import TOLERANCE, relative_error
from benchmarks.dialect import on_detector_grid
from benchmarks.report import Row, print_table
from benchmarks.timing import measure
from benchmarks.user_networks import Decoder, Detector, ScnUNet, minkowski_unet, spconv_unet
from examples.run_options import add_run_options, describe, device_and_dtype

NETWORKS: dict[str, Callable[[], Any]] = {
    "minkowski": lambda: minkowski_unet(voxact.minkowski),
    "spconv": lambda: spconv_unet(voxact.spconv.pytorch),
    "sparseconvnet": lambda: ScnUNet(voxact.sparseconvnet),
    "detector": lambda: Detector(voxact.spconv.pytorch),
    "decoder": lambda: Decoder(voxact.spconv.pytorch),
}
CLOUDS = 5


def changing(name: str, rows: Tensor, dtype: torch.dtype) -> list[tuple[Tensor, Tensor]]:
    """Each has other rows left out, up to 2% of them, and lies in another place if it may."""
    rows = rows if rows.min() >= 0 else rows - rows.amin(0)
    rows = on_detector_grid(rows) if name == "detector" else rows
    rows = rows[(rows < 4096 - CLOUDS).all(1)] if name == "sparseconvnet" else rows
    clouds = []
    for step in range(CLOUDS):
        kept = rows[torch.rand(len(rows), device=rows.device) >= 0.005 * step]
        kept[:, 1:] += 0 if name == "detector" else step
        clouds.append((torch.randn(len(kept), 4, device=rows.device, dtype=dtype), kept))
    return clouds


class Work:
    """A step of one network, on each of the clouds in turn."""

    def __init__(self, network: Any, clouds: list[Any], dtype: torch.dtype) -> None:
        self.network, self.device = network, clouds[0][0].device
        self._clouds, self._dtype = itertools.cycle(clouds), dtype
        self._optimizer = torch.optim.SGD(network.parameters(), 1e-4, momentum=0.9, fused=True)
        self._scaler = torch.GradScaler(self.device.type, 1024, enabled=dtype == torch.float16)

    def scores(self) -> Tensor:
        mixed = self.network.training and self._dtype.itemsize == 2
        autocast = torch.autocast(self.device.type, self._dtype if mixed else None, enabled=mixed)
        with torch.set_grad_enabled(self.network.training), autocast:
            scores: Tensor = self.network(*next(self._clouds))
        return scores

    def __call__(self) -> None:
        scores = self.scores()
        if self.network.training:
            self._optimizer.zero_grad()
            self._scaler.scale(scores.float().square().mean()).backward()  # type: ignore[no-untyped-call]
            self._scaler.step(self._optimizer)
            self._scaler.update()


def run(work: Work, profiles: bool) -> tuple[Tensor, Row]:
    """The scores of the second cloud, and the figures. The peak counts all but the weights."""
    gc.collect()
    on_gpu = work.device.type == "cuda"
    before = torch.cuda.memory_allocated() if on_gpu else 0
    work.scores()
    scores = work.scores().detach().cpu()
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    timing = measure(work, work.device, 0.4, CLOUDS if profiles else 0)
    peak = round((torch.cuda.max_memory_allocated() - before) / 2**20) if on_gpu else None
    busy = timing.busy / 1e3 if timing.kernels else None
    return scores, {"ms": timing.wall / 1e3, "mib": peak, "kernels_ms": busy}


def compare(name: str, rows: Tensor, training: bool, dtype: torch.dtype, profiles: bool) -> Row:
    torch.manual_seed(0)
    stored = torch.promote_types(dtype, torch.float32) if training else dtype
    network = NETWORKS[name]().to(rows.device, stored).train(training)
    network.samples = int(rows[:, 0].max()) + 1
    clouds = changing(name, rows, stored)
    expected, eager = run(Work(copy.deepcopy(network), clouds, dtype), False)
    found, fast = run(Work(voxact.accelerate(network), clouds, dtype), profiles)
    if not (error := relative_error(found, expected.double())) <= 2 * TOLERANCE[dtype]:
        raise AssertionError(f"the accelerated {name} network is {error:.1e} from the eager one")
    return {"error": error, "eager_ms": eager["ms"], "eager_mib": eager["mib"], **fast}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", type=Path, help="as for scripts/benchmark")
    parser.add_argument("--networks", nargs="+", choices=list(NETWORKS), default=list(NETWORKS))
    works = ["inference", "training"]
    parser.add_argument("--work", nargs="+", choices=works, default=works)
    parser.add_argument(
        "--profile",
        action="store_true",
        help="also sum the kernels' times, which slows the wall times of later rows",
    )
    add_run_options(parser)
    arguments = parser.parse_args()
    device, dtype = device_and_dtype(arguments)
    warnings.filterwarnings("error", "accelerate runs")
    print(f"{describe(device)}, {dtype}")
    table = []
    for workload, rows in load_workloads(arguments).items():
        for name, work in itertools.product(arguments.networks, arguments.work):
            figures = compare(name, rows.to(device), work == "training", dtype, arguments.profile)
            table.append({"workload": workload, "network": name, "work": work, **figures})
    print_table(table)


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"accelerated: {error}")
