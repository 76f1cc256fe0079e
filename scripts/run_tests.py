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
MEMCHECK = [
    "compute-sanitizer",
    "--tool=memcheck",
    "--error-exitcode=86",
    # Tests ask for missing GPUs and too much memory on purpose.
    "--report-api-errors=no",
    # Recording the host's stack at each allocation and launch is slow.
    "--show-backtrace=device",
]


def environment(binaries: Path, memcheck: bool) -> dict[str, str]:
    # The C++ tests find cuBLAS and cuSPARSE beside torch where the system has none.
    beside_torch = [lib for site in sys.path for lib in Path(site).glob("nvidia/*/lib")]
    folders = [str(binaries), os.environ.get("LD_LIBRARY_PATH", ""), *map(str, beside_torch)]
    variables = {**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, folders))}
    return variables | ({"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if memcheck else {})


def require_memcheck_works(variables: dict[str, str]) -> None:
    planted = [*MEMCHECK, sys.executable, str(ROOT / "tests/cuda/planted_overrun.py")]
    result = subprocess.run(planted, env=variables, capture_output=True, text=True)
    if result.returncode == 0 or "Invalid __global__ read" not in result.stdout:
        sys.exit(f"memcheck missed the planted overrun:\n{result.stdout}{result.stderr}")
    print("memcheck caught the planted overrun:", *result.stdout.splitlines()[1:4], sep="\n  ")


def count(report: Path) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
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
    parser.add_argument("--memcheck", action="store_true")
    split = sys.argv.index("--")
    arguments = parser.parse_args(sys.argv[1:split])
    variables = environment(arguments.binaries, arguments.memcheck)

    gtest = [str(arguments.binaries / "voxact_tests"), "--gtest_brief=1"]
    pytest = [sys.executable, "-m", "pytest", "-q"]
    if arguments.memcheck:
        require_memcheck_works(variables)
        gtest = [*MEMCHECK, *gtest, "--gtest_filter=*/cuda"]
        pytest = [*MEMCHECK, *pytest, "-m", "gpu and not large"]

    with tempfile.TemporaryDirectory() as folder:
        cpp, python = Path(folder, "gtest.xml"), Path(folder, "pytest.xml")
        print("\n== GoogleTest", flush=True)
        with subprocess.Popen(
            [*gtest, f"--gtest_output=xml:{cpp}"], env=variables, stdout=subprocess.PIPE, text=True
        ) as process:
            for line in process.stdout or ():
                if line.strip() not in ("", "no GPU") and not line.endswith(": Skipped\n"):
                    print(line, end="", flush=True)
        example = subprocess.run(
            arguments.binaries / "voxact_example", env=variables, stdout=subprocess.PIPE
        )
        print("\n== pytest", flush=True)
        status = subprocess.call(
            [*pytest, f"--junitxml={python}", *sys.argv[split + 1 :]], env=variables, cwd=ROOT
        )
        total = count(cpp) + count(python)
    total["passed" if example.stdout.startswith(b"11 11 100") else "failed"] += 1

    print(f"\nGPU tests skipped for want of a GPU: {total['no GPU']}")
    print(f"{total['passed']} passed, {total['failed']} failed, {total['skipped']} skipped")
    if arguments.require_gpu and total["no GPU"]:
        sys.exit("the GPU tests did not run: this build cannot see the GPU")
    return int(bool(process.returncode or status or total["failed"]))


if __name__ == "__main__":
    sys.exit(main())
