"""Verified lists of links from source rows to target rows."""

from collections.abc import Sequence

import torch
from torch import Tensor

from voxact._autograd import FEATURES, OUT, bilinear
from voxact._native import Handle, ops
from voxact._pooling import Pooling, run_pooling


class Links:
    """Immutable. `description` is what the engine's operators return."""

    def __init__(self, description: Sequence[int], device: torch.device) -> None:
        self.handle = Handle(description[0])
        self.links, self.source_rows, self.target_rows = description[1:4]
        self.device = device

    def reversed(self) -> "Links":
        return Links(ops.reverse_links(self.handle.id), self.device)

    def sources(self) -> Tensor:
        """Each link's source row: int64 [links]."""
        out = torch.empty(self.links, dtype=torch.int64, device=self.device)
        ops.copy_sources(self.handle.id, out)
        return out

    def targets(self) -> Tensor:
        return self.reversed().sources()

    def weights(self, dtype: torch.dtype) -> Tensor:
        out = torch.empty(self.links, dtype=dtype, device=self.device)
        ops.copy_weights(self.handle.id, out)
        return out

    def sources_by_target(self) -> tuple[Tensor, ...]:
        """Each target's source rows, in the order of the links."""
        starts = torch.empty(self.target_rows + 1, dtype=torch.int64, device=self.device)
        sources = starts.new_empty(self.links)
        ops.copy_by_target(self.handle.id, starts, sources)
        return torch.split(sources, starts.diff().tolist()) if self.target_rows else ()

    def first_links(self) -> "Links":
        """Only the link from each target's lowest source."""
        countdown = torch.arange(self.source_rows, 0, -1, dtype=torch.float64, device=self.device)
        highest = self.pool(countdown[:, None], "max")[:, 0].long()
        targets = torch.nonzero(highest)[:, 0]
        sources = self.source_rows - highest[targets]
        return link_rows(sources, self.source_rows, targets, self.target_rows)

    def pool(self, features: Tensor, reduction: Pooling = "sum") -> Tensor:
        """Reduces each target's sources. With one link to each target, that is a gather."""
        return run_pooling(
            self.handle, features, self.target_rows, reduction, lambda link: self.sources()[link]
        )

    def copy_rows(self, features: Tensor) -> Tensor:
        """As `pool`, where no target has two links; and for integer features too."""
        fits = len(features) == self.source_rows and features.device == self.device
        if features.is_floating_point():
            return self.pool(features)
        if not fits:
            # For the engine's error, which would else be about the dtype.
            return self.pool(features.float())
        out = features.new_zeros((self.target_rows, *features.shape[1:]))
        return out.index_copy_(0, self.targets(), features[self.sources()])

    def multiply(self, values: Tensor, features: Tensor) -> Tensor:
        """The product of the sparse matrix that has a value for each link."""
        return bilinear(self._product, OUT, features, values)

    def _product(self, wanted: int, first: Tensor, second: Tensor) -> Tensor:
        if wanted == FEATURES:
            return self.reversed()._product(OUT, second, first)
        if wanted == OUT:
            out = first.new_empty((self.target_rows, *first.shape[1:]))
            ops.multiply_sparse(self.handle.id, second, first, out)
        else:
            out = first.new_empty(self.links)
            ops.value_gradient(self.handle.id, first, second, out)
        return out


def link_rows(sources: Tensor, source_rows: int, targets: Tensor | None, target_rows: int) -> Links:
    """Verifies the caller's indices. Without `targets`, link i goes to row i."""
    return Links(ops.index_map(sources, source_rows, targets, target_rows, None), sources.device)
