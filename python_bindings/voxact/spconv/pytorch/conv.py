"""Convolutions. `algo`, `fp32_accum` and `large_kernel_fast_algo` change nothing: Voxact chooses
its own kernels, and always sums in float32 or better."""

import math
import operator
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from voxact._dialect import (
    KernelShape,
    convolve,
    eager,
    find_map,
    parameter,
    require,
    require_within_limit,
)
from voxact.cumm.tensorview.gemm import Activation
from voxact.spconv import constants
from voxact.spconv._errors import UsageError, refuse_int8
from voxact.spconv.core import ConvAlgo
from voxact.spconv.pytorch._geometry import per_axis
from voxact.spconv.pytorch._window import WindowLayer
from voxact.spconv.pytorch.core import SparseConvTensor, level_of
from voxact.spconv.pytorch.core import expand_nd as expand_nd
from voxact.spconv.pytorch.modules import SparseModule as SparseModule

_SIZE_1 = KernelShape(1)


def activated(features: Tensor, act_type: Any, act_alpha: float) -> Tensor:
    """Applies one of cumm's activations to features.

    Args:
        features: [rows, channels].
        act_type: An activation to apply to the result, from `tensorview.gemm.Activation`.
        act_alpha: The slope of a leaky ReLU below 0.
    """
    # By name, since `act_type` may come from a real cumm.
    name = getattr(act_type, "name", None)
    if name == "LeakyReLU":
        return nn.functional.leaky_relu(features, act_alpha)
    if name in ("ReLU", "Sigmoid"):
        return features.relu() if name == "ReLU" else features.sigmoid()
    if name != "None_":
        raise ValueError(f"act_type must be one of tensorview.gemm.Activation, not {act_type!r}")
    return features


