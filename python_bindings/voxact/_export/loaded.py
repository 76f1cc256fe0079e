"""An exported model, called as the model was."""

import json
import os
import warnings
from typing import Any

import torch

from voxact._export import inputs, outputs
from voxact._export.graph import DTYPES, read_nodes
from voxact._native import Handle, decode, eager, encode, ops
from voxact._options import allows_tf32

_KEYS = ("takes", "dimension", "batch_first", "integers", "needs_points", "returns")


class Loaded:
    """Several threads may call it at once. Its results have no gradient."""

    def __init__(self, path: str | os.PathLike[str], dtype: torch.dtype | None) -> None:
        if dtype is not None and dtype not in DTYPES:
            raise ValueError(f"a model cannot run in {dtype}")
        # Opened first, for Python's own error about a file that is missing or cannot be read.
        with open(path, "rb") as file:
            self._handle = Handle(ops.load_model(encode(path), [*DTYPES, None].index(dtype)))
            nodes = read_nodes(file)
        self._reduction = next((x["reduction"] for x in nodes if x["op"] == "scatter"), "mean")
        self._transposes = any(
            x["kernel"]["transposed"] for x in nodes if x["op"] in ("conv", "pool")
        )
        self._devices: set[torch.device] = set()
        try:
            calling = json.loads(decode(ops.model_calling(self._handle.id)))
            self._calling = {key: calling[key] for key in _KEYS}
        except (KeyError, TypeError, ValueError):
            raise ValueError(f"{path}: it does not say how Python calls it") from None

    @eager
    def __call__(self, *arguments: Any) -> Any:
        return self._run(arguments, warn=True)

    def _run(self, arguments: tuple[Any, ...], warn: bool) -> Any:
        calling = self._calling
        form, coordinates, features, _ = inputs.take_apart(arguments, calling, self._reduction)
        if form != calling["takes"]:
            raise ValueError(f"the model was exported for {calling['takes']}, but got {form}")
        if warn and self._transposes and inputs.has_other_rows(arguments[0]):
            warnings.warn(
                "the runtime sees only this tensor's own rows, but its manager holds others that "
                "the model's transposed layers may have landed on; export the model together with "
                "what makes its input",
                stacklevel=4,
            )
        rows = inputs.batch_first(coordinates.detach(), calling)
        if rows.device != features.device:
            rows = rows.to(features.device)
        features, tf32 = features.detach(), features.is_cuda and allows_tf32()
        if warn and features.is_cuda and features.device not in self._devices:
            self._devices.add(features.device)
            if obstacle := decode(ops.model_obstacle(self._handle.id, features, tf32)):
                warnings.warn(f"this model runs without a CUDA graph: {obstacle}", stacklevel=4)
        tensors = ops.run_model(self._handle.id, rows, features, tf32)
        found = (
            outputs.Output(tensors[at], tensors[at + 1], tensors[at + 2].tolist())
            for at in range(0, len(tensors), 3)
        )
        samples = 0 if calling["batch_first"] else inputs.samples_in(arguments[0], rows)
        return outputs.Rebuilder(found, arguments[0], rows, samples).result(calling["returns"])

    def __repr__(self) -> str:
        return f"<a loaded model that takes {self._calling['takes']}>"
