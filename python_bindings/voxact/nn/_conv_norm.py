import torch
from torch import Tensor

from voxact._activation import ACTIVATIONS, Activation, activate, hides_its_sign
from voxact._arguments import index_in, number
from voxact._batch_norm import has_hooks, running_moments, tensors_of
from voxact._conv_norm import run_conv_norm
from voxact._convolution import Epilogue, Layer, autocast, convolve_tensor, residual_on
from voxact._coordinates import CoordinateMap
from voxact._distributed import Ranks
from voxact._native import eager
from voxact._normalization import Norm
from voxact._tensor import SparseTensor
from voxact.nn._conv import Conv, ConvTranspose
from voxact.nn._norm import BatchNorm, SyncBatchNorm, norm_add_activate


class ConvNorm(torch.nn.Module):
    """activation(norm(conv(x)) + residual).

    In evaluation mode it is one kernel, which reads the norm's own tensors, so nothing is folded
    ahead of time that could go stale. In training, all after the convolution is fused. Submodules
    that have hooks, or were replaced by other kinds, are called in turn instead.
    """

    # For a layer whose result goes only to convolutions; see `norm_add_activate`.
    _transient = False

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
        """The arguments are those of `functional.conv`."""
        conv, norm = self.conv, self.norm
        activation, slope = self.activation, number("negative_slope", self.negative_slope)
        index = index_in("activation", activation, ACTIVATIONS)
        # Torch's own conversion to a synchronised norm leaves the third kind.
        if type(norm) not in (BatchNorm, SyncBatchNorm, torch.nn.SyncBatchNorm) or has_hooks(norm):
            y: SparseTensor = conv(x, onto=onto)
            y = (
                y.with_features(norm(y.features))
                if isinstance(norm, torch.nn.SyncBatchNorm)
                else norm(y)
            )
            y = y if residual is None else y + residual
            y = y.with_features(activate(y.features, activation, slope))
        elif not _is_plain(conv) or not (norm.training or norm.running_mean is not None):
            y = norm_add_activate(norm, conv(x, onto=onto), residual, activation, slope)
        elif norm.training:
            y = self._train(conv, norm, x, onto, residual)
        else:
            conv._check(x)
            route = x._map._route(conv.shape, onto)
            mean, variance, scale, bias = tensors_of(norm)
            added = residual_on(route[1], residual)
            epilogue = Epilogue(mean, variance, norm.eps, scale, bias, added, index, slope)
            return convolve_tensor(x, conv.weight, route, epilogue, out, conv.groups)
        return y if out is None else y.with_features(_copy_into(out, y.features))

    def _train(
        self,
        conv: Conv,
        norm: BatchNorm,
        x: SparseTensor,
        onto: CoordinateMap | None,
        residual: SparseTensor | None,
    ) -> SparseTensor:
        activation, slope, weight = self.activation, self.negative_slope, conv.weight
        conv._check(x)
        layer = Layer.of(x._map, x._map._route(conv.shape, onto), weight, conv.groups)
        features = autocast(x._features)
        if Ranks.of(norm) or hides_its_sign(activation, slope) or features.dtype != layer.dtype:
            y = conv(x, onto=onto)
            return norm_add_activate(norm, y, residual, activation, slope, self._transient)
        added = residual_on(layer.output, residual)
        added = None if added is None else autocast(added)
        running = running_moments(norm, len(layer.output))
        tensors = features, weight, norm.weight, norm.bias, added
        measured = Norm(norm.eps, True, activation, slope)
        return run_conv_norm(x, layer, measured, running, tensors, self._transient)

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}"


def _is_plain(conv: Conv) -> bool:
    # Pruning and spectral norm, for two, work out the weight in a hook.
    return type(conv) in (Conv, ConvTranspose) and conv.bias is None and not has_hooks(conv)


def _copy_into(out: Tensor, features: Tensor) -> Tensor:
    if (out.shape, out.device) != (features.shape, features.device):
        raise ValueError(
            f"out must be {list(features.shape)} on {features.device}, "
            f"not {list(out.shape)} on {out.device}"
        )
    return out.copy_(features)
