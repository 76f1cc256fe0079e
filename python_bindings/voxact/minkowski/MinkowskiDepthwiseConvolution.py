from voxact.minkowski._enums import ConvolutionMode
from voxact.minkowski.MinkowskiChannelwiseConvolution import MinkowskiChannelwiseConvolution
from voxact.minkowski.MinkowskiCommon import StrideType
from voxact.minkowski.MinkowskiKernelGenerator import KernelGenerator
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor, Target


class MinkowskiDepthwiseConvolution(MinkowskiChannelwiseConvolution):
    """The channelwise convolution, with the arguments of the fork that ConvNeXt V2 uses.

    Args:
        in_channels: The input's channels.
        kernel_size: One size, or one for each axis.
        stride: One stride, or one for each axis.
        dilation: The distance between offsets: one value, or one for each axis.
        bias: Whether to add a learned bias.
        kernel_generator: A kernel that overrules `kernel_size`, `stride` and `dilation`.
        convolution_mode: Has no effect.
        dimension: The number of spatial axes.
        use_cuda_kernel: Has no effect.
    """

    def __init__(
        self,
        in_channels: int,
        kernel_size: StrideType = -1,
        stride: StrideType = 1,
        dilation: StrideType = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int = -1,
        use_cuda_kernel: bool = True,
    ) -> None:
        super().__init__(
            in_channels, kernel_size, stride, dilation, bias, kernel_generator, dimension
        )
        self.convolution_mode = convolution_mode
        self.use_cuda_kernel = use_cuda_kernel

    def forward(  # type: ignore[override]
        self, input: SparseTensor, coordinates: Target = None
    ) -> SparseTensor:
        """Convolves `input`.

        Args:
            input: The input.
            coordinates: The rows to write: a sparse tensor, a key, or the coordinates themselves.
        """
        return super().forward(input, coordinates)
