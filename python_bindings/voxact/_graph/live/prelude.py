"""Torch's operations on weights and on raw coordinates, which run before each replay.

A tensor is known here by its identity. One that no operation made is a root: a parameter, a buffer
or an argument. What depends on no root is a constant, and is kept as it is.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from voxact._engine import torch_private
from voxact._engine.torch_private import declared_arguments, tree_flatten, tree_unflatten
from voxact._tape import ENGINE

aten = torch.ops.aten


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_flatten(tree)[0] if isinstance(leaf, Tensor)]


def written_by(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    declared = declared_arguments(operator)
    named = dict(zip((x.name for x in declared), args, strict=False), **kwargs)
    return tensors_in(
        [named.get(x.name) for x in declared if x.alias_info and x.alias_info.is_write]
    )


def memory_of(tensor: Tensor) -> object:
    if tensor.layout is not torch.strided:
        return id(tensor)
    return StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]


def _is_dense(tensor: Tensor) -> bool:
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor.layout is torch.strided and tensor.permute(order).is_contiguous()


@dataclass(eq=False)
class Step:
    operator: Any
    leaves: list[Any]
    layout: Any  # Of the arguments.
    results: list[Tensor]
    writes: bool
    learns: bool  # Whether autograd would follow it.

    @property
    def inputs(self) -> list[Tensor]:
        return [x for x in self.leaves if isinstance(x, Tensor)]

    def on(self, leaves: list[Any]) -> Any:
        args, kwargs = tree_unflatten(leaves, self.layout)
        return self.operator(*args, **kwargs)


class _Question(NamedTuple):
    """An operator that answers with a bool, such as `equal`."""

    operator: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        return torch.tensor(self.operator(*args, **kwargs), device="cpu")


class Slot(NamedTuple):
    number: int


class Program:
    """Some steps, as a function of the tensors `given`. Other roots are read where they lie."""

    def __init__(self, steps: list[Step], given: Sequence[Any], wanted: Sequence[Tensor]) -> None:
        slots = {id(x): Slot(at) for at, x in enumerate(given)}
        self._steps, count = list[Step](), len(given)
        for step in steps:
            leaves = [slots.get(id(x), x) if isinstance(x, Tensor) else x for x in step.leaves]
            slots.update((id(x), Slot(at)) for at, x in enumerate(step.results, count))
            count += len(step.results)
            self._steps.append(replace(step, leaves=leaves, results=[]))
        self._wanted: list[Any] = [slots.get(id(x), x) for x in wanted]

    def outline(self) -> list[Any]:
        """Equal for two recordings of the same program."""
        return [
            (step.operator, [x.shape if isinstance(x, Tensor) else x for x in step.leaves])
            for step in self._steps
        ]

    def __call__(self, given: Sequence[Any]) -> list[Tensor]:
        values = [*given]
        if self._steps:
            wanted = torch.is_grad_enabled()
            # Autocast's casts are among the steps.
            with torch_private.DisableAutocast(), torch.set_grad_enabled(wanted):
                for step in self._steps:
                    torch.set_grad_enabled(wanted and step.learns)
                    made = step.on([values[x[0]] if type(x) is Slot else x for x in step.leaves])
                    values += [made] if isinstance(made, Tensor) else tensors_in(made)
        return [values[x[0]] if type(x) is Slot else x for x in self._wanted]


class View(NamedTuple):
    """All of a root's elements, in another shape."""

    root: Tensor
    tensor: Tensor
    learns: bool


