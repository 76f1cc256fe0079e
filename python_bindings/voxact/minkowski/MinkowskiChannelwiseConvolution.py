from voxact._dialect import dense_weight, eager, require_within_limit
from voxact.minkowski._old_names import (
    KERNEL_ATTRIBUTES,
    WEIGHT_ATTRIBUTES,
    old_keywords,
    old_layer_attributes,
)
from voxact.minkowski.MinkowskiCommon import MinkowskiModuleBase, StrideType
from voxact.minkowski.MinkowskiConvolution import _convolve, _draw_uniform, _new_parameter
from voxact.minkowski.MinkowskiKernelGenerator import KernelGenerator, _generator_for
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor, Target


@old_layer_attributes(**KERNEL_ATTRIBUTES, **WEIGHT_ATTRIBUTES)
class MinkowskiChannelwiseConvolution(MinkowskiModuleBase):
    """Convolves each channel on its own.

    `kernel` is [offsets, channels], and `bias` is [1, channels].

    Args:
        in_channels: The input's channels.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        bias: Whether to add a learned bias.
        kernel_generator: A kernel that overrules `kernel_size`, `stride` and `dilation`.
        dimension: The number of spatial axes.
    """

    @old_keywords(has_bias="bias=")
    def __init__(
        self,
        in_channels: int,
        kernel_size: StrideType = -1,
        stride: StrideType = 1,
        dilation: StrideType = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        self.kernel_generator = _generator_for(
            kernel_generator, kernel_size, stride, dilation, dimension
        )
        require_within_limit(self.kernel_generator.kernel_volume, "offsets")
        self.in_channels = self.out_channels = in_channels
        self.dimension = self.kernel_generator.dimension
        self.kernel = _new_parameter(self.kernel_generator.kernel_volume, in_channels)
        self.bias = _new_parameter(1, in_channels) if bias else None
        self.reset_parameters()

    @eager
    def forward(self, input: SparseTensor, coords: Target = None) -> SparseTensor:
        """Convolves `input`.

        Args:
            input: The input.
            coords: The rows to write: a sparse tensor, a key, or the coordinates themselves.
        """
        weight, groups = dense_weight(self.kernel)[:, None], self.kernel.shape[1]
        return _convolve(input, coords, self.kernel_generator, False, weight, self.bias, groups)

    def reset_parameters(self, is_transpose: bool = False) -> None:
        """Draws the kernel and the bias again, uniformly within 1 / sqrt(fan).

        Args:
            is_transpose: Has no effect.
        """
        _draw_uniform(self.kernel.numel(), self.kernel, self.bias)

    def extra_repr(self) -> str:
        return f"in={self.in_channels}, {self.kernel_generator._describe()}"
