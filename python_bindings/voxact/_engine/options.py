"""Choosing how convolutions run, and seeing how they did."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, get_args

import torch

from voxact._engine.arguments import index_in

Path = Literal["auto", "wgmma", "mma_sync", "fallback", "cpu", "direct"]
Verification = Literal["standard", "full"]
TF32, OUT_FIRST = 16, 32  # Further bits of `Settings.packed`, which a convolution adds.


@dataclass(frozen=True)
class ConvRecord:
    """One convolution that ran inside `trace`.

    Args:
        map: The kernel map's name.
        verification: The level at which the map was verified.
        path: The implementation that ran, such as "wgmma".
        reason: Why that path was chosen.
        rows: The output's rows.
        in_channels: The input's channels.
        out_channels: The output's channels.
        dtype: The features' dtype.
    """

    map: str
    verification: str
    path: str
    reason: str
    rows: int
    in_channels: int
    out_channels: int
    dtype: torch.dtype


@dataclass(frozen=True)
class Settings:
    path: int = 0  # Its place in `Path`.
    full: bool = False
    traces: tuple[list[ConvRecord], ...] = ()

    @cached_property
    def packed(self) -> int:
        """As operators take them, in one argument; see `Options` in src/torch/options.h."""
        return self.path | 8 * self.full


settings = ContextVar("voxact_settings", default=Settings())  # noqa: B039 (it is frozen)


def allows_tf32() -> bool:
    # Unlike `allow_tf32`, this can be read whichever of torch's two switches was set.
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


@contextmanager
def _using(new: Settings) -> Iterator[None]:
    token = settings.set(new)
    try:
        yield
    finally:
        settings.reset(token)


@contextmanager
def options(
    *, path: Path | None = None, verification: Verification | None = None
) -> Iterator[None]:
    """Sets, for this thread and this block, the options that are given.

    Args:
        path: Forces every convolution onto one path; one that cannot serve is an error.
        verification: "full" also checks that no map misses a pair, and compares each fused
            convolution with the fallback.
    """
    new = settings.get()
    if path is not None:
        new = replace(new, path=index_in("path", path, get_args(Path)))
    if verification is not None:
        level = index_in("verification", verification, get_args(Verification))
        new = replace(new, full=bool(level))
    with _using(new):
        yield


@contextmanager
def trace() -> Iterator[list[ConvRecord]]:
    """Yields a list that gets a record of each convolution in the block: its path, and why."""
    records: list[ConvRecord] = []
    with _using(replace(settings.get(), traces=(*settings.get().traces, records))):
        yield records
