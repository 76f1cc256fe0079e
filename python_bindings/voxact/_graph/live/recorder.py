"""Watches one run of a model for `accelerate`."""

from typing import Any

import torch
from torch import Tensor

from voxact._engine import entry
from voxact._engine.torch_private import tree_map, write_count
from voxact._graph import arguments, inputs, layout
from voxact._graph.forms import as_leaf
from voxact._graph.live.edges import Edge, new_edges
from voxact._graph.live.numbers import Number
from voxact._graph.live.tape import LiveTape
from voxact._graph.recorder import Recorder
from voxact._tape import Arguments

_SYMBOLIC = "tolist", "item"
_READERS = (*_SYMBOLIC, "__int__", "__index__", "__float__", "__bool__", "numpy", "__array__")
_SIZES = "size", "numel", "nelement", "__len__"
_GRADIENT_TOOLS = "register_hook", "retain_grad", "requires_grad_", "grad", "backward"
_MOST_READ = 64  # More values than this are those of points, which no two clouds share.


def _is_shape(function: Any) -> bool:
    return getattr(getattr(function, "__self__", None), "__name__", "") == "shape"


def _leaves(*args: Any, **kwargs: Any) -> dict[arguments.Path, Any]:
    return dict(arguments.leaves(dict(enumerate(args)) | kwargs, {}))


def _state(x: Any) -> Any:
    leaf = as_leaf(x)
    return leaf and (id(leaf.features), write_count(leaf.features), leaf.rows)


class LiveRecorder(Recorder):  # type: ignore[no-untyped-call]
    """The user's code may read what comes from the coordinates or the weights alone, since that can
    be read again before each replay."""

    tape: LiveTape

    def __init__(self, model: torch.nn.Module, tape: LiveTape) -> None:
        super().__init__(model, tape)
        self.edges: list[Edge] = new_edges(tape, model)
        self.has_refused = False
        self.counted_points: str | None = None  # Where an unguarded size was the cloud's.
        self.given: tuple[Any, ...] = ()  # The model's arguments, before it filled any dict.
        # The arguments that the model has changed, and whether that was in place.
        self.edited: dict[arguments.Path, bool] = {}

    def run(self, given: tuple[Any, ...]) -> Any:
        for edge in self.edges:
            edge.start()
        known = self.tape.cloud.layout
        self.given = arguments.mapped(given, known["names"], layout.keys_of(known), lambda _, x: x)
        before = inputs.call(_leaves, given)
        states = {path: _state(x) for path, x in before.items()}
        result = super().run(given)
        after = inputs.call(_leaves, given)
        for path in before | after:
            in_place = path in before and _state(before[path]) != states[path]
            if in_place or before.get(path, before) is not after.get(path, after):
                self.edited[path] = in_place
        return result

    def _conclude(self) -> None:
        self.has_refused = True
        super()._conclude()
        self.has_refused = False

    def enter(self, function: Any, rule: entry.Rule, args: Any, kwargs: dict[str, Any]) -> Any:
        for edge in self.edges:
            function = edge.around(function, args)
        return super().enter(function, rule, args, kwargs)

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name, tape = getattr(function, "__name__", ""), self.tape
        if tape.readings:
            args, kwargs = tree_map(lambda x: x.fix() if type(x) is Number else x, (args, kwargs))
        x = args[0] if args and self._in_user_code else None
        if isinstance(x, Tensor) and (name in _SIZES or _is_shape(function)):
            self._note_size(x)
        if name in _GRADIENT_TOOLS and x is not None:
            self.refuse(f"it calls {name}, and a replay has no gradients between its layers")
        if x is not None and getattr(function, "__self__", None) is Tensor.grad:
            self.refuse("it uses a gradient of an earlier step, which a replay would not follow")
        if name not in _READERS or not isinstance(x, Tensor) or not tape.prelude.follows(x):
            return super().call(function, args, kwargs)
        is_from_points = tape.is_from_points(x)
        if (is_from_points and x.numel() > _MOST_READ) or not tape.prelude.roots_of(x):
            return super().call(function, args, kwargs)
        noted = len(tape.readings)
        result = self._run(tape.module, False, function, *args, **kwargs)
        if (
            is_from_points
            and name in _SYMBOLIC
            and x.dim() < 2
            and x.dtype in (torch.int32, torch.int64)
        ):
            numbers = tape.numbers(x, result if isinstance(result, list) else [result])
            return numbers if isinstance(result, list) else numbers[0]
        if is_from_points or name in ("tolist", "numpy", "__array__"):
            tape.assume(x, x.flatten().tolist())
        elif len(tape.readings) == noted:  # As within `torch.Tensor([x])`, which hides operators.
            tape.prelude.on_read(x)
        return result

    def _note_size(self, x: Tensor) -> None:
        """Another argument, such as the samples' offsets, may lead to a row for each point."""
        tape = self.tape
        computed = tape.content(x) is None and tape.prelude.maker_of(x) is not None
        if computed and tape.prelude.roots_of(x) and len(tape.cloud.features) in x.shape:
            self.counted_points = tape.where

    def _view(self, given: Tensor, a: Arguments) -> None:
        """Rows that are picked from the coordinates are refused only if the graph needs them."""
        refused = len(self._refused)
        super()._view(given, a)
        if self.tape.is_from_points(given):
            del self._refused[refused:]
