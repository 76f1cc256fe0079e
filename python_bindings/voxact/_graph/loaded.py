"""An exported model, called as the model was."""

import json
import os
import warnings
from typing import Any

import torch

from voxact._engine import Handle, allows_tf32, decode, eager, encode, ops
from voxact._graph import inputs, outputs, precision
from voxact._graph.forms import Call, Output, form_of
from voxact._graph.labelling import Labeller
from voxact._graph.model_file import DTYPES, read_graph
from voxact._maps import Points
from voxact._ops.voxelize import voxels_of

_KEYS = ("takes", "dimension", "batch_first", "integers", "needs_points", "returns")


def _require_distinct(rows: torch.Tensor) -> None:
    if shared := len(rows) - len(voxels_of(Points(rows), 1).coordinate_map):
        raise ValueError(
            f"{shared} points repeat the voxel of another, which the model does not allow; export "
            "it with reduction= to combine them"
        )


class LoadedModel(Labeller):
    """An exported model on the C++ runtime, as `load` and `compile` return it.

    Calling it takes what the model took and returns what it returned, with no gradient. Several
    threads may use it at once.

    Args:
        path: A file from `export`.
        dtype: What it runs in. None stands for the dtype that it was exported in.
    """

    def __init__(self, path: str | os.PathLike[str], dtype: torch.dtype | None) -> None:
        if dtype is not None and dtype not in DTYPES:
            raise ValueError(f"a model cannot run in {dtype}")
        # Opened first, for Python's own error about a file that is missing or cannot be read.
        with open(path, "rb") as file:
            self._handle = Handle()
            ops.load_model(encode(path), [*DTYPES, None].index(dtype), self._handle.id)
            graph = read_graph(file)
        self._nodes, self._distinct = graph["nodes"], graph.get("distinct_points", False)
        scatters = (x for x in self._nodes if x["op"] == "scatter")
        self._reduction = next((x["reduction"] for x in scatters), "mean")
        self._warned: set[torch.device] = set()  # Where it has looked for a reason to warn.
        try:
            calling = json.loads(decode(ops.model_calling(self._handle.id)))
            self._calling = calling | {key: calling[key] for key in _KEYS}
            # Format 1 has none of these.
            own = calling if dtype is None else {}
            self._returned = [precision.DTYPE_NAMED[name] for name in own.get("dtypes", ())]
            computes = own.get("computes_on_input")
            taken = next((x for x in self._nodes if x["op"] == "input"), graph)
            held = precision.DTYPE_NAMED[taken.get("dtype", graph["dtype"])]
            self._widest = held if computes else None
        except (KeyError, TypeError, ValueError):
            raise ValueError(f"{path}: it does not say how Python calls it") from None

    @eager
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        calling = self._calling
        cloud = inputs.take_apart(inputs.bound(args, kwargs), calling, self._reduction)
        form, coordinates, features, *_ = cloud
        if self._widest is not None:
            precision.require_held(features.dtype, self._widest)
        rows = inputs.batch_first(coordinates.detach(), calling).to(features.device)
        if (own := form_of(cloud.holder)) is not None:
            own.require_runnable(cloud.holder, self._nodes, calling)
        if self._distinct and "stride" not in form and "size" not in form:
            _require_distinct(rows)
        features, tf32 = features.detach(), features.is_cuda and allows_tf32()
        if features.is_cuda and features.device not in self._warned:
            self._warned.add(features.device)
            if obstacle := decode(ops.model_obstacle(self._handle.id, features, tf32)):
                warnings.warn(f"this model runs without a CUDA graph: {obstacle}", stacklevel=3)
        samples = inputs.samples_of(cloud, rows, calling)
        tensors = ops.run_model(self._handle.id, rows, features, tf32, samples)
        for at, dtype in enumerate(self._returned):
            tensors[3 * at] = tensors[3 * at].to(dtype)
        found = (
            Output(tensors[at], tensors[at + 1], tensors[at + 2].tolist())
            for at in range(0, len(tensors), 3)
        )
        return outputs.rebuild(calling["returns"], Call(found, cloud, rows))

    def __repr__(self) -> str:
        return f"<a loaded model that takes {self._calling['takes']}>"


def load(path: str | os.PathLike[str], *, dtype: torch.dtype | None = None) -> LoadedModel:
    """An exported model on the C++ runtime, which runs where its input's features are.

    Args:
        path: A file from `export`.
        dtype: What it runs in and returns. The default is the dtype that it was exported in.
    """
    return LoadedModel(path, dtype)
