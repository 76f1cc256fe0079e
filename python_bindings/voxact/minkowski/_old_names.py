"""Errors that give the present name for one from MinkowskiEngine 0.4.

A table maps each old name to what a program should write instead.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Class = TypeVar("_Class", bound=type)

NOTHING = "nothing in its place"
_PACKAGES = ("voxact.minkowski.", "MinkowskiEngine.")


def advice(name: str, instead: str) -> str:
    return f"{name} is from MinkowskiEngine 0.4; version 0.5 has {instead}"


def old_keywords(**table: str) -> Callable[[_Function], _Function]:
    """The function raises a TypeError for each keyword in `table`."""

    def decorate(function: _Function) -> _Function:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            for name in kwargs:
                if name in table:
                    raise TypeError(f"{function.__qualname__}: {advice(name + '=', table[name])}")
            return function(*args, **kwargs)

        return cast(_Function, call)

    return decorate


class _OldAttribute:
    """Unlike `__getattr__`, it costs other lookups nothing. A program may still set the name."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(self._message)


def old_attributes(**table: str) -> Callable[[_Class], _Class]:
    """The class and its instances raise an AttributeError for each name in `table`."""

    def decorate(kind: _Class) -> _Class:
        for name, instead in table.items():
            setattr(kind, name, _OldAttribute(advice(f"{kind.__name__}.{name}", instead)))
        return kind

    return decorate


def old_layer_attributes(**table: str) -> Callable[[_Class], _Class]:
    """The same for a layer, whose own `__getattr__` would replace the message."""

    def find(layer: torch.nn.Module, name: str) -> Any:
        try:
            return torch.nn.Module.__getattr__(layer, name)
        except AttributeError:
            if name not in table:
                raise
        raise AttributeError(advice(f"{type(layer).__name__}.{name}", table[name]))

    def decorate(kind: _Class) -> _Class:
        kind.__getattr__ = find  # type: ignore[attr-defined]
        return kind

    return decorate


KERNEL_ATTRIBUTES = {
    "kernel_size": "kernel_generator.kernel_size",
    "stride": "kernel_generator.kernel_stride",
    "dilation": "kernel_generator.kernel_dilation",
    "kernel_volume": "kernel_generator.kernel_volume",
}
WEIGHT_ATTRIBUTES = {"has_bias": "`bias is not None`", "kernel_shape": "kernel.shape"}

MEMBERS = {
    "RegionType.HYPERCUBE": "HYPER_CUBE",
    "RegionType.HYPERCROSS": "HYPER_CROSS",
    "RegionType.HYBRID": "CUSTOM, which takes the same axis_types here",
    "SparseTensorOperationMode.SEPARATE_COORDS_MANAGER": "SEPARATE_COORDINATE_MANAGER",
    "SparseTensorOperationMode.SHARE_COORDS_MANAGER": "SHARE_COORDINATE_MANAGER",
}

_MODULES = {
    "Common": "MinkowskiCommon and MinkowskiKernelGenerator",
    "MinkowskiCoords": "MinkowskiCoordinateManager",
    "SparseTensor": "the module MinkowskiSparseTensor",
}

# Version 0.4's modules import these from each other, so programs find them in several.
_GLOBALS = {
    "CoordsKey": "CoordinateMapKey",
    "GlobalPoolingMode": "PoolingMode",
    "MemoryManagerBackend": "GPUMemoryAllocatorType",
    "MinkowskiAvgPoolingFunction": "MinkowskiLocalPoolingFunction",
    "MinkowskiGlobalMaxPoolingFunction": "MinkowskiGlobalPoolingFunction",
    "MinkowskiMaxPoolingFunction": "MinkowskiLocalPoolingFunction",
    "MinkowskiPoolingTransposeFunction": "MinkowskiLocalPoolingTransposeFunction",
    "OperationType": "BroadcastMode",
    "clear_global_coords_man": "clear_global_coordinate_manager",
    "get_coords_map": "CoordinateManager.stride_map, and utils.coords.get_coords_map",
    "operation_type_to_int": "BroadcastMode",
}


def _successor(path: str) -> str | None:
    return _MODULES.get(path) or _GLOBALS.get(path.rpartition(".")[2])


def refuse_global(path: str) -> NoReturn:
    """For a module's `__getattr__`. `path` is the name's, inside the package."""
    if instead := _successor(path):
        raise AttributeError(advice(path, instead))
    raise AttributeError(
        f"voxact.minkowski has no {path}; docs/minkowski.md lists what it leaves out of "
        "MinkowskiEngine 0.5.4"
    )


def cover_submodules() -> None:
    """Gives the same errors to each public module inside the package."""
    for name, module in list(sys.modules.items()):
        if name.startswith(_PACKAGES[0]) and "._" not in name:
            inside = name.removeprefix(_PACKAGES[0])
            vars(module)["__getattr__"] = lambda x, inside=inside: refuse_global(f"{inside}.{x}")
            # Only in a module with a path does `from module import name` ask the finders.
            vars(module).setdefault("__path__", [])


class _OldImports:
    """`from package import name` drops the message of `__getattr__`, but first looks for a
    submodule of that name. As the last finder, this sees only imports that have failed."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        for package in _PACKAGES:
            inside = name.removeprefix(package)
            if inside != name and (instead := _successor(inside)):
                raise ImportError(advice(inside, instead), name=name)


sys.meta_path.append(_OldImports)
