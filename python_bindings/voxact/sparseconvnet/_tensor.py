from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from voxact._dialect import eager, require, show_features
from voxact.sparseconvnet._level import Level
from voxact.sparseconvnet._metadata import Metadata, PointLinks
from voxact.sparseconvnet._sizes import Size, as_size


@dataclass(repr=False, eq=False, match_args=False)
class SparseConvNetTensor:
    """A row of `features` for each site that `metadata` has at `spatial_size`.

    Args:
        features: [rows, planes].
        metadata: The active sites of the batch.
        spatial_size: The number of cells on each axis, which picks the resolution.
        mask: The scores of `Sparsify`, if it made this tensor.
    """

    features: Any = None
    metadata: Any = None
    spatial_size: Any = None
    # The scores of `Sparsify`. DistributedDataParallel finds a result's tensors among its fields.
    mask: Any = field(default=None, kw_only=True)

    def get_spatial_locations(self, spatial_size: Any = None) -> Tensor:
        """The active sites, as int64 [rows, D + 1] on the CPU, with the sample last.

        Args:
            spatial_size: The resolution whose sites to give.
        """
        size = self.spatial_size if spatial_size is None else spatial_size
        return metadata_of(self).getSpatialLocations(size)

    def batch_size(self) -> int:
        """The number of samples."""
        return metadata_of(self).getBatchSize(self.spatial_size)

    def to(self, device: Any) -> "SparseConvNetTensor":
        """Moves the features, and returns this same tensor. The maps follow on first use.

        Args:
            device: Where to move them.
        """
        self.features = self.features.to(device)
        return self

    def cuda(self) -> "SparseConvNetTensor":
        """Moves the features to the GPU, and returns this same tensor."""
        return self.to("cuda")

    def cpu(self) -> "SparseConvNetTensor":
        """Moves the features to the CPU, and returns this same tensor."""
        return self.to("cpu")

    def type(self, t: Any = None) -> Any:
        """Converts the features, and returns this same tensor.

        Args:
            t: The type to convert to. Without it, the name of the present type is returned.
        """
        if t is None:
            return self.features.type()
        self.features = self.features.type(t)
        return self

    def detach(self) -> "SparseConvNetTensor":
        """A new tensor with these features, through which no gradient passes."""
        return like(self, self.features.detach())

    @property
    def requires_grad(self) -> bool:
        return bool(self.features.requires_grad)

    @eager
    def __repr__(self) -> str:
        shape = None if self.features is None else list(self.features.shape)
        size = None if self.spatial_size is None else list(as_size(self.spatial_size))
        return f"{type(self).__name__}(features={shape}, spatial_size={size})"


show_features(SparseConvNetTensor, "features")
# Pickles name them by their public home.
_PICKLED = {
    kind: f"voxact.sparseconvnet.{kind.__name__}" for kind in (SparseConvNetTensor, Metadata)
}
torch.serialization.add_safe_globals([*_PICKLED.items(), PointLinks, Level])


def like(x: SparseConvNetTensor, features: Tensor) -> SparseConvNetTensor:
    return SparseConvNetTensor(features, x.metadata, x.spatial_size)


def metadata_of(x: SparseConvNetTensor) -> Metadata:
    require("the input", x, SparseConvNetTensor)
    require("its metadata", x.metadata, Metadata)
    metadata: Metadata = x.metadata
    return metadata


def features_of(x: SparseConvNetTensor, planes: int | None = None) -> Tensor:
    """[rows, planes]. An InputBatch with no sites has no planes either, and gets them here."""
    if type(x) is not SparseConvNetTensor or type(x.features) is not Tensor:
        require("the input", x, SparseConvNetTensor)
        require("its features", x.features, Tensor)
    features: Tensor = x.features
    shape = features.shape
    if len(shape) == 2 and (shape[1] == planes or (planes is None and shape[1] > 0)):
        return features
    if shape in ((0,), (0, 0)):
        return features.new_empty(0, planes or 0)
    if len(shape) != 2 or planes is not None:
        raise ValueError(f"the features must be [rows, {planes or 'planes'}], not {list(shape)}")
    return features


def level_of(x: SparseConvNetTensor, features: Tensor | None = None) -> tuple[Size, Level]:
    """`features` are those that `features_of` gave, if it has been called."""
    features, size = features_of(x) if features is None else features, as_size(x.spatial_size)
    level = x.metadata._levels.get(size) if type(x.metadata) is Metadata else None
    level = metadata_of(x)._level(size, features.device) if level is None else level
    if features.shape[0] != len(level._first):
        raise ValueError(
            f"the features have {len(features)} rows but there are {len(level)} sites at spatial "
            f"size {list(size)}"
        )
    return size, level


class SameSize(torch.nn.Module):
    """A layer that keeps its input's spatial size."""

    def input_spatial_size(self, out_size: Any) -> Any:
        """The input's spatial size that gives an output of `out_size`.

        Args:
            out_size: The output's spatial size.
        """
        return out_size
