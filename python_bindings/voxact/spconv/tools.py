"""The timer that every tensor carries, which is always off."""

from contextlib import AbstractContextManager, nullcontext

from voxact.spconv._errors import refuse_timing


class CUDAKernelTimer:
    """Stands in for spconv's timer. Use `torch.profiler` to time kernels.

    Args:
        enable: Must be False.
    """

    enable = False

    def __init__(self, enable: bool = True) -> None:
        if enable:
            refuse_timing("enable_timer")

    def namespace(self, name: str) -> AbstractContextManager[None]:
        """A context manager that does nothing.

        Args:
            name: Has no effect.
        """
        return nullcontext()

    def record(self, name: str, stream: int = 0) -> AbstractContextManager[None]:
        """A context manager that does nothing.

        Args:
            name: Has no effect.
            stream: Has no effect.
        """
        return nullcontext()

    def get_all_pair_time(self) -> dict[str, float]:
        """An empty dictionary, since nothing is timed."""
        return {}
