"""`torch.nn.functional`, on the features of a sparse tensor or a tensor field."""

from collections.abc import Callable
from typing import Any

import torch

from voxact._dialect import require
from voxact.minkowski.MinkowskiTensor import AnyTensor, Tensor


def _wrap_tensor(input: AnyTensor, F: torch.Tensor) -> AnyTensor:
    return input._like(F)


def _lifted(name: str, loss: bool = False) -> Callable[..., Any]:
    """A loss returns torch's tensor; the others return one like their input."""
    function = getattr(torch.nn.functional, name)

    def call(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        require("the input", input, Tensor)
        result = function(input._F, *args, **kwargs)
        return result if loss else input._like(result)

    # By its name it can be pickled, as part of a model.
    call.__name__ = call.__qualname__ = name
    returned = "torch's tensor" if loss else "a tensor of the input's kind"
    call.__doc__ = f"""Applies `torch.nn.functional.{name}` to the features, and returns {returned}.

    Args:
        input: A sparse tensor or a tensor field.
        *args: The further arguments of torch's function.
        **kwargs: The same, by name.
    """
    return call


threshold = _lifted("threshold")
relu = _lifted("relu")
hardtanh = _lifted("hardtanh")
hardswish = _lifted("hardswish")
relu6 = _lifted("relu6")
elu = _lifted("elu")
selu = _lifted("selu")
celu = _lifted("celu")
leaky_relu = _lifted("leaky_relu")
prelu = _lifted("prelu")
rrelu = _lifted("rrelu")
glu = _lifted("glu")
gelu = _lifted("gelu")
logsigmoid = _lifted("logsigmoid")
hardshrink = _lifted("hardshrink")
tanhshrink = _lifted("tanhshrink")
softsign = _lifted("softsign")
softplus = _lifted("softplus")
softmin = _lifted("softmin")
softmax = _lifted("softmax")
softshrink = _lifted("softshrink")
gumbel_softmax = _lifted("gumbel_softmax")
log_softmax = _lifted("log_softmax")
tanh = _lifted("tanh")
sigmoid = _lifted("sigmoid")
hardsigmoid = _lifted("hardsigmoid")
silu = _lifted("silu")
batch_norm = _lifted("batch_norm")
normalize = _lifted("normalize")
linear = _lifted("linear")
dropout = _lifted("dropout")
alpha_dropout = _lifted("alpha_dropout")

binary_cross_entropy = _lifted("binary_cross_entropy", loss=True)
binary_cross_entropy_with_logits = _lifted("binary_cross_entropy_with_logits", loss=True)
poisson_nll_loss = _lifted("poisson_nll_loss", loss=True)
cross_entropy = _lifted("cross_entropy", loss=True)
hinge_embedding_loss = _lifted("hinge_embedding_loss", loss=True)
kl_div = _lifted("kl_div", loss=True)
l1_loss = _lifted("l1_loss", loss=True)
mse_loss = _lifted("mse_loss", loss=True)
multilabel_margin_loss = _lifted("multilabel_margin_loss", loss=True)
multilabel_soft_margin_loss = _lifted("multilabel_soft_margin_loss", loss=True)
multi_margin_loss = _lifted("multi_margin_loss", loss=True)
nll_loss = _lifted("nll_loss", loss=True)
smooth_l1_loss = _lifted("smooth_l1_loss", loss=True)
soft_margin_loss = _lifted("soft_margin_loss", loss=True)
