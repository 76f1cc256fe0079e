"""A table from integer keys to values."""

import torch
from torch import Tensor

from voxact._dialect import Points, eager, insert_coordinates, require
from voxact.spconv._errors import UsageError


def _as_sites(keys: Tensor) -> Tensor:
    """The engine's tables are of coordinates, so each key is cut into three."""
    wide, mask = keys.long(), 2**22 - 1
    parts = torch.zeros_like(wide), wide >> 44, (wide >> 22) & mask, wide & mask
    return torch.stack(parts, dim=1).int()


class HashTable:
    """A table from integer keys to values. Of a key that is given twice, the last value counts.

    Args:
        device: Where the table is.
        key_dtype: int32 or int64.
        value_dtype: The values' dtype.
        max_size: Has no effect, since the table grows as needed.
    """

    def __init__(
        self,
        device: torch.device,
        key_dtype: torch.dtype,
        value_dtype: torch.dtype,
        max_size: int = -1,
    ) -> None:
        if key_dtype not in (torch.int32, torch.int64):
            raise UsageError(f"key_dtype must be int32 or int64, not {key_dtype}")
        self.key_dtype, self.value_dtype = key_dtype, value_dtype
        self._keys = torch.empty(0, dtype=key_dtype, device=device)  # In order of arrival.
        self._sites = insert_coordinates(_as_sites(self._keys)).coordinate_map
        self._values = torch.empty(0, dtype=value_dtype, device=device)
        self.is_cpu = self._keys.is_cpu

    def _check(self, keys: Tensor, values: Tensor | None) -> None:
        for name, given, own in (("keys", keys, self._keys), ("values", values, self._values)):
            if given is None and name == "values":
                continue
            require(name, given, Tensor)
            assert given is not None
            if (given.shape, given.dtype, given.device) != ((keys.numel(),), own.dtype, own.device):
                raise UsageError(
                    f"{name} must be {own.dtype} [{keys.numel()}] on {own.device}, not "
                    f"{given.dtype} {list(given.shape)} on {given.device}"
                )

    def _find(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """The places in `keys` of those that are held, and their places in the table."""
        found = Points(_as_sites(keys)).locate(self._sites, "cell")
        return found.segment_ids(), found.index()

    @eager
    def insert(self, keys: Tensor, values: Tensor | None = None) -> None:
        """Adds or updates keys. Without `values`, a new key gets 0.

        Args:
            keys: [keys], in the table's dtype and on its device.
            values: A value for each key.
        """
        self._check(keys, values)
        both = torch.cat([self._keys, keys])
        voxels = insert_coordinates(_as_sites(both))
        self._sites, self._keys = voxels.coordinate_map, voxels.reduce(both[:, None], "first")[:, 0]
        added = self._values.new_zeros(len(self._keys) - len(self._values))
        self._values = torch.cat([self._values, added])
        if values is not None:
            self.insert_exist_keys(keys, values)

    @eager
    def query(self, keys: Tensor, values: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each key's value, and a mask of the keys that are missing.

        Args:
            keys: [keys], in the table's dtype and on its device.
            values: Where to write the values.
        """
        self._check(keys, values)
        held, places = self._find(keys)
        values = self._values.new_zeros(len(keys)) if values is None else values
        values[held] = self._values[places]
        return values, torch.ones_like(keys, dtype=torch.bool).index_fill_(0, held, False)

    @eager
    def insert_exist_keys(self, keys: Tensor, values: Tensor) -> Tensor:
        """Updates the keys that are held, and gives a uint8 mask of the missing ones.

        Args:
            keys: [keys], in the table's dtype and on its device.
            values: A value for each key.
        """
        self._check(keys, values)
        held, places = self._find(keys)
        last = held.new_zeros(len(self._keys)).scatter_reduce_(0, places, held, "amax")
        self._values[places] = values.detach()[last[places]]
        return torch.ones_like(keys, dtype=torch.uint8).index_fill_(0, held, 0)

    def assign_arange_(self) -> Tensor:
        """Numbers the keys from 0, and gives their count."""
        if self.value_dtype not in (torch.int32, torch.int64):
            raise UsageError(f"assign_arange_ needs int32 or int64 values, not {self.value_dtype}")
        self._values = torch.arange(
            len(self._keys), dtype=self.value_dtype, device=self._keys.device
        )
        return self._keys.new_full((1,), len(self._keys), dtype=torch.int64)

    def items(self, max_size: int = -1) -> tuple[Tensor, Tensor, Tensor]:
        """The keys, the values and their count.

        Args:
            max_size: The most to return. With -1 there is no limit.
        """
        kept = slice(None if max_size < 0 else max_size)
        keys, values = self._keys[kept].clone(), self._values[kept].clone()
        return keys, values, keys.new_full((1,), len(keys), dtype=torch.int64)
