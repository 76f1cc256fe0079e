"""What sparse tensors and tensor fields share, and the global coordinate manager."""

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import torch

from voxact._dialect import Points, check_fit, copy_features, eager, require
from voxact.minkowski._enums import SparseTensorOperationMode, SparseTensorQuantizationMode
from voxact.minkowski._key import CoordinateMapKey
from voxact.minkowski.MinkowskiCommon import StrideType, convert_to_int_list
from voxact.minkowski.MinkowskiCoordinateManager import CoordinateManager, _rows_by_sample

AnyTensor = TypeVar("AnyTensor", bound="Tensor")
Kept = TypeVar("Kept")
_Binary = Callable[[Any, Any], Any]

_operation_mode = SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER
_global_manager: CoordinateManager | None = None


def set_sparse_tensor_operation_mode(operation_mode: SparseTensorOperationMode) -> None:
    """Chooses whether new tensors each get their own manager, or share the global one.

    Args:
        operation_mode: The mode to use from now on.
    """
    global _operation_mode
    require("operation_mode", operation_mode, SparseTensorOperationMode)
    _operation_mode = operation_mode


def sparse_tensor_operation_mode() -> SparseTensorOperationMode:
    """Whether new tensors each get their own manager, or share the global one."""
    return _operation_mode


def global_coordinate_manager() -> CoordinateManager | None:
    """The manager that tensors share under `SHARE_COORDINATE_MANAGER`, if there is one yet."""
    return _global_manager


def set_global_coordinate_manager(coordinate_manager: CoordinateManager | None) -> None:
    """Sets the manager that tensors share under `SHARE_COORDINATE_MANAGER`.

    Args:
        coordinate_manager: The manager, or None to have the next tensor make one.
    """
    global _global_manager
    _global_manager = coordinate_manager


def clear_global_coordinate_manager() -> None:
    """Drops the shared manager, so that the next tensor makes a new one."""
    set_global_coordinate_manager(None)


def _manager_for(
    coordinates: torch.Tensor | None,
    key: CoordinateMapKey | None,
    manager: CoordinateManager | None,
    algorithm: Any,
) -> CoordinateManager:
    if (coordinates is None) == (key is None) or (key is not None and manager is None):
        raise ValueError("give either coordinates, or both a key and its coordinate_manager")
    if manager is not None:
        require("coordinate_manager", manager, CoordinateManager)
        return manager
    if coordinates is None or coordinates.dim() != 2 or coordinates.shape[1] < 2:
        shape = None if coordinates is None else list(coordinates.shape)
        raise ValueError(f"the coordinates must be [rows, 1 + D], batch index first, not {shape}")
    shared = _operation_mode == SparseTensorOperationMode.SHARE_COORDINATE_MANAGER
    if shared and _global_manager is not None:
        return _global_manager
    manager = CoordinateManager(coordinates.shape[1] - 1, minkowski_algorithm=algorithm)
    if shared:
        set_global_coordinate_manager(manager)
    return manager


def _require_stride_of(key: CoordinateMapKey, tensor_stride: StrideType) -> None:
    """A key has its own tensor stride, so one beside it must be the same or the default."""
    if isinstance(tensor_stride, int) and tensor_stride == 1:
        return
    own = key.get_tensor_stride()
    if convert_to_int_list(tensor_stride, len(own)) not in (own, [1] * len(own)):
        raise ValueError(f"got tensor_stride={tensor_stride} beside a key whose stride is {own}")


class MismatchError(ValueError, AssertionError):
    """Tensors do not belong together. MinkowskiEngine raises an AssertionError for it."""


def _lasting(method: Callable[[Any], Kept]) -> cached_property[Kept]:
    """Cached, and of use to autograd even if it is first read in inference mode."""
    return cached_property(eager(torch.inference_mode(False)(method)))


