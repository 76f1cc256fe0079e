"""Records a model on two clouds, and writes a file only once it has given the same results."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from voxact._coordinates import CoordinateMap
from voxact._export import graph, inputs, outputs
from voxact._export.graph import Node
from voxact._export.loaded import Loaded
from voxact._export.recorder import Recorder
from voxact._export.tape import Coordinates, Unrecordable
from voxact._voxels import Reduction

# By relative norm. The runtime rounds less often than the model, since it fuses.
_TOLERANCE = {torch.float16: 1e-2, torch.bfloat16: 8e-2, torch.float32: 1e-4, torch.float64: 1e-9}


@dataclass
class _Run:
    cloud: inputs.Cloud
    nodes: list[Node]
    ends: list[Node]
    leaves: list[outputs.Leaf]
    calling: dict[str, Any]
    dimension: int


def _end_of(leaf: outputs.Leaf, given: outputs.Leaf | None, recorder: Recorder) -> Node:
    def rows_of(x: outputs.Leaf) -> Node:
        if isinstance(x.rows, CoordinateMap):
            return recorder.engine.sites_of(x.rows)
        return recorder.engine.rows_of(x.rows.coordinates)  # type: ignore[union-attr]

    end = recorder.tape.read(leaf.features)
    if leaf.rows is not None:
        if rows_of(leaf).rows is not end.rows:
            raise Unrecordable("it puts features on other rows than their own")
        alike = given is not None and given.form["kind"] == leaf.form["kind"]
        leaf.form["on_input"] = alike and rows_of(given) is rows_of(leaf)  # type: ignore[arg-type]
    return end


def _record(model: torch.nn.Module, cloud: inputs.Cloud, reduction: Reduction) -> _Run:
    recorder, leaves = Recorder(model), list[outputs.Leaf]()
    tape, copy = recorder.tape, {"memory_format": torch.contiguous_format}
    coordinates, features = (x.detach().clone(**copy) for x in cloud[1:])  # type: ignore[union-attr]
    tape.hold(coordinates, Coordinates(tape.points, tuple(coordinates.shape)))
    tape.write(features, tape.features("input", channels=features.shape[1]))
    with recorder.watching():
        arguments = inputs.put_together(inputs.Cloud(cloud.form, coordinates, features), reduction)
        returns = outputs.flatten(model(*arguments), leaves)
    given = None if isinstance(arguments[0], Tensor) else outputs.as_leaf(arguments[0])
    try:
        if cloud.form["kind"] in ("PointField", "ME.TensorField"):
            recorder.engine.rows_of(coordinates)
        ends = [_end_of(leaf, given, recorder) for leaf in leaves]
        if not ends or recorder.engine.batch_column is None:
            raise Unrecordable("it returns no features, or never uses its coordinates")
    except Unrecordable as error:
        recorder.refuse(error.cause, error.where)
    calling = {
        "takes": cloud.form,
        "batch_column": recorder.engine.batch_column,
        "returns": returns,
    }
    nodes = graph.needed_for(ends, tape.nodes)
    return _Run(cloud, nodes, ends, leaves, calling, recorder.engine.dimension)


def _require_alike(model: torch.nn.Module, first: _Run, second: _Run) -> None:
    differing = graph.first_difference(first.nodes, second.nodes)
    places = ([run.nodes.index(end) for end in run.ends] for run in (first, second))
    if differing is not None or first.calling != second.calling or next(places) != next(places):
        raise ValueError(
            f"export cannot record {differing.where if differing else type(model).__name__}: it "
            "does something else on a second cloud, so it depends on a row count, on the data or "
            "on state that changes"
        )


def _sites(leaf: outputs.Leaf) -> Tensor:
    if not isinstance(leaf.rows, CoordinateMap):
        return torch.arange(len(leaf.features), device="cpu")
    sites = leaf.rows.coordinates().cpu()
    return sites // sites.new_tensor([1, *leaf.rows.stride])


def _require_same_results(
    loaded: Loaded, run: _Run, reduction: Reduction, tolerance: float
) -> None:
    form, coordinates, features = run.cloud
    arguments = inputs.put_together(
        inputs.Cloud(form, coordinates.cpu(), features.cpu()), reduction
    )
    found: list[outputs.Leaf] = []
    outputs.flatten(loaded(*arguments), found)
    for number, (ours, theirs) in enumerate(zip(found, run.leaves, strict=True)):
        wanted = theirs.features.double().cpu()
        if ours.features.shape != wanted.shape or not _sites(ours).equal(_sites(theirs)):
            raise RuntimeError(
                f"export: output {number} of the file has other rows than the model's"
            )
        if not wanted.isfinite().all():
            raise ValueError(
                f"export cannot check output {number}, since the model's is not finite"
            )
        error = float((ours.features.double() - wanted).norm())
        if not error <= tolerance * float(wanted.norm()):
            raise RuntimeError(
                f"export: output {number} of the file is {error / wanted.norm():.1e} from the "
                f"model's, by relative norm, but the limit is {tolerance:g}; try it in float64"
            )


def _dtype_of(run: _Run) -> torch.dtype:
    """That of most weights, which under autocast is not the input's."""
    sizes = {run.cloud.features.dtype: 0}
    for node in run.nodes:
        if (weight := node.attributes.get("weight")) is not None:
            sizes[weight.dtype] = sizes.get(weight.dtype, 0) + weight.numel()
    return max(sizes, key=sizes.__getitem__)


def _tolerance(run: _Run, dtype: torch.dtype) -> float:
    rounded = run.cloud.features.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return _TOLERANCE[torch.float16 if rounded and dtype == torch.float32 else dtype]


@torch.inference_mode(False)
@torch.no_grad()
def export(
    model: torch.nn.Module, example: Any, path: Path, reduction: Reduction, settings: dict[str, Any]
) -> None:
    cloud = inputs.take_apart(example if type(example) is tuple else (example,))
    features = cloud.features
    if (
        features.dim() != 2
        or len(features) < 8
        or not features.shape[1]
        or features.dtype not in graph.DTYPES
    ):
        raise ValueError(
            "the example's features must be floating [8 or more rows, channels], not "
            f"{features.dtype} {list(features.shape)}"
        )
    first = _record(model, cloud, reduction)
    second = _record(model, inputs.another(cloud, first.calling["batch_column"]), reduction)
    _require_alike(model, first, second)
    for key, channels in (("fields", features.shape[1]), ("classes", first.ends[0].channels)):
        if key in settings and len(settings[key]) != channels:
            raise ValueError(f"{key} has {len(settings[key])} names for {channels} channels")
    dtype = _dtype_of(first)
    shape = {"dimension": first.dimension, "channels": features.shape[1]}
    settings = {**shape, "dtype": str(dtype).removeprefix("torch."), **settings}

    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            graph.write(file, first.nodes, first.ends, settings, first.calling)
            file.flush()
            os.fsync(file.fileno())
        loaded = Loaded(partial, None)
        for run in (first, second):
            _require_same_results(loaded, run, reduction, _tolerance(run, dtype))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
