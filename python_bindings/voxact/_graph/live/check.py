"""Compares a new recording with a second one, and its replay with the eager run."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxact._engine import VerificationError
from voxact._engine.torch_private import without_gradient_hooks
from voxact._graph import arguments, inputs, refusals
from voxact._graph.agreement import narrowest_of
from voxact._graph.decisions import Follower
from voxact._graph.forms import Output, as_leaf
from voxact._graph.live.edges import Unreplayable
from voxact._graph.live.plan import entries_of
from voxact._graph.live.prelude import aten
from voxact._graph.live.replay import Replayer
from voxact._graph.live.source import named_line
from voxact._graph.live.trial import (
    Bench,
    NeedsGivenPoints,
    Refusal,
    Trial,
    UnfitCloud,
    features_in,
    twin_of,
    with_copies,
)
from voxact._graph.row_counts import COUNTED
from voxact._maps import CoordinateMap
from voxact._tape import Unrecordable

# By relative norm. The graph rounds less often than eager layers do, since it fuses.
_TOLERANCE = {torch.float16: 2e-2, torch.bfloat16: 1e-1, torch.float32: 2e-4, torch.float64: 1e-9}
_MOST_TOLERANCE = 0.25  # For a model that amplifies its rounding.
_DIFFERS = (
    "it does something else on a second cloud, so it depends on a row count, on the data or on "
    "state that changes"
)


class Outline(NamedTuple):
    """What must not depend on the cloud."""

    nodes: list[tuple[str, Any]]
    sizes: list[tuple[str, int]]
    assumed: list[Any]


def outline_of(trial: Trial) -> Outline:
    recording, tape = trial.recording, trial.recorder.tape
    nodes, prelude = [], tape.prelude
    given = [x for _, x in arguments.leaves(trial.recorder.given, {}) if isinstance(x, Tensor)]

    def origin(x: Tensor) -> Any:
        if not (roots := prelude.roots_of(x)):
            return x.tolist() if x.numel() <= 4096 else x.double().sum().item()
        own = [id(root) for root in roots if root is not recording.cloud.coordinates]
        steps = prelude.program(given, [x]).outline()
        # Rules broadcast a weight to the example's rows, and then take one of them.
        return own, [
            step for step in steps if x is tape.origin or step[0] is not aten.expand.default
        ]

    for node, entry in zip(
        recording.nodes, entries_of(recording.nodes, recording.ends), strict=True
    ):
        entry |= {name: origin(x) for name, x in node.attributes.items() if isinstance(x, Tensor)}
        if "kernel" in entry:
            entry["kernel"] = {**entry["kernel"], "bounds": None, "samples": None}
        nodes.append((node.where, repr((entry, node in recording.ends))))
    if tape.origin is not None:
        nodes.append((tape.module, repr(origin(tape.origin))))
    return Outline(nodes, recording.sizes, tape.assumptions.values())


def _difference(first: Outline, second: Outline) -> Unrecordable | None:
    if len(first.sizes) == len(second.sizes):
        for (where, size), (_, later) in zip(first.sizes, second.sizes, strict=True):
            if size != later:
                return Unrecordable(COUNTED, where)
    for (where, node), (_, later) in zip(first.nodes, second.nodes, strict=False):
        if node != later:
            return Unrecordable(_DIFFERS, where)
    same = len(first.nodes) == len(second.nodes)
    return None if same else Unrecordable(_DIFFERS, first.nodes[-1][0])


def require_general(bench: Bench, first: Outline, trial: Trial) -> None:
    """The second cloud has other points, and one more sample if the model can take that."""
    cloud, calling = trial.recording.cloud, trial.recording.calling
    adopts = trial.recorder.tape.origin is not None
    fixed = calling | {"fixed_samples": 1} | ({"batch_first": True} if adopts else {})
    for way in [fixed] if adopts else [calling, fixed]:
        try:
            second = outline_of(bench.record(with_copies(inputs.another(cloud, way))))
        except (VerificationError, torch.OutOfMemoryError):
            raise
        except (UnfitCloud, NeedsGivenPoints, ValueError, IndexError, AssertionError, RuntimeError):
            continue  # Such as a level of one row, or another argument that no longer fits.
        if (error := _difference(first, second)) is None:
            return
        if first.assumed == second.assumed:
            if adopts:
                raise NeedsGivenPoints
            raise Refusal(*refusals.refusal("accelerate", [error]).args)
    if (where := trial.recorder.counted_points) is not None:
        raise Unreplayable(f"it reads the number of points as a size, in {named_line(where)}")


class Outcome(NamedTuple):
    """Of one forward and backward pass."""

    features: dict[arguments.Path, Tensor]
    sites: dict[arguments.Path, Tensor]
    gradients: list[Any]
    moved: list[Tensor]


def _upstream(x: Tensor) -> Tensor:
    """A gradient whose sums stay within float16, with no pattern that a norm would cancel."""
    size, generator = min(1 / 8, 64 / max(1, x.numel()) ** 0.5), torch.Generator(x.device)
    return x.new_empty(x.shape).uniform_(-size / 2, size, generator=generator.manual_seed(0))


def outcome_of(result: Any, learning: list[Tensor], moved: list[Tensor]) -> Outcome:
    features, sites = features_in(result), {}
    for path, x in arguments.leaves([result], {}):
        if isinstance(rows := getattr(as_leaf(x), "rows", None), CoordinateMap):
            cells = rows.coordinates()
            sites[path] = cells // cells.new_tensor([1, *rows.stride])
    ends, gradients = [x for x in features.values() if x.requires_grad], []
    if ends and learning:
        starts = [*map(_upstream, ends)]
        with without_gradient_hooks(learning):
            gradients = [*torch.autograd.grad(ends, learning, starts, allow_unused=True)]
    return Outcome({path: x.detach() for path, x in features.items()}, sites, gradients, moved)


def tolerance_of(trial: Trial) -> float:
    """That of the narrowest dtype that the model computes in."""
    recording = trial.recording
    dtypes = {node.dtypes[0] for node in recording.nodes if node.channels}
    dtypes |= {leaf.features.dtype for leaf in recording.leaves}
    on_gpu = trial.recorder.tape.device.type == "cuda"
    return _TOLERANCE.get(narrowest_of(dtypes, recording, on_gpu), 0)


def _error(found: list[Any], wanted: list[Any]) -> float | None:
    """By the relative norm of them all. None if a shape differs."""
    error = size = 0.0
    for ours, theirs in zip(found, wanted, strict=True):
        if ours is None and theirs is None:
            continue
        theirs = torch.zeros_like(ours) if theirs is None else theirs
        ours = torch.zeros_like(theirs) if ours is None else ours
        if ours.shape != theirs.shape:
            return None
        wide = theirs.dtype if theirs.dtype is torch.float64 else torch.float32
        finite = theirs.isfinite()
        ours, theirs = ours.to(wide).where(finite, 0), theirs.to(wide).where(finite, 0)
        error, size = error + (ours - theirs).norm().item() ** 2, size + theirs.norm().item() ** 2
    return math.sqrt(error / size) if size else math.inf if error else 0


def _require_close(name: str, found: list[Any], wanted: list[Any], tolerance: float) -> None:
    if (off := _error(found, wanted)) is None:
        raise Unreplayable(f"its replay gave {name} another shape than the eager call did")
    if not off <= tolerance:
        raise Unreplayable(
            f"its replay was off by {off:.1e} in {name}, but the limit is {tolerance:.1g}"
        )


def learning_in(replayer: Replayer, features: Any, given: list[Tensor]) -> list[Tensor]:
    tensors = features, *replayer.learning, *given
    return [x for x in tensors if x.requires_grad and torch.is_grad_enabled()]


def eager_outcome(replayer: Replayer, trial: Trial) -> Outcome:
    given = replayer.plan.signature.tensors_in(trial.recorder.given)
    learning = learning_in(replayer, trial.recorder.tape.input, given)
    outcome = outcome_of(trial.recording.result, learning, trial.moved)
    if not any(x.isfinite().any() for x in outcome.features.values()):
        raise UnfitCloud
    return outcome


def _replayed(bench: Bench, replayer: Replayer, trial: Trial) -> tuple[Outcome, list[Output]]:
    with bench.undone():
        cloud = twin_of(with_copies(trial.recording.cloud))
        given = replayer.plan.signature.tensors_in(cloud.arguments)
        step = replayer.plan.prepare(cloud, given)
        if isinstance(step, str):
            raise Unreplayable(f"{step} changes from call to call")
        result = replayer.conclude(replayer.launch(step, given))
        learning = learning_in(replayer, cloud.features, given)
        return outcome_of(result, learning, bench.values()), step.found


def _require_alike(ours: Outcome, eager: Outcome, tolerance: float) -> None:
    for path, theirs in eager.features.items():
        name = f"result{arguments.shown(('', *path[1:]))}"
        _require_close(name, [ours.features[path]], [theirs], tolerance)
        if path in eager.sites and not ours.sites[path].equal(eager.sites[path]):
            raise Unreplayable(f"its replay gave {name} other rows than the eager call did")
    for found, wanted in zip(ours.moved, eager.moved, strict=True):
        if not found.equal(wanted):
            rounds = found.is_floating_point()
            limit = max(tolerance, 4 * torch.finfo(found.dtype).eps) if rounds else 0
            floor = torch.ones_like(found)  # A mean may be 0 but for its rounding.
            _require_close("a buffer", [found, floor], [wanted, floor], limit)
    # Rounding turns some activations on or off, which changes a gradient by its square root.
    _require_close("the gradients", ours.gradients, eager.gradients, 4 * tolerance**0.5)


def _own_rounding(bench: Bench, trial: Trial, eager: Outcome) -> float:
    """How far the eager results move when the input moves by its last digit, after which every
    layer soon rounds another way."""
    cloud = with_copies(trial.recording.cloud)
    cloud.features.data.mul_(1 + torch.finfo(cloud.features.dtype).eps)
    found = features_in(bench.record(cloud).recording.result)
    errors = (_error([found.get(path)], [theirs]) for path, theirs in eager.features.items())
    return max(error or 0 for error in errors)


def require_same(bench: Bench, replayer: Replayer, trial: Trial, eager: Outcome) -> None:
    """A deep model may amplify its rounding past the tolerance, and is then held to that."""
    tolerance = tolerance_of(trial)
    try:
        return _require_within(tolerance, bench, replayer, trial, eager)
    except Unreplayable:
        amplified = min(2 * _own_rounding(bench, trial, eager), _MOST_TOLERANCE)
        if not amplified > tolerance:
            raise
    return _require_within(amplified, bench, replayer, trial, eager)


def _require_within(
    tolerance: float, bench: Bench, replayer: Replayer, trial: Trial, eager: Outcome
) -> None:
    """Where rounding may have tipped a decision, the model is run again on the graph's scores."""
    plan = replayer.plan
    try:
        return _require_alike(_replayed(bench, replayer, trial)[0], eager, tolerance)
    except Unreplayable:
        if not plan.deciding:
            raise
    with plan.revealing():
        ours, found = _replayed(bench, replayer, trial)
    nodes = [trial.recorder.tape.nodes[at] for at in plan.deciding]
    values = dict(zip(nodes, found[-len(nodes) :], strict=True))
    follower = Follower(trial.recording, values, tolerance)
    following = bench.record(trial.recording.cloud, follower)
    if follower.fault is not None:
        raise Unreplayable(f"in its replay, {follower.fault}")
    return _require_alike(ours, eager_outcome(replayer, following), tolerance)
