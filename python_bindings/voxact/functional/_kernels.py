"""Operations over the windows of a kernel."""

import operator

from torch import Tensor

from voxact._engine import eager, index_in, number, require
from voxact._maps import CoordinateMap, KernelShape, require_same_rows
from voxact._maps.kernel_map import KernelMap, find_map, find_windows, output_of
from voxact._ops import pooling
from voxact._ops.activation import ACTIVATIONS, Activation
from voxact._ops.convolution import Epilogue, convolve
from voxact._ops.pooling import Pooling
from voxact._tensor import SparseTensor, on_rows, residual_on


def _map_for(
    operation: str, x: SparseTensor, kernel: KernelShape | KernelMap, onto: CoordinateMap | None
) -> KernelMap:
    require("x", x, SparseTensor)
    if not isinstance(kernel, KernelMap):
        require("kernel", kernel, KernelShape)
        return find_map(x._map, kernel, onto)
    if onto is not None:
        raise ValueError(f"{operation}: a KernelMap has its own output rows; leave `onto` out")
    require_same_rows(f"{operation} with a KernelMap", x._map, kernel.input)
    return kernel


@eager
def conv(
    x: SparseTensor,
    weight: Tensor,
    kernel: KernelShape | KernelMap,
    *,
    onto: CoordinateMap | None = None,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    residual: SparseTensor | None = None,
    activation: Activation = None,
    negative_slope: float = 0.01,
    out: Tensor | None = None,
    groups: int = 1,
) -> SparseTensor:
    """Computes activation(convolution * scale + bias + residual), in one kernel.

    Args:
        x: The input.
        weight: [offsets, in channels / groups, out channels], with any strides.
        kernel: The layer's shape, whose map is built and cached; or a map from the rows of `x`.
        onto: The rows to write, in place of `x.coordinate_map.after(kernel)`.
        scale: [out channels], in any floating dtype.
        bias: [out channels], in any floating dtype.
        residual: On the output's rows.
        activation: "relu", "leaky_relu" or None.
        negative_slope: The slope of "leaky_relu" below 0.
        out: Where to write the features. It may be a column slice of a wider tensor.
        groups: Runs of input channels that each feed their own run of output channels.
    """
    map = _map_for("conv", x, kernel, onto)
    require("weight", weight, Tensor)
    for name, tensor in (("scale", scale), ("bias", bias), ("out", out)):
        if tensor is not None:
            require(name, tensor, Tensor)
    if weight.dim() != 3:
        raise ValueError(
            "conv: the weights must be [offsets, in channels, out channels], "
            f"not {list(weight.shape)}"
        )
    epilogue = Epilogue(
        scale,
        residual_on("conv", map.output, residual),
        index_in("activation", activation, ACTIVATIONS),
        number("negative_slope", negative_slope),
    )
    result = convolve(map, x._features, weight, bias, operator.index(groups), epilogue, out)
    return on_rows(result, map.output)


@eager
def pool(
    x: SparseTensor,
    kernel: KernelShape | KernelMap,
    reduction: Pooling,
    *,
    onto: CoordinateMap | None = None,
) -> SparseTensor:
    """Combines the inputs that `conv` would read. A row that has none is 0.

    Args:
        x: The input.
        kernel: The window's shape, or a verified map from the rows of `x`.
        reduction: "sum", "mean" or "max".
        onto: The rows to write, in place of those that the kernel would choose.
    """
    if not isinstance(kernel, KernelShape):
        map = _map_for("pool", x, kernel, onto)
        return on_rows(pooling.pool(map, x._features, reduction), map.output)
    require("x", x, SparseTensor)
    rows = output_of(x._map, kernel, onto)
    return on_rows(pooling.pool(find_windows(x._map, kernel, rows), x._features, reduction), rows)
