"""The timer that every tensor carries, which is always off."""

from contextlib import AbstractContextManager, nullcontext

from voxact.spconv._errors import refuse_timing


class CUDAKernelTimer:
    enable = False

    def __init__(self, enable: bool = True) -> None:
        if enable:
            refuse_timing("enable_timer")

    def namespace(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def record(self, name: str, stream: int = 0) -> AbstractContextManager[None]:
        return nullcontext()

    def get_all_pair_time(self) -> dict[str, float]:
        return {}
