"""Times whole networks under `voxact.compile`, after a check against eager code in float64.

The networks that users write take the workloads, with another cloud in each call. The example's
CenterPoint takes the points of a simulated street.

python -m benchmarks.compiled [WORKLOAD...]
"""

import argparse
import itertools
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import voxact
from benchmarks.__main__ import load_workloads
from benchmarks.accelerated import NETWORKS, changing
from benchmarks.accuracy import TOLERANCE, relative_error
from benchmarks.report import Row, print_table
from benchmarks.timing import measure
from examples.detect.centerpoint import CenterPoint
from examples.run_options import add_run_options, describe, device_and_dtype
from examples.street_scene import simulate

NAMES = ["minkowski", "detector", "centerpoint"]


def _flat(result: Tensor | tuple[Tensor, ...]) -> Tensor:
    return torch.cat([x.flatten() for x in (result if isinstance(result, tuple) else [result])])


def _calibrate(network: Any, call: tuple[Tensor, ...]) -> None:
    """An untrained sparse layer shrinks its input, so deep ones would vanish from the result unless
    the norms made up for it."""
    norms = [x for x in network.modules() if isinstance(x, nn.BatchNorm1d | nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1
    network.train()(*call)
    for norm in norms:
        # The mean square in place of the variance, as subtracting means amplifies rounding.
        mean, variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
        variance += mean.square()
        mean.zero_()


@torch.no_grad()
def timed(network: Any, calls: list[tuple[Tensor, ...]], dtype: torch.dtype) -> Row:
    _calibrate(network.to(dtype), calls[0])
    compiled = voxact.compile(network.eval(), calls[0])
    turns = itertools.cycle(calls)
    timing = measure(lambda: compiled(*next(turns)), calls[0][0].device, 0.5, 0)
    # Points keep their dtype, since it decides their voxels.
    first, *others = calls[-1]
    expected = network.double()(first.double() if others else first, *others)
    error = relative_error(_flat(compiled(*calls[-1])), _flat(expected).double())
    if not error <= TOLERANCE[dtype]:
        raise AssertionError(f"the compiled network is {error:.1e} from the float64 reference")
    return {"rows": len(calls[0][0]), "error": error, "ms": timing.wall / 1e3}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", type=Path, help="as for scripts/benchmark")
    parser.add_argument("--networks", nargs="+", choices=NAMES, default=NAMES)
    add_run_options(parser)
    arguments = parser.parse_args()
    device, dtype = device_and_dtype(arguments)
    print(f"{describe(device)}, {dtype}")
    torch.manual_seed(0)
    table: list[Row] = []
    for workload, rows in load_workloads(arguments).items():
        for name in (name for name in arguments.networks if name in NETWORKS):
            network = NETWORKS[name]().to(device)
            network.samples = int(rows[:, 0].max()) + 1
            figures = timed(network, [*changing(name, rows.to(device), dtype)], dtype)
            table.append({"workload": workload, "network": name, **figures})
    if "centerpoint" in arguments.networks:
        points = torch.from_numpy(simulate()[0]).to(device)
        figures = timed(CenterPoint(device=device), [(points,)], dtype)
        table.append({"workload": "street", "network": "centerpoint", **figures})
    print_table(table)


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"compiled: {error}")
