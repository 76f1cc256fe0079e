"""Modules that change how a tensor's rows are held."""

from torch import Tensor

from voxact._dialect import eager, insert_coordinates
from voxact.spconv.pytorch._indices import Indices, Level
from voxact.spconv.pytorch.core import SparseConvTensor
from voxact.spconv.pytorch.modules import SparseModule


class RemoveDuplicate(SparseModule):
    """Keeps the first row of each site, and no keys.

    Args:
        name: A name for the layer.
    """

    @eager
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        """A tensor with one row for each site of `x`.

        Args:
            x: The input.
        """
        voxels = insert_coordinates(x.indices.to(x.features.device))
        out = x.replace_feature(voxels.reduce(x.features, "first"))
        out._indices, out.indice_dict = Indices(None, Level(voxels.coordinate_map)), {}
        return out


class ToDense(SparseModule):
    """Converts a sparse tensor to a grid of [batch, channels, *shape].

    Args:
        name: A name for the layer.
    """

    def forward(self, x: SparseConvTensor) -> Tensor:
        """The grid of `x`.

        Args:
            x: The input.
        """
        return x.dense()


class RemoveGrid(SparseModule):
    """Drops a tensor's `grid`, which has no effect here.

    Args:
        name: A name for the layer.
    """

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        """Sets `x.grid` to None, and returns `x`.

        Args:
            x: The input.
        """
        x.grid = None
        return x
