"""Runs a program with `import MinkowskiEngine` and `import sparseconvnet` resolving to Voxact.

python -m voxact.run SCRIPT [ARGUMENTS]
python -m voxact.run -m MODULE [ARGUMENTS]
"""

import runpy
import sys
from pathlib import Path

from voxact import install_aliases


def _main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        return print(__doc__, end="")
    if arguments in ([], ["-m"]):
        sys.exit(__doc__)
    if arguments[0] == "-m":
        install_aliases()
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
    install_aliases()
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")
    return None


if __name__ == "__main__":
    _main(sys.argv[1:])
