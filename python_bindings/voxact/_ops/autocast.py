"""The dtypes that operations run in."""

import torch
from torch import Tensor

_CASTABLE = {torch.float16, torch.bfloat16, torch.float32}


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype is dtype else tensor.to(dtype=dtype)


def autocast_dtype(tensor: Tensor) -> torch.dtype:
    """What autocast, if it is on, gives a convolution's operands."""
    device, dtype = "cuda" if tensor.is_cuda else "cpu", tensor.dtype
    narrows = dtype in _CASTABLE and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if narrows else dtype


def autocast(tensor: Tensor) -> Tensor:
    return cast(tensor, autocast_dtype(tensor))


def sum_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype == torch.float64 else torch.float32
