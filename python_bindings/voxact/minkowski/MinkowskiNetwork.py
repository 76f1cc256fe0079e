from abc import ABC, abstractmethod
from typing import Any

import torch


class MinkowskiNetwork(torch.nn.Module, ABC):
    """A base for networks over `D` spatial axes."""

    def __init__(self, D: int) -> None:
        super().__init__()
        self.D = D

    @abstractmethod
    def forward(self, x: Any) -> Any: ...
