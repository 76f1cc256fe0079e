"""Watches one run of a model."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map

from voxact import _recording
from voxact._export import torch_rules
from voxact._export.engine_rules import EngineRules
from voxact._export.graph import Node
from voxact._export.row_counts import COUNTED, RowCount, Shape
from voxact._export.tape import Table, Tape, Unrecordable

_BRANCHED = "it reads a tensor's values in Python, as a branch on the data does"
_READERS = ("tolist", "numpy", "__array__", "__dlpack__", "data_ptr")
_SIZES = ("shape", "size", "numel", "nelement", "nbytes", "__len__")
# The package's functions that only hand a count on.
_COUNTERS = ("__len__", "size", "batch_size", "getBatchSize", "number_of_unique_batch_indices")
_RESHAPERS = ("view", "reshape", "expand")
# What the engine's operators without a rule of their own are to a user.
_DEEDS = {
    "prune": "it prunes rows",
    "unite": "it unites tensors that lie on different coordinates",
    "place_in_grid": "it makes or reads a dense grid",
    "voxelize": "it calls voxelize; pass it coordinates in voxels, and give export the voxel_size",
}


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _caller() -> FrameType | None:
    """Who asked for what is now being done, or None if that is the package's own code."""
    for frame in _frames():
        module = frame.f_globals.get("__name__", "")
        package = module.partition(".")[0]
        passes_on = module in (__name__, RowCount.__module__) or (
            package == "voxact" and frame.f_code.co_name in _COUNTERS
        )
        if package != "torch" and not passes_on:
            return None if package == "voxact" else frame
    return None


def _by_name(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    declared = operator._schema.arguments
    named = {argument.name: argument.default_value for argument in declared}
    named.update(zip(named, args, strict=False), **kwargs)
    return {**named, "op": operator.overloadpacket.__name__.removesuffix("_")}


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_flatten(tree)[0] if isinstance(leaf, Tensor)]


class Recorder:
    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._names = {id(module): name for name, module in model.named_modules()}
        self.tape = Tape(self.where)
        self.engine = EngineRules(self.tape)
        # Sizes that were taken for constants, and where. A second cloud shows if they are not.
        self.sizes: list[tuple[str, int]] = []
        self._refusal: ValueError | None = None
        self._count_read_in: str | None = None

    def where(self) -> str:
        for frame in _frames():
            is_method = frame.f_code.co_varnames[:1] == ("self",)
            module = frame.f_locals.get("self") if is_method else None
            if self._names.get(id(module)):
                return f"{self._names[id(module)]} ({type(module).__name__})"
        return type(self._model).__name__

    def refuse(self, cause: str, where: str | None = None) -> NoReturn:
        # Kept, in case the model catches it.
        self._refusal = ValueError(f"export cannot record {where or self.where()}: {cause}")
        raise self._refusal

    @contextmanager
    def watching(self) -> Iterator[None]:
        _recording.state.listener = self
        try:
            with _Functions(self), _Operators(self):
                yield
        finally:
            _recording.state.listener = None
        if self._refusal is not None:
            raise self._refusal
        self._judge_counts()

    def count_rows(self) -> None:
        if _caller() is not None:
            self.refuse(COUNTED)

    def describe(self, name: str, result: Any, *args: Any, **kwargs: Any) -> Any:
        rule = getattr(self.engine, f"after_{name.rpartition('.')[2].lstrip('_')}")
        try:
            return rule(result, *args, **kwargs)
        except Unrecordable as error:
            self.refuse(error.cause, error.where)

    def stand_in(self, count: int, rows: object) -> RowCount:
        return RowCount(count, rows, self.refuse, self._read_count)

    def _read_count(self) -> None:
        if self._count_read_in is None and _caller() is not None:
            self._count_read_in = self.where()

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
        if content is None or _caller() is None:
            return result
        if name in _READERS or name == "__len__":
            self.refuse(COUNTED if name == "__len__" else _BRANCHED)
        return self._guarded(args[0], content, result, [*args[1:], *kwargs.values()])

    def _guarded(self, tensor: Tensor, content: Any, result: Any, dims: list[int]) -> Any:
        def size(dim: int, value: int) -> int | RowCount:
            moved = isinstance(content, Table) and value == content.count and tensor.stride(dim) > 1
            if dim % tensor.dim() and not moved:
                self.sizes.append((self.where(), value))
                return value
            return self.stand_in(value, getattr(content, "rows", content))

        if tensor.dim() == 0:
            return result
        if isinstance(result, int):
            return size(dims[0] if dims else 0, result)
        return Shape(size(dim, value) for dim, value in enumerate(result))

    def operate(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """An operator, below autograd."""
        result, tape = operator(*args, **kwargs), self.tape
        is_engine = operator.namespace == "_voxact"
        inherited = [c for x in _tensors((args, kwargs)) if (c := tape.content(x)) is not None]
        if not (inherited or is_engine or torch.Tag.nondeterministic_seeded in operator.tags):
            return result
        a = _by_name(operator, args, kwargs)
        if operator.is_view or a["op"] == "_unsafe_view":
            if torch_rules.picks_rows(tape, a):
                self.refuse("it picks rows by their number, or squeezes their axis")
            return result
        if isinstance(result, bool | int | float) and not is_engine and _caller() is not None:
            self.refuse(_BRANCHED)

        declared = operator._schema.arguments
        written = _tensors([a[x.name] for x in declared if x.alias_info and x.alias_info.is_write])
        try:
            if is_engine:
                self._operate_engine(a, result)
            else:
                self._operate_torch(a, _tensors(result), inherited)
        except Unrecordable as error:
            cause = error if error.where else Unrecordable(error.cause, self.where())
            for tensor in _tensors(result) + written:
                tape.hold(tensor, cause)
            if is_engine:
                self.engine.spoil(a["op"], result, cause)
        return result

    def _operate_engine(self, a: dict[str, Any], result: Any) -> None:
        rule = getattr(self.engine, f"on_{a['op']}", None)
        if rule is None:
            raise Unrecordable(_DEEDS.get(a["op"], f"it uses the engine's {a['op']}"))
        rule(a, result)

    def _operate_torch(self, a: dict[str, Any], results: list[Tensor], inputs: list[Any]) -> None:
        rule = torch_rules.RULES.get(a["op"])
        if rule is None or not inputs:
            earlier = (content for content in inputs if isinstance(content, Unrecordable))
            raise next(earlier, Unrecordable(f"torch's {a['op']} is an unknown operation"))
        value = rule(self.tape, a)
        if isinstance(value, Node):
            self.tape.write(results[0], value)
        else:
            self.tape.hold(results[0], value)
        for other in results[1:]:
            self.tape.hold(
                other, Unrecordable(f"it uses a second result of {a['op']}", self.where())
            )


class _Functions(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._recorder.call(func, args, kwargs or {})


class _Operators(TorchDispatchMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recorder = recorder

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._recorder.operate(func, args, kwargs or {})
