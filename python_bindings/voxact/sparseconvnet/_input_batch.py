from typing import Any

import torch
from torch import Tensor

from voxact._dialect import holds_features, require
from voxact.sparseconvnet._io import checked_sites
from voxact.sparseconvnet._metadata import Metadata
from voxact.sparseconvnet._sizes import as_size, positive_sizes
from voxact.sparseconvnet._tensor import SparseConvNetTensor
from voxact.sparseconvnet.utils import pad_with_batch_idx


@holds_features("features")
class InputBatch(SparseConvNetTensor):
    """A batch that is built up site by site.

    Args:
        dimension: The number of spatial axes.
        spatial_size: The number of cells: one value, or one for each axis.
    """

    def __init__(self, dimension: int, spatial_size: Any) -> None:
        size = positive_sizes("spatial_size", dimension, spatial_size)
        super().__init__(torch.empty(0, dtype=torch.float32), Metadata(dimension), size)
        self.dimension = dimension
        self.metadata._gathered = as_size(size), {}
        self._sample: int | None = None

    def add_sample(self) -> None:
        """Starts a new sample, which later calls add sites to."""
        self._sample = self.metadata._samples
        self.metadata._samples += 1

    def set_location(self, location: Tensor, vector: Tensor, overwrite: bool = False) -> None:
        """Sets the features of one site.

        Args:
            location: The site's coordinates, [D].
            vector: Its features, [planes].
            overwrite: Whether a site that is given again takes the new features, or keeps its
                first.
        """
        self.set_locations(location[None], vector[None], overwrite)

    def set_locations(self, locations: Tensor, vectors: Tensor, overwrite: bool = False) -> None:
        """Sets the features of several sites.

        Args:
            locations: [points, D] for the newest sample, or [points, D + 1] with the sample last.
            vectors: [points, planes].
            overwrite: Whether a site that is given again takes the new features, or keeps its
                first.
        """
        require("locations", locations, Tensor)
        require("vectors", vectors, Tensor)
        held = (
            self.features
            if self.features.dim() == 2
            else self.features.new_empty(0, vectors.shape[-1])
        )
        fits = locations.dim() == 2 and locations.shape[1] - self.dimension in (0, 1)
        if not fits or vectors.shape != (len(locations), held.shape[1]):
            raise ValueError(
                f"got locations {list(locations.shape)} and vectors {list(vectors.shape)} for a "
                f"batch of dimension {self.dimension} with {held.shape[1]} planes"
            )
        if locations.shape[1] == self.dimension:
            if self._sample is None:
                raise ValueError("call add_sample() before setting locations")
            locations = pad_with_batch_idx(locations, self._sample)
        size, row_of = self.metadata._gathered
        sites = checked_sites(locations, size)[0].tolist()

        point_of: dict[int, int] = {}
        for point, site in enumerate(sites):
            row = row_of.setdefault(tuple(site), len(row_of))
            if overwrite or (row >= len(held) and row not in point_of):
                point_of[row] = point
        held = held.to(torch.promote_types(held.dtype, vectors.dtype))
        self.features = torch.cat([held, held.new_zeros(len(row_of) - len(held), held.shape[1])])
        self.features[list(point_of)] = vectors[list(point_of.values())].to(held)
        self.metadata._samples = max([self.metadata._samples, *(site[0] + 1 for site in sites)])
        self.metadata._levels.clear()

    def add_sample_from_tensor(self, tensor: Tensor, offset: Tensor, threshold: float = 0) -> None:
        """Starts a new sample with the cells of a dense tensor.

        Args:
            tensor: A dense sample, [*size, planes].
            offset: What is added to each cell's coordinates. Cells that then lie outside the
                batch's size are dropped.
            threshold: A cell is kept if the magnitude of one of its planes is above this.
        """
        cells = torch.nonzero((tensor.abs() > threshold).any(-1))
        moved = cells + offset.to(cells.device)
        inside = ((moved >= 0) & (moved < self.spatial_size.to(cells.device))).all(1)
        self.add_sample()
        self.set_locations(moved[inside], tensor[tuple(cells[inside].t())])

    def precompute_metadata(self, size: int) -> None:
        """Has no effect: maps are built on first use, on the features' device.

        Args:
            size: Has no effect.
        """

    set_location_ = setLocation = setLocation_ = set_location
    set_locations_ = setLocations = setLocations_ = set_locations
    addSample, addSampleFromTensor = add_sample, add_sample_from_tensor
    precomputeMetadata = precompute_metadata


torch.serialization.add_safe_globals([(InputBatch, "voxact.sparseconvnet.InputBatch")])
