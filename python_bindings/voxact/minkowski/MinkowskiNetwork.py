from abc import ABC, abstractmethod
from typing import Any

import torch

from voxact.minkowski._old_names import NOTHING, old_layer_attributes


@old_layer_attributes(
    init=NOTHING,
    get_index_map="CoordinateManager.stride_map",
    permute_label="CoordinateManager.stride_map",
    permute_feature="SparseTensor.slice",
)
class MinkowskiNetwork(torch.nn.Module, ABC):
    """A base for networks over `D` spatial axes.

    Args:
        D: The number of spatial axes.
    """

    def __init__(self, D: int) -> None:
        super().__init__()
        self.D = D

    @abstractmethod
    def forward(self, x: Any) -> Any:
        """Runs the network. A subclass defines it.

        Args:
            x: The input.
        """
