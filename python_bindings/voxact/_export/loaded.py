"""An exported model, called as the model was."""

import json
import os
from typing import Any

import torch

from voxact._export import inputs, outputs
from voxact._export.graph import DTYPES
from voxact._native import Handle, decode, eager, encode, ops

_KEYS = ("takes", "dimension", "batch_first", "integers", "needs_points", "returns")


class Loaded:
    """Several threads may call it at once. Its results have no gradient."""

    def __init__(self, path: str | os.PathLike[str], dtype: torch.dtype | None) -> None:
        if dtype is not None and dtype not in DTYPES:
            raise ValueError(f"a model cannot run in {dtype}")
        # For Python's own error about a file that is missing or cannot be read.
        open(path, "rb").close()
        self._handle = Handle(ops.load_model(encode(path), [*DTYPES, None].index(dtype)))
        try:
            calling = json.loads(decode(ops.model_calling(self._handle.id)))
            self._calling = {key: calling[key] for key in _KEYS}
        except (KeyError, TypeError, ValueError):
            raise ValueError(f"{path}: it does not say how Python calls it") from None

    @eager
    def __call__(self, *arguments: Any) -> Any:
        calling = self._calling
        form, coordinates, features, _ = inputs.take_apart(arguments, calling)
        if form != calling["takes"]:
            raise ValueError(f"the model was exported for {calling['takes']}, but got {form}")
        rows = inputs.batch_first(coordinates.detach(), calling)
        tensors = ops.run_model(self._handle.id, rows, features.detach())
        found = (
            outputs.Output(tensors[at], tensors[at + 1], tensors[at + 2].tolist())
            for at in range(0, len(tensors), 3)
        )
        samples = 0 if calling["batch_first"] else inputs.samples_in(arguments[0], rows)
        return outputs.Rebuilder(found, arguments[0], rows, samples).result(calling["returns"])

    def __repr__(self) -> str:
        return f"<a loaded model that takes {self._calling['takes']}>"
