"""Voxel generators for cumm's tensors. Padding is always written, whatever `clear_voxels` says."""

from contextlib import nullcontext as nullcontext
from typing import Any, ClassVar

import torch

from voxact.cumm import tensorview as tv
from voxact.spconv import _voxel_generator
from voxact.spconv._errors import UsageError, left_out

_Voxels = tuple[tv.Tensor, ...]


class _Generator(_voxel_generator.VoxelGenerator):
    _AXES: ClassVar[int]

    def _run(self, points: Any, empty_mean: bool) -> _Voxels:
        if self.ndim != self._AXES:
            raise UsageError(f"{type(self).__name__} was given {self.ndim} voxel sizes")
        if not isinstance(points, tv.Tensor):
            # A real cumm may be installed beside this package.
            if not hasattr(points, "numpy_view"):
                raise TypeError(
                    f"the points must come from tensorview.from_numpy, not be a {type(points)}"
                )
            points = tv.from_numpy(points.cpu().numpy())
        return tuple(map(tv.Tensor, self._generate(self._placed(points), empty_mean)[:3]))

    def _placed(self, points: tv.Tensor) -> torch.Tensor:
        return points._data.cpu()


class _OnCpu(_Generator):
    def point_to_voxel(self, points: tv.Tensor, clear_voxels: bool = True) -> _Voxels:
        """The voxels padded with zeros, their indices, and their numbers of points.

        Args:
            points: [points, features].
            clear_voxels: Has no effect.
        """
        return self._run(points, False)

    def point_to_voxel_empty_mean(self, points: tv.Tensor, clear_voxels: bool = True) -> _Voxels:
        """The voxels padded with their means, their indices, and their numbers of points.

        Args:
            points: [points, features].
            clear_voxels: Has no effect.
        """
        return self._run(points, True)


class _OnGpu(_Generator):
    def _placed(self, points: tv.Tensor) -> torch.Tensor:
        return points._data if points._data.is_cuda else points._data.cuda()

    def point_to_voxel_hash(
        self,
        points: tv.Tensor,
        clear_voxels: bool = True,
        empty_mean: bool = False,
        stream_int: int = 0,
    ) -> _Voxels:
        """The voxels, their indices, and their numbers of points.

        Args:
            points: [points, features].
            clear_voxels: Has no effect.
            empty_mean: Whether to pad each voxel with its mean, and not with zeros.
            stream_int: The address of a CUDA stream. With 0 it is torch's current stream.
        """
        stream: Any = torch.cuda.ExternalStream
        with torch.cuda.stream(stream(stream_int) if stream_int else None):
            return self._run(points, empty_mean)


class Point2VoxelCPU1d(_OnCpu):
    """Puts 21-D points into the voxels of a bounded grid, on the CPU.

    Args:
        vsize_xyz: The size of a voxel on each axis.
        coors_range_xyz: The least coordinate on each axis, and then the greatest. Points outside
            are dropped.
        num_point_features: The values of each point, of which the first are its position.
        max_num_voxels: The most voxels to return.
        max_num_points_per_voxel: The most points to keep in each voxel.
    """

    _AXES = 1


class Point2VoxelCPU2d(_OnCpu):
    """Puts 22-D points into the voxels of a bounded grid, on the CPU.

    Args:
        vsize_xyz: The size of a voxel on each axis.
        coors_range_xyz: The least coordinate on each axis, and then the greatest. Points outside
            are dropped.
        num_point_features: The values of each point, of which the first are its position.
        max_num_voxels: The most voxels to return.
        max_num_points_per_voxel: The most points to keep in each voxel.
    """

    _AXES = 2


class Point2VoxelCPU3d(_OnCpu):
    """Puts 23-D points into the voxels of a bounded grid, on the CPU.

    Args:
        vsize_xyz: The size of a voxel on each axis.
        coors_range_xyz: The least coordinate on each axis, and then the greatest. Points outside
            are dropped.
        num_point_features: The values of each point, of which the first are its position.
        max_num_voxels: The most voxels to return.
        max_num_points_per_voxel: The most points to keep in each voxel.
    """

    _AXES = 3


class Point2VoxelCPU4d(_OnCpu):
    """Puts 24-D points into the voxels of a bounded grid, on the CPU.

    Args:
        vsize_xyz: The size of a voxel on each axis.
        coors_range_xyz: The least coordinate on each axis, and then the greatest. Points outside
            are dropped.
        num_point_features: The values of each point, of which the first are its position.
        max_num_voxels: The most voxels to return.
        max_num_points_per_voxel: The most points to keep in each voxel.
    """

    _AXES = 4


class Point2VoxelGPU1d(_OnGpu):
    """Puts 21-D points into the voxels of a bounded grid, on the GPU.

    Args:
        vsize_xyz: The size of a voxel on each axis.
        coors_range_xyz: The least coordinate on each axis, and then the greatest. Points outside
            are dropped.
        num_point_features: The values of each point, of which the first are its position.
        max_num_voxels: The most voxels to return.
        max_num_points_per_voxel: The most points to keep in each voxel.
    """

    _AXES = 1


class Point2VoxelGPU2d(_OnGpu):
    """Puts 22-D points into the voxels of a bounded grid, on the GPU.

    Args:
        vsize_xyz: The size of a voxel on each axis.
        coors_range_xyz: The least coordinate on each axis, and then the greatest. Points outside
            are dropped.
        num_point_features: The values of each point, of which the first are its position.
        max_num_voxels: The most voxels to return.
        max_num_points_per_voxel: The most points to keep in each voxel.
    """

    _AXES = 2


class Point2VoxelGPU3d(_OnGpu):
    """Puts 23-D points into the voxels of a bounded grid, on the GPU.

    Args:
        vsize_xyz: The size of a voxel on each axis.
        coors_range_xyz: The least coordinate on each axis, and then the greatest. Points outside
            are dropped.
        num_point_features: The values of each point, of which the first are its position.
        max_num_voxels: The most voxels to return.
        max_num_points_per_voxel: The most points to keep in each voxel.
    """

    _AXES = 3


class Point2VoxelGPU4d(_OnGpu):
    """Puts 24-D points into the voxels of a bounded grid, on the GPU.

    Args:
        vsize_xyz: The size of a voxel on each axis.
        coors_range_xyz: The least coordinate on each axis, and then the greatest. Points outside
            are dropped.
        num_point_features: The values of each point, of which the first are its position.
        max_num_voxels: The most voxels to return.
        max_num_points_per_voxel: The most points to keep in each voxel.
    """

    _AXES = 4


_BOXES = "use the box operations of torchvision, mmcv or your detection toolbox"
rbbox_iou = left_out("rbbox_iou", _BOXES)
rbbox_intersection = left_out("rbbox_intersection", _BOXES)
rbbox_iou_loss = left_out("rbbox_iou_loss", _BOXES)
non_max_suppression_cpu = left_out("non_max_suppression_cpu", _BOXES)
rotate_non_max_suppression_cpu = left_out("rotate_non_max_suppression_cpu", _BOXES)
