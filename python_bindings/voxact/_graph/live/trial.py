"""Runs of a model that leave no trace in it."""

import pickle
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxact._engine.torch_private import function_behind
from voxact._graph import arguments, inputs, layout, refusals
from voxact._graph.decisions import Follower
from voxact._graph.forms import Cloud, as_leaf, form_of
from voxact._graph.live.edges import Unreplayable, dialects_undone
from voxact._graph.live.recorder import LiveRecorder
from voxact._graph.live.source import is_users, named_line
from voxact._graph.live.tape import LiveTape
from voxact._graph.live.watch import Watch
from voxact._graph.model_file import needed_for
from voxact._graph.recording import Recording, record
from voxact._tape import Unrecordable
from voxact._tape.places import Line, Place

running = threading.local()  # While `plainly` is set, accelerated modules run as plain ones.


class Refusal(ValueError):
    """The model cannot be recorded."""


class UnfitCloud(Exception):
    """Nothing can be learnt from this cloud, though the next may do."""


class NeedsGivenPoints(Exception):
    """The graph must compute its coordinates itself, from those that the model is given."""


@contextmanager
def plainly() -> Iterator[None]:
    before, running.plainly = getattr(running, "plainly", False), True
    try:
        yield
    finally:
        running.plainly = before


def refusal(cause: str, module: str, line: Line | None) -> Refusal:
    place = Place(module)
    place.line = line
    return Refusal(*refusals.refusal(LiveTape.verb, [Unrecordable(cause, place)]).args)


class _Generators:
    """Python's and NumPy's random numbers."""

    def __init__(self, others: list[Any]) -> None:
        self._all: list[Any] = [
            random,
            np.random,
            *(getattr(x, "bit_generator", x) for x in others),
        ]
        self._before = self._states()

    def _states(self) -> list[Any]:
        return [
            x.state if hasattr(x, "state") else (getattr(x, "getstate", None) or x.get_state)()
            for x in self._all
        ]

    def were_used(self) -> bool:
        return pickle.dumps(self._states()) != pickle.dumps(self._before)

    def restore(self) -> None:
        for x, state in zip(self._all, self._before, strict=True):
            if hasattr(x, "state"):
                x.state = state
            else:
                (getattr(x, "setstate", None) or x.set_state)(state)

    def first_use(self, run: Callable[[], object]) -> Line | None:
        """None if it was another thread that drew them."""
        lines: list[Line] = []

        def trace(frame: FrameType, event: str, _: object) -> Any:
            if not is_users(frame.f_globals.get("__name__")) or (lines and self.were_used()):
                return None
            at = frame.f_back if event == "return" and frame.f_back else frame
            if is_users(at.f_globals.get("__name__")):
                lines.append(Line(at.f_code.co_filename, at.f_lineno, at.f_code.co_name))
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            run()
        finally:
            sys.settrace(before)
        return lines[-1] if lines and self.were_used() else None


@dataclass
class Trial:
    recording: Recording
    recorder: LiveRecorder
    moved: list[Tensor]  # `Bench.values` after the run.


