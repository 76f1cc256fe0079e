"""What the voxel generators for torch's tensors and for cumm's share."""

import math
import operator
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from voxact._dialect import Tape, generate_voxels, record_generator, recorded_as, require
from voxact.spconv._errors import UsageError


def _record(
    tape: Tape, made: tuple[Tensor, ...], self: "VoxelGenerator", points: Tensor, empty_mean: bool
) -> tuple[Tensor, ...]:
    lists = self.coors_range[: self.ndim], self.vsize, self.grid_size
    grid = {key: x[::-1] for key, x in zip(("low", "voxel_size", "size"), lists, strict=True)}
    record_generator(tape, made, points, grid, self.max_num_voxels, empty_mean)
    return made


class VoxelGenerator:
    """Arguments are in xyz order. Attributes and indices are in zyx order."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        size, ends = (np.array([*map(float, x)], np.float32) for x in (vsize_xyz, coors_range_xyz))
        if not size.size or ends.size != 2 * size.size:
            raise UsageError(
                f"coors_range_xyz has {ends.size} values, but needs the lows and then the highs of "
                f"the {size.size} axes of vsize_xyz"
            )
        low, high = ends.reshape(2, -1)[:, ::-1]
        if not (np.isfinite([*size, *ends]).all() and (size > 0).all() and (high >= low).all()):
            raise UsageError(
                f"vsize_xyz {size} must be positive, and coors_range_xyz {ends} finite with no "
                "high below its low"
            )
        self.ndim = size.size
        self.vsize: list[float] = np.flip(size).tolist()
        self.coors_range: list[float] = [*low.tolist(), *high.tolist()]
        self.grid_size = [math.floor(n + 0.5) for n in ((high - low) / np.flip(size)).tolist()]
        self.grid_stride = [math.prod(self.grid_size[axis + 1 :]) for axis in range(self.ndim)]
        self.num_point_features = operator.index(num_point_features)
        self.max_num_voxels = operator.index(max_num_voxels)
        self.max_num_points_per_voxel = operator.index(max_num_points_per_voxel)
        if min(max_num_voxels, max_num_points_per_voxel) < 1 or num_point_features < self.ndim:
            raise UsageError(
                f"max_num_voxels ({max_num_voxels}) and max_num_points_per_voxel "
                f"({max_num_points_per_voxel}) must be 1 or more, and num_point_features "
                f"({num_point_features}) must include the {self.ndim} coordinates"
            )

    @recorded_as(_record)
    def _generate(self, points: Tensor, empty_mean: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        require("the points", points, Tensor)
        if points.dim() != 2 or points.shape[1] != self.num_point_features:
            raise UsageError(
                f"the points must be [points, {self.num_point_features}], as num_point_features "
                f"says, not {list(points.shape)}"
            )
        # The engine's grids have a cell. One that has none is given no points.
        has_cells = all(self.grid_size)
        voxels, cells, counts, ids = generate_voxels(
            (points if has_cells else points[:0]).detach().float(),
            self.coors_range[: self.ndim][::-1],
            self.vsize[::-1],
            [max(1, cells) for cells in reversed(self.grid_size)],
            self.max_num_voxels,
            self.max_num_points_per_voxel,
            empty_mean,
        )
        ids = ids if has_cells else ids.new_full((len(points),), -1)
        return voxels, cells.flip(1), counts, ids
