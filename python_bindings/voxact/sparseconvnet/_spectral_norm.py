from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import normalize


@dataclass(frozen=True)
class _SpectralNorm:
    iterations: int
    eps: float
    norm: float

    def __call__(self, module: Any, inputs: object) -> None:
        if not module.training:
            module.weight = module.weight.detach()
            return
        # A row for each output plane.
        matrix, left = module.weight_orig.flatten(0, -2).t(), module.weight_u
        with torch.no_grad():
            for _ in range(self.iterations):
                right = normalize(left @ matrix, dim=0, eps=self.eps)
                left = normalize(matrix @ right, dim=0, eps=self.eps)
        module.weight_u = left
        module.weight = module.weight_orig * (self.norm / (left @ matrix @ right))


def spectral_norm(
    module: Any, n_power_iterations: int = 1, eps: float = 1e-12, norm: float = 1
) -> Any:
    """Makes a layer scale its `weight` to a given largest singular value, and returns it.

    Evaluation uses the last weight that training made.

    Args:
        module: The layer.
        n_power_iterations: The steps of the estimate in each forward pass.
        eps: The least length that a vector is divided by.
        norm: The largest singular value to scale to.
    """
    if n_power_iterations < 1:
        raise ValueError(f"n_power_iterations must be 1 or more, not {n_power_iterations}")
    weight = module.weight
    del module.weight
    module.register_parameter("weight_orig", weight)
    # They share memory, so that initialising `weight` afterwards takes effect.
    module.register_buffer("weight", weight.detach())
    module.register_buffer(
        "weight_u", normalize(weight.new_empty(weight.shape[-1]).normal_(), dim=0)
    )
    module.register_forward_pre_hook(_SpectralNorm(n_power_iterations, eps, norm))
    return module
