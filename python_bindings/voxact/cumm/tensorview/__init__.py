"""The arrays that spconv's voxel generators take and return."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from voxact._dialect import require
from voxact.cumm.tensorview import gemm as gemm

float16, float32, float64 = torch.float16, torch.float32, torch.float64
bfloat16, bool_ = torch.bfloat16, torch.bool
int8, int16, int32, int64, uint8 = torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8


class Tensor:
    """A torch tensor under cumm's names. Device -1 is the CPU.

    Args:
        data: The torch tensor, whose memory is shared. By default it is empty.
    """

    def __init__(self, data: torch.Tensor | None = None) -> None:
        data = torch.empty(0, device="cpu") if data is None else data
        require("data", data, torch.Tensor)
        self._data = data.detach()

    shape = property(lambda self: list(self._data.shape))
    stride = property(lambda self: list(self._data.stride()))
    ndim = property(lambda self: self._data.dim())
    size = property(lambda self: self._data.numel())
    dtype = property(lambda self: self._data.dtype)
    device = property(lambda self: self._data.get_device())

    def dim(self, axis: int) -> int:
        """The size of one axis.

        Args:
            axis: The axis.
        """
        return self._data.shape[axis]

    def empty(self) -> bool:
        """Whether it has no elements."""
        return self._data.numel() == 0

    def numpy(self) -> NDArray[Any]:
        """A copy."""
        return self._data.to("cpu", copy=True).numpy()

    def numpy_view(self) -> NDArray[Any]:
        """An array that shares its memory, which must be on the CPU."""
        return self._data.numpy()

    def clone(self) -> "Tensor":
        """A copy on the same device."""
        return Tensor(self._data.clone())

    def cpu(self) -> "Tensor":
        """A copy on the CPU."""
        return Tensor(self._data.to("cpu", copy=True))

    def cuda(self) -> "Tensor":
        """A tensor with these elements on the GPU."""
        return Tensor(self._data.cuda())

    def __getitem__(self, index: Any) -> "Tensor":
        return Tensor(self._data[index])

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device})"


def from_numpy(arr: NDArray[Any]) -> Tensor:
    """A tensor that shares an array's memory, if that is contiguous and writable.

    Args:
        arr: The array.
    """
    require("the array", arr, np.ndarray)
    return Tensor(torch.from_numpy(np.require(arr, requirements=("C", "W"))))


def full(shape: Sequence[int], val: float, dtype: Any = float32, device: int = -1) -> Tensor:
    """A tensor filled with one value.

    Args:
        shape: The size of each axis.
        val: The value of every element.
        dtype: One of this module's dtypes, or of NumPy's.
        device: The GPU's index, or -1 for the CPU.
    """
    if not isinstance(dtype, torch.dtype):
        dtype = torch.from_numpy(np.empty(0, dtype)).dtype
    place = "cpu" if device < 0 else f"cuda:{device}"
    return Tensor(torch.full(tuple(shape), val, dtype=dtype, device=place))


def zeros(shape: Sequence[int], dtype: Any = float32, device: int = -1) -> Tensor:
    """A tensor filled with zeros.

    Args:
        shape: The size of each axis.
        dtype: One of this module's dtypes, or of NumPy's.
        device: The GPU's index, or -1 for the CPU.
    """
    return full(shape, 0, dtype, device)


empty = zeros
