"""From torch's tensors to cumm's."""

import torch

from voxact.cumm import tensorview as tv


def torch_tensor_to_tv(ten: torch.Tensor) -> tv.Tensor:
    """A tensor of cumm's that shares the memory of one of torch's.

    Args:
        ten: Torch's tensor.
    """
    return tv.Tensor(ten)


def get_current_stream() -> int:
    """The address of torch's current CUDA stream."""
    return int(torch.cuda.current_stream().cuda_stream)
