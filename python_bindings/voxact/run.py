"""Runs a program with its imports of other sparse libraries resolving to Voxact.

python -m voxact.run [--alias NAMES] SCRIPT [ARGUMENTS]
python -m voxact.run [--alias NAMES] -m MODULE [ARGUMENTS]

It replaces MinkowskiEngine and sparseconvnet, and those of spconv, cumm and flex_gemm that are not
installed. `--alias spconv,cumm` replaces the packages that it names, installed or not.
"""

import runpy
import sys
from pathlib import Path

from voxact import install_aliases


def _main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        return print(__doc__, end="")
    names: list[str] = []
    while arguments[:1] == ["--alias"] and len(arguments) > 1:
        names, arguments = names + arguments[1].split(","), arguments[2:]
    if arguments in ([], ["-m"], ["--alias"]):
        sys.exit(__doc__)
    if arguments[0] == "-m":
        install_aliases(*names)
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        return None
    script = Path(arguments[0])
    if not script.exists():
        sys.exit(f"voxact.run: there is no script {script}")
    # As Python itself would: the script's folder takes the place of the working directory.
    sys.path[: 0 if getattr(sys.flags, "safe_path", sys.flags.isolated) else 1] = [
        str(script.resolve().parent)
    ]
    install_aliases(*names)
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")
    return None


if __name__ == "__main__":
    _main(sys.argv[1:])