class SparseConvolution(WindowLayer):
    """Any of spconv's convolutions. `weight` is [out, *kernel_size, in / groups].

    A layer of size 1 that keeps its rows reads that memory as an [in, out] matrix, as spconv's
    checkpoints expect.

    Args:
        ndim: The number of spatial axes.
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        groups: The number of runs of input channels that each feed their own run of output
            channels.
        bias: Whether to add a learned bias.
        subm: Whether the output's rows are the input's.
        output_padding: The cells added at the end of each axis of a transposed layer's output.
        transposed: Whether the layer is transposed.
        inverse: Whether to go back to the input rows of the layer that stored `indice_key`.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        fp32_accum: Has no effect.
        record_voxel_count: Whether to keep the largest number of output rows so far in a buffer.
        act_type: An activation to apply to the result, from `tensorview.gemm.Activation`.
        act_alpha: The slope of a leaky ReLU below 0.
        act_beta: Has no effect.
        large_kernel_fast_algo: Has no effect.
        name: A name for the layer.
        device: Where to create the parameters.
        dtype: The parameters' dtype.
    """

    scale, zero_point = 1.0, 0  # Those of a layer that is not quantized.

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Any = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        act_type: Activation = Activation.None_,
        act_alpha: float = 0,
        act_beta: float = 0,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(ndim, kernel_size, stride, padding, dilation, subm, indice_key, algo, name)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.transposed, self.inverse, self.fp32_accum = transposed, inverse, fp32_accum
        self.output_padding = per_axis("output_padding", ndim, output_padding)
        self.act_type, self.act_alpha, self.act_beta = act_type, act_alpha, act_beta
        volume = math.prod(self.kernel_size)
        require_within_limit(volume, "offsets")
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise UsageError(
                f"groups is {groups}, which must divide {in_channels} and {out_channels} channels"
            )
        if subm and (transposed or inverse):
            raise UsageError("a submanifold layer cannot be transposed or inverse as well")
        self.conv1x1 = volume == 1 and (subm or math.prod(self.stride) == 1)
        if self.conv1x1 and not subm and any(self.padding):
            raise UsageError(f"padding must be 0 with size 1 and stride 1, not {self.padding}")

        self._count_voxels(record_voxel_count, device)
        self.weight_shape = [out_channels, *self.kernel_size, in_channels // groups]
        self.weight = nn.Parameter(torch.empty(self.weight_shape, device=device, dtype=dtype))
        shift = nn.Parameter(self.weight.new_empty(out_channels)) if bias else None
        self.register_parameter("bias", shift)
        self.reset_parameters()
        self.register_load_state_dict_pre_hook(type(self)._load_weight_different_layout)  # type: ignore[no-untyped-call]

    # Pickled layers name this hook, as do those that spconv pickled.
    def _load_weight_different_layout(self, state: dict[str, Any], prefix: str, *_: object) -> None:
        self._allow_missing_count(state, prefix)
        layout, key = constants.SAVED_WEIGHT_LAYOUT, prefix + "weight"
        if layout in ("", "KRSC") or key not in state:
            return
        if layout not in ("RSKC", "RSCK"):
            raise ValueError(
                f"SPCONV_SAVED_WEIGHT_LAYOUT must be KRSC, RSKC or RSCK, not {layout!r}"
            )
        moved = state[key].movedim(-2 if layout == "RSKC" else -1, 0)
        # Every version reads a size-1 weight's memory as [in, out].
        state[key] = state[key].reshape(moved.shape) if self.conv1x1 else moved

    def reset_parameters(self) -> None:
        """Draws the weight and the bias again, uniformly within 1 / sqrt(fan in)."""
        bound = max(1, math.prod(self.weight.shape[1:])) ** -0.5
        for values in (self.weight, parameter(self, "bias")):
            if values is not None:
                nn.init.uniform_(values, -bound, bound)

    def is_inverseable(self) -> bool:
        """Whether an inverse layer can undo this one."""
        return self.indice_key is not None and not self.subm

    @eager
    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        """Convolves `input`, adds `add_input`, and applies `act_type`.

        Args:
            input: The input.
            add_input: A tensor on the output's rows.
        """
        tensors = input, parameter(self, "weight"), parameter(self, "bias"), add_input
        return self._conv_forward(
            self.training, *tensors, act_type=self.act_type, act_alpha=self.act_alpha
        )

    def _conv_forward(
        self,
        training: bool,
        input: SparseConvTensor,
        weight: Tensor,
        bias: Tensor | None,
        add_input: SparseConvTensor | None = None,
        channel_scale: Tensor | None = None,
        output_scale: float | None = None,
        name: str | None = None,
        sparse_unique_name: str = "",
        act_type: Activation = Activation.None_,
        act_alpha: float = 0,
        act_beta: float = 0,
    ) -> SparseConvTensor:
        """A subclass that computes its weight calls this, as in spconv."""
        if channel_scale is not None or output_scale is not None:
            refuse_int8()
        out = self._start(input)
        features = input._features
        if len(shape := features.shape) != 2 or shape[1] != self.in_channels:
            raise UsageError(f"{self} takes features [rows, {self.in_channels}], not {list(shape)}")
        if self.conv1x1 and not (self.inverse and self.indice_key in input._keys):
            features = self._multiply(input, weight, bias)
            out._indices = input._indices
            if self.transposed:
                out._shape = [*map(operator.add, out._shape, self.output_padding)]
        else:
            # Only submanifold layers share a key, and only a backward pass reads the map again.
            once = not (self.subm or torch.is_grad_enabled())
            pairs = find_map(*self._land(input, out), once)
            features = convolve(pairs, features, weight, bias, self.groups, None, None, True)
        if add_input is not None:
            require("add_input", add_input, SparseConvTensor)
            features = features + add_input._features
        if getattr(act_type, "name", None) != "None_":
            if training:
                raise UsageError(f"act_type {act_type} is for evaluation; call .eval()")
            features = activated(features, act_type, act_alpha)
        return self._finish(out, features)

    def _multiply(self, x: SparseConvTensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """On the engine, since torch's product would allocate cuBLAS's workspaces."""
        features, level = x._features, x._indices.known
        # Each row reads only itself, so it does not matter if the indices have been edited.
        if level is None or len(level.rows) != features.shape[0]:
            level = level_of(x)
        pairs = find_map(level.on(features.device).rows, _SIZE_1, None)
        if self.groups == 1:
            matrix = weight.reshape(1, self.in_channels, self.out_channels)
            return convolve(pairs, features, matrix, bias)
        # spconv has no groups, so no checkpoint expects its reading of the memory.
        return convolve(pairs, features, weight, bias, self.groups, out_first=True)

    def extra_repr(self) -> str:
        text = f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}"
        text += f", groups={self.groups}" if self.groups != 1 else ""
        return text + (", bias=False" if parameter(self, "bias") is None else "")


class _Regular(SparseConvolution):
    """Writes every cell of its output that a row reaches."""

    _AXES: ClassVar[int]
    _TRANSPOSED: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self._AXES,
            *(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias),
            transposed=self._TRANSPOSED,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            record_voxel_count=record_voxel_count,
            name=name,
        )


