from typing import Any

import torch
from torch import Tensor


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: Any = "leaky_relu"
) -> Tensor:
    """Fills a kernel from He's normal distribution, and returns it.

    Args:
        tensor: [offsets, in, out]. As in MinkowskiEngine, a matrix is read as [out, in].
        a: The slope of the activation below 0.
        mode: "fan_in" or "fan_out".
        nonlinearity: The activation's name, as `torch.nn.init.calculate_gain` takes it.
    """
    if tensor.dim() < 2:
        raise ValueError(f"a kernel has two axes or more, not {list(tensor.shape)}")
    first, second, *rest = tensor.shape
    fans = (
        {"fan_in": first * second, "fan_out": first * rest[0]}
        if rest
        else {"fan_in": second, "fan_out": first}
    )
    if mode.lower() not in fans:
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    gain = torch.nn.init.calculate_gain(nonlinearity, a)
    return torch.nn.init.normal_(tensor, 0, gain / fans[mode.lower()] ** 0.5)
