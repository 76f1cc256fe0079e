"""Pooling, over the windows of the convolution of the same shape or over whole samples."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from voxact._dialect import (
    AnyBatchSize,
    IndexMap,
    KernelMap,
    Match,
    Pooling,
    Tape,
    Unrecordable,
    check_fit,
    eager,
    find_windows,
    floored_max,
    pool,
    recorded_as,
    require,
)
from voxact.spconv.core import ConvAlgo
from voxact.spconv.pytorch._window import WindowLayer
from voxact.spconv.pytorch.core import SparseConvTensor, level_of
from voxact.spconv.pytorch.modules import SparseModule


class _Pool(WindowLayer):
    def __init__(
        self,
        ndim: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        indice_key: str | None = None,
        subm: bool = False,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(ndim, kernel_size, stride, padding, dilation, subm, indice_key, algo, name)
        self._count_voxels(record_voxel_count)
        self.register_load_state_dict_pre_hook(type(self)._allow_missing_count)  # type: ignore[no-untyped-call]

    def _reduce(self, windows: KernelMap | IndexMap, features: Tensor) -> Tensor:
        raise NotImplementedError

    @eager
    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        """Pools `input`.

        Args:
            input: The input.
        """
        out = self._start(input)
        windows = find_windows(*self._land(input, out))
        return self._finish(out, self._reduce(windows, input._features))


class SparseMaxPool(_Pool):
    """Takes the maximum of 0 and the active inputs in each window.

    Every input that equals the output gets the whole gradient.

    Args:
        ndim: The number of spatial axes.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        subm: Whether the output's rows are the input's.
        algo: Has no effect.
        record_voxel_count: Whether to keep the largest number of output rows so far in a buffer.
        name: A name for the layer.
    """

    def _reduce(self, windows: KernelMap | IndexMap, features: Tensor) -> Tensor:
        return floored_max(windows, features)


class SparseAvgPool(_Pool):
    """The mean of the active inputs.

    Args:
        ndim: The number of spatial axes.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        subm: Whether the output's rows are the input's.
        algo: Has no effect.
        record_voxel_count: Whether to keep the largest number of output rows so far in a buffer.
        name: A name for the layer.
    """

    def _reduce(self, windows: KernelMap | IndexMap, features: Tensor) -> Tensor:
        return pool(windows, features, "mean")


class _WithAxes(_Pool):
    _AXES: ClassVar[int]

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(self._AXES, *window, indice_key, False, algo, record_voxel_count, name)


class SparseMaxPool1d(_WithAxes, SparseMaxPool):
    """Takes the maximum of 0 and the active inputs in each 1-D window.

    Args:
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis. By default it is the kernel's size.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        record_voxel_count: Whether to keep the largest number of output rows so far in a buffer.
        name: A name for the layer.
    """

    _AXES = 1


class SparseMaxPool2d(_WithAxes, SparseMaxPool):
    """Takes the maximum of 0 and the active inputs in each 2-D window.

    Args:
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis. By default it is the kernel's size.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        record_voxel_count: Whether to keep the largest number of output rows so far in a buffer.
        name: A name for the layer.
    """

    _AXES = 2


class SparseMaxPool3d(_WithAxes, SparseMaxPool):
    """Takes the maximum of 0 and the active inputs in each 3-D window.

    Args:
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis. By default it is the kernel's size.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        record_voxel_count: Whether to keep the largest number of output rows so far in a buffer.
        name: A name for the layer.
    """

    _AXES = 3


class SparseMaxPool4d(_WithAxes, SparseMaxPool):
    """Takes the maximum of 0 and the active inputs in each 4-D window.

    Args:
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis. By default it is the kernel's size.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        record_voxel_count: Whether to keep the largest number of output rows so far in a buffer.
        name: A name for the layer.
    """

    _AXES = 4


class SparseAvgPool1d(_WithAxes, SparseAvgPool):
    """Takes the mean of the active inputs in each 1-D window.

    Args:
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis. By default it is the kernel's size.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        record_voxel_count: Whether to keep the largest number of output rows so far in a buffer.
        name: A name for the layer.
    """

    _AXES = 1


class SparseAvgPool2d(_WithAxes, SparseAvgPool):
    """Takes the mean of the active inputs in each 2-D window.

    Args:
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis. By default it is the kernel's size.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        record_voxel_count: Whether to keep the largest number of output rows so far in a buffer.
        name: A name for the layer.
    """

    _AXES = 2


class SparseAvgPool3d(_WithAxes, SparseAvgPool):
    """Takes the mean of the active inputs in each 3-D window.

    Args:
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis. By default it is the kernel's size.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        record_voxel_count: Whether to keep the largest number of output rows so far in a buffer.
        name: A name for the layer.
    """

    _AXES = 3


def _record_samples(tape: Tape, result: Tensor, x: SparseConvTensor, how: Pooling) -> Tensor:
    if type(x.batch_size) is not AnyBatchSize:
        raise Unrecordable("it pools samples, so its batch size must be its input's")
    rows = tape.sites_of(level_of(x).rows._identity)
    out = result.clone()
    tape.forget(out)
    samples = Match(tape.rows("samples"), rows, "sample", inward=True)
    tape.write(out, tape.move(x.features, samples, how))
    return out


@recorded_as(_record_samples)
def _pool_samples(x: SparseConvTensor, how: Pooling) -> Tensor:
    features, count = x.features, int(x.batch_size)
    samples = x.indices[:, 0].to(features.device)
    check_fit(features, len(samples), features.device)
    # Rows outside the batch go to one more segment, which is dropped.
    segments = torch.where(samples < 0, count, samples.clamp(max=count))
    return pool(IndexMap(segment_ids=segments, num_segments=count + 1), features, how)[:count]


class SparseGlobalMaxOrAvgPool(SparseModule):
    """Gives a plain [batch, channels] tensor, with zeros for a sample that has no rows.

    Args:
        is_mean: Whether to take the mean, or the maximum.
        name: A name for the layer.
    """

    def __init__(self, is_mean: bool, name: str | None = None) -> None:
        super().__init__(name)
        self.is_mean = is_mean

    def forward(self, input: SparseConvTensor) -> Tensor:
        """Pools `input`.

        Args:
            input: The input.
        """
        require("the input", input, SparseConvTensor)
        return _pool_samples(input, "mean" if self.is_mean else "max")


class SparseGlobalAvgPool(SparseGlobalMaxOrAvgPool):
    """The mean of each sample's rows, as a plain tensor of [batch, channels].

    Args:
        name: A name for the layer.
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__(True, name)


class SparseGlobalMaxPool(SparseGlobalMaxOrAvgPool):
    """The maximum of each sample's rows, as a plain tensor of [batch, channels].

    Args:
        name: A name for the layer.
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__(False, name)


ALL_POOL_LAYERS = {SparseMaxPool, SparseAvgPool, *_WithAxes.__subclasses__()}
