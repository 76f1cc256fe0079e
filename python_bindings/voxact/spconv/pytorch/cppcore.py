"""From torch's tensors to cumm's."""

import torch

from voxact.cumm import tensorview as tv


def torch_tensor_to_tv(ten: torch.Tensor) -> tv.Tensor:
    """Shares its memory."""
    return tv.Tensor(ten)


def get_current_stream() -> int:
    return int(torch.cuda.current_stream().cuda_stream)
