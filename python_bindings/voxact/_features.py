"""What every holder of features shares: torch's view of it, and the usual methods of a tensor."""

import copy
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable
from numbers import Number
from typing import Any, TypeVar

import torch
from torch import Tensor

from voxact._engine.torch_private import hide_from_compiler, register_pytree_node

Holder = TypeVar("Holder", bound="Features")
Kind = TypeVar("Kind", bound=type)


def show_features(kind: type, name: str) -> None:
    """Makes the attribute `name` the one leaf of a pytree."""

    def rebuild(leaves: Iterable[Any], original: object) -> object:
        twin = copy.copy(original)
        setattr(twin, name, *leaves)
        return twin

    register_pytree_node(kind, lambda x: ([getattr(x, name)], x), rebuild)


def holds_features(name: str) -> Callable[[Kind], Kind]:
    """Lets torch find the features, in the attribute `name`, and put others in their place.

    DistributedDataParallel and FSDP look for the fields of a dataclass, or else for the leaves of a
    pytree. If they find none, gradients silently go unsynchronised. `dataclasses.replace` passes
    each field to `__init__`, so a second field brings the rest of the original along.
    """

    def decorate(kind: Any) -> Any:
        construct = kind.__init__

        @functools.wraps(construct)
        def construct_or_replace(self: Any, *args: Any, **kwargs: Any) -> None:
            if "_original" not in kwargs:
                construct(self, *args, **kwargs)
            else:
                vars(self).update(vars(kwargs["_original"]()), **{name: kwargs[name]})

        kind.__init__, kind._original = hide_from_compiler(construct_or_replace), lambda self: self
        fields = dataclasses.fields(dataclasses.make_dataclass("Fields", [name, "_original"]))
        kind.__dataclass_fields__ = {field.name: field for field in fields}
        show_features(kind, name)
        return kind

    return decorate


def copy_features(features: Tensor, memo: dict[int, Any]) -> Tensor:
    """Torch refuses to deep-copy a result that is part of a graph; its copy is a new leaf."""
    if features.is_leaf:
        return copy.deepcopy(features, memo)
    return features.detach().clone().requires_grad_()


def check_fit(features: Tensor, rows: int, device: torch.device) -> None:
    shape = features.shape
    if len(shape) != 2:
        raise ValueError(f"the features must be [rows, channels], not {list(shape)}")
    if shape[0] != rows:
        raise ValueError(
            f"the features have {shape[0]} rows but the coordinates have {rows}; "
            "give one row of features for each"
        )
    if features.device != device:
        raise ValueError(
            f"the features are on {features.device} but the coordinates are on {device}; "
            "move them to one device"
        )


def _kind(subclass: type) -> type:
    return next(base for base in subclass.__mro__ if Features in base.__bases__)


def _arithmetic(function: Callable[[Any, Any], Any], swapped: bool = False) -> Any:
    def method(self: "Features", other: object) -> Any:
        if isinstance(other, Features) and _kind(type(other)) is _kind(type(self)):
            other = self._aligned(function.__name__, other)
        elif not isinstance(other, Number | Tensor):
            return NotImplemented
        sides = (other, self._features) if swapped else (self._features, other)
        return self.with_features(function(*sides))

    return method


class Features:
    """Arithmetic takes numbers, tensors that broadcast, and the same kind on the same rows."""

    _features: Tensor
    __array_ufunc__ = None  # NumPy's numbers then leave the arithmetic to this class.

    def with_features(self: Holder, features: Tensor) -> Holder:
        raise NotImplementedError

    def to(self: Holder, *args: Any, **kwargs: Any) -> Holder:
        raise NotImplementedError

    def _require_same_rows(self, operation: str, other: Any) -> None:
        raise NotImplementedError

    def _aligned(self, operation: str, other: "Features") -> Tensor:
        """One channel can scale all the others, as a gate does."""
        self._require_same_rows(operation, other)
        own, theirs = self._features.shape[1], other._features.shape[1]
        if own != theirs and (operation in ("add", "sub") or min(own, theirs) != 1):
            raise ValueError(f"{operation}: the tensors have {own} and {theirs} channels")
        return other._features

    @property
    def features(self) -> Tensor:
        return self._features

    shape = property(lambda self: self._features.shape, doc="[rows, channels].")
    dtype = property(lambda self: self._features.dtype)
    device = property(lambda self: self._features.device)
    requires_grad = property(lambda self: self._features.requires_grad)

    def cuda(self: Holder, device: Any = None, non_blocking: bool = False) -> Holder:
        """A tensor with these features on a GPU.

        Args:
            device: The GPU. By default it is the current one.
            non_blocking: As in `torch.Tensor.to`.
        """
        return self.to("cuda" if device is None else device, non_blocking=non_blocking)

    def cpu(self: Holder) -> Holder:
        """A tensor with these features on the CPU."""
        return self.to("cpu")

    def half(self: Holder) -> Holder:
        """A tensor with these features in float16."""
        return self.to(torch.float16)

    def float(self: Holder) -> Holder:
        """A tensor with these features in float32."""
        return self.to(torch.float32)

    def double(self: Holder) -> Holder:
        """A tensor with these features in float64."""
        return self.to(torch.float64)

    def detach(self: Holder) -> Holder:
        """A tensor with these features, through which no gradient passes."""
        return self.with_features(self._features.detach())

    def __len__(self) -> int:
        return len(self._features)

    def __neg__(self: Holder) -> Holder:
        return self.with_features(-self._features)

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, True)

    def __copy__(self: Holder) -> Holder:
        return self.with_features(self._features)
