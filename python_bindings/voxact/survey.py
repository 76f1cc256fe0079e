"""Labels many files as one scene, so a point near a file's edge sees the next file's points.

If it is interrupted, the same command resumes it.
"""

import argparse
import contextlib
import importlib
import sys
from concurrent.futures import Executor
from typing import Any

import torch

from voxact._graph.labelling import bytes_in
from voxact._survey.label import FORMATS, TILE_POINTS, label_survey

_STAGES = {
    "scan": "Scanning files",
    "deal": "Cutting files into tiles",
    "tile": "Labelling tiles",
    "write": "Writing files",
}


def _scale(word: str) -> dict[str, float]:
    names, _, factor = word.rpartition("=")
    with contextlib.suppress(ValueError, ZeroDivisionError, OverflowError):
        above, _, below = factor.partition("/")
        if names:
            return dict.fromkeys(names.split(","), float(above) / float(below or 1))
    raise argparse.ArgumentTypeError(f"{word} is not like intensity=1/255")


def _codes(word: str) -> dict[str, int] | list[int]:
    pairs = [item.rpartition("=") for item in word.split(",")]
    with contextlib.suppress(ValueError):
        if not any(sign for _, sign, _ in pairs):
            return [int(code) for _, _, code in pairs]
        return {name: int(code) for name, _, code in pairs}
    raise argparse.ArgumentTypeError(f"{word} is not like ground=2,roof=6 or 2,6")


def _size(word: str) -> int:
    with contextlib.suppress(ValueError):
        return bytes_in(word)
    raise argparse.ArgumentTypeError(f"{word} is not a size like 2G")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("voxact survey", description=__doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a file from voxact.export")
    add("clouds", metavar="CLOUD", nargs="+", help="files that share a coordinate system")
    add("-o", "--out", required=True, help="the folder of the results")
    add("--format", choices=FORMATS, help="default: LAS and LAZ keep theirs, and others are PLY")
    add("--codes", type=_codes, help="write these for the classes, as in ground=2,roof=6")
    add("--scores", action="store_true", help="also write each cloud's NAME.scores.npy")
    add("--workers", type=int, help="tasks at once on a machine; default: one for each GPU")
    add("--scheduler", metavar="ADDRESS", help="run the tasks on this Dask cluster")
    add("--device", metavar="cpu|cuda[:N]", help="default: each worker's GPU, if it has one")
    add("--memory", metavar="SIZE", type=_size, help="for each task; default: a share of the free")
    add("--tile-points", metavar="N", type=int, default=TILE_POINTS, help="for each task")
    add("--dtype", choices=["float16", "bfloat16", "float32", "float64"], help="default: its own")
    add("--scale", metavar="FIELD=FACTOR", type=_scale, action="append", help="multiply a field")
    add("--fields", type=lambda word: word.split(","), help="rename the clouds' fields")
    add("--columns", metavar="N", type=int, help="the float32 values per point in a .bin")
    add("--force", action="store_true", help="replace files that no survey wrote")
    return parser


def _show(stage: str, done: int, total: int) -> None:
    if sys.stderr.isatty() or done == total:
        start, end = "\r" * sys.stderr.isatty(), "\n" * (done == total)
        print(f"{start}{_STAGES[stage]}: {done:,} of {total:,}", end=end, file=sys.stderr)


def _cluster(address: str, stack: contextlib.ExitStack) -> Executor:
    try:
        distributed = importlib.import_module("distributed")
    except ModuleNotFoundError:
        raise ValueError("--scheduler needs Dask: pip install 'voxact[dask]'") from None
    executor: Executor = stack.enter_context(distributed.Client(address)).get_executor()
    return executor


def _main() -> None:
    parser = _parser()
    options: dict[str, Any] = vars(parser.parse_args())
    scales = [pair for given in options.pop("scale") or () for pair in given.items()]
    if len(dict(scales)) < len(scales):
        parser.error("argument --scale: a field is given twice")
    options |= {
        "scales": dict(scales),
        "dtype": options["dtype"] and getattr(torch, options["dtype"]),
    }
    address = options.pop("scheduler")
    try:
        with contextlib.ExitStack() as stack:
            executor = address and _cluster(address, stack)
            written = label_survey(**options, executor=executor, progress=_show)
    except KeyboardInterrupt:
        print("\nvoxact: interrupted; the same command resumes the survey", file=sys.stderr)
        sys.exit(130)
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"voxact: {error}")
    print(f"{options['out']} has the labels of {len(written):,} file{'s' * (len(written) > 1)}")


if __name__ == "__main__":
    _main()
