"""The names that programs take from `MinkowskiEngineBackend._C`."""

from typing import Any

from voxact import minkowski

_OFFERED = (
    "BroadcastMode ConvolutionMode CoordinateMapKey CoordinateMapType GPUMemoryAllocatorType "
    "MinkowskiAlgorithm PoolingMode RegionType cuda_version cudart_version get_gpu_memory_info "
    "is_cuda_available"
)


def __getattr__(name: str) -> Any:
    if name not in _OFFERED.split():
        raise AttributeError(
            f"MinkowskiEngineBackend._C.{name} is compiled code that voxact.minkowski leaves out; "
            "see docs/minkowski.md"
        )
    return getattr(minkowski, name)