class Prelude(torch_private.TorchDispatchMode):
    """It lies beneath a recorder, and so also sees what rules compute from weights."""

    def __init__(self, content: Callable[[Any], object], where: Callable[[], str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._content, self._where = content, where
        self.clear()

    def clear(self) -> None:
        self._steps: list[Step] = []
        self._makers: dict[int, Step] = {}
        self._made: set[object] = set()  # Memory.
        self._roots: dict[object, list[Tensor]] = {}  # By the memory that depends on them.
        self._bases: dict[int, Tensor] = {}  # The root of each view of one.
        self._rewritten: set[object] = set()
        self._lost: set[object] = set()  # Memory that something else has since written to.
        self._undo: list[tuple[Tensor, Tensor]] = []
        self.on_read: Callable[[Tensor], object] = lambda tensor: None
        self.counts: list[tuple[Tensor, str]] = []  # Counters that were raised by 1, and where.
        self.writes: list[tuple[Tensor, str]] = []  # Any other write to a root.

    def lose(self, tensor: Tensor) -> None:
        self._lost.add(memory_of(tensor))

    def is_rewritten(self, tensor: Tensor) -> bool:
        return memory_of(tensor) in self._rewritten

    def follows(self, tensor: Tensor) -> bool:
        """Whether its values come from roots and constants alone."""
        if memory_of(tensor) in self._lost:
            return False
        return id(tensor) in self._makers or (
            memory_of(tensor) not in self._made and self._content(tensor) is None
        )

    def roots_of(self, tensor: Tensor) -> list[Tensor]:
        memory = memory_of(tensor)
        if memory in self._made:
            return self._roots.get(memory, [])
        return [self._bases.get(id(tensor), tensor)]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operator, kwargs = func, kwargs or {}
        # Rules run below autograd, which is where torch would take `reshape` or `to` apart.
        if torch_private.is_composite(operator):
            with self:
                return operator.decompose(*args, **kwargs)
        leaves, layout = tree_flatten((args, kwargs))
        inputs, written = tensors_in(leaves), written_by(operator, args, kwargs)
        if operator is aten.lift_fresh.default:
            self._made.add(memory_of(inputs[0]))
            # A copy, since later steps may write to the tensor itself.
            inputs = leaves = [inputs[0].clone()]
            self._made.add(memory_of(inputs[0]))
            operator, is_step = aten.lift_fresh_copy.default, True
        else:
            is_random = torch.Tag.nondeterministic_seeded in operator.tags
            is_step = operator.namespace != ENGINE and not is_random
            is_step = is_step and all(map(self.follows, inputs))
        # The engine writes to no root but a norm's running moments.
        for tensor in (
            x for x in written if operator.namespace != ENGINE or memory_of(x) in self._made
        ):
            self._before_write(operator, args, tensor, is_step)
        result = func(*args, **kwargs)
        results = tensors_in(result)
        if is_step and operator is aten._local_scalar_dense.default:
            self.on_read(inputs[0])
        elif is_step and isinstance(result, bool) and inputs:
            answer = torch.tensor(result, device="cpu")
            self._add(Step(_Question(operator), leaves, layout, [answer], False, False))
            self.on_read(answer)
        elif is_step and results:
            learns = torch.is_grad_enabled() or torch_private.in_autograd_function()
            self._add(Step(operator, leaves, layout, results, bool(written), learns))
        else:
            known = {memory_of(x) for x in inputs} - {*map(memory_of, written)}
            results += (x for x in written if memory_of(x) in self._made)
            self._lost.update(memory_of(x) for x in results if memory_of(x) not in known)
        return result

    def _before_write(self, operator: Any, args: Any, tensor: Tensor, is_step: bool) -> None:
        memory = memory_of(tensor)
        if memory in self._made or not self.follows(tensor):
            (self._rewritten if is_step else self._lost).add(memory)
            return
        self._undo.append((tensor, tensor.clone()))
        counts = operator.overloadpacket is aten.add_ and isinstance(args[1], int) and args[1] == 1
        is_count = counts and tensor.dim() == 0 and tensor.dtype is torch.int64
        (self.counts if is_count else self.writes).append((tensor, self._where()))

    def _add(self, step: Step) -> None:
        inputs = step.inputs
        known = {memory_of(x) for x in inputs}
        if step.writes and memory_of(step.results[0]) not in self._made:
            return
        if not step.writes and any(x is step.results[0] for x in inputs):
            return
        roots = distinct(root for x in inputs for root in self.roots_of(x))
        for tensor in step.results:
            self._makers.setdefault(id(tensor), step)
            if memory_of(tensor) not in known:
                self._made.add(memory_of(tensor))
            if memory_of(tensor) not in self._made:
                self._bases[id(tensor)] = roots[0]
            elif roots:
                self._roots[memory_of(tensor)] = roots
        self._steps.append(step)

    def undo_writes(self) -> None:
        for tensor, before in reversed(self._undo):
            tensor.data.copy_(before)

    def program(self, given: Sequence[Any], wanted: Sequence[Tensor]) -> Program:
        needed, memory = {id(x) for x in wanted}, {memory_of(x) for x in wanted}
        steps, known = [], {id(x) for x in given}
        for step in reversed(self._steps):
            is_constant = not any(self.roots_of(x) and id(x) not in known for x in step.results)
            writes = step.writes and any(memory_of(x) in memory for x in step.results)
            if not is_constant and (writes or any(id(x) in needed for x in step.results)):
                steps.append(step)
                needed.update(map(id, step.inputs))
                memory.update(map(memory_of, step.inputs))
        return Program(steps[::-1], given, wanted)

    def maker_of(self, tensor: Tensor) -> Step | None:
        """None for a root, and for what was written to after it was made."""
        return None if self.is_rewritten(tensor) else self._makers.get(id(tensor))

    def view_of(self, tensor: Tensor, dtype: torch.dtype) -> View | None:
        """It sees through casts that keep as many digits as `dtype` has."""
        chain: list[Step] = []
        while (step := self.maker_of(tensor)) is not None and len(step.inputs) == 1:
            source, name = step.inputs[0], step.operator.overloadpacket
            is_cast = name is aten._to_copy and source.device == tensor.device
            keeps = (
                tensor.is_floating_point()
                and torch.promote_types(tensor.dtype, dtype) == tensor.dtype
            )
            keeps = keeps and source.is_floating_point() and source.stride() == tensor.stride()
            is_view = step.operator.is_view and source.dtype == tensor.dtype
            if len(step.results) > 1 or not (is_view or (is_cast and keeps)):
                return None
            chain.insert(0, step)
            tensor = source
        if id(tensor) in self._makers or not _is_dense(tensor):
            return None
        view = tensor.detach()
        for step in (x for x in chain if x.operator.is_view):
            view = step.on([view if isinstance(x, Tensor) else x for x in step.leaves])
        if view.numel() != tensor.numel() or not _is_dense(view):
            return None
        learns = all(x.learns and x.operator is not aten.detach.default for x in chain)
        return View(tensor, view, learns and tensor.requires_grad)


def distinct(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [*{id(x): x for x in tensors}.values()]
