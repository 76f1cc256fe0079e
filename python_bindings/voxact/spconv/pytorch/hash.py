"""A table from integer keys to values."""

import torch
from torch import Tensor

from voxact._dialect import require
from voxact.spconv._errors import UsageError


class HashTable:
    """It grows as needed, so `max_size` sets no limit. Of a key that is given twice, the last
    value counts."""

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
        self._keys = torch.empty(0, dtype=key_dtype, device=device)  # In rising order.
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
        """Whether each key is held, and the places of those that are."""
        keys = keys.contiguous()
        places = torch.searchsorted(self._keys, keys)
        held = torch.searchsorted(self._keys, keys, right=True) > places
        return held, places[held]

    def insert(self, keys: Tensor, values: Tensor | None = None) -> None:
        """Without `values`, a new key gets 0."""
        self._check(keys, values)
        old = self._values
        self._keys, places = torch.cat([self._keys, keys]).unique(return_inverse=True)  # type: ignore[no-untyped-call]
        self._values = old.new_zeros(len(self._keys)).index_copy_(0, places[: len(old)], old)
        if values is not None:
            self.insert_exist_keys(keys, values)

    def query(self, keys: Tensor, values: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The values, written into `values` if it is given, and a mask of the missing keys."""
        self._check(keys, values)
        held, places = self._find(keys)
        values = self._values.new_zeros(len(keys)) if values is None else values
        values[held] = self._values[places]
        return values, ~held

    def insert_exist_keys(self, keys: Tensor, values: Tensor) -> Tensor:
        """Updates the keys that are held, and gives a uint8 mask of the missing ones."""
        self._check(keys, values)
        held, places = self._find(keys)
        turns = torch.arange(len(places), device=places.device)
        last = turns.new_zeros(len(self._keys)).scatter_reduce_(0, places, turns, "amax")
        self._values[places] = values.detach()[held][last[places]]
        return (~held).to(torch.uint8)

    def assign_arange_(self) -> Tensor:
        """Numbers the keys from 0, and gives their count."""
        if self.value_dtype not in (torch.int32, torch.int64):
            raise UsageError(f"assign_arange_ needs int32 or int64 values, not {self.value_dtype}")
        self._values = torch.arange(
            len(self._keys), dtype=self.value_dtype, device=self._keys.device
        )
        return self._keys.new_full((1,), len(self._keys), dtype=torch.int64)

    def items(self, max_size: int = -1) -> tuple[Tensor, Tensor, Tensor]:
        """The keys, the values and their count; at most `max_size`, unless that is -1."""
        kept = slice(None if max_size < 0 else max_size)
        keys, values = self._keys[kept].clone(), self._values[kept].clone()
        return keys, values, keys.new_full((1,), len(keys), dtype=torch.int64)
