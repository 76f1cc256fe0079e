"""Lets torch find the features in a module's result.

DistributedDataParallel looks for them twice: as the fields of a dataclass, and as the leaves of a
pytree. If it finds none, `static_graph=True` silently leaves the gradients unsynchronised.
"""

import copy
from collections.abc import Iterable
from typing import Any

from torch.utils._pytree import register_pytree_node


def show_features(holder: type, field: str) -> None:
    """`holder` is a dataclass, whose copies may have another `field`."""

    def rebuild(leaves: Iterable[Any], original: object) -> object:
        twin = copy.copy(original)
        setattr(twin, field, *leaves)
        return twin

    register_pytree_node(holder, lambda x: ([getattr(x, field)], x), rebuild)
