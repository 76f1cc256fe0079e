import torch

from voxact._dialect import eager, functional, require
from voxact.minkowski._key import CoordinateMapKey
from voxact.minkowski._layers import Function, deliver, tensor_at
from voxact.minkowski.MinkowskiCommon import MinkowskiModuleBase, _as_tensor
from voxact.minkowski.MinkowskiCoordinateManager import CoordinateManager
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor


@eager
def _prune(x: SparseTensor, mask: torch.Tensor) -> SparseTensor:
    require("the input", x, SparseTensor)
    keep = _as_tensor("the mask", mask, x.device)
    # Programs squeeze a column of scores, which for one row leaves no axis at all.
    kept = functional.prune(x._native(), keep.reshape(-1) if keep.numel() == len(x) else keep)
    key = x._manager._levels.add(kept.coordinate_map, tuple(x.tensor_stride), None)
    return SparseTensor._of(kept.features, key, x._manager)


class MinkowskiPruningFunction(Function):
    """Pruning on plain features. Use it through `apply`."""

    @staticmethod
    def apply(
        in_feat: torch.Tensor,
        mask: torch.Tensor,
        in_coords_key: CoordinateMapKey,
        out_coords_key: CoordinateMapKey | None = None,
        coords_manager: CoordinateManager | None = None,
    ) -> torch.Tensor:
        """The features of the rows that stay.

        Args:
            in_feat: The input's features, [rows, channels].
            mask: Booleans [rows], which are true for the rows that stay.
            in_coords_key: The key of the input's rows.
            out_coords_key: The key of the rows to write. An unset key is set to the rows that are
                written.
            coords_manager: The manager that holds the keys' coordinates.
        """
        return deliver(
            _prune(tensor_at(in_feat, in_coords_key, coords_manager), mask), out_coords_key
        )


class MinkowskiPruning(MinkowskiModuleBase):
    """Keeps the rows where a boolean mask is true, in their order."""

    def __init__(self) -> None:
        super().__init__()
        self.pruning = MinkowskiPruningFunction()

    def forward(self, input: SparseTensor, mask: torch.Tensor) -> SparseTensor:
        """A tensor of the rows that stay, under a new key.

        Args:
            input: The input.
            mask: Booleans [rows], which are true for the rows that stay.
        """
        return _prune(input, mask)
