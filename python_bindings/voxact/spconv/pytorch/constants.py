"""What programs ask about torch."""

import re

import torch

PYTORCH_VERSION = [int(part) for part in re.findall(r"\d+", torch.__version__)[:3]]


def is_amp_enabled() -> bool:
    """Whether autocast is on for the GPU."""
    return torch.is_autocast_enabled()
