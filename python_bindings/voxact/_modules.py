"""Looking into torch's modules, whose own lookup of a part is ten times as slow as these."""

from typing import Any

import torch

_GLOBAL_HOOKS = [
    getattr(torch.nn.modules.module, f"_global_{kind}_hooks")
    for kind in ("forward_pre", "forward", "backward_pre", "backward")
]


def has_global_hooks() -> bool:
    return any(_GLOBAL_HOOKS)


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether anything would notice if the module's work were done without calling it."""
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or any(_GLOBAL_HOOKS)
    )


def part(module: torch.nn.Module, name: str) -> Any:
    """`getattr` for a submodule. A part may also be a function or a property."""
    found = module._modules.get(name)
    return getattr(module, name) if found is None else found


def parameter(module: torch.nn.Module, name: str) -> Any:
    """`getattr` for a parameter. Replicas, parametrisations and shards keep it elsewhere."""
    found = module._parameters.get(name)
    return getattr(module, name) if found is None else found


def buffer(module: torch.nn.Module, name: str) -> Any:
    found = module._buffers.get(name)
    return getattr(module, name) if found is None else found
