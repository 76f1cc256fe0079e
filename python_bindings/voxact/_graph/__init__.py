"""Export, and the runtime from Python."""

import math
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

import torch

from voxact._engine import index_in, number, require
from voxact._graph import checked
from voxact._graph.loaded import Loaded
from voxact._graph.recorder import place_of
from voxact._ops.voxelize import Reduction


def _names(what: str, given: Sequence[str]) -> list[str]:
    if isinstance(given, str) or not all(isinstance(name, str) for name in given):
        raise TypeError(f"{what} must be a list of names, not {given!r}")
    return list(given)


def export(
    model: torch.nn.Module,
    example: Any,
    path: str | os.PathLike[str],
    *,
    voxel_size: float | None = None,
    fields: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    reduction: Reduction | None = None,
) -> None:
    """Records `model` as it runs on `example`, and writes a file that C++ can run.

    The file is first checked against the model, on the example and on a second cloud. If anything
    fails, what was at `path` stays as it is.

    Args:
        example: The model's argument, or a tuple of its two tensors.
        voxel_size: What a cloud file's coordinates are divided by.
        fields: The point field for each input channel, such as "z" or "intensity"; "1" is a
            constant.
        classes: A name for each channel of the first output.
        reduction: How the runtime combines the points of a voxel. The default is the example's own
            way, and "mean" if the example does not show one.
    """
    require("model", model, torch.nn.Module)
    if reduction is not None:
        index_in("reduction", reduction, get_args(Reduction))
    for name, module in model.named_modules():
        if module.training:
            where = place_of(name, module)
            raise ValueError(f"export cannot record {where}: it is in training mode; call .eval()")
    settings: dict[str, Any] = {}
    if voxel_size is not None:
        settings["voxel_size"] = number("voxel_size", voxel_size)
        if not 0 < settings["voxel_size"] < math.inf:
            raise ValueError(f"voxel_size must be positive, not {voxel_size}")
    if fields is not None:
        # As the readers do, this lowers only ASCII letters.
        settings["fields"] = [name.encode().lower().decode() for name in _names("fields", fields)]
    if classes is not None:
        settings["classes"] = _names("classes", classes)
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {target.parent} to export into")
    checked.export(model, example, target, reduction, settings)


def load(path: str | os.PathLike[str], *, dtype: torch.dtype | None = None) -> Callable[..., Any]:
    """An exported model on the C++ runtime. It takes what the model took, runs where the
    features are, and returns what it returned, in `dtype` or else the one that it was exported in.
    """
    return Loaded(path, dtype)


def compile(model: torch.nn.Module, example: Any) -> Callable[..., Any]:
    """`export` and then `load`. Later changes to the model do not reach the result."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        export(model, example, path)
        return load(path)
