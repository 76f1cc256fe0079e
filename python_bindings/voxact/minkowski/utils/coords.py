import torch

from voxact.minkowski.MinkowskiSparseTensor import SparseTensor


def get_coords_map(x: SparseTensor, y: SparseTensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Rows of `x`, and the row of the coarser `y` that holds each.

    Args:
        x: The finer tensor.
        y: The coarser tensor, of the same manager.
    """
    x._require_same_manager(y)
    return x.coordinate_manager.stride_map(x.coordinate_map_key, y.coordinate_map_key)
