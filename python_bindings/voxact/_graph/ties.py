"""Torch leaves open which of equal scores ranks first. The runtime takes the lower row."""

from typing import Any

import torch

from voxact._engine.torch_private import TorchDispatchMode
from voxact._graph.recorder import by_name
from voxact._tape import Arguments


def ranks_largest(a: Arguments) -> bool:
    return bool(a.get("largest", a.get("descending", False)))


def break_ties(a: Arguments) -> None:
    """Gives the results of a ranking of one column the runtime's order."""
    values, indices = a["result"]
    order = torch.sort(a["self"], stable=True, dim=a["dim"], descending=ranks_largest(a))
    for result, ranked in zip((values, indices), order, strict=True):
        result.copy_(ranked.narrow(a["dim"], 0, result.numel()))


class TiesByRow(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """For a run that is not recorded, but is compared with one that was."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func.overloadpacket in (torch.ops.aten.topk, torch.ops.aten.sort):
            a = {**by_name(func, args, kwargs or {}), "result": result}
            if a["self"].dim() and a["self"].numel() == a["self"].shape[a["dim"]]:
                break_ties(a)
        return result
