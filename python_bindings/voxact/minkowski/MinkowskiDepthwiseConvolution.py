from voxact.minkowski._enums import ConvolutionMode
from voxact.minkowski.MinkowskiChannelwiseConvolution import MinkowskiChannelwiseConvolution
from voxact.minkowski.MinkowskiCommon import StrideType
from voxact.minkowski.MinkowskiKernelGenerator import KernelGenerator
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor, Target


class MinkowskiDepthwiseConvolution(MinkowskiChannelwiseConvolution):
    """The channelwise convolution, with the arguments of the fork that ConvNeXt V2 uses."""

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
        return super().forward(input, coordinates)
