"""Records a model on two clouds, and writes a file only once it has given the same results."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, get_args

import torch
from torch import Tensor

from voxact._engine import allows_tf32, index_in, require
from voxact._graph import (
    arguments,
    cloud_settings,
    decisions,
    inputs,
    model_file,
    outputs,
    precision,
)
from voxact._graph.forms import Leaf, as_leaf, form_of
from voxact._graph.layout import keys_of
from voxact._graph.live.trial import plainly
from voxact._graph.loaded import LoadedModel
from voxact._graph.recorder import place_of
from voxact._graph.recording import Recording, record
from voxact._graph.refusals import refusal
from voxact._graph.replacing import replacing
from voxact._graph.row_counts import COUNTED
from voxact._graph.ties import TiesByRow
from voxact._maps import CoordinateMap
from voxact._ops.voxelize import Reduction
from voxact._tape import Tape, Unrecordable
from voxact._tape.places import place_of_error

# By relative norm. The runtime rounds less often than the model, since it fuses.
_TOLERANCE = {torch.float16: 1e-2, torch.bfloat16: 8e-2, torch.float32: 1e-4, torch.float64: 1e-9}


def _record_another(model: torch.nn.Module, run: Recording) -> Recording:
    try:
        return record(model, inputs.another(run.cloud, run.calling), Tape(run.tape.reduction))
    except (RuntimeError, IndexError, AssertionError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        cause = (
            "it fails on a second cloud, which has other rows than the example and one more "
            f"sample: {error}"
        )
        where = place_of_error(type(model).__name__, error)
        raise refusal("export", [Unrecordable(cause, where)]) from error


def _require_alike(model: torch.nn.Module, first: Recording, second: Recording) -> None:
    # A model may read more sizes in its first call, to set itself up.
    if len(first.sizes) == len(second.sizes):
        for (where, size), (_, later) in zip(first.sizes, second.sizes, strict=True):
            if size != later:
                raise refusal("export", [Unrecordable(COUNTED, where)])
    differing = model_file.first_difference(first.nodes, second.nodes)
    places = ([run.nodes.index(end) for end in run.ends] for run in (first, second))
    if differing is not None or first.calling != second.calling or next(places) != next(places):
        cause = (
            "it does something else on a second cloud, so it depends on a row count, on the data "
            "or on state that changes"
        )
        where = differing.where if differing else type(model).__name__
        raise refusal("export", [Unrecordable(cause, where)])


def _sites(leaf: Leaf) -> Tensor:
    if not isinstance(leaf.rows, CoordinateMap):
        return torch.tensor(leaf.features.shape[:1], device="cpu")
    sites = leaf.rows.coordinates().cpu()
    return sites // sites.new_tensor([1, *leaf.rows.stride])


def _difference(result: Any, run: Recording) -> str | None:
    """From what the recorded run gave, in words."""
    found, given, tolerance = list[Leaf](), list[Leaf](), _tolerance(run)
    outputs.flatten(result, found)
    outputs.flatten(run.result, given)
    if len(found) != len(given):
        return f"there are {len(found)} outputs in place of {len(given)}"
    for number, (ours, theirs) in enumerate(zip(found, given, strict=True)):
        wanted = theirs.features.double().cpu()
        if ours.features.shape != wanted.shape or not _sites(ours).equal(_sites(theirs)):
            return f"output {number} has other rows"
        values = ours.features.double().cpu()
        # A model may mask a class with an infinity.
        compared = ~(wanted.isinf() & (values == wanted))
        if wanted.isnan().any() or (wanted.numel() and not wanted.isfinite().any()):
            raise ValueError(f"export cannot check output {number}, since it is not finite")
        error, size = (values - wanted)[compared].norm(), wanted[wanted.isfinite()].norm()
        if not error <= tolerance * size:
            return f"output {number} is off by {error / size:.1e}, but the limit is {tolerance:g}"
    return None


def _written(file: BinaryIO, path: Path, run: Recording, settings: dict[str, Any]) -> LoadedModel:
    dtypes = precision.own_dtypes(run.nodes, run.ends)
    model_file.write(file, run.nodes, run.ends, settings, run.calling, dtypes)
    file.flush()
    loaded = LoadedModel(path, None)
    loaded._warned.add(run.cloud.features.device)
    return loaded


def _difference_deciding_alike(
    model: torch.nn.Module, run: Recording, settings: dict[str, Any]
) -> str | None:
    """Between the runtime and a run of the model that follows its decisions."""
    watched = decisions.deciding(run.nodes)
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "model"), "wb") as file:
        loaded = _written(file, Path(file.name), decisions.revealing(run, watched), settings)
    result, values = inputs.call(loaded, inputs.put_together(run.cloud, run.tape.reduction))
    follower = decisions.Follower(run, dict(zip(watched, values, strict=True)), _tolerance(run))
    following = record(model, run.cloud, decisions.FollowingTape(run.tape.reduction, follower))
    return follower.fault or _difference(result, following)


def _require_self_contained(model: torch.nn.Module, run: Recording) -> None:
    """A sparse tensor may bring other levels with it, which the runtime will not have."""
    leaf = as_leaf(run.cloud.holder)
    if leaf is None or not isinstance(leaf.rows, CoordinateMap):
        return
    known = run.cloud.layout
    given = arguments.mapped(run.cloud.arguments, known["names"], keys_of(known), arguments.clone)
    with TiesByRow():  # type: ignore[no-untyped-call]
        result = inputs.call(model, given)
    if difference := _difference(result, run):
        raise ValueError(
            f"export cannot record {type(model).__name__}: it uses more of the example than its "
            f"coordinates and features, such as a finer level. Without that, {difference}"
        )


def _tolerance(run: Recording) -> float:
    """That of the model's narrowest dtype."""
    dtypes = precision.stated_dtypes(run.nodes, [leaf.features.dtype for leaf in run.leaves])
    if run.cloud.features.is_cuda:
        dtypes |= {torch.float16} if allows_tf32() or run.tape.rounds_to_tf32 else set()
        # Torch's CUDA kernels for these multiply by a float32 sixth, even in float64.
        dtypes |= {torch.float32 for node in run.nodes if node.op in ("hardsigmoid", "hardswish")}
    return max(_TOLERANCE[dtype] for dtype in dtypes)


