"""Operations on sparse tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from voxact._arguments import require
from voxact._convolution import Activation, Epilogue, run_convolution
from voxact._coordinates import CoordinateMap
from voxact._kernel_map import KernelMap
from voxact._kernel_shape import KernelShape
from voxact._tensor import SparseTensor, require_same_rows

__all__ = ["cat", "conv"]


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
) -> SparseTensor:
    """Computes activation(convolution * scale + bias + residual), in one kernel.

    Args:
        x: The input.
        weight: [offsets, in channels, out channels], with any strides.
        kernel: The layer's shape, whose map is built and cached; or a map from the rows of `x`.
        onto: The rows to write, in place of `x.coordinate_map.after(kernel)`.
        scale: [out channels], in any floating dtype, as is `bias`.
        residual: On the output's rows.
        activation: "relu", "leaky_relu" (with `negative_slope`) or None.
        out: Where to write the features. It may be a column slice of a wider tensor.
    """
    require("x", x, SparseTensor)
    if isinstance(kernel, KernelMap):
        if onto is not None:
            raise ValueError("conv: a KernelMap has its own output rows; leave `onto` out")
        require_same_rows("conv with a KernelMap", x.coordinate_map, kernel.input)
        route = kernel._handle, kernel.output
    else:
        require("kernel", kernel, KernelShape)
        route = x.coordinate_map._route(kernel, onto)
    epilogue = Epilogue(
        scale=scale,
        bias=bias,
        residual=residual,
        activation=activation,
        negative_slope=negative_slope,
    )
    return run_convolution(x, weight, route, epilogue, out)


def cat(tensors: Sequence[SparseTensor]) -> SparseTensor:
    """Joins the channels of tensors that share a coordinate map."""
    if not tensors:
        raise ValueError("cat: got no tensors")
    for x in tensors:
        require("each of tensors", x, SparseTensor)
        require_same_rows("cat", tensors[0].coordinate_map, x.coordinate_map)
    return tensors[0].with_features(torch.cat([x.features for x in tensors], dim=1))
