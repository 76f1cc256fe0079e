"""From points to voxels, and from voxels back to points."""

from collections.abc import Sequence

import torch
from torch import Tensor

from voxact._dialect import functional, require
from voxact.spconv._errors import UsageError
from voxact.spconv._voxel_generator import VoxelGenerator


class PointToVoxel(VoxelGenerator):
    """Puts points into the voxels of a bounded grid.

    Voxels and their points come in order of appearance, and the limits keep the earliest.

    Args:
        vsize_xyz: The size of a voxel on each axis.
        coors_range_xyz: The least coordinate on each axis, and then the greatest. Points outside
            are dropped.
        num_point_features: The values of each point, of which the first are its position.
        max_num_voxels: The most voxels to return.
        max_num_points_per_voxel: The most points to keep in each voxel.
        device: The kind of device that the points will be on.
    """

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: torch.device | str = "cpu",
    ) -> None:
        super().__init__(
            vsize_xyz, coors_range_xyz, num_point_features, max_num_voxels, max_num_points_per_voxel
        )
        self.device = torch.device(device)

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """float32 voxels [voxels, max points, features], and their int32 zyx indices and counts.
        The padding is zeros, or with `empty_mean` the voxel's mean."""
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The voxels, their zyx indices, their counts, and each point's voxel or -1.

        Args:
            pc: [points, features].
            clear_voxels: Has no effect.
            empty_mean: Whether to pad each voxel with its mean, and not with zeros.
        """
        require("the points", pc, Tensor)
        if pc.device.type != self.device.type:
            raise UsageError(f"the points are on {pc.device}, but the generator on {self.device}")
        return self._generate(pc, empty_mean)


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """Gives each point its voxel's row.

    Args:
        seg_res_features: [voxels, ...].
        pc_voxel_id: Each point's voxel, or -1.
        invalid_value: What a point with no voxel gets.
    """
    filler = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    ids = pc_voxel_id.to(seg_res_features.device)
    if len(ids) and not -1 <= int(ids.min()) <= int(ids.max()) < len(seg_res_features):
        raise IndexError(
            f"pc_voxel_id runs from {int(ids.min())} to {int(ids.max())}, but there are "
            f"{len(seg_res_features)} voxels"
        )
    return functional.gather(torch.cat([filler, seg_res_features]), ids + 1)
