"""Time, peak memory and the halo's share as `voxact run` labels ever larger scenes."""

import argparse
import itertools
import math
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import voxact
from benchmarks.accuracy import lively
from benchmarks.report import Row, print_table
from examples.street_scene import simulate

COMMAND = Path(voxact.__file__).parent / "lib" / "voxact"
VOXEL_SIZE = 0.05
CLASSES = 20

# A child's peak starts at that of its parent, so a small process stands between.
_MEASURE = """import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(status != 0)"""


def run_measured(words: list[str], **options: Any) -> tuple[str, float, int]:
    """Runs the command. Returns what it printed, its CPU seconds and its peak resident bytes."""
    line = [sys.executable, "-S", "-c", _MEASURE, str(COMMAND), *words]
    *said, usage = subprocess.check_output(line, text=True, **options).splitlines()
    return "\n".join(said), float(usage.split()[0]), 1024 * int(usage.split()[1])


def streets(scene: NDArray[np.float32]) -> None:
    """A town, scanned from a car every 40 m along streets that lie 100 m apart."""
    scans = [simulate(seed)[0] for seed in range(2)]
    along = math.ceil(math.sqrt(len(scene) / len(scans[0]) * 100 / 40))
    first = 0
    for number, scan in enumerate(itertools.cycle(scans)):
        if not len(rows := scene[first : first + len(scan)]):
            return
        place = np.array([40 * (number % along), 100 * (number // along), 0, 0], np.float32)
        rows[:], first = scan[: len(rows)] + place, first + len(rows)


def woods(scene: NDArray[np.float32]) -> None:
    """Rolling ground and trees, flown in strips, with 400 points on each square metre."""
    side, strips = math.sqrt(len(scene) / 400), math.ceil(len(scene) / 500_000)
    for strip, rows in enumerate(np.array_split(scene, strips)):
        along, across, noise, intensity = torch.rand(4, len(rows))
        x, y = side * along, side * (strip + across) / strips
        in_a_crown = ((x / 3).sin() * (y / 4).sin() > 0.3) & (intensity < 0.7)
        z = 3 * (x / 40).sin() * (y / 55).cos() + torch.where(in_a_crown, 8 + noise, noise / 40)
        rows[:] = torch.stack([x, y, z, intensity], 1).numpy()


SCENES = {"streets": streets, "woods": woods}


def export(path: Path, narrow: bool) -> None:
    widths: dict[str, Any] = {"stem": 8, "encoder": [8] * 4, "decoder": [8] * 4} if narrow else {}
    model = lively(voxact.models.MinkUNet(2, CLASSES, **widths)).eval()
    example = voxact.SparseTensor(torch.rand(99, 2), torch.randint(8, (99, 4)), reduction="mean")
    settings: dict[str, Any] = {
        "fields": ["1", "intensity"],
        "classes": [*map(str, range(CLASSES))],
    }
    voxact.export(model, example, path, voxel_size=VOXEL_SIZE, **settings)


def check(model: Path, device: str, dtype: str) -> None:
    streets(scene := np.empty((200_000 if device == "cpu" else 2_000_000, 4), np.float32))
    scores = partial(voxact.load(model, dtype=getattr(torch, dtype)).scores, scene, device=device)
    if not torch.equal(scores(tile_points=len(scene) // 2), scores()):
        raise AssertionError("the scores of tiles differ from those of the whole scene")


def sizes(kind: str, model: Path, options: argparse.Namespace) -> Iterator[Row]:
    line = f"--fields x,y,z,intensity --device {options.device} --dtype {options.dtype}"
    line += f" --memory {options.memory}" * bool(options.memory)
    scene, first = model.with_name("scene.npy"), None
    for millions in options.millions:
        points = round(1e6 * millions)
        SCENES[kind](np.lib.format.open_memmap(scene, "w+", np.float32, (points, 4)))
        start = time.perf_counter()
        said, work, peak = run_measured(
            ["run", str(model), str(scene), "-o", f"{scene}.npy", *line.split()]
        )
        seconds = time.perf_counter() - start
        first = first or (seconds / points, work / points)
        tiled = re.search(r"([\d,]+) tiles whose halos add ([\d,]+)%", said)
        added = int(tiled[2].replace(",", "")) if tiled else 0
        yield {
            "scene": kind,
            "points": points,
            "seconds": seconds,
            "points_per_second": round(points / seconds),
            "times_first": seconds / points / first[0],
            "cpu_us_per_point": 1e6 * work / points,
            "times_first_cpu": work / points / first[1],
            "peak_mib": peak >> 20,
            "tiles": tiled[1] if tiled else 1,
            "halo_percent_of_all": round(100 * added / (100 + added)),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", nargs="*", type=float, default=[2, 20], help="of points")
    parser.add_argument("--memory", help="as for voxact run, such as 2G")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--narrow", action="store_true", help="MinkUNet with 8 channels a layer")
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=list(SCENES))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        export(file := Path(folder, "model.safetensors"), given.narrow)
        check(file, given.device, given.dtype)
        torch.cuda.empty_cache()
        for name in given.scenes:
            print_table(list(sizes(name, file, given)))
