import copy
from typing import Any, get_args

import torch

from voxact._dialect import IndexMap, Pooling, eager, find_windows, pool, require
from voxact.minkowski._enums import PoolingMode
from voxact.minkowski._key import CoordinateMapKey
from voxact.minkowski._layers import Function, deliver, landing, rows_or_points_at, tensor_at
from voxact.minkowski._old_names import (
    KERNEL_ATTRIBUTES,
    NOTHING,
    old_keywords,
    old_layer_attributes,
)
from voxact.minkowski.MinkowskiCommon import MinkowskiModuleBase, StrideType
from voxact.minkowski.MinkowskiCoordinateManager import CoordinateManager
from voxact.minkowski.MinkowskiKernelGenerator import KernelGenerator, _generator_for
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor, Target, _get_coordinate_map_key
from voxact.minkowski.MinkowskiTensor import Tensor


def _reduction(mode: PoolingMode) -> Pooling:
    """The modes come in threes: sum, average, maximum."""
    reduction: Pooling = get_args(Pooling)[PoolingMode(mode) % 3]
    return reduction


def _pool(
    x: SparseTensor, target: Target, generator: KernelGenerator, transposed: bool, mode: PoolingMode
) -> SparseTensor:
    if transposed and _reduction(mode) == "max":
        raise ValueError(f"a transposed pooling sums, so its pooling_mode cannot be {mode!s}")
    rows, shape, onto, key = landing(x, target, generator, transposed, pool=True)
    features = pool(
        find_windows(rows, shape, onto), x._F, "sum" if transposed else _reduction(mode)
    )
    return SparseTensor._of(features, key, x._manager)


def _pool_globally(x: Tensor, target: Target, mode: PoolingMode) -> SparseTensor:
    require("the input", x, Tensor)
    levels = x._manager._levels
    if target is None or (isinstance(target, CoordinateMapKey) and not target.is_key_set()):
        key, samples = levels.origin(x._points())
    else:
        key = levels.held(_get_coordinate_map_key(x, target))
        samples = x._points().locate(levels[key], "sample").reversed()
    return SparseTensor._of(pool(samples, x._F, _reduction(mode)), key, x._manager)


class MinkowskiLocalPoolingFunction(Function):
    """Pooling on plain features. Use it through `apply`."""

    _transposed = False

    @classmethod
    @eager
    def apply(
        cls,
        input_features: torch.Tensor,
        pooling_mode: PoolingMode,
        kernel_generator: KernelGenerator,
        in_coordinate_map_key: CoordinateMapKey,
        out_coordinate_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
    ) -> torch.Tensor:
        """Pools, and returns the output's features.

        Args:
            input_features: The input's features, [rows, channels].
            pooling_mode: Whether to sum, average or take the maximum.
            kernel_generator: The kernel.
            in_coordinate_map_key: The key of the input's rows.
            out_coordinate_map_key: The key of the rows to write. An unset key is set to the rows
                that are written.
            coordinate_manager: The manager that holds the keys' coordinates.
        """
        x = tensor_at(input_features, in_coordinate_map_key, coordinate_manager)
        y = _pool(x, out_coordinate_map_key, kernel_generator, cls._transposed, pooling_mode)
        return deliver(y, out_coordinate_map_key)


class MinkowskiLocalPoolingTransposeFunction(MinkowskiLocalPoolingFunction):
    """Transposed pooling on plain features. Use it through `apply`."""

    _transposed = True


class MinkowskiGlobalPoolingFunction(Function):
    """Global pooling on plain features. Use it through `apply`."""

    @staticmethod
    @eager
    def apply(
        input_features: torch.Tensor,
        pooling_mode: PoolingMode,
        in_coordinate_map_key: CoordinateMapKey,
        out_coordinate_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
    ) -> torch.Tensor:
        """Pools, and returns the output's features.

        Args:
            input_features: The input's features, [rows, channels].
            pooling_mode: Whether to sum, average or take the maximum.
            in_coordinate_map_key: The key of the input's rows.
            out_coordinate_map_key: The key of the rows to write. An unset key is set to the rows
                that are written.
            coordinate_manager: The manager that holds the keys' coordinates.
        """
        x = rows_or_points_at(input_features, in_coordinate_map_key, coordinate_manager)
        return deliver(
            _pool_globally(x, out_coordinate_map_key, pooling_mode), out_coordinate_map_key
        )


