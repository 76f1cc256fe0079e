"""Runs GoogleTest and pytest, and adds up their reports. scripts/test and test-gpu call it."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
# What each of compute-sanitizer's tools says of the fault that is planted for it.
PLANTED = {
    "memcheck": "Invalid __global__ read",
    "racecheck": "Race reported",
    "initcheck": "Uninitialized __global__ memory read",
    "synccheck": "Barrier error detected",
}

# Between them these launch every kernel, which each run checks.
EVERY_KERNEL = [
    "Conv.MatchesTheReferenceWithEveryTile",
    "Conv.RoundsToTf32",
    "Coordinates.AreTheSameFromInt32",
    "Coordinates.LoseNoRow",
    "Depthwise.MatchesTheTableWithEveryKernel",
    "EveryCall.",
    "Fallback.FindsOne",
    "Gradients.MatchTheTableWithEverySquare",
    "GroupByKey.Keeps",
    "IndexMaps.TakeLengths",
    "KernelMaps.KnowTheirDensity",
    "Kernels.SumWeightGradientsWithEveryTile",
    "Pool.Sums",
    "Replay.IsNotNeeded",
    "Replay.Serves",
    "Scan.Gives",
    "Voxelize.Combines",
]


def sanitizer(tool: str) -> list[str]:
    return [
        "compute-sanitizer",
        f"--tool={tool}",
        "--error-exitcode=86",
        # Tests ask for missing GPUs and too much memory on purpose.
        "--report-api-errors=no",
        # Recording the host's stack at each allocation and launch is slow.
        "--show-backtrace=device",
        # Leaving cuBLAS's and cuSPARSE's kernels out saves time. racecheck cannot do so: in CUDA
        # 13.0 it then fails on a cuBLAS product that it, and memcheck, pass with no filter.
        *(["--kernel-name", "kns=voxact"] if tool == "synccheck" else []),
    ]


def environment(binaries: Path, tool: str | None) -> dict[str, str]:
    # The C++ tests find cuBLAS and cuSPARSE beside torch where the system has none.
    beside_torch = [lib for site in sys.path for lib in Path(site).glob("nvidia/*/lib")]
    folders = [str(binaries), os.environ.get("LD_LIBRARY_PATH", ""), *map(str, beside_torch)]
    variables = {**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, folders))}
    variables |= {"VOXACT_INITCHECK": "1"} if tool == "initcheck" else {}
    return variables | ({"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if tool else {})


def require_it_works(tool: str, binaries: Path, variables: dict[str, str]) -> None:
    overrun = [sys.executable, str(ROOT / "tests/cuda/planted_overrun.py")]
    planted = overrun if tool == "memcheck" else [str(binaries / "voxact_planted_faults"), tool]
    result = subprocess.run(
        [*sanitizer(tool), *planted], env=variables, capture_output=True, text=True
    )
    if result.returncode == 0 or PLANTED[tool] not in result.stdout:
        sys.exit(f"{tool} missed the planted fault:\n{result.stdout}{result.stderr}")
    print(f"{tool} caught the planted fault:", *result.stdout.splitlines()[1:4], sep="\n  ")


def run_googletest(command: list[str], variables: dict[str, str], report: Path) -> int:
    with subprocess.Popen(
        [*command, f"--gtest_output=xml:{report}"], env=variables, stdout=subprocess.PIPE, text=True
    ) as process:
        for line in process.stdout or ():
            if line.strip() not in ("", "no GPU") and not line.endswith(": Skipped\n"):
                print(line, end="", flush=True)
    return process.returncode


def count(report: Path) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    for case in ElementTree.parse(report).iter("testcase"):
        if (skip := case.find("skipped")) is not None:
            outcomes["skipped"] += 1
            outcomes["no GPU"] += "no GPU" in skip.get("message", "")
        else:
            failed = case.find("failure") is not None or case.find("error") is not None
            outcomes["failed" if failed else "passed"] += 1
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path)
    parser.add_argument("--require-gpu", action="store_true")
    parser.add_argument("--tool", choices=list(PLANTED))
    split = sys.argv.index("--")
    arguments = parser.parse_args(sys.argv[1:split])
    tool, variables = arguments.tool, environment(arguments.binaries, arguments.tool)

    gtest = [str(arguments.binaries / "voxact_tests"), f"--gtest_brief={int(not tool)}"]
    pytest = [sys.executable, "-m", "pytest", "-q"]
    variables |= {"VOXACT_EVERY_KERNEL": "1"} if arguments.require_gpu else {}
    if tool:
        require_it_works(tool, arguments.binaries, variables)
        chosen = ":".join(f"On/{x}*/cuda" for x in ([""] if tool == "memcheck" else EVERY_KERNEL))
        gtest = [*sanitizer(tool), *gtest, f"--gtest_filter={chosen}"]
        pytest = [*sanitizer(tool), *pytest, "-m", "gpu and not large"]

    with tempfile.TemporaryDirectory() as folder:
        print("\n== GoogleTest", flush=True)
        statuses = [run_googletest(gtest, variables, Path(folder, "gtest.xml"))]
        example = subprocess.run(
            arguments.binaries / "voxact_example", env=variables, stdout=subprocess.PIPE
        )
        # The other tools would report on torch's own kernels.
        if tool in (None, "memcheck"):
            print("\n== pytest", flush=True)
            options = [f"--junitxml={folder}/pytest.xml", *sys.argv[split + 1 :]]
            statuses.append(subprocess.call([*pytest, *options], env=variables, cwd=ROOT))
        total = sum(map(count, Path(folder).iterdir()), Counter[str]())
    total["passed" if example.stdout.startswith(b"11 11 100") else "failed"] += 1

    print(f"\nGPU tests skipped for want of a GPU: {total['no GPU']}")
    print(f"{total['passed']} passed, {total['failed']} failed, {total['skipped']} skipped")
    if arguments.require_gpu and total["no GPU"]:
        sys.exit("the GPU tests did not run: this build cannot see the GPU")
    return int(any(statuses) or total["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