class _Transposed(_Regular):
    _TRANSPOSED = True


class _Submanifold(SparseConvolution):
    """Writes its input's rows. As in spconv, `stride` and `padding` change nothing."""

    _AXES: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self._AXES,
            *(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias),
            subm=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            name=name,
        )


class _Inverse(SparseConvolution):
    """Writes the input rows of the layer that stored `indice_key`, with that layer's geometry."""

    _AXES: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        indice_key: str,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self._AXES,
            *(in_channels, out_channels, kernel_size),
            bias=bias,
            inverse=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            name=name,
        )


class SparseConv1d(_Regular):
    """A 1-D convolution that writes every cell of its output that a row reaches.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        groups: The number of runs of input channels that each feed their own run of output
            channels.
        bias: Whether to add a learned bias.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        fp32_accum: Has no effect.
        record_voxel_count: Whether to keep the largest number of output rows so far in a buffer.
        large_kernel_fast_algo: Has no effect.
        name: A name for the layer.
    """

    _AXES = 1


class SparseConv2d(_Regular):
    """A 2-D convolution that writes every cell of its output that a row reaches.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        groups: The number of runs of input channels that each feed their own run of output
            channels.
        bias: Whether to add a learned bias.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        fp32_accum: Has no effect.
        record_voxel_count: Whether to keep the largest number of output rows so far in a buffer.
        large_kernel_fast_algo: Has no effect.
        name: A name for the layer.
    """

    _AXES = 2


class SparseConv3d(_Regular):
    """A 3-D convolution that writes every cell of its output that a row reaches.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        groups: The number of runs of input channels that each feed their own run of output
            channels.
        bias: Whether to add a learned bias.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        fp32_accum: Has no effect.
        record_voxel_count: Whether to keep the largest number of output rows so far in a buffer.
        large_kernel_fast_algo: Has no effect.
        name: A name for the layer.
    """

    _AXES = 3


class SparseConv4d(_Regular):
    """A 4-D convolution that writes every cell of its output that a row reaches.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        groups: The number of runs of input channels that each feed their own run of output
            channels.
        bias: Whether to add a learned bias.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        fp32_accum: Has no effect.
        record_voxel_count: Whether to keep the largest number of output rows so far in a buffer.
        large_kernel_fast_algo: Has no effect.
        name: A name for the layer.
    """

    _AXES = 4


class SparseConvTranspose1d(_Transposed):
    """A 1-D transposed convolution that writes every cell that a row reaches.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        groups: The number of runs of input channels that each feed their own run of output
            channels.
        bias: Whether to add a learned bias.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        fp32_accum: Has no effect.
        record_voxel_count: Whether to keep the largest number of output rows so far in a buffer.
        large_kernel_fast_algo: Has no effect.
        name: A name for the layer.
    """

    _AXES = 1


class SparseConvTranspose2d(_Transposed):
    """A 2-D transposed convolution that writes every cell that a row reaches.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        groups: The number of runs of input channels that each feed their own run of output
            channels.
        bias: Whether to add a learned bias.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        fp32_accum: Has no effect.
        record_voxel_count: Whether to keep the largest number of output rows so far in a buffer.
        large_kernel_fast_algo: Has no effect.
        name: A name for the layer.
    """

    _AXES = 2


class SparseConvTranspose3d(_Transposed):
    """A 3-D transposed convolution that writes every cell that a row reaches.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        groups: The number of runs of input channels that each feed their own run of output
            channels.
        bias: Whether to add a learned bias.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        fp32_accum: Has no effect.
        record_voxel_count: Whether to keep the largest number of output rows so far in a buffer.
        large_kernel_fast_algo: Has no effect.
        name: A name for the layer.
    """

    _AXES = 3