@torch.inference_mode(False)
@torch.no_grad()
@plainly()
def export(
    model: torch.nn.Module,
    example: Any,
    path: str | os.PathLike[str],
    *,
    kwargs: Mapping[str, Any] | None = None,
    voxel_size: float | Sequence[float] | None = None,
    fields: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    reduction: Reduction | None = None,
) -> None:
    """Records `model` as it runs on `example`, and writes a file that C++ can run.

    The file is first checked against the model, on the example and on a second cloud. If anything
    fails, what was at `path` stays as it is.

    Args:
        model: Any module in evaluation mode, in Voxact's API or a dialect's.
        example: The model's argument, or a tuple of several. The cloud may lie in dicts, lists and
            tuples. Anything else in them is a constant, which each call must repeat.
        path: The file to write.
        kwargs: The model's keyword arguments.
        voxel_size: What a cloud file's coordinates are divided by: one size, or one for each axis.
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
    settings = cloud_settings.stated(voxel_size, fields, classes)
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {target.parent} to export into")

    given = inputs.bound(example if type(example) is tuple else (example,), kwargs or {})
    cloud = inputs.take_example(model, given)
    features = cloud.features
    is_matrix = features.dim() == 2 and len(features) >= 8 and features.shape[1] > 0
    if not is_matrix or features.dtype not in model_file.DTYPES:
        raise ValueError(
            "the example's features must be floating [8 or more rows, channels], not "
            f"{features.dtype} {list(features.shape)}"
        )
    form = form_of(cloud.holder)
    used = None if form is None else form.reductions(cloud.holder)
    way = cloud_settings.choose_reduction(reduction, used or {}, "voxel_size" in settings)
    first = record(model, cloud, Tape(way))
    if first.calling["needs_points"]:
        first = record(model, inputs.take_apart(given, first.calling, way), Tape(way))
    runs = [first, _record_another(model, first)]
    if first.calling["returns"] != runs[1].calling["returns"]:
        # With one sample, any axis of one or list of one could be that of the samples.
        runs.append(_record_another(model, runs[1]))
    _require_alike(model, *runs[-2:])
    _require_self_contained(model, first)
    first = runs[-2]
    for key, channels in (("fields", features.shape[1]), ("classes", first.ends[0].channels)):
        if key in settings and len(settings[key]) != channels:
            raise ValueError(f"{key} has {len(settings[key])} names for {channels} channels")
    cloud_settings.require_sizes_for(first.calling["dimension"], settings)
    precision.require_no_rounding(first.nodes, [leaf.features.dtype for leaf in first.leaves])
    settings = {
        "dimension": first.calling["dimension"],
        "channels": features.shape[1],
        "dtype": precision.name_of(precision.graph_dtype(first.nodes)),
        **settings,
    }
    if used is None and reduction is not None:
        cloud_settings.require_used(reduction, first.nodes)
    if reduction is None and (first.tape.needs_distinct_points or "none" in (used or ())):
        settings["distinct_points"] = True
    if "fields" in settings:
        points = (used or {}).get("sum", len(features)) if way == "sum" else len(features)
        per_point = features.double() * (len(features) / points)
        settings["ranges"] = cloud_settings.ranges(settings["fields"], per_point)

    with replacing(target) as (file, partial):
        loaded = _written(file, partial, first, settings)
        for run in runs:
            fault = _difference(inputs.call(loaded, inputs.put_together(run.cloud, way)), run)
            if fault and decisions.deciding(run.nodes):
                fault = _difference_deciding_alike(model, run, settings)
            if fault:
                raise RuntimeError(f"export: the file does not give the model's results: {fault}")


def compile(
    model: torch.nn.Module, example: Any, *, kwargs: Mapping[str, Any] | None = None
) -> LoadedModel:
    """`export` and then `load`. Later changes to the model do not reach the result.

    Args:
        model: Any module in evaluation mode, in Voxact's API or a dialect's.
        example: The model's argument, or a tuple of several.
        kwargs: The model's keyword arguments.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        export(model, example, path, kwargs=kwargs)
        return LoadedModel(path, None)
