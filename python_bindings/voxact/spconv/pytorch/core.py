"""The sparse tensor."""

import copy
import math
from collections.abc import Iterable
from numbers import Number
from typing import Any

import torch
from torch import Tensor

from voxact._dialect import (
    batch_size_of,
    check_fit,
    copy_features,
    eager,
    holds_features,
    occupied,
    read_sizes,
    require,
)
from voxact.spconv._errors import UsageError, refuse_int8, refuse_timing
from voxact.spconv.core import ConvAlgo
from voxact.spconv.pytorch._dense import at_cells, to_dense
from voxact.spconv.pytorch._geometry import per_axis
from voxact.spconv.pytorch._indices import Indices, Level, check_indices
from voxact.spconv.pytorch._keys import IndiceData as IndiceData
from voxact.spconv.tools import CUDAKernelTimer

ImplicitGemmIndiceData = IndiceData


@holds_features("_features")
class SparseConvTensor:
    """A row of `features` for each row of `indices`.

    Rows may come in any order, repeat a site, or lie outside `spatial_shape` and `batch_size`.

    Args:
        features: [rows, channels].
        indices: Integers [rows, 1 + axes], with the sample first.
        spatial_shape: The number of cells on each axis.
        batch_size: The number of samples.
        grid: Has no effect.
        voxel_num: Has no effect.
        indice_dict: The maps that earlier layers stored under their `indice_key`.
        benchmark: Must be False. Use `torch.profiler` to time kernels.
        permanent_thrust_allocator: Has no effect.
        enable_timer: Must be False. Use `torch.profiler` to time kernels.
        force_algo: Has no effect.
    """

    # An instance holds one of these only once it is set, which keeps copies cheap.
    grid: Any = torch.empty(0, device="cpu")
    voxel_num: Any = None
    force_algo: ConvAlgo | None = None
    int8_scale: Any = None
    thrust_allocator: Any = None
    _timer = CUDAKernelTimer(False)
    __array_ufunc__ = None  # NumPy's numbers then leave the arithmetic to this class.

    @eager
    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Iterable[Any],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[Any, IndiceData] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        require("features", features, Tensor)
        if features.dim() != 2:
            raise UsageError(f"features must be [rows, channels], not {list(features.shape)}")
        check_indices(indices)
        read_sizes(spatial_shape, batch_size)
        self._features, self.indices, self.spatial_shape = features, indices, spatial_shape
        require_axes(indices.shape[1] - 1, self._shape)
        self.batch_size = batch_size if isinstance(batch_size, int) else int(batch_size)
        if self.batch_size < 1:
            raise UsageError(f"batch_size must be 1 or more, not {batch_size}")
        self.indice_dict = indice_dict
        self.benchmark, self.benchmark_record = benchmark, dict[str, Any]()
        if enable_timer:
            refuse_timing("enable_timer")
        for name, hint in (("grid", grid), ("voxel_num", voxel_num), ("force_algo", force_algo)):
            if hint is not None:
                setattr(self, name, hint)

    @property
    def features(self) -> Tensor:
        return self._features

    @features.setter
    def features(self, features: Tensor) -> None:
        self._features = features

    @property
    def indices(self) -> Tensor:
        """[rows, 1 + axes]. It may be assigned, or edited in place."""
        indices: Tensor = self._indices.tensor()
        return indices

    @indices.setter
    def indices(self, indices: Tensor) -> None:
        # `x.indices += 1` and `y.indices = x.indices` assign the tensor that is there.
        if "_indices" not in vars(self) or self._indices.given is not indices or indices is None:
            self._indices: Indices = Indices(indices)

    @property
    def spatial_shape(self) -> list[int]:
        return self._shape

    @spatial_shape.setter
    def spatial_shape(self, shape: Iterable[Any] | None) -> None:
        self._shape = [] if shape is None else [int(size) for size in shape]

    @property
    def indice_dict(self) -> dict[Any, IndiceData]:
        """What the layers on the way here stored under their `indice_key`."""
        return self._keys

    @indice_dict.setter
    def indice_dict(self, keys: dict[Any, IndiceData] | None) -> None:
        self._keys = {} if keys is None else keys

    @property
    def benchmark(self) -> bool:
        return False

    @benchmark.setter
    def benchmark(self, wanted: bool) -> None:
        if wanted:
            refuse_timing("benchmark")

    @property
    def spatial_size(self) -> int:
        return math.prod(self._shape)

    @property
    def is_quantized(self) -> bool:
        return self._features.is_quantized

    def q_scale(self) -> float:
        """Raises an error, since int8 is left out."""
        refuse_int8()

    def dequantize(self) -> "SparseConvTensor":
        """A tensor with these features dequantised."""
        return self.replace_feature(self._features.dequantize())

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        """A new tensor that shares `indices` and `indice_dict` with this one.

        Args:
            feature: The new features, [rows, channels].
        """
        twin = object.__new__(type(self))
        members = twin.__dict__ = self.__dict__.copy()
        members["_features"], members["_shape"] = feature, self._shape[:]
        return twin

    def shadow_copy(self) -> "SparseConvTensor":
        """A new tensor that shares this one's features, `indices` and `indice_dict`."""
        return self.replace_feature(self._features)

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        """A tensor of some of the rows, with no stored keys.

        Args:
            valid_indices: The rows' numbers, or a mask.
        """
        chosen = self.replace_feature(self._features[valid_indices])
        chosen.indices, chosen.indice_dict = self.indices[valid_indices], {}
        return chosen

    def find_indice_pair(self, key: Any) -> IndiceData | None:
        """What a layer stored under a key, or None.

        Args:
            key: The layer's `indice_key`.
        """
        return None if key is None else self.indice_dict.get(key)

    @classmethod
    @eager
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """A sparse tensor of the cells that have a channel other than 0.

        Args:
            x: [batch, *shape, channels].
        """
        require("x", x, Tensor)
        if x.dim() < 3:
            raise UsageError(f"from_dense takes [batch, *shape, channels], not {list(x.shape)}")
        cells = occupied(x.movedim(-1, 1))
        return cls(at_cells(x, cells), cells.int().contiguous(), x.shape[1:-1], batch_size_of(x))

    @eager
    def dense(self, channels_first: bool = True) -> Tensor:
        """A contiguous grid, with zeros where there is no row.

        Args:
            channels_first: Whether it is [batch, channels, *shape], or has the channels last.
        """
        read_sizes(self.batch_size)
        samples = self.batch_size if isinstance(self.batch_size, int) else int(self.batch_size)
        level, size = level_of(self).on(self._features.device), (samples, *self._shape)
        return to_dense(self._features, level, size, channels_first)

    def minus(self) -> "SparseConvTensor":
        """A tensor with these features negated."""
        return self.replace_feature(-self._features)

    def __add__(self, other: Any) -> "SparseConvTensor":
        """By position."""
        if isinstance(other, SparseConvTensor):
            other = other._features
        elif not isinstance(other, Tensor | Number):
            return NotImplemented
        return self.replace_feature(self._features + other)

    __radd__ = __add__

    def __iadd__(self, other: Any) -> "SparseConvTensor":
        """Gives this tensor new features, since autograd or another tensor may hold the old."""
        self._features = (self + other)._features
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Through the properties, whose names are those in spconv's own pickles."""
        for name, value in state.items():
            setattr(self, name, value)

    def __copy__(self) -> "SparseConvTensor":
        return self.shadow_copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> "SparseConvTensor":
        twin = memo[id(self)] = self.replace_feature(copy_features(self._features, memo))
        rest = {name: x for name, x in vars(self).items() if name != "_features"}
        vars(twin).update(copy.deepcopy(rest, memo))
        return twin

    @eager
    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self._features.shape}]"


