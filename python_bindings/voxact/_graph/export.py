"""Records a model on two clouds, and writes a file only once it has given the same results."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, get_args

import torch

from voxact._engine import index_in, require
from voxact._graph import (
    agreement,
    arguments,
    cloud_settings,
    decisions,
    inputs,
    model_file,
    precision,
)
from voxact._graph.forms import as_leaf, form_of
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


def _write(file: BinaryIO, run: Recording, settings: dict[str, Any]) -> None:
    dtypes = precision.own_dtypes(run.nodes, run.ends)
    model_file.write(file, run.nodes, run.ends, settings, run.calling, dtypes)
    file.flush()


def _result_of(path: Path, run: Recording, dtype: torch.dtype | None = None) -> Any:
    """What the file gives for the run's cloud."""
    loaded = LoadedModel(path, dtype)
    loaded._warned.add(run.cloud.features.device)
    return inputs.call(loaded, inputs.put_together(run.cloud, run.tape.reduction))


def _difference_deciding_alike(
    model: torch.nn.Module, run: Recording, settings: dict[str, Any]
) -> str | None:
    """Between the runtime and a run of the model that follows its decisions."""
    watched = decisions.deciding(run.nodes)
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "model"), "wb") as file:
        _write(file, decisions.revealing(run, watched), settings)
        result, values = _result_of(Path(file.name), run)
    follower = decisions.Follower(
        run, dict(zip(watched, values, strict=True)), agreement.tolerance(run)
    )
    following = record(model, run.cloud, decisions.FollowingTape(run.tape.reduction, follower))
    return follower.fault or agreement.difference(result, following)


def _fault_of(
    path: Path, run: Recording, settings: dict[str, Any], model: torch.nn.Module
) -> str | None:
    """How the file's results differ from the run's, unless rounding accounts for that."""
    result = _result_of(path, run)
    fault = agreement.difference(result, run)
    if fault and decisions.deciding(run.nodes):
        fault = _difference_deciding_alike(model, run, settings)
    if fault and agreement.is_rounding(result, run, lambda dtype: _result_of(path, run, dtype)):
        return None
    return fault


def _require_self_contained(model: torch.nn.Module, run: Recording) -> None:
    """A sparse tensor may bring other levels with it, which the runtime will not have."""
    leaf = as_leaf(run.cloud.holder)
    if leaf is None or not isinstance(leaf.rows, CoordinateMap):
        return
    known = run.cloud.layout
    given = arguments.mapped(run.cloud.arguments, known["names"], keys_of(known), arguments.clone)
    with TiesByRow():  # type: ignore[no-untyped-call]
        result = inputs.call(model, given)
    if difference := agreement.difference(result, run):
        raise ValueError(
            f"export cannot record {type(model).__name__}: it uses more of the example than its "
            f"coordinates and features, such as a finer level. Without that, {difference}"
        )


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
        _write(file, first, settings)
        for run in runs:
            if fault := _fault_of(partial, run, settings, model):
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
