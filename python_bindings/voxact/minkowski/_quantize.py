"""What each quantization mode does with the points of one voxel."""

import torch
from torch import Tensor

from voxact._dialect import (
    Reduction,
    Tape,
    Unrecordable,
    Voxels,
    combine,
    recorded_as,
    reduction_index,
    require,
)
from voxact.minkowski._enums import SparseTensorQuantizationMode

_Mode = SparseTensorQuantizationMode
_REDUCTIONS: dict[_Mode, Reduction] = {
    _Mode.RANDOM_SUBSAMPLE: "first",
    _Mode.UNWEIGHTED_AVERAGE: "mean",
    _Mode.UNWEIGHTED_SUM: "sum",
    _Mode.MAX_POOL: "max",
    _Mode.NO_QUANTIZATION: "first",
}


def reduction_of(mode: _Mode) -> Reduction:
    require("quantization_mode", mode, _Mode)
    if mode not in _REDUCTIONS:
        raise ValueError(f"{mode} does not combine a voxel's points; call TensorField.splat()")
    return _REDUCTIONS[mode]


def _record_distinct(tape: Tape, features: Tensor, _: Tensor, voxels: Voxels, wide: bool) -> Tensor:
    """A file can ask that the input's voxels are distinct, but says nothing of wider cells."""
    if wide:
        raise Unrecordable(
            "it uses NO_QUANTIZATION at a tensor stride above 1, which the runtime cannot check; "
            "choose another quantization_mode"
        )
    of_input = tape.map_at(voxels._handle.id).rows is tape.points
    tape.needs_distinct_points |= of_input
    return combine(voxels, features, tape.reduction if of_input else "first")  # type: ignore[arg-type]


@recorded_as(_record_distinct)
def _distinct(features: Tensor, voxels: Voxels, wide: bool) -> Tensor:
    if len(voxels.coordinate_map) < len(features):
        rows = voxels.inverse()
        point = int(torch.nonzero(rows != torch.arange(len(rows), device=rows.device))[0])
        raise ValueError(
            f"row {point} repeats the coordinates of row {int(rows[point])}, which NO_QUANTIZATION "
            "does not allow; choose another quantization_mode"
        )
    voxels.coordinate_map._reductions["none"] = len(features)
    return features


def quantize(features: Tensor, voxels: Voxels, mode: _Mode, wide: bool = False) -> Tensor:
    """`wide` says that the points were rounded to cells of more than one voxel."""
    reduction = reduction_of(mode)
    reduction_index(reduction, features)
    if mode == _Mode.NO_QUANTIZATION:
        return _distinct(features, voxels, wide)
    combined = combine(voxels, features, reduction)
    # A copy, as with repeats: layers that work in place must not reach the input.
    return combined.clone() if len(voxels.coordinate_map) == len(features) else combined