class Bench:
    """A model, and its state before the call."""

    def __init__(self, model: torch.nn.Module, watch: Watch) -> None:
        self.model, self.watch = model, watch
        tensors = [x.detach() for _, x in watch.survey.tensors if x.layout is torch.strided]
        self._before = [(x, x.clone()) for x in tensors]
        self.adopts = True  # Whether coordinates that torch computes may be the graph's points.
        self._recorders: list[LiveRecorder] = []
        self._vectors = [x for x in tensors if x.dim() < 2]
        norms = (dict(module.named_buffers(recurse=False)) for _, module in watch.survey.modules)
        self._counters = {
            id(own["running_mean"]): own["num_batches_tracked"]
            for own in norms
            if {"running_mean", "num_batches_tracked"} <= own.keys()
        }

    def close(self) -> None:
        """Frees the trials' tensors now, since their recordings refer to themselves."""
        for recorder in self._recorders:
            recorder.tape.prelude.clear()
            for part in (recorder.tape, recorder):
                vars(part).clear()

    def values(self) -> list[Tensor]:
        """Those of the tensors that could be running moments."""
        return [x.clone() for x in self._vectors]

    @contextmanager
    def undone(self) -> Iterator[None]:
        gpus = [*{x.device.index for _, x in self.watch.survey.tensors if x.is_cuda}]
        try:
            with plainly(), dialects_undone(), torch.random.fork_rng(gpus):
                yield
        finally:
            changed = self.watch.undo()
            for tensor, before in self._before:
                if not tensor.equal(before):
                    tensor.data.copy_(before)
        if changed is not None:
            raise Unreplayable(f"its forward pass changes {changed}, which a replay would not")

    def cloud_in(self, given: tuple[Any, ...]) -> Cloud:
        """Its tensors are copies, with no history."""

        def copied(_: arguments.Path, x: Any) -> Any:
            learns = isinstance(x, Tensor) and x.requires_grad
            return x.detach().clone().requires_grad_(learns) if isinstance(x, Tensor) else x

        with self.undone():
            cloud = inputs.take_example(self.model, given)
        copies = arguments.mapped(
            given, cloud.layout["names"], layout.keys_of(cloud.layout), copied
        )
        return with_copies(cloud)._replace(arguments=copies)

    def record(self, cloud: Cloud, follower: Follower | None = None) -> Trial:
        generators = _Generators(self.watch.survey.generators)
        try:
            return self._record(cloud, follower)
        finally:
            if generators.were_used():
                self._refuse_random(generators, cloud)

    def _refuse_random(self, generators: _Generators, cloud: Cloud) -> None:
        generators.restore()
        given = inputs.put_together(cloud, "first")
        with suppress(Unreplayable), self.undone():
            line = generators.first_use(lambda: inputs.call(self.model, given))
        if line is not None:
            generators.restore()
            cause = "it draws random numbers in Python, and a replay would reuse this call's"
            raise refusal(cause, type(self.model).__name__, line) from None

    def _record(self, cloud: Cloud, follower: Follower | None) -> Trial:
        tape = LiveTape(cloud, self._counters, self.adopts)
        tape.follower = follower
        recorder, cached = LiveRecorder(self.model, tape), torch.is_autocast_cache_enabled()
        self._recorders.append(recorder)
        with self.undone():
            try:
                # A cast that autocast has kept would pass for a weight of its own.
                torch.set_autocast_cache_enabled(False)
                with tape.prelude:
                    recording = record(self.model, cloud, tape, recorder)
                moved = self.values()
            except ValueError as error:
                if not recorder.has_refused:
                    raise
                if tape.met_no_rows:
                    raise UnfitCloud from None
                if tape.origin is not None:
                    raise NeedsGivenPoints from None
                raise Refusal(*error.args) from None
            finally:
                torch.set_autocast_cache_enabled(cached)
                tape.assume_counters()
                tape.prelude.undo_writes()
        if not set(tape.outdated).isdisjoint(needed_for(recording.ends, tape.nodes)):
            raise NeedsGivenPoints
        for _, where in (*tape.prelude.writes, *tape.prelude.counts):
            raise Unreplayable(f"it writes to a parameter or a buffer, in {named_line(where)}")
        return Trial(recording, recorder, moved)


def with_copies(cloud: Cloud) -> Cloud:
    features = cloud.features.detach().clone().requires_grad_(cloud.features.requires_grad)
    return cloud._replace(coordinates=cloud.coordinates.detach().clone(), features=features)


def twin_of(cloud: Cloud) -> Cloud:
    """With new arguments, so that what a run does to them leaves the caller's alone."""
    given = inputs.put_together(cloud, "first")
    holders = (x for _, x in arguments.leaves(given, {}) if form_of(x) is not None)
    return cloud._replace(arguments=given, holder=next(holders, None))


def features_in(result: Any) -> dict[arguments.Path, Tensor]:
    leaves = ((path, as_leaf(x)) for path, x in arguments.leaves([result], {}))
    return {path: leaf.features for path, leaf in leaves if leaf is not None}


def leaves_behind(tensor: Tensor, module: str) -> set[int]:
    """The ids of the tensors that get a gradient from this one. It refuses a gradient that the user
    has written, since a recording sees only the forward pass."""
    found = {id(tensor)} if tensor.requires_grad and tensor.is_leaf else set()
    waiting, seen = [tensor.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is None or node in seen:
            continue
        seen.add(node)
        waiting += (earlier for earlier, _ in node.next_functions)
        if hasattr(node, "variable"):
            found.add(id(node.variable))
        elif isinstance(node, torch.autograd.function.BackwardCFunction):
            function = function_behind(node)
            if not function.__module__.startswith("voxact."):
                code = getattr(function.backward, "__wrapped__", function.backward).__code__
                line = Line(code.co_filename, code.co_firstlineno, code.co_name)
                raise refusal(f"{function.__name__} has a gradient of its own", module, line)
    return found
