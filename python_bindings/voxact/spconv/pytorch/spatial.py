"""Modules that change how a tensor's rows are held."""

from torch import Tensor

from voxact._dialect import eager, insert_coordinates
from voxact.spconv.pytorch._indices import Indices, Level
from voxact.spconv.pytorch.core import SparseConvTensor
from voxact.spconv.pytorch.modules import SparseModule


class RemoveDuplicate(SparseModule):
    """Keeps the first row of each site, and no keys."""

    @eager
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        voxels = insert_coordinates(x.indices.to(x.features.device))
        out = x.replace_feature(voxels.reduce(x.features, "first"))
        out._indices, out.indice_dict = Indices(None, Level(voxels.coordinate_map)), {}
        return out


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class RemoveGrid(SparseModule):
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x
