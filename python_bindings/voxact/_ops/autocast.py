"""The dtypes that operations run in."""

import torch
from torch import Tensor

_CASTABLE = {torch.float16, torch.bfloat16, torch.float32}


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype is dtype else tensor.to(dtype=dtype)


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    """None if autocast is off on the tensor's device."""
    device = "cuda" if tensor.is_cuda else "cpu"
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


def narrowed(dtype: torch.dtype, narrow: torch.dtype | None) -> torch.dtype:
    """Autocast leaves float64 and integers alone."""
    return narrow if narrow is not None and dtype in _CASTABLE else dtype


def autocast(tensor: Tensor) -> Tensor:
    """In the dtype that autocast, if it is on, gives a convolution's operands."""
    return cast(tensor, narrowed(tensor.dtype, autocast_dtype(tensor)))


def sum_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype == torch.float64 else torch.float32
