"""Every use of a name that is private to torch. Check this file against each new release."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._pytree import register_pytree_node as register_pytree_node
from torch.utils._pytree import tree_flatten as tree_flatten
from torch.utils._pytree import tree_map as tree_map
from torch.utils._pytree import tree_unflatten as tree_unflatten

Module = torch.nn.Module
any_autocast: Callable[[], bool] = torch._C._is_any_autocast_enabled
parts: Callable[[Module], dict[str, Any]] = attrgetter("_modules")  # Repeated ones too.
entry_point = attrgetter("_op")  # An operator, less the Python in front of it.
declared_arguments = attrgetter("_schema.arguments")
DisableAutocast: Any = torch._C._DisableAutocast
DisableTorchFunction: Any = torch._C.DisableTorchFunction
unseen_write: Any = torch.autograd.grad_mode._unsafe_preserve_version_counter
function_behind = attrgetter("_forward_cls")  # Of a node in autograd's graph.
# What a module keeps in its `__dict__`.
MODULE_FIELDS = frozenset(vars(Module()))
MEMBERS = "_parameters", "_buffers", "_modules"
CALL_HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
_INSTEAD_OF_CALL = "_compiled_call_impl"  # Pickles and copies leave it out.
_CALL = Module.__call__
_GLOBAL_HOOKS = [
    getattr(torch.nn.modules.module, f"_global_{kind}_hooks")
    for kind in ("forward_pre", "forward", "backward_pre", "backward")
]


def wants_gradient(*inputs: torch.Tensor | None) -> bool:
    if torch.is_grad_enabled():
        for x in inputs:
            if x is not None and x.requires_grad:
                return True
    # In forward mode, torch must see the operation to refuse it. Else the tangent would be lost.
    return forward_ad._current_level >= 0


def applier(function: Any) -> Callable[..., Any]:
    """An autograd function's `apply`, less the Python that only torch.func's transforms need."""
    direct = super(torch.autograd.Function, function).apply  # type: ignore[misc]
    transforming = torch._C._are_functorch_transforms_active
    return lambda *args: (function.apply if transforming() else direct)(*args)


def in_backward_pass() -> bool:
    return torch._C._current_graph_task_id() != -1


def is_composite(operator: Any) -> bool:
    """Whether it is no more than calls of other operators."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key)


def in_autograd_function() -> bool:
    """Whether the `forward` of one is running."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def foreign_mode() -> str | None:
    """What is active that must see each of a model's operations or modules."""
    if any(_GLOBAL_HOOKS):
        return "a hook is registered for all modules"
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "it runs under a transform of torch.func, or in forward mode"
    if torch._C._len_torch_dispatch_stack() or torch._C._get_tracing_state():
        return "a dispatch mode or a tracer is watching its operations"
    return "hooks for saved tensors are active" if saved_tensor_hooks() else None


def saved_tensor_hooks() -> Any:
    """The innermost pair, such as a checkpoint's, or None."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False)


@contextmanager
def without_gradient_hooks(tensors: Iterable[torch.Tensor]) -> Iterator[None]:
    kept = [(x._backward_hooks, dict(x._backward_hooks)) for x in tensors if x._backward_hooks]
    try:
        for hooks, _ in kept:
            hooks.clear()
        yield
    finally:
        for hooks, before in kept:
            hooks.update(before)


def write_count(tensor: torch.Tensor) -> int | None:
    """Rises with each edit in place, but for one through `.data`. Inference tensors have none."""
    return None if tensor.is_inference() else tensor._version


def hide_from_compiler(function: Any) -> Any:
    """As `torch.compiler.disable`, which would import the compiler and slow every call."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    function._torchdynamo_disable = True
    return function


def operator_names(library: str) -> list[str]:
    return [x for x in torch._C._dispatch_get_all_op_names() if x.startswith(f"{library}::")]


def stock_test(*kinds: type[Module]) -> Callable[[Any], bool]:
    """The one rule for doing a module's work without calling it. The test passes only if the call
    would run no code of the user's: no subclass, no hook, and no replaced `forward` or `__call__`.
    """
    homes = {kind: getattr(kind.forward, "__globals__", {}).get("__name__", "") for kind in kinds}
    forwards = {
        kind: kind.forward for kind in kinds if homes[kind].startswith(("torch.", "voxact."))
    }

    def is_stock(module: Any) -> bool:
        kind = type(module)
        if kind not in forwards or kind.forward is not forwards[kind] or kind.__call__ is not _CALL:
            return False
        own = module.__dict__
        hooked = own["_forward_pre_hooks"] or own["_forward_hooks"] or any(_GLOBAL_HOOKS)
        return not (
            hooked or own["_backward_pre_hooks"] or own["_backward_hooks"] or "forward" in own
        )

    return is_stock


@contextmanager
def intercepted(module: Module, around: Callable[..., Any]) -> Iterator[None]:
    """Calling the module calls `around(call, *args, **kwargs)`. A hook would end its shortcuts."""
    own, name = module.__dict__, _INSTEAD_OF_CALL
    before = own.get(name)
    own[name] = lambda *args, **kwargs: around(module._call_impl, *args, **kwargs)
    try:
        yield
    finally:
        own.pop(name) if before is None else own.update({name: before})


def plain_call(module: Module) -> Callable[..., Any]:
    """Its hooks and its `forward`, whatever stands in for its call."""
    return module._call_impl


def stand_in_of(module: Module) -> Any:
    return module.__dict__.get(_INSTEAD_OF_CALL)


def stand_in_for(module: Module, call: Callable[..., Any]) -> None:
    module.__dict__[_INSTEAD_OF_CALL] = call


class Upgrading(Module):
    """Its `_upgrade(state_dict, prefix)` rewrites an old checkpoint before that is loaded."""

    def _load_from_state_dict(self: Any, state_dict: Any, prefix: str, *args: Any) -> None:
        self._upgrade(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)  # type: ignore[no-untyped-call]


# A module's own lookup of a part is ten times as slow as these. Replicas, parametrisations and
# shards keep their tensors elsewhere, and a part may also be a function or a property.


def part(module: Module, name: str) -> Any:
    found = module.__dict__["_modules"].get(name)
    return getattr(module, name) if found is None else found


def parameter(module: Module, name: str) -> Any:
    """None if the module has no such attribute."""
    own = module.__dict__
    found = own["_parameters"].get(name)
    if found is None and (name in own or name in own["_buffers"] or hasattr(type(module), name)):
        return getattr(module, name)
    return found


def norm_tensors(module: Module) -> tuple[Any, Any, Any, Any]:
    """The running mean and variance, the weight and the bias, or None for those it lacks."""
    own = module.__dict__
    try:
        buffers, learnt = own["_buffers"], own["_parameters"]
        return buffers["running_mean"], buffers["running_var"], learnt["weight"], learnt["bias"]
    except KeyError:
        moments = module.running_mean, module.running_var
        return *moments, parameter(module, "weight"), parameter(module, "bias")


def buffer(module: Module, name: str) -> Any:
    found = module.__dict__["_buffers"].get(name)
    return getattr(module, name) if found is None else found
