"""Starts the `voxact` program in the wheel. It is outside the package, which would load torch."""

import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

# From CUDA 13 on, NVIDIA's wheels share one folder. Before that, each library has its own.
_CUDA_FOLDERS = ("cu[0-9]*/lib", "cublas/lib", "cusparse/lib", "nvjitlink/lib")


def _cuda_library_folders() -> list[str]:
    """Where pip has put cuBLAS and cuSPARSE for torch, which the system's loader does not know."""
    nvidia = find_spec("nvidia")
    roots = (nvidia.submodule_search_locations or []) if nvidia else []
    return [
        str(path) for root in roots for folder in _CUDA_FOLDERS for path in Path(root).glob(folder)
    ]


def main() -> None:
    if sys.argv[1:2] == ["survey"]:
        # Its tasks go to a Python executor.
        os.execv(sys.executable, [sys.executable, "-m", "voxact.survey", *sys.argv[2:]])
    program = Path(__file__).parents[1] / "voxact" / "lib" / "voxact"
    # An empty entry would stand for the working directory.
    folders = filter(None, [os.environ.get("LD_LIBRARY_PATH"), *_cuda_library_folders()])
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(folders)
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, ["voxact", *sys.argv[1:]])
