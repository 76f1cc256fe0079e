import torch
from torch import Tensor

from voxact._engine import eager, index_in, number, require
from voxact._engine.torch_private import norm_tensors, parameter, part, stock_test
from voxact._maps import CoordinateMap
from voxact._ops.activation import ACTIVATIONS, Activation, activate
from voxact._ops.batch_norm import AnyBatchNorm
from voxact._ops.convolution import Epilogue, convolve
from voxact._tensor import SparseTensor, on_rows, residual_on
from voxact.nn._conv import Conv, ConvTranspose
from voxact.nn._norm import BatchNorm, SyncBatchNorm, norm_add_activate

_is_stock_conv = stock_test(Conv, ConvTranspose)
# Torch's own conversion to a synchronised norm leaves the third kind.
_is_stock_norm = stock_test(BatchNorm, SyncBatchNorm, torch.nn.SyncBatchNorm)


class ConvNorm(torch.nn.Module):
    """activation(norm(conv(x)) + residual).

    In evaluation mode it is one kernel, which reads the norm's own tensors, so nothing is folded
    ahead of time that could go stale. In training, all after the convolution is fused. A submodule
    that has a hook or another `forward`, or was replaced by another kind, is called instead.

    Args:
        conv: The convolution, which must have no bias.
        activation: "relu", "leaky_relu" or None.
        negative_slope: The slope of "leaky_relu" below 0.
    """

    def __init__(
        self, conv: Conv, activation: Activation = "relu", *, negative_slope: float = 0.01
    ) -> None:
        super().__init__()
        index_in("activation", activation, ACTIVATIONS)
        if conv.bias is not None:
            raise ValueError("the norm cancels the convolution's bias; make it with bias=False")
        self.conv = conv
        self.norm = BatchNorm(conv.out_channels, device=conv.weight.device, dtype=conv.weight.dtype)
        self.activation = activation
        self.negative_slope = negative_slope

    @eager
    def forward(
        self,
        x: SparseTensor,
        *,
        onto: CoordinateMap | None = None,
        residual: SparseTensor | None = None,
        out: Tensor | None = None,
    ) -> SparseTensor:
        """Applies the convolution, the norm, the residual and the activation.

        Args:
            x: The input.
            onto: The rows to write, in place of those that the kernel would choose.
            residual: A tensor on the output's rows, which is added before the activation.
            out: Where to write the features. It may be a column slice of a wider tensor.
        """
        conv, norm = part(self, "conv"), part(self, "norm")
        activation = index_in("activation", self.activation, ACTIVATIONS)
        slope, fuses = number("negative_slope", self.negative_slope), _is_stock_norm(norm)
        if out is not None:
            require("out", out, Tensor)
        if fuses and not norm.training and _is_stock_conv(conv) and parameter(conv, "bias") is None:
            mean, variance, scale, bias = norm_tensors(norm)
            if mean is not None and variance is not None:
                map = conv._map_for(x, onto)
                added = residual_on("conv", map._output, residual)
                epilogue = Epilogue(scale, added, activation, slope, mean, variance, norm.eps)
                tensors = x._features, parameter(conv, "weight"), bias
                return on_rows(convolve(map, *tensors, conv.groups, epilogue, out), map._output)

        y: SparseTensor = conv(x) if onto is None else conv(x, onto=onto)
        if fuses:
            y = norm_add_activate(norm, y, residual, activation, slope)
        else:
            is_torchs = isinstance(norm, AnyBatchNorm) and not isinstance(norm, BatchNorm)
            y = y.with_features(norm(y.features)) if is_torchs else norm(y)
            y = y if residual is None else y + residual
            y = y.with_features(activate(y.features, activation, slope))
        return y if out is None else y.with_features(_copy_into(out, y.features))

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}"


def _copy_into(out: Tensor, features: Tensor) -> Tensor:
    if (out.shape, out.device) != (features.shape, features.device):
        raise ValueError(
            f"out must be {list(features.shape)} on {features.device}, "
            f"not {list(out.shape)} on {out.device}"
        )
    return out.copy_(features)
