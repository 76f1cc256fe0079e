"""Checks and times Voxact and whichever other engines are installed, in one run."""

import argparse
import importlib.util
import json
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import voxact
from benchmarks.__main__ import load_workloads
from benchmarks.report import Row, cell, print_table
from benchmarks.side_by_side import suites
from benchmarks.side_by_side.engine import Engine
from benchmarks.side_by_side.spconv_engine import Spconv
from benchmarks.side_by_side.spconv_network import STRIDE
from benchmarks.side_by_side.spconv_triton_engine import SpconvTriton
from benchmarks.side_by_side.table import tables
from benchmarks.side_by_side.voxact_engine import CompiledVoxact, Voxact
from examples.run_options import add_run_options, describe, device_and_dtype

OURS: dict[str, type[Engine]] = {"voxact": Voxact, "voxact_compiled": CompiledVoxact}
PEERS: dict[str, type[Engine]] = {"spconv": Spconv, "spconv_triton": SpconvTriton}
ENGINES = OURS | PEERS
BY_CHANNELS = ("layers", "gradients")
SUITES = (*BY_CHANNELS, "maps", "network", "training")


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.side_by_side", description=__doc__)
    parser.add_argument("workloads", nargs="*", type=Path, help="as for scripts/benchmark")
    parser.add_argument("--engines", nargs="+", choices=list(ENGINES), default=list(ENGINES))
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--channels", nargs="+", type=int, default=[32, 64, 128, 256])
    parser.add_argument(
        "--full-tuning",
        action="store_true",
        help="let spconv_triton compile and time all its candidates, over a thousand kernels",
    )
    add_run_options(parser)
    parser.add_argument("--json", type=Path, help="rewritten after each measurement")
    return parser.parse_args(words)


def failure(error: Exception) -> Row:
    traceback.print_exception(error, limit=-3)
    return {"failure": f"{type(error).__name__}: {error}"}


def load_engines(arguments: argparse.Namespace) -> tuple[dict[str, Engine], dict[str, Row]]:
    """Those that load, and a description of each that was asked for."""
    engines: dict[str, Engine] = {}
    descriptions: dict[str, Row] = {}
    for name in arguments.engines:
        kind = ENGINES[name]
        if importlib.util.find_spec(kind.package) is None:
            descriptions[name] = {"failure": "not installed"}
            continue
        try:
            engine = kind()
            if not arguments.full_tuning:
                engine.shorten_tuning()
        except Exception as error:
            descriptions[name] = failure(error)
            continue
        engines[name] = engine
        version = getattr(importlib.import_module(kind.package), "__version__", None)
        descriptions[name] = {"version": version, "slack": kind.slack, "note": engine.note}
    return engines, descriptions


def non_negative(coordinates: Tensor) -> Tensor:
    """spconv takes no others. A move by whole strides changes no level's voxels."""
    return coordinates - coordinates.amin(0).clamp(max=0) // STRIDE * STRIDE


def attempts(prepare: Callable[[], suites.Trial], engines: Mapping[str, Engine]) -> Iterator[Row]:
    torch.manual_seed(0)
    trial = cache(prepare)
    for name, engine in engines.items():
        start = time.perf_counter()
        try:
            engine.forget_tuning()
            outcome = trial()(engine)
        except Exception as error:
            outcome = failure(error)
        yield {"engine": name, **outcome, "seconds_spent": time.perf_counter() - start}


def measure_suite(
    suite: str,
    problems: Mapping[str, suites.Problem],
    widths: list[int],
    engines: Mapping[str, Engine],
) -> Iterator[Row]:
    for name, problem in problems.items():
        where = {"workload": name, "voxels": len(problem.coordinates)}
        prepare = partial(getattr(suites, suite), problem)
        for channels in widths if suite in BY_CHANNELS else [None]:
            for row in attempts(partial(prepare, channels) if channels else prepare, engines):
                yield {**where, "channels": channels, **row}


def run(arguments: argparse.Namespace) -> None:
    device, dtype = device_and_dtype(arguments)
    problems = {
        name: suites.Problem(non_negative(coordinates).to(device), dtype)
        for name, coordinates in load_workloads(arguments).items()
    }
    engines, descriptions = load_engines(arguments)
    header = {
        "build": voxact.build_info(),
        "torch": torch.__version__,
        "device": describe(device),
        "dtype": str(dtype),
    }
    for name, value in (header | descriptions).items():
        print(f"{name}: {value}")
    results: dict[str, Any] = {**header, "engines": descriptions}

    for suite in arguments.suites:
        entrants = {name: e for name, e in engines.items() if e.only_suite in (None, suite)}
        results[suite] = cells = []
        print(f"\n{getattr(suites, suite).__doc__}")
        for row in measure_suite(suite, problems, arguments.channels, entrants):
            cells.append(row)
            if arguments.json:
                arguments.json.write_text(json.dumps(results, indent=1) + "\n")
            if "failure" in row:
                print(*(cell(row[key]) for key in ("workload", "channels", "engine", "failure")))
        peers = [name for name in entrants if name in PEERS]
        for rows in tables(cells, [name for name in entrants if name in OURS], peers):
            print_table(rows)
        sys.stdout.flush()


def main(words: list[str]) -> None:
    arguments = parse_arguments(words)
    try:
        with voxact.options(path=arguments.path):
            run(arguments)
    except (OSError, ValueError) as error:
        sys.exit(f"side_by_side: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])
