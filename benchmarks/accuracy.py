"""What results are held to before they are timed."""

import torch
from torch import Tensor

import voxact

# By relative norm, against float64.
TOLERANCE = {torch.float16: 5e-3, torch.bfloat16: 4e-2, torch.float32: 1e-4, torch.float64: 1e-12}


def relative_error(found: Tensor, expected: Tensor) -> float:
    return float((found.double() - expected).norm() / expected.norm())


def require_close(what: str, found: Tensor, expected: Tensor) -> float:
    error = relative_error(found, expected)
    if not error <= TOLERANCE[found.dtype]:
        raise AssertionError(f"{what} is {error:.1e} from the float64 reference")
    return error


def paths_for(device: torch.device, dtype: torch.dtype) -> list[str]:
    """Every path that should serve `dtype` on `device`, the default first."""
    if device.type == "cpu":
        return ["cpu", "fallback"]
    capability = torch.cuda.get_device_capability(device)
    hopper = capability == (9, 0) and dtype.itemsize <= 4
    ampere = capability >= (8, 0) and dtype.itemsize <= 4
    return ["wgmma"] * hopper + ["mma_sync"] * ampere + ["fallback"]


@torch.no_grad()
def lively(model: torch.nn.Module, seed: int = 0) -> torch.nn.Module:
    """Gives an untrained MinkUNet random norms and weights under which every layer matters.

    As initialised, a sparse layer shrinks its input, so deep ones would vanish from the result.
    """
    generator = torch.Generator().manual_seed(seed)
    for module in model.modules():
        if isinstance(module, voxact.nn.Conv):
            volume, before, _ = module.weight.shape
            neighbours = 1 if module.shape.transposed else volume**0.6
            module.weight.normal_(0, (neighbours * before) ** -0.5, generator=generator)
        elif isinstance(module, torch.nn.BatchNorm1d):
            for name in ("weight", "running_var"):
                getattr(module, name).uniform_(0.7, 1.3, generator=generator)
            for name in ("bias", "running_mean"):
                getattr(module, name).normal_(0, 0.2, generator=generator)
    return model.eval()