# Pickled tensors name these classes, so they keep their names and places.
torch.serialization.add_safe_globals(
    [SparseConvTensor, IndiceData, Indices, Level, ConvAlgo, CUDAKernelTimer]
)


def require_axes(axes: int, shape: list[int]) -> None:
    """Raises an error unless a spatial shape has a size for each axis.

    Args:
        axes: The indices' number of spatial axes.
        shape: The spatial shape.
    """
    if axes != len(shape):
        raise UsageError(f"the indices have {axes} spatial axes, but spatial_shape is {shape}")


def _adopt_known_rows(x: SparseConvTensor, record: IndiceData | None) -> None:
    """A tensor that was built from another's members finds the engine's rows through its keys."""
    own = x._indices
    for stored in x.indice_dict.values():
        sides = (stored._indices, stored._out_indices) if isinstance(stored, IndiceData) else ()
        for indices in sides:
            if indices.given is own.given and own.given is not None and indices.known is not None:
                x._indices = indices
                return
    if record is not None:
        own.known, own.version = record._out_level, None


def level_of(x: SparseConvTensor, record: IndiceData | None = None) -> Level:
    """The engine's rows for a tensor's indices as they are now.

    Args:
        x: The input.
        record: The stored key that a layer is about to use.
    """
    features = x._features
    if x._indices.known is None:
        _adopt_known_rows(x, record)
    level = x._indices.current(record is not None) or x._indices.insert(features.device)
    rows, shape = level.rows, features.shape
    if len(shape) != 2 or shape[0] != len(rows) or len(x._shape) != len(rows.stride):
        require_axes(rows.dimension, x._shape)
        check_fit(features, len(rows), features.device)
    return level


def expand_nd(ndim: int, val: Any) -> list[int]:
    """A list with a size for each axis.

    Args:
        ndim: The number of spatial axes.
        val: One size, or one for each axis.
    """
    return per_axis("the size", ndim, val)
