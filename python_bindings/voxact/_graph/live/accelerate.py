"""Chooses, for each call of a model, between a replay, a new recording and an eager run."""

import inspect
import re
import threading
import traceback
import warnings
from contextlib import closing, suppress
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from voxact._engine import (
    VerificationError,
    allows_tf32,
    observers,
    require,
    settings,
    torch_private,
)
from voxact._graph import inputs
from voxact._graph.forms import Cloud
from voxact._graph.live import check
from voxact._graph.live.edges import Unreplayable
from voxact._graph.live.plan import Plan
from voxact._graph.live.replay import Replayer
from voxact._graph.live.survey import Survey
from voxact._graph.live.trial import (
    Bench,
    NeedsGivenPoints,
    Refusal,
    UnfitCloud,
    features_in,
    running,
    with_copies,
)
from voxact._graph.live.watch import Watch
from voxact._graph.recorder import place_of
from voxact._tape import places

Model = TypeVar("Model", bound=torch.nn.Module)
_LEAST_POINTS = 8
_MOST_RECORDINGS, _MOST_GRAPHS = 8, 3  # A graph holds a step's memory.
# A recording costs as much as many eager calls, so beyond a first burst they are rationed.
_CALLS_PER_RECORDING, _BURST = 100, 16
_NO_INPUT_ERRORS = VerificationError, torch.OutOfMemoryError, Refusal
_NOT_DONE = object()


def _mode() -> tuple[Any, ...]:
    autocast = torch_private.any_autocast() and [
        torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
        for kind in ("cpu", "cuda")
    ]
    return (
        torch.is_grad_enabled(),
        autocast and tuple(autocast),
        allows_tf32(),
        torch.get_default_dtype(),
    )


def _require_no_hooks(modules: Any) -> None:
    for name, module in modules:
        if any(vars(module)[hooks] for hooks in torch_private.CALL_HOOKS):
            raise Unreplayable(
                f"{place_of(name, module)} has a hook, which a replay would not call"
            )


def _bench_for(model: torch.nn.Module) -> Bench:
    survey = Survey.of(model)
    _require_no_hooks((place.path, module) for place, module in survey.modules)
    for place, x in survey.tensors:
        if type(x) not in (Tensor, torch.nn.Parameter) or x.is_meta:
            raise Unreplayable(f"{place.path} is a {type(x).__name__} with no plain memory")
    return Bench(model, Watch(survey))


def _reason(error: Exception) -> str:
    text = str(error) if isinstance(error, Unreplayable) else f"{type(error).__name__}: {error}"
    return re.sub(r"\bexport\b", "accelerate", text)


def _with_a_line(refusal: str) -> ValueError:
    """A model of stock layers has no line of the user's but the one that calls it."""
    frame = next(
        (x for x, _ in traceback.walk_stack(inspect.currentframe()) if places.is_users(x)), None
    )
    if frame is None or '\n  File "' in refusal:
        return ValueError(refusal)
    file, name = frame.f_code.co_filename, frame.f_code.co_name
    return ValueError(f'{refusal}\n  File "{file}", line {frame.f_lineno}, in {name}')


def _replay_ahead(replayer: Replayer, given: tuple[Any, ...]) -> Any:
    """A replay that moves no moments can be thrown away, so a GPU runs it while the guard does.
    Whatever goes wrong here is left to the careful way."""
    plan, watch = replayer.plan, replayer.watch
    if plan.moves_moments or not watch.memory_stays():
        return _NOT_DONE
    try:
        taken = plan.signature.take(given)
        if (
            taken is None
            or not len(taken[0].features)
            or isinstance(step := plan.prepare(*taken), str)
        ):
            return _NOT_DONE
        launch = replayer.launch(step, taken[1])
    except VerificationError:
        raise
    except Exception:
        return _NOT_DONE
    return replayer.conclude(launch) if watch.holds() else _NOT_DONE


