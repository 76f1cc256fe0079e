import platform
import re

import torch

from voxact._dialect import build_info


def cuda_version() -> int:
    """The CUDA version that the engine was built with, as 1000 * major + 10 * minor; or -1."""
    found = re.search(r"CUDA (\d+)\.(\d+)", build_info())
    return 1000 * int(found[1]) + 10 * int(found[2]) if found else -1


cudart_version = cuda_version


def is_cuda_available() -> bool:
    """Whether the engine was built with CUDA."""
    return cuda_version() > 0


def get_gpu_memory_info() -> tuple[int, int]:
    """The free and the total bytes of the current GPU; zeros if there is none."""
    return torch.cuda.mem_get_info() if torch.cuda.is_available() else (0, 0)


def print_diagnostics() -> None:
    """Prints the versions of Voxact, Python and torch, and the names of the GPUs."""
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    print(f"{build_info()}, standing in for MinkowskiEngine")
    print(f"Python {platform.python_version()} on {platform.platform()}")
    print(f"torch {torch.__version__}; GPUs: {', '.join(gpus) or 'none'}")