class MinkowskiDirectMaxPoolingFunction(Function):
    """Max pooling along lists of rows. Use it through `apply`."""

    @staticmethod
    @eager
    def apply(
        in_map: torch.Tensor,
        out_map: torch.Tensor,
        in_feat: torch.Tensor,
        out_nrows: int,
        is_sorted: bool = False,
    ) -> torch.Tensor:
        """Pools, and returns the output's features.

        Args:
            in_map: Each pair's input row.
            out_map: Each pair's output row.
            in_feat: The input's features, [rows, channels].
            out_nrows: The output's number of rows.
            is_sorted: Has no effect.
        """
        map = IndexMap(in_map, len(in_feat), segment_ids=out_map, num_segments=int(out_nrows))
        return pool(map, in_feat, "max")


@old_layer_attributes(**KERNEL_ATTRIBUTES, average="pooling_mode")
class MinkowskiPoolingBase(MinkowskiModuleBase):
    """What the pooling layers share.

    A window as large as its stride is the whole cell. Any other lies as a convolution's does.

    Args:
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        kernel_generator: A kernel that overrules `kernel_size`, `stride` and `dilation`.
        is_transpose: Whether the layer goes to a finer level.
        pooling_mode: Whether to sum, average or take the maximum.
        dimension: The number of spatial axes.
    """

    @old_keywords(average="pooling_mode=")
    def __init__(
        self,
        kernel_size: StrideType,
        stride: StrideType = 1,
        dilation: StrideType = 1,
        kernel_generator: KernelGenerator | None = None,
        is_transpose: bool = False,
        pooling_mode: PoolingMode = PoolingMode.LOCAL_AVG_POOLING,
        dimension: Any = -1,
    ) -> None:
        super().__init__()
        self.kernel_generator = _generator_for(
            kernel_generator, kernel_size, stride, dilation, dimension
        )
        self.is_transpose = is_transpose
        self.pooling_mode = pooling_mode
        self.dimension = self.kernel_generator.dimension
        kind = (
            MinkowskiLocalPoolingTransposeFunction
            if is_transpose
            else MinkowskiLocalPoolingFunction
        )
        self.pooling = kind()

    @eager
    @old_keywords(coords="coordinates=")
    def forward(self, input: SparseTensor, coordinates: Target = None) -> SparseTensor:
        """Pools `input`.

        Args:
            input: The input.
            coordinates: The rows to write: a sparse tensor, a key, or the coordinates themselves.
        """
        return _pool(
            input, coordinates, self.kernel_generator, self.is_transpose, self.pooling_mode
        )

    def extra_repr(self) -> str:
        return self.kernel_generator._describe()


