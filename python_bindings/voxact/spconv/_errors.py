from collections.abc import Callable
from typing import Any, NoReturn


class UsageError(AssertionError, ValueError):
    """A bad value that spconv refuses with an assertion, which programs may catch."""


def refuse(what: str, cure: str) -> NoReturn:
    raise NotImplementedError(f"voxact.spconv does not have {what}; {cure}")


def left_out(name: str, cure: str) -> Callable[..., NoReturn]:
    """A function that programs may import, as many do without calling it."""

    def call(*args: Any, **kwargs: Any) -> NoReturn:
        """Raises an error that says what to use in place of this function.

        Args:
            *args: Not used.
            **kwargs: Not used.
        """
        refuse(name, cure)

    return call


def refuse_int8() -> NoReturn:
    refuse("int8 quantization", "run the model in float16 or bfloat16")


def refuse_timing(switch: str) -> NoReturn:
    refuse(f"spconv's timers ({switch})", "use torch.profiler or voxact.trace")
