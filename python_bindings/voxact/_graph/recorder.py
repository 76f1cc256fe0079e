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
from voxact._graph.row_counts import COUNTED, RowCount, Shape, plain
from voxact._tape import (
    ENGINE,
    AnyBatchSize,
    Arguments,
    Content,
    Count,
    Node,
    Sample,
    Table,
    Tape,
    Unrecordable,
)
from voxact._tape.counts import BATCH_SIZE, BatchIndex, Offer
from voxact._tape.places import place_of_error
from voxact._tape.rules import is_known
from voxact._tape.samples import passes_over
from voxact._tape.tape import ONE_SAMPLE, memory_of
from voxact._tape.values import REFUSED

_BRANCHED = "it reads a tensor's values in Python, as a branch on the data does"
_READERS = ("tolist", "numpy", "__array__", "__dlpack__", "data_ptr")
_SIZES = ("shape", "size", "numel", "nelement", "nbytes", "__len__")
_RESHAPERS = ("view", "reshape", "expand", "unflatten")
_ENTRIES = object()  # What the length of a list with an entry for each sample counts.
_TURN = RLock()  # Recordings take turns, since two may intercept the same module.


def place_of(name: str, module: torch.nn.Module) -> str:
    """What messages call a module."""
    return f"{name} ({type(module).__name__})" if name else type(module).__name__


def by_name(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    declared = declared_arguments(operator)
    named = {argument.name: argument.default_value for argument in declared}
    named.update(zip(named, args, strict=False), **kwargs)
    return {**named, "op": operator.overloadpacket.__name__.removesuffix("_")}


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_flatten(tree)[0] if isinstance(leaf, Tensor)]


def _unshaped(value: Any) -> Any:
    return tuple(value) if isinstance(value, Shape) else value


def _window(tensor: Tensor) -> object:
    return memory_of(tensor), tensor.storage_offset(), tensor.shape, tensor.stride()


def _counts_in(expression: Any) -> list[Count]:
    if isinstance(expression, tuple):
        return [count for part in expression for count in _counts_in(part)]
    return [expression] if isinstance(expression, Count) else []


