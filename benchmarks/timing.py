"""Timers, and the device's ceilings."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.baseline import Work

# Once torch's profiler has run, it slows every later launch in the process.
wall_only = ContextVar("wall_only", default=False)


@dataclass(frozen=True)
class Timing:
    """Microseconds for one call."""

    wall: float  # The median of calls that are each waited for.
    kernels: dict[str, float]  # On a GPU: each kernel's, fill's and copy's mean time in a call.

    @property
    def busy(self) -> float:
        """GPU time where it was measured, and else wall time."""
        return sum(self.kernels.values()) if self.kernels else self.wall


def measure(
    work: Callable[[], object], device: torch.device, seconds: float = 0.05, profiled: int = 20
) -> Timing:
    """Warms up, then repeats `work` for about `seconds`, and at least three times.

    At most `profiled` more calls give the kernels' times. Reading a long profile takes seconds.
    """

    def once() -> float:
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    once()
    repeats = min(50, max(3, round(seconds / once())))
    wall = 1e6 * statistics.median(once() for _ in range(repeats))
    if device.type != "cuda" or not profiled or wall_only.get():
        return Timing(wall, {})
    repeats = min(repeats, profiled)
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        for _ in range(repeats):
            once()
    kernels: dict[str, float] = defaultdict(float)
    for event in profiler.events() or []:
        if event.device_type.name == "CUDA":
            kernels[event.name] += event.device_time / repeats
    if not kernels:
        raise RuntimeError("torch's profiler saw no GPU work; is another profiler attached?")
    return Timing(wall, dict(kernels))


@dataclass(frozen=True)
class Ceilings:
    """The rates of a large dense matrix product and a large copy, per microsecond."""

    flops: float
    bytes: float
    element_size: int

    @classmethod
    def measured(cls, device: torch.device, dtype: torch.dtype) -> "Ceilings":
        side = 8192 if device.type == "cuda" else 2048
        # The CPU path sums 16-bit features in float32, so that is its ceiling.
        operands = dtype if device.type == "cuda" else torch.promote_types(dtype, torch.float32)
        matrix = torch.randn(side, side, device=device, dtype=operands)
        source = torch.randn(4 * side * side, device=device)
        target = torch.empty_like(source)
        product = measure(lambda: matrix @ matrix, device, 0.01).busy
        copy = measure(lambda: target.copy_(source), device, 0.01).busy
        return cls(2 * side**3 / product, 2 * source.nbytes / copy, dtype.itemsize)

    def floor(self, layers: Iterable[Work]) -> float:
        """Microseconds, with everything fused and maps free."""
        return sum(
            max(w.flops / self.flops, w.elements * self.element_size / self.bytes) for w in layers
        )
