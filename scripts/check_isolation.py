"""Checks that the engine calls no library sort or merge, and exports nothing of its dependencies.

It also checks that each C++ folder includes only those below it.

check_isolation.py FOLDER    where FOLDER holds the unstripped libraries
"""

import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENGINE = ("include", "src", "cuda", "python_bindings")
SUFFIXES = {".h", ".cpp", ".cu", ".cuh", ".py"}

# Names that sort or merge, or hide a sort: torch's unique, coalesce, median, mode and the like.
SORTS_IN_SOURCE = re.compile(
    r"(?:::|\.|<|/)\w*(?:sort|merge)\w*|\b(?:q?sort|sorted)\s*\(|cusparse\w*(?:sort|csr2csc|geam)"
    r"|\.(?:unique\w*|coalesce|topk|kthvalue|median|mode|index_put_?)\(",
    re.IGNORECASE,
)
# These are no path of the engine's. They order lists of axes, arguments or messages, or repeat a
# ranking that the user's own model makes while it is recorded.
RECORDER = {
    ROOT / "python_bindings/voxact" / name
    for name in (
        "_graph/channel_rules.py",
        "_graph/grid_resampling.py",
        "_graph/grid_rules.py",
        "_graph/inputs.py",
        "_graph/live/prelude.py",
        "_graph/refusals.py",
        "_graph/ties.py",
        "_tape/grid.py",
    )
}
SORTS_IN_SYMBOLS = re.compile(r"sort|merge", re.IGNORECASE)
FOREIGN_SYMBOLS = re.compile(r"\b(?:thrust|cub|at|c10|voxact_private)::")

# From the bottom up. A folder of src/, or cuda/, includes only itself and the layers below it.
LAYERS = ("core", "io", "maps", "ops", "steps", "cpu cuda", "runtime", "cli torch")
LAYER_OF = {folder: at for at, folders in enumerate(LAYERS) for folder in folders.split()}


def upward_includes(path: Path) -> list[str]:
    top, below, *_ = path.relative_to(ROOT).parts
    if top == "python_bindings":
        return []
    own = below if top == "src" else top
    layer = -1 if top == "include" else LAYER_OF[own]
    included = re.findall(r'^#include "(\w+)/(\S+)"', path.read_text(), re.MULTILINE)
    return [
        f"includes {folder}/{name}, which is not below it"
        for folder, name in included
        if folder != own and folder in LAYER_OF and LAYER_OF[folder] >= layer
    ]


def sorts_in(lines: Iterable[str]) -> list[str]:
    code = (re.split(r"//|# ", line)[0] for line in lines)
    return [line.strip() for line in code if SORTS_IN_SOURCE.search(line)]


def symbols(library: Path, *options: str) -> list[str]:
    listing = subprocess.check_output(
        ["nm", "--demangle", "--just-symbols", *options, library], text=True
    )
    return listing.splitlines()


def faults_in(library: Path) -> list[str]:
    everything = symbols(library)
    if not everything:
        return ["it is stripped, so it cannot be checked"]
    exported = symbols(library, "--dynamic", "--defined-only")
    return [
        *(f"holds {name}" for name in everything if SORTS_IN_SYMBOLS.search(name)),
        *(
            f"exports {name}"
            for name in exported
            if FOREIGN_SYMBOLS.search(name) or "voxact::" not in name
        ),
        *(
            f"imports {name}"
            for name in symbols(library, "--dynamic", "--undefined-only")
            if FOREIGN_SYMBOLS.search(name)
        ),
    ]


def main(folder: Path) -> int:
    sources = [p for name in ENGINE for p in (ROOT / name).rglob("*") if p.suffix in SUFFIXES]
    libraries = [folder / "libvoxact.so", folder / "libvoxact_torch.so"]
    faults = [
        f"{path}: {line}"
        for path in sources
        if path not in RECORDER
        for line in sorts_in(path.read_text().splitlines())
    ]
    faults += [f"{path} {fault}" for path in sources for fault in upward_includes(path)]
    faults += [f"{library.name} {fault}" for library in libraries for fault in faults_in(library)]
    print(
        *faults,
        f"{len(sources)} sources and {len(libraries)} libraries: {len(faults)} faults",
        sep="\n",
    )
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
