"""Watches one run of a model."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import RLock, get_ident
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from voxact._engine import entry, torch_private
from voxact._engine.torch_private import declared_arguments, intercepted, tree_flatten, tree_map
from voxact._graph import inputs, lengths, refusals
from voxact._graph.count_guard import CountGuard, counts_in
from voxact._graph.row_counts import COUNTED, RowCount, Shape, plain
from voxact._tape import ENGINE, AnyBatchSize, Arguments, Node, Sample, Table, Tape, Unrecordable
from voxact._tape.counts import BatchIndex
from voxact._tape.places import place_of_error
from voxact._tape.samples import passes_over
from voxact._tape.tape import ONE_SAMPLE, memory_of
from voxact._tape.values import tensors_in

_BRANCHED = "it reads a tensor's values in Python, as a branch on the data does"
# Torch's constructors read the tensors in a list where no dispatch mode sees it. Those such as
# `torch.Tensor` are not seen at all, but for the conversions that they call.
_CONSTRUCTORS = ("tensor", "as_tensor", "asarray", "new_tensor", "new")
_CONVERSIONS = ("__float__", "__int__", "__index__", "__bool__")
_READERS = ("tolist", "numpy", "__array__", "__dlpack__", "data_ptr", *_CONVERSIONS)
_SIZES = ("shape", "size", "numel", "nelement", "nbytes", "__len__")
_RESHAPERS = ("view", "reshape", "expand", "unflatten")
_TURN = RLock()  # Recordings take turns, since two may intercept the same module.


def place_of(name: str, module: torch.nn.Module) -> str:
    """What messages call a module."""
    return f"{name} ({type(module).__name__})" if name else type(module).__name__


def by_name(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    declared = declared_arguments(operator)
    named = {argument.name: argument.default_value for argument in declared}
    named.update(zip(named, args, strict=False), **kwargs)
    return {**named, "op": operator.overloadpacket.__name__.removesuffix("_")}


def _unshaped(value: Any) -> Any:
    return tuple(value) if isinstance(value, Shape) else value


def _window(tensor: Tensor) -> object:
    return memory_of(tensor), tensor.storage_offset(), tensor.shape, tensor.stride()


class Recorder(CountGuard, torch_private.TorchDispatchMode):
    """Voxact's own functions may read row counts and values, since their rules account for that.
    The user's code may not, and that is whatever runs outside an `eager` function or in a module
    that one calls.

    The model runs to its end whatever is refused, so that one error can name every cause.
    """

    def __init__(self, model: torch.nn.Module, tape: Tape) -> None:
        torch_private.TorchDispatchMode.__init__(self)  # type: ignore[no-untyped-call]
        CountGuard.__init__(self, tape)
        self.model = model
        self.modules = {place_of(*named): named[1] for named in model.named_modules()}
        tape.module, tape.caller = place_of("", model), Recorder._run.__code__
        self._refused: list[Node | Unrecordable] = []
        self._bad_views: dict[object, Unrecordable] = {}
        self._made_at: dict[object, str] = {}

    def run(self, given: tuple[Any, ...]) -> Any:
        return inputs.call(self.model, given)

    def _run(self, place: str, is_users: bool, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if entry.observers.get(get_ident()) is not self:
            return function(*args, **kwargs)
        before = self.tape.module, self._in_user_code
        self.tape.module, self._in_user_code = place, is_users
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            if RowCount.__name__ in str(error):
                self.refuse(Unrecordable(COUNTED, place_of_error(place, error)))
            raise
        finally:
            self.tape.module, self._in_user_code = before

    def refuse(self, error: Unrecordable | str, value: Tensor | None = None) -> None:
        """Notes a cause for the error that ends `watching`. Without a place of its own, it lies
        where `value` was made, or else where the model is."""
        error = Unrecordable(error) if isinstance(error, str) else error
        if error.where is None and value is not None and not value.is_sparse:
            error = self._bad_views.get(_window(value), error)
            error.where = error.where or self._made_at.get(_window(value))
        error.where = error.where or self.tape.where
        self._refused.append(error.with_traceback(None))

    def trace(self, ends: Iterable[Node]) -> None:
        """Refuses each operation that these nodes need and that could not be recorded."""
        self._refused += ends

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            with _TURN, ExitStack() as undo:
                undo.callback(entry.observers.pop, get_ident(), None)
                entry.observers[get_ident()] = self
                undo.enter_context(lengths.shadowed(self.model))
                for place, module in self.modules.items():
                    undo.enter_context(intercepted(module, partial(self._run, place, True)))
                with _Functions(self), self:
                    yield
        except Exception:
            self._conclude()  # A stand-in that was misused may be what made the model fail.
            raise
        self._judge_offers(self._integers)
        self._conclude()

    def _conclude(self) -> None:
        self._judge_counts()
        if errors := refusals.behind(self._refused):
            raise refusals.refusal(self.tape.verb, errors)

    def enter(self, function: Any, rule: entry.Rule, args: Any, kwargs: dict[str, Any]) -> Any:
        """One of Voxact's own functions."""
        run = partial(self._run, self.tape.module, False)
        result = run(function, *args, **kwargs)
        try:
            return result if rule is None else run(rule, self.tape, result, *args, **kwargs)
        except Unrecordable as error:
            self.refuse(error)
            for tensor in tensors_in(result):
                self.tape.hold(tensor, error)
            return result

    def read_sizes(self, sizes: Any) -> None:
        for tensor in tensors_in(sizes):
            self._run(self.tape.module, True, lambda x: [*map(int, x.flatten().tolist())], tensor)

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A function of torch's Python API."""
        name = getattr(function, "__name__", "")
        name = function.__self__.__name__ if name == "__get__" else name
        args = tuple(map(_unshaped, args))
        kwargs = {key: _unshaped(value) for key, value in kwargs.items()}
        if name in _CONSTRUCTORS and self._in_user_code:
            lists = [x for x in (*args, *kwargs.values()) if isinstance(x, list | tuple)]
            for item in (x for x in tensors_in(lists) if x.numel() == 1):
                self.call(Tensor.__bool__, (item,), {})
        kinds = (RowCount, AnyBatchSize, BatchIndex) if self._in_user_code else RowCount
        counts = [x for x in tree_flatten((args, kwargs))[0] if isinstance(x, kinds)]
        if counts:
            self._count_read_in = None
            args, kwargs = tree_map(plain, (args, kwargs))
        self._judge_counts()
        # A view has no other size to take, and a constant that is expanded is the same in each row.
        if name in _RESHAPERS and (name == "expand" or self.tape.content(args[0]) is not None):
            counts = []
        result = self._call_with(counts, function, args, kwargs)
        if name not in (*_READERS, *_SIZES) or not args:
            return result
        content = self.tape.content(args[0])
        if content is None or not self._in_user_code:
            return result
        if name in _READERS:
            self.refuse(_BRANCHED)
            return result
        guarded = self._guarded(args[0], content, name, result, [*args[1:], *kwargs.values()])
        if name != "__len__":
            return guarded
        if self._lengths is not None:
            self._lengths.append(guarded)
        elif isinstance(guarded, RowCount):
            self.refuse(COUNTED)
        return result

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """An operator, below autograd."""
        operator, kwargs = func, kwargs or {}
        result, tape = operator(*args, **kwargs), self.tape
        is_engine, is_random = operator.namespace == ENGINE, torch.Tag.nondeterministic_seeded
        given = [x for x in tensors_in((args, kwargs)) if tape.content(x) is not None]
        a = {**by_name(operator, args, kwargs), "result": result}
        tape.watch(operator, a)
        is_view = operator.is_view or a["op"] == "_unsafe_view"
        takes_count = tape.offers and not is_view and ("size" in a or "repeats" in a)
        if not (given or is_engine or takes_count or is_random in operator.tags):
            return result
        if isinstance(result, bool | int | float) and not is_engine and self._in_user_code:
            self.refuse(_BRANCHED)
        samples = [sample for x in given if (sample := tape.sample_of(x)) is not None]
        tape.sample = next(iter(samples), None)
        try:
            if is_view:
                self._view(given[0], a)
            else:
                self._operation(operator, a, given, samples)
        finally:
            tape.sample = None
        return result

    def _view(self, given: Tensor, a: Arguments) -> None:
        error = self._bad_views.get(_window(given))
        try:
            if error is None and (content := self.tape.content(given)) is not None:
                content.view(self.tape, a)
        except Unrecordable as found:
            self.refuse(error := found)
        for view in tensors_in(a["result"]):
            self._made_at[_window(view)] = self.tape.where
            if error is not None:
                self._bad_views[_window(view)] = error

    def _operation(
        self, operator: Any, a: Arguments, given: list[Tensor], samples: list[Sample]
    ) -> None:
        tape, declared = self.tape, declared_arguments(operator)
        written = tensors_in(
            [a[x.name] for x in declared if x.alias_info and x.alias_info.is_write]
        )
        results = tensors_in(a["result"]) or written
        contents: list[Any] = [self._bad_views.get(_window(x)) or tape.content(x) for x in given]
        like = next((x for x in given if isinstance(tape.content(x), Table)), None)
        fresh = [x for x in results if tape.content(x) is None]
        if not samples:
            counts = (count for x in self._given for count in counts_in(x.expression))
            tape.sample = next((x.sample for x in counts if x.sample is not None), None)
        if a["op"] == "convolution" and a["input"].is_cuda:
            tape.rounds_to_tf32 |= torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
        for tensor in fresh:
            tape.mark(tensor, tape.sample)
        if len(set(samples)) < 2 and passes_over(tape, a, contents, results):
            return
        try:
            if samples and operator.namespace == ENGINE:
                raise Unrecordable(ONE_SAMPLE)
            held = tape.apply(operator.namespace, a, contents)
            # A rule may join the samples' parts, and then says so by taking the mark away.
            if len(set(samples)) > 1 and any(tape.sample_of(x) is not None for x in results):
                raise Unrecordable("it mixes the rows of several samples")
            values = held if isinstance(held, tuple) else (held,)
            for tensor, value in zip(results, values, strict=False):
                if isinstance(value, Node):
                    tape.write(tensor, value, like)
                elif value is not None:
                    tape.hold(tensor, value)
            for other in results[len(values) :]:
                cause = f"it uses a second result of {tape.called or a['op']}"
                tape.hold(other, Unrecordable(cause, tape.where))
        except Unrecordable as error:
            for offer in self._given:
                offer.claimed = offer.claimed or bool(contents)  # The operator is the cause.
            error, changed = error.with_traceback(None), [*results, *written]
            refusals.leave_cause(tape, operator.namespace, a, error, contents, changed, like)


class _Functions(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Ctrl-C inside torch's own handling of modes can leave this one on its stack.
        if entry.observers.get(get_ident()) is not self._recorder:
            return func(*args, **kwargs or {})
        return self._recorder.call(func, args, kwargs or {})