class _Accelerator:
    """Stands in for a module's call."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model, self._turn = model, threading.Lock()
        self._replayers: tuple[Replayer, ...] = ()  # The latest to be used comes first.
        self._debt = 0  # In calls.
        self._pauses: dict[object, tuple[int, int, str]] = {}  # Failures, calls left, and why.
        self._history: dict[object, Any] = {}
        self._stated: str | None = None

    @torch_private.hide_from_compiler
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = torch_private.plain_call(self._model)
        if getattr(running, "plainly", False) or threading.get_ident() in observers:
            return call(*args, **kwargs)
        debt, pauses, reason = self._debt, self._pauses, None
        try:
            result = self._call(inputs.bound(args, kwargs))
            self._stated = None
            return result
        except UnfitCloud:
            self._pauses = pauses
        except _NO_INPUT_ERRORS as error:
            self._debt, self._pauses = debt, pauses
            raise (_with_a_line(str(error)) if type(error) is Refusal else error) from None
        except Exception as error:
            reason = _reason(error)
        try:
            result = call(*args, **kwargs)
        except Exception:
            # The input was bad, and this is the error that the user knows.
            self._debt, self._pauses = debt, pauses
            raise
        if reason is None:
            _reach_every_parameter(self._model, result)
        elif reason != self._stated:
            self._stated = reason
            message = f"accelerate runs {type(self._model).__name__} eagerly: {reason}"
            warnings.warn(message, stacklevel=3)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        """For a module that copies its whole `__dict__`."""
        return type(None), ()

    def _call(self, given: tuple[Any, ...]) -> Any:
        now = settings.get()
        if now.packed or now.traces:
            raise Unreplayable("voxact.options or voxact.trace is in force")
        if (foreign := torch_private.foreign_mode()) is not None:
            raise Unreplayable(foreign)
        mode, change = _mode(), None
        self._debt = max(0, self._debt - 1)
        for at, replayer in enumerate(self._replayers):
            if replayer.mode != mode or replayer.training != self._model.training:
                continue
            is_likely = at == 0 and self._stated is None
            if is_likely and (result := _replay_ahead(replayer, given)) is not _NOT_DONE:
                return result
            if replayer.watch.holds():
                result, change = self._replay(replayer, given)
                if result is not _NOT_DONE:
                    return result
        replayer = self._record(given, mode, change)
        result, change = self._replay(replayer, given)
        if result is _NOT_DONE:
            raise Unreplayable(f"{change} changes from call to call")
        return result

    def _replay(self, replayer: Replayer, given: tuple[Any, ...]) -> tuple[Any, str | None]:
        """Or else it says what is not as in the recording."""
        if (taken := replayer.plan.signature.take(given)) is None:
            return _NOT_DONE, "an argument"
        if not taken[0].features.shape[0]:
            raise UnfitCloud
        if isinstance(step := replayer.plan.prepare(*taken), str):
            return _NOT_DONE, step
        if not self._replayers or self._replayers[0] is not replayer:
            others = (x for x in self._replayers if x is not replayer)
            self._replayers = (replayer, *others)[:_MOST_RECORDINGS]
            for older in self._replayers[_MOST_GRAPHS:]:
                older.plan.free()
        return replayer.conclude(replayer.launch(step, taken[1])), None

    def _record(
        self, given: tuple[Any, ...], mode: tuple[Any, ...], change: str | None
    ) -> Replayer:
        _require_no_hooks(self._model.named_modules())
        key = mode, self._model.training
        failures, calls, reason = self._pauses.get(key, (0, 0, ""))
        if calls:
            self._pauses[key] = failures, calls - 1, reason
            raise Unreplayable(reason)
        if self._debt > _CALLS_PER_RECORDING * (_BURST - 1):
            change = change or next((x.watch.change() for x in self._replayers), "its input")
            raise Unreplayable(f"{change} changes too often to record it again each time")
        with self._turn:
            self._replayers = tuple(x for x in self._replayers if not x.watch.is_outdated())
            learns = torch.is_grad_enabled()
            try:
                with (
                    torch.inference_mode(False),
                    torch.set_grad_enabled(learns),
                    closing(_bench_for(self._model)) as bench,
                ):
                    replayer = self._checked_recording(bench, given, mode)
            except Exception as error:
                # A model may set itself up in its first call, and one cloud may round badly.
                pause = failures + 1, 8**failures - 1, _reason(error)
                self._pauses = self._pauses | {key: pause}
                raise
        self._pauses.pop(key, None)
        return replayer

    def _checked_recording(
        self, bench: Bench, given: tuple[Any, ...], mode: tuple[Any, ...]
    ) -> Replayer:
        cloud = bench.cloud_in(given)
        if len(cloud.features) < _LEAST_POINTS:
            raise UnfitCloud
        self._debt += _CALLS_PER_RECORDING
        with suppress(NeedsGivenPoints):
            return self._replayer(bench, cloud, mode)
        bench.adopts = False
        return self._replayer(bench, cloud, mode)

    def _replayer(self, bench: Bench, cloud: Cloud, mode: tuple[Any, ...]) -> Replayer:
        trial = bench.record(cloud)
        if trial.recording.calling["needs_points"]:
            points = inputs.take_apart(cloud.arguments, trial.recording.calling, "first")
            trial = bench.record(with_copies(points))
        outline = check.outline_of(trial)
        replayer = Replayer(self._model, mode, bench.watch, Plan(trial, self._history))
        eager = check.eager_outcome(replayer, trial)
        check.require_general(bench, outline, trial)
        check.require_same(bench, replayer, trial, eager)
        bench.watch.add(replayer.plan.roots)
        return replayer


def _reach_every_parameter(model: torch.nn.Module, result: Any) -> None:
    """Some containers skip layers that would get no rows, while other processes wait for those
    layers' gradients. So each result gets a sum over none of their elements."""
    if not (dist.is_available() and dist.is_initialized()):
        return
    for features in (x for x in features_in(result).values() if x.grad_fn is not None):
        nothing = (x.flatten()[:0].sum().to(features) for x in model.parameters())
        with torch_private.unseen_write(features):
            features.add_(sum(nothing))


def accelerate(model: Model) -> Model:
    """Makes the model's calls replay one graph of its maps, its layers and their gradients.

    The first call in each mode is recorded and checked against eager code. Later calls take clouds
    of any size and read the weights where they lie. After any change to the model, it is recorded
    again, or runs eagerly with a warning that says why. Copies and pickles are plain models.

    Args:
        model: A module that takes one cloud, in any dialect. It is changed in place.

    Returns:
        The same module. Calling it raises ValueError, with your line, if it cannot be recorded.
    """
    require("model", model, torch.nn.Module)
    if not isinstance(torch_private.stand_in_of(model), _Accelerator):
        torch_private.stand_in_for(model, _Accelerator(model))
    return model
