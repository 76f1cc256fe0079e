"""FlexGEMM's `ops` on Voxact's engine. See docs/flex_gemm.md."""

from voxact.flex_gemm import ops

__all__ = ["ops"]

_LEFT_OUT = {"kernels": "raw kernels", "utils": "autotuner", "nn": "layers of later forks"}


def __getattr__(name: str) -> object:
    if name in _LEFT_OUT:
        raise AttributeError(f"Voxact leaves out flex_gemm.{name}, FlexGEMM's {_LEFT_OUT[name]}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
