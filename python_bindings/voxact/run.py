"""Runs a program with its imports of other sparse libraries resolving to Voxact.

python -m voxact.run [--alias NAMES] SCRIPT [ARGUMENTS]
python -m voxact.run [--alias NAMES] -m MODULE [ARGUMENTS]

It replaces MinkowskiEngine and sparseconvnet, and those of spconv, cumm and flex_gemm that are not
installed. `--alias spconv,cumm` replaces the packages that it names, installed or not.
"""

import runpy
import sys
from functools import partial
from pathlib import Path

from voxact import install_aliases


def _main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__, end="")
        return
    names: list[str] = []
    while arguments[:1] == ["--alias"] and len(arguments) > 1:
        names, arguments = names + arguments[1].split(","), arguments[2:]
    if arguments in ([], ["-m"], ["--alias"]):
        sys.exit(__doc__)
    is_module = arguments[0] == "-m"
    sys.argv = arguments[1:] if is_module else arguments
    if not is_module:
        if not (script := Path(arguments[0])).exists():
            sys.exit(f"voxact.run: there is no script {script}")
        # As Python itself would: the script's folder takes the place of the working directory.
        replaced = 0 if getattr(sys.flags, "safe_path", sys.flags.isolated) else 1
        sys.path[:replaced] = [str(script.resolve().parent)]
    install_aliases(*names)
    run = partial(runpy.run_module, alter_sys=True) if is_module else runpy.run_path
    run(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    _main(sys.argv[1:])
