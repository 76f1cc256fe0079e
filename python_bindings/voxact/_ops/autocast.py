"""The dtypes that operations run in."""

import torch
from torch import Tensor


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype is dtype else tensor.to(dtype=dtype)


def autocast(tensor: Tensor, detach: bool = False) -> Tensor:
    """In the dtype that autocast, if it is on, gives a convolution's operands. With `detach`, a
    copy has no gradient."""
    device, dtype = "cuda" if tensor.is_cuda else "cpu", tensor.dtype
    if not (torch.is_autocast_enabled(device) and dtype.is_floating_point and dtype.itemsize < 8):
        return tensor
    return cast(tensor.detach() if detach else tensor, torch.get_autocast_dtype(device))


def sum_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype == torch.float64 else torch.float32