class MinkowskiAvgPooling(MinkowskiPoolingBase):
    """Average pooling. It divides by the number of inputs that exist.

    Args:
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        kernel_generator: A kernel that overrules `kernel_size`, `stride` and `dilation`.
        dimension: The number of spatial axes.
    """

    def __init__(
        self,
        kernel_size: StrideType = -1,
        stride: StrideType = 1,
        dilation: StrideType = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        mode = PoolingMode.LOCAL_AVG_POOLING
        super().__init__(kernel_size, stride, dilation, kernel_generator, False, mode, dimension)


class MinkowskiSumPooling(MinkowskiPoolingBase):
    """Sums the inputs in each window.

    Args:
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        kernel_generator: A kernel that overrules `kernel_size`, `stride` and `dilation`.
        dimension: The number of spatial axes.
    """

    def __init__(
        self,
        kernel_size: StrideType,
        stride: StrideType = 1,
        dilation: StrideType = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        mode = PoolingMode.LOCAL_SUM_POOLING
        super().__init__(kernel_size, stride, dilation, kernel_generator, False, mode, dimension)


class MinkowskiMaxPooling(MinkowskiPoolingBase):
    """Max pooling. Absent inputs are left out, NaN stays NaN, and an empty window gives 0.

    Args:
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        kernel_generator: A kernel that overrules `kernel_size`, `stride` and `dilation`.
        dimension: The number of spatial axes.
    """

    def __init__(
        self,
        kernel_size: StrideType,
        stride: StrideType = 1,
        dilation: StrideType = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        mode = PoolingMode.LOCAL_MAX_POOLING
        super().__init__(kernel_size, stride, dilation, kernel_generator, False, mode, dimension)


class MinkowskiPoolingTranspose(MinkowskiPoolingBase):
    """Sums, onto the rows that a transposed convolution would write.

    Args:
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        kernel_generator: A kernel that overrules `kernel_size`, `stride` and `dilation`.
        expand_coordinates: Whether to create a row at every site that an input reaches.
        dimension: The number of spatial axes.
    """

    def __init__(
        self,
        kernel_size: StrideType,
        stride: StrideType,
        dilation: StrideType = 1,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, True, dimension=dimension)
        if expand_coordinates:
            # A copy, since other layers may share the generator.
            self.kernel_generator = copy.copy(self.kernel_generator)
            self.kernel_generator.expand_coordinates = True


@old_layer_attributes(average="pooling_mode", mode="pooling_mode")
class MinkowskiGlobalPooling(MinkowskiModuleBase):
    """A row (batch, 0, ...) for each sample that has rows, by rising batch index.

    Args:
        mode: Whether to sum, average or take the maximum.
    """

    @old_keywords(
        average="mode=, and MinkowskiGlobalAvgPooling or MinkowskiGlobalSumPooling",
        dimension=NOTHING,
    )
    def __init__(self, mode: PoolingMode = PoolingMode.GLOBAL_AVG_POOLING_PYTORCH_INDEX) -> None:
        super().__init__()
        self.pooling_mode = PoolingMode(mode)
        self.pooling = MinkowskiGlobalPoolingFunction()

    @eager
    def forward(self, input: Tensor, coordinates: Target = None) -> SparseTensor:
        """Pools each sample of a sparse tensor or a tensor field into one row.

        Args:
            input: The input.
            coordinates: The rows to write: a sparse tensor, a key, or the coordinates themselves.
        """
        return _pool_globally(input, coordinates, self.pooling_mode)

    def extra_repr(self) -> str:
        return f"mode={self.pooling_mode!s}"


class MinkowskiGlobalSumPooling(MinkowskiGlobalPooling):
    """The sum of each sample's rows.

    Args:
        mode: Whether to sum, average or take the maximum.
    """

    @old_keywords(dimension=NOTHING)
    def __init__(self, mode: PoolingMode = PoolingMode.GLOBAL_SUM_POOLING_PYTORCH_INDEX) -> None:
        super().__init__(mode)


class MinkowskiGlobalAvgPooling(MinkowskiGlobalPooling):
    """The mean of each sample's rows.

    Args:
        mode: Whether to sum, average or take the maximum.
    """

    @old_keywords(dimension=NOTHING)
    def __init__(self, mode: PoolingMode = PoolingMode.GLOBAL_AVG_POOLING_PYTORCH_INDEX) -> None:
        super().__init__(mode)


class MinkowskiGlobalMaxPooling(MinkowskiGlobalPooling):
    """The maximum of each sample's rows.

    Args:
        mode: Whether to sum, average or take the maximum.
    """

    @old_keywords(dimension=NOTHING)
    def __init__(self, mode: PoolingMode = PoolingMode.GLOBAL_MAX_POOLING_PYTORCH_INDEX) -> None:
        super().__init__(mode)
