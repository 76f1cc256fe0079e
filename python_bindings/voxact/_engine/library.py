"""The compiled engine: loading it, calling it and owning its objects."""

import ctypes
import functools
import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import torch

from voxact._engine.torch_private import entry_point, operator_names

_LIBRARY = Path(__file__).parents[1] / "lib" / "libvoxact_torch.so"
if not _LIBRARY.exists():
    raise ImportError(f"{_LIBRARY} is missing: install Voxact with pip, or run scripts/build")
torch.ops.load_library(str(_LIBRARY))  # type: ignore[no-untyped-call]


# Gradients are the package's work, and torch's stand-in for a missing one slows every call.
_autograd: Any = torch.library.Library("_voxact", "IMPL")  # type: ignore[no-untyped-call]
for _name in operator_names("_voxact"):
    _autograd.impl(_name, torch.library.fallthrough_kernel, "Autograd")


class VerificationError(RuntimeError):
    """A map, or at the full level a result, failed verification."""


_TAGGED = re.compile(r"\[voxact (\w+)\] (.*)", re.DOTALL)
_ERRORS: dict[str, type[Exception]] = {
    "argument": ValueError,
    "verification": VerificationError,
    "memory": torch.OutOfMemoryError,
}


class _Operators:
    """The engine's operators, raising the kind of error that the engine threw."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        operator = entry_point(getattr(torch.ops._voxact, name).default)

        def call(*arguments: object) -> Any:
            try:
                return operator(*arguments)
            except RuntimeError as error:
                tagged = _TAGGED.match(str(error))
                if tagged is None:
                    raise
                raise _ERRORS[tagged[1]](tagged[2]) from None

        setattr(self, name, call)
        return call


ops = _Operators()
_release = ctypes.CFUNCTYPE(None, ctypes.c_int64)(ops.release_address())
_ids = itertools.count(1)


class Handle:
    """Owns the engine's object that an operator will put under `id`, and frees it when dropped.

    It exists before that object does, so an interrupt cannot leak it. Its finaliser runs no Python
    code, in which an interrupt would be swallowed.
    """

    __slots__ = ("__del__", "id", "pairs")

    def __init__(self) -> None:
        self.id = next(_ids)
        self.pairs: int | None = None  # Of a kernel map, once they are counted.
        self.__del__ = functools.partial(_release, self.id)

    def __deepcopy__(self, memo: object) -> "Handle":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("this object lives in the engine; pickle a SparseTensor or a map's table")


def encode(path: str | os.PathLike[str]) -> torch.Tensor:
    return torch.tensor(list(os.fsencode(path)), dtype=torch.int32, device="cpu")


def decode(text: torch.Tensor) -> str:
    return bytes(text.tolist()).decode()


def build_info() -> str:
    """The version and the back ends of this build, in one line."""
    return decode(ops.build_info())
