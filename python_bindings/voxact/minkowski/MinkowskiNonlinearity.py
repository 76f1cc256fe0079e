"""Torch's activations, on the features of a sparse tensor or a tensor field."""

from typing import Any, ClassVar

import torch

from voxact._dialect import eager, part, require, stock_test
from voxact.minkowski.MinkowskiCommon import MinkowskiModuleBase
from voxact.minkowski.MinkowskiTensor import AnyTensor, Tensor

_is_stock_relu = stock_test(torch.nn.ReLU)


class MinkowskiNonlinearityBase(MinkowskiModuleBase):
    MODULE: ClassVar[type[torch.nn.Module]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.module = self.MODULE(*args, **kwargs)

    @eager
    def forward(self, input: AnyTensor) -> AnyTensor:
        require("the input", input, Tensor)
        features = part(self, "module")(input._F)
        return input._with(features) if features is input._F else input._like(features)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.module.extra_repr()})"


class MinkowskiELU(MinkowskiNonlinearityBase):
    MODULE = torch.nn.ELU


class MinkowskiHardshrink(MinkowskiNonlinearityBase):
    MODULE = torch.nn.Hardshrink


class MinkowskiHardsigmoid(MinkowskiNonlinearityBase):
    MODULE = torch.nn.Hardsigmoid


class MinkowskiHardtanh(MinkowskiNonlinearityBase):
    MODULE = torch.nn.Hardtanh


class MinkowskiHardswish(MinkowskiNonlinearityBase):
    MODULE = torch.nn.Hardswish


class MinkowskiLeakyReLU(MinkowskiNonlinearityBase):
    MODULE = torch.nn.LeakyReLU


class MinkowskiLogSigmoid(MinkowskiNonlinearityBase):
    MODULE = torch.nn.LogSigmoid


class MinkowskiPReLU(MinkowskiNonlinearityBase):
    MODULE = torch.nn.PReLU


class MinkowskiReLU(MinkowskiNonlinearityBase):
    MODULE = torch.nn.ReLU

    def forward(self, input: AnyTensor) -> AnyTensor:
        """A network has one for each convolution, so the call of `module` is worth saving."""
        module = part(self, "module")
        if not (_is_stock_relu(module) and isinstance(input, Tensor)):
            return super().forward(input)
        return input._with(input._F.relu_() if module.inplace else input._F.relu())


class MinkowskiReLU6(MinkowskiNonlinearityBase):
    MODULE = torch.nn.ReLU6


class MinkowskiRReLU(MinkowskiNonlinearityBase):
    MODULE = torch.nn.RReLU


class MinkowskiSELU(MinkowskiNonlinearityBase):
    MODULE = torch.nn.SELU


class MinkowskiCELU(MinkowskiNonlinearityBase):
    MODULE = torch.nn.CELU


class MinkowskiGELU(MinkowskiNonlinearityBase):
    MODULE = torch.nn.GELU


class MinkowskiSigmoid(MinkowskiNonlinearityBase):
    MODULE = torch.nn.Sigmoid


class MinkowskiSiLU(MinkowskiNonlinearityBase):
    MODULE = torch.nn.SiLU


class MinkowskiSoftplus(MinkowskiNonlinearityBase):
    MODULE = torch.nn.Softplus


class MinkowskiSoftshrink(MinkowskiNonlinearityBase):
    MODULE = torch.nn.Softshrink


class MinkowskiSoftsign(MinkowskiNonlinearityBase):
    MODULE = torch.nn.Softsign


class MinkowskiTanh(MinkowskiNonlinearityBase):
    MODULE = torch.nn.Tanh


class MinkowskiTanhshrink(MinkowskiNonlinearityBase):
    MODULE = torch.nn.Tanhshrink


class MinkowskiThreshold(MinkowskiNonlinearityBase):
    MODULE = torch.nn.Threshold


class MinkowskiSoftmin(MinkowskiNonlinearityBase):
    MODULE = torch.nn.Softmin


class MinkowskiSoftmax(MinkowskiNonlinearityBase):
    MODULE = torch.nn.Softmax


class MinkowskiLogSoftmax(MinkowskiNonlinearityBase):
    MODULE = torch.nn.LogSoftmax


class MinkowskiDropout(MinkowskiNonlinearityBase):
    MODULE = torch.nn.Dropout


class MinkowskiAlphaDropout(MinkowskiNonlinearityBase):
    MODULE = torch.nn.AlphaDropout


class MinkowskiAdaptiveLogSoftmaxWithLoss(MinkowskiNonlinearityBase):
    MODULE = torch.nn.AdaptiveLogSoftmaxWithLoss

    def forward(self, input: Tensor, target: torch.Tensor) -> Any:  # type: ignore[override]
        """Torch's (output, loss)."""
        return self.module(input._F, target)


class MinkowskiSinusoidal(MinkowskiModuleBase):
    """sin(features @ kernel + bias) * coef."""

    def __init__(self, in_channel: int, out_channel: int) -> None:
        super().__init__()
        self.in_channel = in_channel
        self.out_channel = out_channel
        self.kernel, self.bias, self.coef = (
            torch.nn.Parameter(torch.rand(rows, out_channel)) for rows in (in_channel, 1, 1)
        )

    @eager
    def forward(self, input: AnyTensor) -> AnyTensor:
        require("the input", input, Tensor)
        return input._like(torch.addmm(self.bias, input._F, self.kernel).sin() * self.coef)
