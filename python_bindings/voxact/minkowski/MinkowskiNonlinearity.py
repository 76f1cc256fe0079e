"""Torch's activations, on the features of a sparse tensor or a tensor field."""

from typing import Any, ClassVar

import torch

from voxact._dialect import eager, part, require, stock_test
from voxact.minkowski.MinkowskiCommon import MinkowskiModuleBase
from voxact.minkowski.MinkowskiTensor import AnyTensor, Tensor

_is_stock_relu = stock_test(torch.nn.ReLU)


class MinkowskiNonlinearityBase(MinkowskiModuleBase):
    """Applies the torch module that a subclass names in `MODULE` to the features.

    Args:
        *args: The arguments of that module.
        **kwargs: The arguments of that module.
    """

    MODULE: ClassVar[type[torch.nn.Module]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.module = self.MODULE(*args, **kwargs)

    @eager
    def forward(self, input: AnyTensor) -> AnyTensor:
        """Applies the layer to each row.

        Args:
            input: A sparse tensor or a tensor field.
        """
        require("the input", input, Tensor)
        features = part(self, "module")(input._F)
        return input._with(features) if features is input._F else input._like(features)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.module.extra_repr()})"


class MinkowskiELU(MinkowskiNonlinearityBase):
    """`torch.nn.ELU`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.ELU


class MinkowskiHardshrink(MinkowskiNonlinearityBase):
    """`torch.nn.Hardshrink`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.Hardshrink


class MinkowskiHardsigmoid(MinkowskiNonlinearityBase):
    """`torch.nn.Hardsigmoid`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.Hardsigmoid


class MinkowskiHardtanh(MinkowskiNonlinearityBase):
    """`torch.nn.Hardtanh`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.Hardtanh


class MinkowskiHardswish(MinkowskiNonlinearityBase):
    """`torch.nn.Hardswish`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.Hardswish


class MinkowskiLeakyReLU(MinkowskiNonlinearityBase):
    """`torch.nn.LeakyReLU`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.LeakyReLU


class MinkowskiLogSigmoid(MinkowskiNonlinearityBase):
    """`torch.nn.LogSigmoid`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.LogSigmoid


class MinkowskiPReLU(MinkowskiNonlinearityBase):
    """`torch.nn.PReLU`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.PReLU


class MinkowskiReLU(MinkowskiNonlinearityBase):
    """`torch.nn.ReLU`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.ReLU

    def forward(self, input: AnyTensor) -> AnyTensor:
        """Applies the layer to each row.

        Args:
            input: A sparse tensor or a tensor field.
        """
        module = part(self, "module")
        if not (_is_stock_relu(module) and isinstance(input, Tensor)):
            return super().forward(input)
        return input._with(input._F.relu_() if module.inplace else input._F.relu())


class MinkowskiReLU6(MinkowskiNonlinearityBase):
    """`torch.nn.ReLU6`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.ReLU6


class MinkowskiRReLU(MinkowskiNonlinearityBase):
    """`torch.nn.RReLU`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.RReLU


class MinkowskiSELU(MinkowskiNonlinearityBase):
    """`torch.nn.SELU`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.SELU


class MinkowskiCELU(MinkowskiNonlinearityBase):
    """`torch.nn.CELU`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.CELU


class MinkowskiGELU(MinkowskiNonlinearityBase):
    """`torch.nn.GELU`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.GELU


class MinkowskiSigmoid(MinkowskiNonlinearityBase):
    """`torch.nn.Sigmoid`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.Sigmoid


class MinkowskiSiLU(MinkowskiNonlinearityBase):
    """`torch.nn.SiLU`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.SiLU


class MinkowskiSoftplus(MinkowskiNonlinearityBase):
    """`torch.nn.Softplus`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.Softplus


class MinkowskiSoftshrink(MinkowskiNonlinearityBase):
    """`torch.nn.Softshrink`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.Softshrink


class MinkowskiSoftsign(MinkowskiNonlinearityBase):
    """`torch.nn.Softsign`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.Softsign


class MinkowskiTanh(MinkowskiNonlinearityBase):
    """`torch.nn.Tanh`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.Tanh


class MinkowskiTanhshrink(MinkowskiNonlinearityBase):
    """`torch.nn.Tanhshrink`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.Tanhshrink


class MinkowskiThreshold(MinkowskiNonlinearityBase):
    """`torch.nn.Threshold`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.Threshold


class MinkowskiSoftmin(MinkowskiNonlinearityBase):
    """`torch.nn.Softmin`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.Softmin


class MinkowskiSoftmax(MinkowskiNonlinearityBase):
    """`torch.nn.Softmax`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.Softmax


class MinkowskiLogSoftmax(MinkowskiNonlinearityBase):
    """`torch.nn.LogSoftmax`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.LogSoftmax


class MinkowskiDropout(MinkowskiNonlinearityBase):
    """`torch.nn.Dropout`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.Dropout


class MinkowskiAlphaDropout(MinkowskiNonlinearityBase):
    """`torch.nn.AlphaDropout`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.AlphaDropout


class MinkowskiAdaptiveLogSoftmaxWithLoss(MinkowskiNonlinearityBase):
    """`torch.nn.AdaptiveLogSoftmaxWithLoss`, on the features of a sparse tensor or a tensor field.

    Args:
        *args: As for torch's module.
        **kwargs: As for torch's module.
    """

    MODULE = torch.nn.AdaptiveLogSoftmaxWithLoss

    def forward(self, input: Tensor, target: torch.Tensor) -> Any:  # type: ignore[override]
        """Returns torch's (output, loss).

        Args:
            input: The input.
            target: Each row's class.
        """
        return self.module(input._F, target)


class MinkowskiSinusoidal(MinkowskiModuleBase):
    """Computes sin(features @ kernel + bias) * coef, where all three are learned.

    Args:
        in_channel: The input's channels.
        out_channel: The output's channels.
    """

    def __init__(self, in_channel: int, out_channel: int) -> None:
        super().__init__()
        self.in_channel = in_channel
        self.out_channel = out_channel
        self.kernel, self.bias, self.coef = (
            torch.nn.Parameter(torch.rand(rows, out_channel)) for rows in (in_channel, 1, 1)
        )

    @eager
    def forward(self, input: AnyTensor) -> AnyTensor:
        """Applies the layer to each row.

        Args:
            input: A sparse tensor or a tensor field.
        """
        require("the input", input, Tensor)
        return input._like(torch.addmm(self.bias, input._F, self.kernel).sin() * self.coef)