class Tensor:
    """Features, and a key to their coordinates in a manager."""

    _F: torch.Tensor
    _manager: CoordinateManager
    quantization_mode: SparseTensorQuantizationMode
    _C: torch.Tensor | None = None

    @property
    def coordinate_key(self) -> CoordinateMapKey:
        raise NotImplementedError

    def _with(self: AnyTensor, features: torch.Tensor) -> AnyTensor:
        """`_like`, for features that are known to fit."""
        raise NotImplementedError

    @eager
    def _like(self: AnyTensor, features: torch.Tensor) -> AnyTensor:
        """Other features on the same coordinates."""
        check_fit(features, self._F.shape[0], self._F.device)
        return self._with(features)

    def _points(self) -> Points:
        raise NotImplementedError

    def _get_coordinates(self) -> torch.Tensor:
        raise NotImplementedError

    def _on_other_rows(self: AnyTensor, other: AnyTensor, function: _Binary) -> AnyTensor:
        raise NotImplementedError

    @property
    def coordinate_manager(self) -> CoordinateManager:
        return self._manager

    @property
    def tensor_stride(self) -> list[int]:
        return self.coordinate_key.get_tensor_stride()

    @property
    def coordinates(self) -> torch.Tensor:
        if self._C is None:
            with torch.inference_mode(False):
                self._C = self._get_coordinates()
        return self._C

    @property
    def features(self) -> torch.Tensor:
        return self._F

    @property
    def dimension(self) -> int:
        return self._manager.D

    C, F, D, _D = coordinates, features, dimension, dimension

    @_lasting
    def _batchwise_row_indices(self) -> list[torch.Tensor]:
        return _rows_by_sample(self._points())[1]

    @property
    def decomposition_permutations(self) -> list[torch.Tensor]:
        """The rows of each batch index, in rising order."""
        return self._batchwise_row_indices

    _sorted_batchwise_row_indices = decomposition_permutations

    @property
    def decomposed_coordinates(self) -> list[torch.Tensor]:
        return [self.coordinates[rows, 1:] for rows in self._batchwise_row_indices]

    @property
    def decomposed_features(self) -> list[torch.Tensor]:
        return [self._F.index_select(0, rows) for rows in self._batchwise_row_indices]

    @property
    def decomposed_coordinates_and_features(self) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        return self.decomposed_coordinates, self.decomposed_features

    def coordinates_at(self, batch_index: int) -> torch.Tensor:
        """The coordinates of one sample's rows, without the batch index.

        Args:
            batch_index: The sample.
        """
        return self.coordinates[self._rows_at(batch_index), 1:]

    def features_at(self, batch_index: int) -> torch.Tensor:
        """The features of one sample's rows.

        Args:
            batch_index: The sample.
        """
        return self._F.index_select(0, self._rows_at(batch_index))

    def coordinates_and_features_at(self, batch_index: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Both `coordinates_at` and `features_at`.

        Args:
            batch_index: The sample.
        """
        return self.coordinates_at(batch_index), self.features_at(batch_index)

    def _rows_at(self, batch_index: int) -> torch.Tensor:
        lists = self._batchwise_row_indices
        if batch_index < len(lists):
            return lists[batch_index]
        return torch.empty(0, dtype=torch.int64, device=self.device)

    @property
    def requires_grad(self) -> bool:
        return self._F.requires_grad

    def requires_grad_(self: AnyTensor, requires_grad: bool = True) -> AnyTensor:
        """Sets `requires_grad` on the features, and returns this tensor.

        Args:
            requires_grad: Whether the features need a gradient.
        """
        self._F.requires_grad_(requires_grad)
        return self

    def float(self: AnyTensor) -> AnyTensor:
        """Changes this tensor, as do `double` and `detach`."""
        self._F = self._F.float()
        return self

    def double(self: AnyTensor) -> AnyTensor:
        """Converts the features to float64, and returns this same tensor."""
        self._F = self._F.double()
        return self

    def detach(self: AnyTensor) -> AnyTensor:
        """Detaches the features from autograd, and returns this same tensor."""
        self._F = self._F.detach()
        return self

    def __len__(self) -> int:
        return len(self._F)

    def size(self) -> torch.Size:
        """The shape of the features."""
        return self._F.shape

    shape = property(size)

    @property
    def device(self) -> torch.device:
        return self._F.device

    @property
    def dtype(self) -> torch.dtype:
        return self._F.dtype

    def get_device(self) -> int:
        """The index of the features' GPU, or -1 on the CPU."""
        return self._F.get_device()

    def _require_same_manager(self, other: "Tensor") -> None:
        if other._manager is not self._manager:
            raise MismatchError(
                "the tensors have different coordinate managers; make one with "
                "coordinate_manager=other.coordinate_manager, or set SHARE_COORDINATE_MANAGER"
            )

    def _has_same_key(self, other: "Tensor") -> bool:
        if not isinstance(other, type(self)) and not isinstance(self, type(other)):
            raise TypeError(f"got a {type(self).__name__} and a {type(other).__name__}")
        self._require_same_manager(other)
        own, theirs = self.coordinate_key, other.coordinate_key
        return own is theirs or own == theirs

    def _is_same_key(self, other: "Tensor") -> None:
        if not self._has_same_key(other):
            raise MismatchError(
                f"the tensors must share a key, but have {self.coordinate_key} and "
                f"{other.coordinate_key}, whose rows need not match"
            )

    def _binary_functor(self: AnyTensor, other: Any, binary_fn: _Binary) -> AnyTensor:
        if not isinstance(other, Tensor):
            return self._like(binary_fn(self._F, other))
        if self._has_same_key(other):
            return self._like(binary_fn(self._F, other._F))
        return self._on_other_rows(other, binary_fn)  # type: ignore[arg-type]

    def _in_place(self: AnyTensor, other: Any, function: _Binary) -> AnyTensor:
        if isinstance(other, Tensor):
            if (
                other.coordinate_key is not self.coordinate_key
                or other._manager is not self._manager
            ):
                self._is_same_key(other)
            other = other._F
        self._F = function(self._F, other)
        return self

    def __add__(self: AnyTensor, other: Any) -> AnyTensor:
        return self._binary_functor(other, operator.add)

    def __sub__(self: AnyTensor, other: Any) -> AnyTensor:
        return self._binary_functor(other, operator.sub)

    def __mul__(self: AnyTensor, other: Any) -> AnyTensor:
        return self._binary_functor(other, operator.mul)

    def __truediv__(self: AnyTensor, other: Any) -> AnyTensor:
        return self._binary_functor(other, operator.truediv)

    def __pow__(self: AnyTensor, power: Any) -> AnyTensor:
        return self._binary_functor(power, operator.pow)

    __radd__, __rmul__, __power__ = __add__, __mul__, __pow__

    def __rsub__(self: AnyTensor, other: Any) -> AnyTensor:
        return self._like(other - self._F)

    def __rtruediv__(self: AnyTensor, other: Any) -> AnyTensor:
        return self._like(other / self._F)

    def __neg__(self: AnyTensor) -> AnyTensor:
        return self._like(-self._F)

    def __iadd__(self: AnyTensor, other: Any) -> AnyTensor:
        return self._in_place(other, operator.iadd)

    def __isub__(self: AnyTensor, other: Any) -> AnyTensor:
        return self._in_place(other, operator.isub)

    def __imul__(self: AnyTensor, other: Any) -> AnyTensor:
        return self._in_place(other, operator.imul)

    def __copy__(self: AnyTensor) -> AnyTensor:
        twin = type(self).__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __deepcopy__(self: AnyTensor, memo: dict[int, Any]) -> AnyTensor:
        twin = self.__copy__()
        twin._F, twin._C = copy_features(self._F, memo), None
        return twin

    @eager
    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(\n  coordinates={self.coordinates}\n  features={self._F}\n"
            f"  {self.coordinate_key}\n  spatial dimension={self.dimension})"
        )
