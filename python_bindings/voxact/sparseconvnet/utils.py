"""Checkpoint files, and helpers for preparing input."""

import functools
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from voxact.sparseconvnet._containers import add_feature_planes, concatenate_feature_planes
from voxact.sparseconvnet._metadata import Metadata
from voxact.sparseconvnet._per_site import AddCoords
from voxact.sparseconvnet._sites import append_tensors, compare_sparse
from voxact.sparseconvnet._sizes import toLongTensor
from voxact.sparseconvnet._tensor import SparseConvNetTensor

__all__ = [
    "AddCoords",
    "Metadata",
    "SparseConvNetTensor",
    "add_feature_planes",
    "append_tensors",
    "batch_location_tensors",
    "checkpoint_restore",
    "checkpoint_save",
    "compare_sparse",
    "concatenate_feature_planes",
    "has_only_one_nonzero_digit",
    "is_power2",
    "is_square",
    "pad_with_batch_idx",
    "prepare_BLInput",
    "toLongTensor",
    "torch",
]


def is_power2(num: int) -> bool:
    """Whether a number is a power of 2.

    Args:
        num: A whole number.
    """
    return num > 0 and num & (num - 1) == 0


def is_square(num: int) -> bool:
    """Whether a number is a square.

    Args:
        num: A whole number.
    """
    return num >= 0 and math.isqrt(num) ** 2 == num


def has_only_one_nonzero_digit(num: int) -> bool:
    """Whether a number has exactly one decimal digit other than 0, as 300 does.

    Args:
        num: A whole number.
    """
    return len(str(abs(num)).strip("0")) == 1


def pad_with_batch_idx(x: Tensor, idx: int) -> Tensor:
    """Appends a column that holds a sample's index, in a dtype that is wide enough.

    Args:
        x: [points, D].
        idx: The sample's index.
    """
    wide = torch.promote_types(x.dtype, torch.float32) if x.is_floating_point() else torch.int64
    return torch.nn.functional.pad(x.to(wide), (0, 1), value=idx)


def batch_location_tensors(location_tensors: Sequence[Tensor]) -> Tensor:
    """Joins each sample's [points, D], with the sample as a last column.

    Args:
        location_tensors: Each sample's coordinates.
    """
    return torch.cat(
        [pad_with_batch_idx(x, i) for i, x in enumerate(location_tensors) if x.numel()]
    )


def prepare_BLInput(batch: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """Pads each sample's (coordinates, features) to one length, for `BLInputLayer`.

    Args:
        batch: The samples.
    """
    coordinates = pad_sequence([sample[0].long() for sample in batch], True, -1)
    dtypes = (sample[1].dtype for sample in batch)
    wide = functools.reduce(torch.promote_types, dtypes, torch.get_default_dtype())
    return [coordinates, pad_sequence([sample[1].detach().to(wide) for sample in batch], True)]


def _file(exp_name: str, name2: str, epoch: int) -> Path:
    return Path(f"{exp_name}-{epoch:09d}-{name2}.pth")


def _save_whole(value: object, path: Path) -> None:
    """A save that fails leaves no part of a file for a later run to restore."""
    partial = path.with_suffix(".partial")
    try:
        torch.save(value, partial)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def checkpoint_save(
    model: torch.nn.Module, exp_name: str, name2: str, epoch: int, use_cuda: bool = True
) -> None:
    """Saves a model's weights, and removes the epoch before unless it is a power of 2.

    Args:
        model: The model.
        exp_name: The start of the file's path.
        name2: The end of the file's name, after the epoch.
        epoch: The epoch that has just ended.
        use_cuda: Whether the model is on the GPU afterwards.
    """
    state = model.state_dict()
    for key, value in state.items():
        state[key] = value.cpu() if isinstance(value, Tensor) else value
    _save_whole(state, _file(exp_name, name2, epoch))
    if not is_power2(epoch - 1):
        _file(exp_name, name2, epoch - 1).unlink(missing_ok=True)
    model.to("cuda" if use_cuda else "cpu")


def checkpoint_restore(
    model: torch.nn.Module, exp_name: str, name2: str, use_cuda: bool = True, epoch: int = 0
) -> int:
    """Loads saved weights if there are any, and returns the number of the next epoch.

    Args:
        model: The model.
        exp_name: The start of the file's path.
        name2: The end of the file's name, after the epoch.
        use_cuda: Whether the model is on the GPU afterwards.
        epoch: The epoch to load. With 0 it is the newest.
    """
    if epoch <= 0:
        pattern = re.compile(
            rf"{re.escape(os.path.basename(exp_name))}-(\d+)-{re.escape(name2)}\.pth"
        )
        files = _file(exp_name, name2, 0).parent.glob("*.pth")
        saved = [int(found[1]) for file in files if (found := pattern.fullmatch(file.name))]
        epoch = max(saved, default=-1)
    if epoch >= 0:
        path = _file(exp_name, name2, epoch)
        model.load_state_dict(torch.load(path, map_location="cpu"))
        print(f"Restored {path}")
    if use_cuda:
        model.cuda()
    return max(epoch, 0) + 1
