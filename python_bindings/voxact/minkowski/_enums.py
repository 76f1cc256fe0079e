from enum import Enum, EnumMeta, IntEnum
from typing import Any

from voxact.minkowski._old_names import MEMBERS, advice


class _Members(EnumMeta):
    def __getattr__(cls, name: str) -> Any:
        # Some versions of Python find the members here.
        if name in (members := cls.__dict__.get("_member_map_", {})):
            return members[name]
        path = f"{cls.__name__}.{name}"
        raise AttributeError(advice(path, MEMBERS[path]) if path in MEMBERS else f"no {path}")


class _Compiled(IntEnum, metaclass=_Members):
    """As MinkowskiEngine's compiled enumerations print."""

    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


class RegionType(_Compiled):
    """The shape of a kernel: a cube, a cross, or custom offsets."""

    HYPER_CUBE = 0
    HYPER_CROSS = 1
    CUSTOM = 2


class MinkowskiAlgorithm(_Compiled):
    """One of MinkowskiEngine's choices of implementation. It has no effect here."""

    DEFAULT = 0
    MEMORY_EFFICIENT = 1
    SPEED_OPTIMIZED = 2


class ConvolutionMode(_Compiled):
    """One of MinkowskiEngine's choices of implementation. It has no effect here."""

    DEFAULT = 0
    DIRECT_GEMM = 1
    COPY_GEMM = 2


class GPUMemoryAllocatorType(_Compiled):
    """One of MinkowskiEngine's choices of implementation. It has no effect here."""

    PYTORCH = 0
    CUDA = 1


class CoordinateMapType(_Compiled):
    """One of MinkowskiEngine's choices of implementation. It has no effect here."""

    CPU = 0
    CUDA = 1


class BroadcastMode(_Compiled):
    """Whether a broadcast adds or multiplies."""

    ELEMENTWISE_ADDITON = 0
    ELEMENTWISE_MULTIPLICATION = 1


class PoolingMode(_Compiled):
    """Whether a pool sums, averages or takes the maximum. Variants change nothing."""

    LOCAL_SUM_POOLING = 0
    LOCAL_AVG_POOLING = 1
    LOCAL_MAX_POOLING = 2
    GLOBAL_SUM_POOLING_DEFAULT = 3
    GLOBAL_AVG_POOLING_DEFAULT = 4
    GLOBAL_MAX_POOLING_DEFAULT = 5
    GLOBAL_SUM_POOLING_KERNEL = 6
    GLOBAL_AVG_POOLING_KERNEL = 7
    GLOBAL_MAX_POOLING_KERNEL = 8
    GLOBAL_SUM_POOLING_PYTORCH_INDEX = 9
    GLOBAL_AVG_POOLING_PYTORCH_INDEX = 10
    GLOBAL_MAX_POOLING_PYTORCH_INDEX = 11


class SparseTensorOperationMode(Enum, metaclass=_Members):
    """Whether new tensors each get their own coordinate manager, or share a global one."""

    SEPARATE_COORDINATE_MANAGER = 0
    SHARE_COORDINATE_MANAGER = 1


class SparseTensorQuantizationMode(Enum):
    """How the features of points in one cell are combined. `RANDOM_SUBSAMPLE` keeps the first."""

    RANDOM_SUBSAMPLE = 0
    UNWEIGHTED_AVERAGE = 1
    UNWEIGHTED_SUM = 2
    NO_QUANTIZATION = 3
    MAX_POOL = 4
    SPLAT_LINEAR_INTERPOLATION = 5


# Programs list the members through pybind11's table of (member, documentation).
for _kind in _Compiled.__subclasses__():
    setattr(_kind, "__entries", {member.name: (member, None) for member in _kind})
