"""Watches one run of a model."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import RLock, get_ident
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from voxact._engine import entry, torch_private
from voxact._engine.torch_private import declared_arguments, intercepted, tree_flatten, tree_map
from voxact._graph import torch_rules
from voxact._graph.row_counts import COUNTED, RowCount, Shape
from voxact._tape import ENGINE, Node, Tape, Unrecordable

_BRANCHED = "it reads a tensor's values in Python, as a branch on the data does"
_READERS = ("tolist", "numpy", "__array__", "__dlpack__", "data_ptr")
_SIZES = ("shape", "size", "numel", "nelement", "nbytes", "__len__")
_RESHAPERS = ("view", "reshape", "expand")
_TURN = RLock()  # Recordings take turns, since two may intercept the same module.


def place_of(name: str, module: torch.nn.Module) -> str:
    """What messages call a module."""
    return f"{name} ({type(module).__name__})" if name else type(module).__name__


def _by_name(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    declared = declared_arguments(operator)
    named = {argument.name: argument.default_value for argument in declared}
    named.update(zip(named, args, strict=False), **kwargs)
    return {**named, "op": operator.overloadpacket.__name__.removesuffix("_")}


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_flatten(tree)[0] if isinstance(leaf, Tensor)]


class Recorder(torch_private.TorchDispatchMode):
    """Voxact's own functions may read row counts and values, since their rules account for that.
    The user's code may not, and that is whatever runs outside an `eager` function or in a module
    that one calls."""

    def __init__(self, model: torch.nn.Module, tape: Tape) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.modules = {place_of(*named): named[1] for named in model.named_modules()}
        self.tape, tape.where = tape, place_of("", model)
        # Sizes that were taken for constants, and where. A second cloud shows if they are not.
        self.sizes: list[tuple[str, int]] = []
        self._in_user_code = False
        self._refusal: ValueError | None = None
        self._count_read_in: str | None = None

    def _run(self, place: str, is_users: bool, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if entry.observers.get(get_ident()) is not self:
            return function(*args, **kwargs)
        before = self.tape.where, self._in_user_code
        self.tape.where, self._in_user_code = place, is_users
        try:
            return function(*args, **kwargs)
        finally:
            self.tape.where, self._in_user_code = before

    def refuse(self, cause: str, where: str | None = None) -> NoReturn:
        # Kept, in case the model catches it.
        self._refusal = ValueError(f"export cannot record {where or self.tape.where}: {cause}")
        raise self._refusal

    @contextmanager
    def watching(self) -> Iterator[None]:
        with _TURN, ExitStack() as undo:
            undo.callback(entry.observers.pop, get_ident(), None)
            entry.observers[get_ident()] = self
            for place, module in self.modules.items():
                undo.enter_context(intercepted(module, partial(self._run, place, True)))
            with _Functions(self), self:
                yield
        if self._refusal is not None:
            raise self._refusal
        self._judge_counts()

    def count_rows(self) -> None:
        if self._in_user_code:
            self.refuse(COUNTED)

    def enter(self, function: Any, rule: entry.Rule, args: Any, kwargs: dict[str, Any]) -> Any:
        """One of Voxact's own functions."""
        run = partial(self._run, self.tape.where, False)
        result = run(function, *args, **kwargs)
        try:
            return result if rule is None else run(rule, self.tape, result, *args, **kwargs)
        except Unrecordable as error:
            self.refuse(error.cause, error.where)

    def stand_in(self, count: int, rows: object) -> RowCount:
        return RowCount(count, rows, self.refuse, self._read_count)

    def _read_count(self) -> None:
        if self._count_read_in is None and self._in_user_code:
            self._count_read_in = self.tape.where

    def _judge_counts(self) -> None:
        if self._count_read_in is not None:
            self.refuse(COUNTED, self._count_read_in)

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A function of torch's Python API."""
        name = getattr(function, "__name__", "")
        name = function.__self__.__name__ if name == "__get__" else name
        args = tuple(tuple(x) if isinstance(x, Shape) else x for x in args)
        if any(isinstance(leaf, RowCount) for leaf in tree_flatten((args, kwargs))[0]):
            if name not in _RESHAPERS or self.tape.content(args[0]) is None:
                self.refuse(COUNTED)
            self._count_read_in = None
            args = tree_map(lambda x: x.value if isinstance(x, RowCount) else x, args)
        self._judge_counts()
        result = function(*args, **kwargs)
        if name not in (*_READERS, *_SIZES) or not args:
            return result
        content = self.tape.content(args[0])
        if content is None or not self._in_user_code:
            return result
        if name in _READERS or name == "__len__":
            self.refuse(COUNTED if name == "__len__" else _BRANCHED)
        return self._guarded(args[0], content, result, [*args[1:], *kwargs.values()])

    def _guarded(self, tensor: Tensor, content: Any, result: Any, dims: list[int]) -> Any:
        def size(dim: int, value: int) -> int | RowCount:
            if isinstance(content, Unrecordable) and dim % tensor.dim() > 1:  # A grid's extent.
                why = content.cause, content.where
                return RowCount(value, content, lambda _: self.refuse(*why), self._read_count)
            if (rows := content.counted(tensor, dim % tensor.dim())) is None:
                self.sizes.append((self.tape.where, value))
                return value
            return self.stand_in(value, rows)

        if tensor.dim() == 0:
            return result
        if isinstance(result, int):
            return size(dims[0] if dims else 0, result)
        return Shape(size(dim, value) for dim, value in enumerate(result))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """An operator, below autograd."""
        operator, kwargs = func, kwargs or {}
        result, tape = operator(*args, **kwargs), self.tape
        is_engine = operator.namespace == ENGINE
        inherited = [c for x in _tensors((args, kwargs)) if (c := tape.content(x)) is not None]
        a = {**_by_name(operator, args, kwargs), "result": result}
        tape.watch(operator, a)
        if not (inherited or is_engine or torch.Tag.nondeterministic_seeded in operator.tags):
            return result
        if operator.is_view or a["op"] == "_unsafe_view":
            if torch_rules.picks_rows(tape, a):
                self.refuse("it picks rows by their number, or squeezes their axis")
            try:
                inherited[0].view(tape, a)
            except Unrecordable as error:
                self.refuse(error.cause, error.where)
            return result
        if isinstance(result, bool | int | float) and not is_engine and self._in_user_code:
            self.refuse(_BRANCHED)

        declared = declared_arguments(operator)
        written = _tensors([a[x.name] for x in declared if x.alias_info and x.alias_info.is_write])
        results = _tensors(result) or written
        try:
            given = tape.apply(operator.namespace, a, inherited)
            values = given if isinstance(given, tuple) else (given,)
            for tensor, value in zip(results, values, strict=False):
                if isinstance(value, Node):
                    tape.write(tensor, value)
                elif value is not None:
                    tape.hold(tensor, value)
            for other in results[len(values) :]:
                tape.hold(other, Unrecordable(f"it uses a second result of {a['op']}", tape.where))
        except Unrecordable as error:
            cause = error if error.where else Unrecordable(error.cause, tape.where)
            for tensor in results + written:
                tape.hold(tensor, cause)
            if is_engine:
                tape.maps.update((a[name], cause) for name in a if name.startswith("new_"))
            if is_engine and "new_coordinates" in a:
                description = result[0] if isinstance(result, tuple) else result
                tape.name_sites(a["new_coordinates"], description, cause)
        return result


class _Functions(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Ctrl-C inside torch's own handling of modes can leave this one on its stack.
        if entry.observers.get(get_ident()) is not self._recorder:
            return func(*args, **kwargs or {})
        return self._recorder.call(func, args, kwargs or {})
