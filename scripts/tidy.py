"""Runs clang-tidy on the given sources, but for those that it has passed as they now are."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Version 19 matches its checks against system headers too, and takes over twice as long.
TIDY = ["clang-tidy-22", "--quiet", "-p", str(ROOT / "build/dev")]
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "voxact/tidy")


def fingerprint(entry: dict[str, str], version: bytes) -> str:
    """Of the rules for a source, its command, and every file that the compiler reads for it."""
    rules = version + subprocess.check_output([*TIDY, "--dump-config", entry["file"]])
    words = shlex.split(entry["command"])
    del words[words.index("-o") : words.index("-o") + 2]
    listing = subprocess.check_output([*words, "-M"], cwd=entry["directory"], text=True)
    digest = hashlib.sha256(rules + entry["command"].replace(str(ROOT), "").encode())
    for name in shlex.split(listing.replace("\\\n", " "))[1:]:
        digest.update(Path(entry["directory"], name).read_bytes())
    return digest.hexdigest()


def main(sources: list[str]) -> int:
    commands = json.loads((ROOT / "build/dev/compile_commands.json").read_text())
    entries = {Path(entry["file"]).resolve(): entry for entry in commands}
    version = subprocess.check_output([TIDY[0], "--version"]).splitlines()[0]
    PASSED.mkdir(parents=True, exist_ok=True)

    def passes(source: str) -> bool:
        entry = entries.get(Path(source).resolve())
        mark = PASSED / fingerprint(entry, version) if entry else None
        if mark and mark.exists():
            return True
        result = subprocess.run([*TIDY, source], capture_output=True, text=True)
        if result.returncode:
            print(result.stdout, result.stderr, flush=True)
        elif mark:
            mark.touch()
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failed = list(pool.map(passes, sources)).count(False)
    print(f"{len(sources)} sources: {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
