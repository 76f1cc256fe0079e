"""What programs ask of SparseConvNet's compiled module."""

from typing import NoReturn

from voxact._dialect import build_info


def is_cuda_build() -> bool:
    """Whether the engine was built with CUDA."""
    return "CPU-only" not in build_info()


def n_rulebook_bits() -> int:
    """The width of a row's number in a kernel map."""
    return 32


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(
        f"sparseconvnet.SCN.{name} is compiled code that voxact.sparseconvnet leaves out; see "
        "docs/sparseconvnet.md"
    )