class SparseConvTranspose4d(_Transposed):
    """A 4-D transposed convolution that writes every cell that a row reaches.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        padding: The cells added on each side: one value, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        groups: The number of runs of input channels that each feed their own run of output
            channels.
        bias: Whether to add a learned bias.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        fp32_accum: Has no effect.
        record_voxel_count: Whether to keep the largest number of output rows so far in a buffer.
        large_kernel_fast_algo: Has no effect.
        name: A name for the layer.
    """

    _AXES = 4


class SubMConv1d(_Submanifold):
    """A 1-D submanifold convolution, which writes its input's rows.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: Has no effect, as in spconv.
        padding: Has no effect, as in spconv.
        dilation: The distance between offsets: one value, or one for each axis.
        groups: The number of runs of input channels that each feed their own run of output
            channels.
        bias: Whether to add a learned bias.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        fp32_accum: Has no effect.
        large_kernel_fast_algo: Has no effect.
        name: A name for the layer.
    """

    _AXES = 1


class SubMConv2d(_Submanifold):
    """A 2-D submanifold convolution, which writes its input's rows.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: Has no effect, as in spconv.
        padding: Has no effect, as in spconv.
        dilation: The distance between offsets: one value, or one for each axis.
        groups: The number of runs of input channels that each feed their own run of output
            channels.
        bias: Whether to add a learned bias.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        fp32_accum: Has no effect.
        large_kernel_fast_algo: Has no effect.
        name: A name for the layer.
    """

    _AXES = 2


class SubMConv3d(_Submanifold):
    """A 3-D submanifold convolution, which writes its input's rows.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: Has no effect, as in spconv.
        padding: Has no effect, as in spconv.
        dilation: The distance between offsets: one value, or one for each axis.
        groups: The number of runs of input channels that each feed their own run of output
            channels.
        bias: Whether to add a learned bias.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        fp32_accum: Has no effect.
        large_kernel_fast_algo: Has no effect.
        name: A name for the layer.
    """

    _AXES = 3


class SubMConv4d(_Submanifold):
    """A 4-D submanifold convolution, which writes its input's rows.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis.
        stride: Has no effect, as in spconv.
        padding: Has no effect, as in spconv.
        dilation: The distance between offsets: one value, or one for each axis.
        groups: The number of runs of input channels that each feed their own run of output
            channels.
        bias: Whether to add a learned bias.
        indice_key: A name to store the layer's map under, for later layers to reuse or invert.
        algo: Has no effect.
        fp32_accum: Has no effect.
        large_kernel_fast_algo: Has no effect.
        name: A name for the layer.
    """

    _AXES = 4


class SparseInverseConv1d(_Inverse):
    """A 1-D convolution that goes back to the input rows of an earlier layer.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: The size of that layer's kernel.
        indice_key: The key that the earlier layer stored its map under.
        bias: Whether to add a learned bias.
        algo: Has no effect.
        fp32_accum: Has no effect.
        large_kernel_fast_algo: Has no effect.
        name: A name for the layer.
    """

    _AXES = 1


class SparseInverseConv2d(_Inverse):
    """A 2-D convolution that goes back to the input rows of an earlier layer.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: The size of that layer's kernel.
        indice_key: The key that the earlier layer stored its map under.
        bias: Whether to add a learned bias.
        algo: Has no effect.
        fp32_accum: Has no effect.
        large_kernel_fast_algo: Has no effect.
        name: A name for the layer.
    """

    _AXES = 2


class SparseInverseConv3d(_Inverse):
    """A 3-D convolution that goes back to the input rows of an earlier layer.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: The size of that layer's kernel.
        indice_key: The key that the earlier layer stored its map under.
        bias: Whether to add a learned bias.
        algo: Has no effect.
        fp32_accum: Has no effect.
        large_kernel_fast_algo: Has no effect.
        name: A name for the layer.
    """

    _AXES = 3


class SparseInverseConv4d(_Inverse):
    """A 4-D convolution that goes back to the input rows of an earlier layer.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: The size of that layer's kernel.
        indice_key: The key that the earlier layer stored its map under.
        bias: Whether to add a learned bias.
        algo: Has no effect.
        fp32_accum: Has no effect.
        large_kernel_fast_algo: Has no effect.
        name: A name for the layer.
    """

    _AXES = 4


DEFAULT_SPARSE_CONV_TYPES = {
    layer
    for kind in (_Regular, _Transposed, _Submanifold, _Inverse)
    for layer in kind.__subclasses__()
} - {_Transposed}