class Recorder(torch_private.TorchDispatchMode):
    """Voxact's own functions may read row counts and values, since their rules account for that.
    The user's code may not, and that is whatever runs outside an `eager` function or in a module
    that one calls.

    The model runs to its end whatever is refused, so that one error can name every cause.
    """

    def __init__(self, model: torch.nn.Module, tape: Tape) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.model = model
        self.modules = {place_of(*named): named[1] for named in model.named_modules()}
        self.tape, tape.module, tape.caller = tape, place_of("", model), Recorder._run.__code__
        # Sizes that were taken for constants, and where. A second cloud shows if they are not.
        self.sizes: list[tuple[str, int]] = []
        self._in_user_code = False
        self._refused: list[Node | Unrecordable] = []
        self._bad_views: dict[object, Unrecordable] = {}
        self._made_at: dict[object, str] = {}
        self._count_read_in: str | None = None
        self._lengths: list[Any] | None = None  # Those of tensors, while `length` runs.
        self._integers: list[Offer] = []  # The counts that `int` was called on.
        self._given: list[Offer] = []  # The counts that torch's running function was given.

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
            for tensor in _tensors(result):
                self.tape.hold(tensor, error)
            return result

    def count_rows(self) -> None:
        if self._in_user_code:
            self.refuse(COUNTED)

    def read_sizes(self, sizes: Any) -> None:
        for tensor in _tensors(sizes):
            self._run(self.tape.module, True, lambda x: [*map(int, x.flatten().tolist())], tensor)

    def stand_in(self, count: int, rows: object, sample: Sample | None = None) -> RowCount:
        return RowCount(count, Count(rows, sample), self)

    def used(self, count: RowCount) -> None:
        self.refuse(COUNTED)
        for part in _counts_in(count.expression):
            if isinstance(part.rows, Unrecordable):
                self.refuse(part.rows)

    def read(self, count: RowCount) -> None:
        # A loop over every sample is recorded for any number of them.
        loops = count.expression == Count(_ENTRIES)
        if self._count_read_in is None and self._in_user_code and not loops:
            self._count_read_in = self.tape.where

    def offer(self, value: int, expression: Any) -> None:
        self._integers.append(Offer(value, expression, self.tape.where))

    def length(self, sized: Any) -> Any:
        """`len`, in the user's code."""
        outer, self._lengths = self._lengths, []
        try:
            count, seen = len(sized), self._lengths
        finally:
            self._lengths = outer
        if len(seen) == 1 and plain(seen[0]) == count:
            return seen[0]
        if any(isinstance(size, RowCount) for size in seen):
            self.refuse(COUNTED)
        return self.stand_in(count, _ENTRIES) if self._lists_samples(sized) else count

    def beside_samples(self, lists: tuple[Any, ...]) -> list[Any]:
        """For `zip`, in the user's code. Numbers that it pairs with the samples differ from one
        pass of the loop to the next, as counts do, and end the loop when they run out."""

        def by_sample(values: Any) -> Any:
            is_list = type(values) in (list, tuple)
            if not is_list or not all(type(x) in (int, float) for x in values):
                return values
            return [RowCount(x, ("each", tuple(values)), self) for x in values]

        return [*map(by_sample, lists)] if any(map(self._lists_samples, lists)) else [*lists]

    def _lists_samples(self, items: Any) -> bool:
        if type(items) not in (list, tuple) or not items:
            return False
        first, last = (self.tape.sample_of(items[at]) for at in (0, -1))
        return first == 0 and last is not None and last + 1 == last.count == len(items)

    def _judge_counts(self) -> None:
        if self._count_read_in is not None:
            self.refuse(Unrecordable(COUNTED, self._count_read_in))
            self._count_read_in = None

    def _judge_offers(self, offers: list[Offer], result: Any = None) -> None:
        for offer in offers:
            if not offer.claimed:
                self.refuse(error := Unrecordable(COUNTED, offer.where))
                for tensor in _tensors(result):
                    if self.tape.content(tensor) is None:
                        self.tape.hold(tensor, error)

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A function of torch's Python API."""
        name = getattr(function, "__name__", "")
        name = function.__self__.__name__ if name == "__get__" else name
        args = tuple(map(_unshaped, args))
        kwargs = {key: _unshaped(value) for key, value in kwargs.items()}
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

    def _call_with(self, counts: list[Any], function: Any, args: Any, kwargs: Any) -> Any:
        """The rules of the function's operators must claim each of the counts."""
        tape = self.tape
        offers = [Offer(plain(x), getattr(x, "expression", BATCH_SIZE), tape.where) for x in counts]
        before = tape.called, tape.offers, self._given
        tape.called, self._given = refusals.spelling(function), offers
        tape.offers = [*self._integers, *offers] if self._in_user_code else offers
        try:
            result = function(*args, **kwargs)
        finally:
            tape.called, tape.offers, self._given = before
        self._judge_offers(offers, result)
        return result

    def _guarded(self, tensor: Tensor, content: Content, name: str, result: Any, dims: Any) -> Any:
        def size(dim: int, value: int) -> int | RowCount:
            if (rows := content.counted(tensor, dim % tensor.dim())) is None:
                self.sizes.append((self.tape.where, value))
                return value
            return self.stand_in(value, rows, self.tape.sample_of(tensor))

        if tensor.dim() == 0:
            return result
        if not isinstance(result, int):
            return Shape(size(dim, value) for dim, value in enumerate(result))
        if name in ("size", "__len__"):
            return size(dims[0] if dims else 0, result)
        elements = Shape(size(*axis) for axis in enumerate(tensor.shape)).numel()
        return elements * tensor.itemsize if name == "nbytes" else elements

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """An operator, below autograd."""
        operator, kwargs = func, kwargs or {}
        result, tape = operator(*args, **kwargs), self.tape
        is_engine, is_random = operator.namespace == ENGINE, torch.Tag.nondeterministic_seeded
        given = [x for x in _tensors((args, kwargs)) if tape.content(x) is not None]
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
        for view in _tensors(a["result"]):
            self._made_at[_window(view)] = self.tape.where
            if error is not None:
                self._bad_views[_window(view)] = error

    def _operation(
        self, operator: Any, a: Arguments, given: list[Tensor], samples: list[Sample]
    ) -> None:
        tape, declared = self.tape, declared_arguments(operator)
        written = _tensors([a[x.name] for x in declared if x.alias_info and x.alias_info.is_write])
        results = _tensors(a["result"]) or written
        contents: list[Any] = [self._bad_views.get(_window(x)) or tape.content(x) for x in given]
        like = next((x for x in given if isinstance(tape.content(x), Table)), None)
        fresh = [x for x in results if tape.content(x) is None]
        if not samples:
            counts = (count for x in self._given for count in _counts_in(x.expression))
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
            self._fail(
                operator, a, error.with_traceback(None), contents, [*results, *written], like
            )

    def _fail(
        self,
        operator: Any,
        a: Arguments,
        error: Unrecordable,
        contents: list[Content],
        results: list[Tensor],
        like: Tensor | None,
    ) -> None:
        """Leaves the cause in the results, as features if they can pass for some, so that the
        operations that follow are still tried."""
        tape, is_engine = self.tape, operator.namespace == ENGINE
        earlier = [content for content in contents if isinstance(content, Unrecordable)]
        if earlier and error.where is None and is_known(operator.namespace, a["op"]):
            error = earlier[0]  # This one only follows from it.
        tables = [content for content in contents if isinstance(content, Table)]
        sources: list[Any] = [
            *earlier,
            *{cell[0] for table in tables for cell in table.columns if cell},
        ]
        why = Unrecordable(error.cause, error.where or tape.where, [*error.sources, *sources])
        for offer in self._given:
            offer.claimed = offer.claimed or bool(contents)  # The operator is the cause.
        for tensor in results:
            if is_engine or like is None or not self._pass_for_features(tensor, like, why):
                tape.hold(tensor, why)
        if is_engine:
            tape.maps.update((a[name], why) for name in a if name.startswith("new_"))
        if is_engine and "new_coordinates" in a:
            description = a["result"][0] if isinstance(a["result"], tuple) else a["result"]
            tape.name_sites(a["new_coordinates"], description, why)

    def _pass_for_features(self, tensor: Tensor, like: Tensor, why: Unrecordable) -> bool:
        tape, axis = self.tape, self.tape.axis(like)
        table: Any = tape.content(like)
        if not isinstance(table, Table) or tensor.is_sparse or not tensor.is_floating_point():
            return False
        if tensor.shape[axis : axis + 1] != (table.count,) or tensor.shape.count(table.count) > 1:
            return False
        try:
            node = tape.add(REFUSED, on=table.rows, channels=tensor.numel() // table.count, why=why)
            tape.write(tensor, node, like)
        except Unrecordable:
            return False
        return True


class _Functions(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Ctrl-C inside torch's own handling of modes can leave this one on its stack.
        if entry.observers.get(get_ident()) is not self._recorder:
            return func(*args, **kwargs or {})
        return self._recorder.call(func, args, kwargs or {})
