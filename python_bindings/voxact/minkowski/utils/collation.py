"""From a list of samples to one batch."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxact._dialect import Tape, batch_indices, eager, recorded_as
from voxact.minkowski.MinkowskiCommon import _as_coordinates, _as_tensor

_Samples = Sequence[Any] | Tensor | np.ndarray[Any, Any]


def _require_samples(name: str, samples: _Samples) -> None:
    if not isinstance(samples, Sequence | Tensor | np.ndarray):
        raise TypeError(
            f"{name} must be a list of samples or a stack of them, not {type(samples).__name__}"
        )


def _whole(points: Tensor, batch: int) -> Tensor:
    cells = points.floor() if points.is_floating_point() else points
    fits = ((cells.double() >= -(2**31)) & (cells.double() < 2**31)).all(1)
    if not bool(fits.all()):
        row = int(torch.nonzero(~fits)[0])
        raise ValueError(
            f"row {row} of sample {batch} is {tuple(points[row].tolist())}, which is not finite or "
            "is outside the int32 range"
        )
    return cells


def _record_batched(tape: Tape, out: Tensor, coords: _Samples, *_: Any, **named: Any) -> Tensor:
    """Of a list with an entry for each sample, whose places in it are the rows' batch indices."""
    if not isinstance(coords, Sequence) or tape.sample_of(coords[0]) is None:
        return out
    places = torch.cat([*coords])
    x = tape.read((places if out.is_floating_point() else places.floor()).to(out.dtype))
    tape.forget(out)
    tape.mark(out, None)
    tape.write(out, tape.features("cat", batch_indices(tape, x.rows), x, channels=out.shape[1]))
    return out


@recorded_as(_record_batched)
def batched_coordinates(
    coords: _Samples, dtype: torch.dtype = torch.int32, device: Any = None
) -> Tensor:
    """Joins samples [points, D] into [points, 1 + D], batch index first. int32 rounds down.

    Args:
        coords: Each sample's points, as [points, D].
        dtype: The coordinates' dtype: int32, which rounds them down, or float32.
        device: Where to put the coordinates.
    """
    _require_samples("coords", coords)
    if not isinstance(coords, Sequence) and coords.dtype != object and coords.ndim != 3:
        raise ValueError(f"stacked coords must be [samples, points, D], not {list(coords.shape)}")
    if device is None and isinstance(coords, Tensor):
        device = coords.device
    if dtype not in (torch.int32, torch.float32):
        raise ValueError(f"dtype must be torch.int32 or torch.float32, not {dtype}")
    samples = [_as_coordinates(sample) for sample in coords]
    if len({sample.shape[1:] for sample in samples}) != 1 or samples[0].dim() != 2:
        raise ValueError(f"samples must all be [points, D], not {[list(s.shape) for s in samples]}")
    parts = [
        (_whole(points, batch) if dtype == torch.int32 else points).to(device or "cpu", dtype)
        for batch, points in enumerate(samples)
    ]
    pad = torch.nn.functional.pad
    return torch.cat([pad(part, (1, 0), value=batch) for batch, part in enumerate(parts)])


@eager
def sparse_collate(
    coords: _Samples,
    feats: _Samples,
    labels: _Samples | None = None,
    dtype: torch.dtype = torch.int32,
    device: Any = None,
) -> tuple[Any, ...]:
    """Coordinates, features and, if they are given, labels. `device` is for the coordinates.

    Args:
        coords: Each sample's points, as [points, D].
        feats: Each sample's features, as [points, channels].
        labels: Each sample's labels.
        dtype: The coordinates' dtype: int32, which rounds them down, or float32.
        device: Where to put the coordinates.
    """
    _require_samples("feats", feats)
    if device is None and len(coords) and isinstance(coords[0], Tensor):
        device = coords[0].device
    rows = batched_coordinates(coords, dtype, device)
    counts = [len(sample) for sample in coords], [len(sample) for sample in feats]
    if counts[0] != counts[1]:
        raise ValueError(f"the samples have {counts[0]} points but {counts[1]} rows of features")
    features = torch.cat([_as_tensor("the features", sample) for sample in feats])
    if labels is None:
        return rows, features
    if len(labels) != len(coords):
        raise ValueError(f"got labels for {len(labels)} samples, but there are {len(coords)}")
    if not isinstance(labels[0], np.ndarray | Tensor):
        return rows, features, list(labels)
    parts = [_as_tensor("the labels", sample) for sample in labels]
    return rows, features, torch.cat([part if part.dim() else part[None] for part in parts])


def batch_sparse_collate(
    data: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None
) -> tuple[Any, ...]:
    """For a DataLoader whose samples are (coordinates, features) or have labels too.

    Args:
        data: The samples.
        dtype: The coordinates' dtype: int32, which rounds them down, or float32.
        device: Where to put the coordinates.
    """
    coords, feats, *labels = zip(*data, strict=True)
    if len(labels) > 1:
        raise ValueError(
            f"a sample must be (coordinates, features) or have labels too, but has "
            f"{2 + len(labels)} items; collate the others in your own function"
        )
    return sparse_collate(coords, feats, labels[0] if labels else None, dtype, device)


class SparseCollation:
    """`batch_sparse_collate`, which leaves out samples past `limit_numpoints`, and warns.

    Args:
        limit_numpoints: The most points in a batch. A number below 1 sets no limit.
        dtype: The coordinates' dtype: int32, which rounds them down, or float32.
        device: Where to put the coordinates.
    """

    def __init__(
        self, limit_numpoints: int = -1, dtype: torch.dtype = torch.int32, device: Any = None
    ) -> None:
        self.limit_numpoints = limit_numpoints
        self.dtype = dtype
        self.device = device

    def __call__(self, list_data: Sequence[Any]) -> tuple[Any, ...]:
        totals = list(itertools.accumulate(len(sample[0]) for sample in list_data))
        limit = self.limit_numpoints
        fitting = sum(limit <= 0 or total <= limit for total in totals)
        if totals and not fitting:
            raise ValueError(f"the first sample has {totals[0]} points, but the limit is {limit}")
        if fitting < len(totals):
            message = "only %d of %d samples fit the limit of %d points"
            logging.getLogger(__name__).warning(message, fitting, len(totals), limit)
        return batch_sparse_collate(list_data[:fitting], self.dtype, self.device)
