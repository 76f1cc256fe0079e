"""The compiled engine: loading it, calling it and owning its objects."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar, cast

import torch

_LIBRARY = Path(__file__).parent / "lib" / "libvoxact_torch.so"
if not _LIBRARY.exists():
    raise ImportError(f"{_LIBRARY} is missing: install Voxact with pip, or run scripts/build")
torch.ops.load_library(str(_LIBRARY))  # type: ignore[no-untyped-call]


Function = TypeVar("Function", bound=Callable[..., Any])


def eager(function: Function) -> Function:
    """Keeps `torch.compile` from tracing into the engine: it breaks its graph at `function`."""
    return cast(Function, torch.compiler.disable(function))  # type: ignore[no-untyped-call]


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
        operator = getattr(torch.ops._voxact, name).default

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


class Handle:
    """Owns one of the engine's objects, and frees it when dropped."""

    __slots__ = ("id",)

    def __init__(self, id: int) -> None:
        self.id = id

    # Bound early, since a handle can outlive this module's globals at exit.
    @eager
    def __del__(self, release: Callable[[int], None] = torch.ops._voxact.release.default) -> None:
        release(self.id)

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
