import torch
from torch import Tensor

from voxact._activation import ACTIVATIONS, Activation, activate, hides_its_sign
from voxact._arguments import index_in, number
from voxact._batch_norm import running_moments, tensors_of
from voxact._conv_norm import Step, run_conv_norm
from voxact._convolution import Epilogue, Layer, autocast, convolve_tensor, residual_on
from voxact._coordinates import CoordinateMap
from voxact._distributed import Ranks
from voxact._modules import buffer, has_hooks, parameter, part
from voxact._native import eager
from voxact._normalization import Norm
from voxact._residual import run_residual
from voxact._tensor import SparseTensor
from voxact.nn._conv import Conv, ConvTranspose
from voxact.nn._norm import BatchNorm, SyncBatchNorm, norm_add_activate


class ConvNorm(torch.nn.Module):
    """activation(norm(conv(x)) + residual).

    In evaluation mode it is one kernel, which reads the norm's own tensors, so nothing is folded
    ahead of time that could go stale. In training, all after the convolution is fused. Submodules
    that have hooks, or were replaced by other kinds, are called in turn instead.
    """

    # For a layer whose result only convolutions would keep; see `norm_add_activate`.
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
        conv, norm = part(self, "conv"), part(self, "norm")
        activation, slope = self.activation, number("negative_slope", self.negative_slope)
        index = index_in("activation", activation, ACTIVATIONS)
        if not _is_own(norm):
            y: SparseTensor = conv(x, onto=onto)
            y = (
                y.with_features(norm(y.features))
                if isinstance(norm, torch.nn.SyncBatchNorm)
                else norm(y)
            )
            y = y if residual is None else y + residual
            y = y.with_features(activate(y.features, activation, slope))
        elif not _is_plain(conv) or not (norm.training or buffer(norm, "running_mean") is not None):
            y = norm_add_activate(norm, conv(x, onto=onto), residual, activation, slope)
        elif norm.training:
            y = self._train(conv, norm, x, onto, residual)
        else:
            conv._check(x)
            route = x._map._route(conv.shape, onto)
            mean, variance, scale, bias = tensors_of(norm)
            added = residual_on(route[1], residual)
            epilogue = Epilogue(mean, variance, norm.eps, scale, bias, added, index, slope)
            weight = parameter(conv, "weight")
            return convolve_tensor(x, weight, route, epilogue, out, conv.groups)
        return y if out is None else y.with_features(_copy_into(out, y.features))

    def _train(
        self,
        conv: Conv,
        norm: BatchNorm,
        x: SparseTensor,
        onto: CoordinateMap | None,
        residual: SparseTensor | None,
    ) -> SparseTensor:
        conv._check(x)
        features = autocast(x._features)
        step = self._step(conv, norm, x._map, onto, features.dtype)
        if step is None:
            y, activation = conv(x, onto=onto), (self.activation, self.negative_slope)
            return norm_add_activate(norm, y, residual, *activation, self._transient)
        added = residual_on(step.layer.output, residual)
        added = None if added is None else autocast(added)
        tensors = features, parameter(conv, "weight"), *tensors_of(norm)[2:], added
        return run_conv_norm(x, step, tensors, self._transient)

    def _step(
        self,
        conv: Conv,
        norm: BatchNorm,
        rows: CoordinateMap,
        onto: CoordinateMap | None,
        dtype: torch.dtype,
    ) -> Step | None:
        """None if one operator cannot do all of it."""
        activation, slope = self.activation, self.negative_slope
        weight = parameter(conv, "weight")
        layer = Layer.of(rows, rows._route(conv.shape, onto), weight, conv.groups)
        if Ranks.of(norm) or hides_its_sign(activation, slope) or dtype != layer.dtype:
            return None
        running = running_moments(norm, len(layer.output))
        return Step(layer, Norm(norm.eps, True, activation, slope), running)

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}"


@eager
def train_residual(x: SparseTensor, *layers: ConvNorm) -> SparseTensor | None:
    """second(first(x), residual=x), or with shortcut(x) if there is a third layer, as one node of
    the graph. None if something would notice, and the layers must be called in turn."""
    steps: list[Step] = []
    parameters: list[Tensor | None] = []
    for layer in layers:
        if type(layer) is not ConvNorm or has_hooks(layer) or "forward" in layer.__dict__:
            return None
        conv, norm = part(layer, "conv"), part(layer, "norm")
        if not (_is_own(norm) and norm.training and _is_plain(conv) and conv.shape._keeps_rows):
            return None
        index_in("activation", layer.activation, ACTIVATIONS)
        number("negative_slope", layer.negative_slope)
        if layer is layers[0]:
            conv._check(x)
        step = layer._step(conv, norm, x._map, None, x._features.dtype)
        if step is None:
            return None
        steps.append(step)
        parameters += parameter(conv, "weight"), *tensors_of(norm)[2:]
    return run_residual(x, steps, parameters)


def _is_own(norm: BatchNorm) -> bool:
    # Torch's own conversion to a synchronised norm leaves the third kind.
    return type(norm) in (BatchNorm, SyncBatchNorm, torch.nn.SyncBatchNorm) and not has_hooks(norm)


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
