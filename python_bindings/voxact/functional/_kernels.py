"""Operations over the windows of a kernel."""

import operator

from torch import Tensor

from voxact._activation import ACTIVATIONS, Activation
from voxact._arguments import index_in, number, require
from voxact._convolution import Epilogue, Route, convolve_tensor, residual_on
from voxact._coordinates import CoordinateMap
from voxact._kernel_map import KernelMap
from voxact._kernel_shape import KernelShape
from voxact._native import eager
from voxact._pooling import Pooling, run_pooling
from voxact._tensor import SparseTensor, require_same_rows


def _route(
    operation: str, x: SparseTensor, kernel: KernelShape | KernelMap, onto: CoordinateMap | None
) -> Route:
    require("x", x, SparseTensor)
    if not isinstance(kernel, KernelMap):
        require("kernel", kernel, KernelShape)
        return x.coordinate_map._route(kernel, onto)
    if onto is not None:
        raise ValueError(f"{operation}: a KernelMap has its own output rows; leave `onto` out")
    require_same_rows(f"{operation} with a KernelMap", x.coordinate_map, kernel.input)
    return kernel._handle, kernel.output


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
        scale: [out channels], in any floating dtype, as is `bias`.
        residual: On the output's rows.
        activation: "relu", "leaky_relu" (with `negative_slope`) or None.
        out: Where to write the features. It may be a column slice of a wider tensor.
        groups: Runs of input channels that each feed their own run of output channels.
    """
    route = _route("conv", x, kernel, onto)
    require("weight", weight, Tensor)
    for name, vector in (("scale", scale), ("bias", bias)):
        if vector is not None:
            require(name, vector, Tensor)
    epilogue = Epilogue(
        scale=scale,
        bias=bias,
        activation=index_in("activation", activation, ACTIVATIONS),
        negative_slope=number("negative_slope", negative_slope),
        residual=residual_on(route[1], residual),
    )
    return convolve_tensor(x, weight, route, epilogue, out, operator.index(groups))


@eager
def pool(
    x: SparseTensor,
    kernel: KernelShape | KernelMap,
    reduction: Pooling,
    *,
    onto: CoordinateMap | None = None,
) -> SparseTensor:
    """The "sum", "mean" or "max" of the inputs that `conv` would read. With none, a row is 0."""
    handle, output = _route("pool", x, kernel, onto)
    return SparseTensor(run_pooling(handle, x.features, len(output), reduction), output)
