"""What a synchronised batch norm exchanges with the other processes."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor


class Ranks:
    """One forward and backward pass. A rank with no rows takes part like any other."""

    _share: Tensor  # This rank's part of all rows.

    def __init__(self, group: "dist.ProcessGroup | None") -> None:
        self._group = group

    @classmethod
    def of(cls, module: torch.nn.Module) -> "Ranks | None":
        """None unless the module is synchronised and training, with others to synchronise with."""
        if "process_group" not in module.__dict__ or not module.training:
            return None
        group = module.__dict__["process_group"]
        several = dist.is_available() and dist.is_initialized() and dist.get_world_size(group) > 1
        return cls(group) if several else None

    def combine(self, rows: int, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The rows, mean and variance of all ranks together, in float64."""
        channels = len(mean)
        # Each rank fills its own row, so the sum is a gather that every back end has.
        shape = dist.get_world_size(self._group), 1 + 2 * channels
        table = mean.new_zeros(shape, dtype=torch.float64)
        own = table[dist.get_rank(self._group)]
        own[0].fill_(rows)
        own[1:] = torch.cat([mean, variance])
        dist.all_reduce(table, group=self._group)
        counts, means, variances = torch.split(table, [1, channels, channels], dim=1)
        total = counts.sum()
        shares = counts / total.clamp(min=1)
        self._share = rows / total.clamp(min=1)
        mean = (shares * means).sum(0)
        return total, mean, (shares * (variances + (means - mean) ** 2)).sum(0)

    def own_share(self, sums: Sequence[Tensor]) -> Tensor:
        """What `sums` would be here if every rank's rows added the same."""
        total = torch.stack(list(sums))
        dist.all_reduce(total, group=self._group)
        return total * self._share
