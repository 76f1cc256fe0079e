"""Layers in two stages: pair lists, and then operations along them. The lists are verified at each
use, since the caller may have changed them. The layers of `conv` are much faster."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from voxact._dialect import IndexMap, eager, floored_max, functional, kernel_map
from voxact.cumm.tensorview.gemm import Activation
from voxact.spconv._errors import UsageError, left_out
from voxact.spconv.core import ConvAlgo as ConvAlgo
from voxact.spconv.pytorch._geometry import Sizes, per_axis
from voxact.spconv.pytorch._geometry import get_conv_output_size as get_conv_output_size
from voxact.spconv.pytorch._geometry import get_deconv_output_size as get_deconv_output_size
from voxact.spconv.pytorch._keys import pair_lists
from voxact.spconv.pytorch._window import WindowLayer
from voxact.spconv.pytorch.conv import activated
from voxact.spconv.pytorch.core import SparseConvTensor


@eager
def get_indice_pairs(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sizes,
    algo: ConvAlgo,
    ksize: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    out_padding: Sizes,
    subm: bool = False,
    transpose: bool = False,
    num_out_act_bound: int = -1,
) -> tuple[Tensor, Tensor, Tensor]:
    """Builds a layer's pair lists.

    It returns the output's indices, the lists, and the number of pairs at each offset. The lists
    are int32 [2, offsets, input rows], and hold each offset's input and output rows and then -1.

    Args:
        indices: Integers [rows, 1 + axes], with the sample first.
        batch_size: The number of samples.
        spatial_shape: The number of cells on each axis.
        algo: Has no effect.
        ksize: One size, or one for each axis.
        stride: One stride, or one for each axis.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        out_padding: The cells added at the end of each axis of a transposed layer's output.
        subm: Whether the output's rows are the input's.
        transpose: Whether the layer is transposed.
        num_out_act_bound: If it is positive, more output rows than this are an error.
    """
    x = SparseConvTensor(indices.new_empty(len(indices), 0), indices, spatial_shape, batch_size)
    axes = len(x.spatial_shape)
    layer = WindowLayer(axes, ksize, stride, padding, dilation, subm, None, algo, None)
    layer.transposed, layer.output_padding = transpose, per_axis("out_padding", axes, out_padding)
    out = layer._start(x)
    rows, kernel, onto = layer._land(x, out)
    if 0 < num_out_act_bound < len(onto):
        raise ValueError(f"there are {len(onto)} rows, past num_out_act_bound {num_out_act_bound}")
    return out.indices, *pair_lists(kernel_map(rows, kernel, onto=onto))


def _listed(pairs: Tensor, counts: Tensor) -> tuple[Tensor, Tensor, list[int]]:
    """The input and output rows of all offsets in turn, and how many each offset has."""
    lengths = counts.tolist()
    if pairs.dim() != 3 or pairs.shape[:2] != (2, len(lengths)):
        raise UsageError(f"indice_pairs must be [2, {len(lengths)}, n], not {list(pairs.shape)}")
    if not all(0 <= length <= pairs.shape[2] for length in lengths):
        raise UsageError(f"indice_pair_num must be from 0 to {pairs.shape[2]}, not {lengths}")
    both = torch.cat([pairs[:, at, :length] for at, length in enumerate(lengths)], dim=1)
    return both[0], both[1], lengths


@eager
def indice_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    inverse: bool = False,
    subm: bool = False,
    algo: ConvAlgo = ConvAlgo.Native,
    timer: object = None,
    bias: Tensor | None = None,
    act_alpha: float = 0.0,
    act_beta: float = 0.0,
    act_type: Activation = Activation.None_,
) -> Tensor:
    """Convolves along pair lists, and returns the output's features.

    Args:
        features: [rows, channels].
        filters: [out, *kernel_size, in].
        indice_pairs: The pair lists, as `get_indice_pairs` gives them.
        indice_pair_num: The number of pairs at each offset.
        num_activate_out: The output's number of rows.
        inverse: Whether to follow the pairs from their outputs to their inputs.
        subm: Has no effect, since a submanifold layer's lists are complete.
        algo: Has no effect.
        timer: Has no effect.
        bias: [out].
        act_alpha: The slope of a leaky ReLU below 0.
        act_beta: Has no effect.
        act_type: An activation to apply to the result, from `tensorview.gemm.Activation`.
    """
    sources, targets, lengths = _listed(indice_pairs.to(features.device), indice_pair_num)
    if inverse:
        sources, targets = targets, sources
    weights = filters.flatten(1, -2).unbind(1)
    if len(weights) != len(lengths):
        raise UsageError(f"the filters have {len(weights)} offsets, but the pairs {len(lengths)}")
    parts = functional.gather(features, sources).split(lengths)  # type: ignore[no-untyped-call]
    terms = torch.cat([part @ weight.T for part, weight in zip(parts, weights, strict=True)])
    sums = functional.segment_reduce(terms, targets, num_activate_out)
    return activated(sums if bias is None else sums + bias, act_type, act_alpha)


@eager
def indice_maxpool(
    features: Tensor, indice_pairs: Tensor, indice_pair_num: Tensor, num_activate_out: int
) -> Tensor:
    """Takes the maximum of 0 and each output's inputs along pair lists.

    Args:
        features: [rows, channels].
        indice_pairs: The pair lists, as `get_indice_pairs` gives them.
        indice_pair_num: The number of pairs at each offset.
        num_activate_out: The output's number of rows.
    """
    sources, targets, _ = _listed(indice_pairs.to(features.device), indice_pair_num)
    entries = IndexMap(sources, len(features), segment_ids=targets, num_segments=num_activate_out)
    return floored_max(entries, features)


def _gradients(function: Callable[..., Tensor], upstream: Tensor, *inputs: Tensor) -> Any:
    with torch.enable_grad():
        leaves = [x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(function(*leaves), leaves, upstream)


def indice_conv_backward(
    features: Tensor,
    filters: Tensor,
    out_bp: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    inverse: bool = False,
    subm: bool = False,
    algo: ConvAlgo = ConvAlgo.Native,
    timer: object = None,
) -> Any:
    """The gradients of the features and of the filters.

    Args:
        features: [rows, channels].
        filters: [out, *kernel_size, in].
        out_bp: The gradient of the output.
        indice_pairs: The pair lists, as `get_indice_pairs` gives them.
        indice_pair_num: The number of pairs at each offset.
        inverse: Whether to follow the pairs from their outputs to their inputs.
        subm: Has no effect, since a submanifold layer's lists are complete.
        algo: Has no effect.
        timer: Has no effect.
    """
    rest = indice_pairs, indice_pair_num, len(out_bp), inverse
    return _gradients(lambda x, weight: indice_conv(x, weight, *rest), out_bp, features, filters)


def indice_maxpool_backward(
    features: Tensor,
    out_features: Tensor,
    out_bp: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
) -> Any:
    """The gradient of the features of `indice_maxpool`.

    Args:
        features: [rows, channels].
        out_features: What `indice_maxpool` returned.
        out_bp: The gradient of the output.
        indice_pairs: The pair lists, as `get_indice_pairs` gives them.
        indice_pair_num: The number of pairs at each offset.
    """
    rest = indice_pairs, indice_pair_num, len(out_features)
    return _gradients(lambda x: indice_maxpool(x, *rest), out_bp, features)[0]


def maximum_value_int_(ten: Tensor, value: int) -> None:
    """Raises each element of a tensor to at least `value`, in place.

    Args:
        ten: The tensor.
        value: The least value to leave.
    """
    ten.clamp_(min=value)


# These take the masks and row orders of spconv's own kernels.
_USE_PAIRS = "use the layers, or get_indice_pairs with indice_conv and indice_maxpool"
get_indice_pairs_implicit_gemm = left_out("get_indice_pairs_implicit_gemm", _USE_PAIRS)
implicit_gemm = left_out("implicit_gemm", _USE_PAIRS)
implicit_gemm_backward = left_out("implicit_gemm_backward", _USE_PAIRS)
indice_maxpool_implicit_gemm = left_out("indice_maxpool_implicit_gemm", _USE_PAIRS)
indice_avgpool_implicit_gemm = left_out("indice_avgpool_implicit_gemm", _USE_PAIRS)
indice_maxpool_implicit_gemm_backward = left_out("indice_maxpool_implicit_gemm", _USE_PAIRS)
indice_avgpool_implicit_gemm_backward = left_out("indice_avgpool_implicit_gemm", _USE_PAIRS)
global_pool_rearrange = left_out("global_pool_rearrange", "use SparseGlobalMaxPool or its like")
fused_indice_conv = left_out("fused_indice_conv", "use indice_conv")
