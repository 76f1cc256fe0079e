from typing import Any

import torch


class Identity(torch.nn.Module):
    """Returns its input."""

    def forward(self, input: Any) -> Any:
        """Returns `input`.

        Args:
            input: The input.
        """
        return input

    def input_spatial_size(self, out_size: Any) -> Any:
        """The input's spatial size that gives an output of `out_size`.

        Args:
            out_size: The output's spatial size.
        """
        return out_size
