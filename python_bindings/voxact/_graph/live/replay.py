"""One replay, as one node of autograd's graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from voxact._engine import Handle
from voxact._engine.torch_private import applier, hide_from_compiler
from voxact._graph import arguments, inputs, layout
from voxact._graph.forms import Cloud, as_leaf
from voxact._graph.live.edges import Step, dialects_undone
from voxact._graph.live.plan import Plan
from voxact._graph.live.prelude import distinct
from voxact._graph.live.trial import plainly
from voxact._graph.live.watch import Watch


@dataclass(eq=False)
class Replayer:
    model: torch.nn.Module
    mode: tuple[Any, ...]
    watch: Watch
    plan: Plan

    def __post_init__(self) -> None:
        self.learning = distinct(x for x in self.plan.roots if x.requires_grad)

    def __call__(self, step: Step, given: Sequence[Tensor]) -> Any:
        plan = self.plan
        features, computed = step.cloud.features.to(plan.device), plan.compute(given)
        if not plan.differentiable:
            return plan.finish(step, plan.forward(step, features.detach(), computed, 0))
        sources = (x.source for x in plan.weights.learners)
        learnt = [computed[x] if isinstance(x, int) else x for x in sources]
        # Only a gradient of a gradient goes straight to what the computed weights come from.
        others = [*self.learning, *given] if computed else []
        tensors: list[Tensor] = []
        found = _apply((self, step, computed, tensors), features, *learnt, *others)
        for at, x in zip(plan.differentiable, found, strict=True):
            tensors[3 * at] = x
        return plan.finish(step, tensors)


@dataclass
class _Kept:
    """What a backward pass needs beside tensors."""

    graph: Handle
    run: Handle
    step: Step
    rows: list[Any]  # The engine's results, with only the shapes of its features.
    autocast: dict[str, Any]


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Any, features: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        replayer, step, computed, tensors = call
        plan, run, kind = replayer.plan, Handle(), features.device.type
        tensors += plan.forward(step, features, computed, run.id)
        cloud = step.cloud._replace(arguments=plan.signature.copy_of(step.cloud.arguments))
        rows = [x if at % 3 else (x.shape, x.dtype) for at, x in enumerate(tensors)]
        del rows[len(rows) // 3 * 3 :]  # The counts.
        autocast = {
            "enabled": torch.is_autocast_enabled(kind),
            "dtype": torch.get_autocast_dtype(kind),
        }
        # Autograd drops a saved tensor after its backward pass, and the run's memory with it.
        token: Any = torch.empty(0, device="cpu")
        token.kept = _Kept(plan.graph(), run, replace(step, cloud=cloud, shared={}), rows, autocast)
        ctx.save_for_backward(token, *weights, *computed)
        ctx.set_materialize_grads(False)
        ctx.replayer, ctx.weights = replayer, len(weights)
        return tuple(tensors[3 * at] for at in plan.differentiable)

    @staticmethod
    @hide_from_compiler
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        token, *saved = ctx.saved_tensors
        plan, kept = ctx.replayer.plan, token.kept
        weights, computed = saved[: ctx.weights], saved[ctx.weights :]
        present = [at for at, x in enumerate(gradients) if x is not None]
        found: list[Tensor | None] = [None] * (1 + len(weights))
        if present and torch.is_grad_enabled():
            return None, *_differentiable_gradients(ctx.replayer, kept, weights, gradients)
        if present:
            given = [x.flatten(1).contiguous() for x in gradients if x is not None]
            of_input, flat = plan.backward(kept.run.id, computed, given, present)
            outputs, places = {plan.differentiable[at] for at in present}, iter(plan.places)
            learners = plan.weights.learners
            found[0] = None if outputs.isdisjoint(plan.input_outputs) else of_input
            for at, (x, vector, offset) in enumerate(zip(learners, places, places, strict=True), 1):
                if not outputs.isdisjoint(x.outputs):
                    found[at] = flat[vector].as_strided(x.shape, x.stride, offset)
        return None, *found


_apply = applier(_Replay)


def features_in(result: Any) -> dict[arguments.Path, Tensor]:
    leaves = ((path, as_leaf(x)) for path, x in arguments.leaves([result], {}))
    return {path: leaf.features for path, leaf in leaves if leaf is not None}


def twin_of(cloud: Cloud) -> Cloud:
    """With new arguments, so that what a run does to them leaves the caller's alone."""
    given = inputs.put_together(cloud, "first")
    holders = (x for _, x in arguments.leaves(given, {}) if type(x) is type(cloud.holder))
    return cloud._replace(arguments=given, holder=None if cloud.holder is None else next(holders))


def _differentiable_gradients(
    replayer: Replayer, kept: _Kept, weights: list[Tensor], gradients: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """For `create_graph=True`, the model runs again eagerly, on copies of its buffers."""
    model, plan, cloud = replayer.model, replayer.plan, kept.step.cloud
    if not replayer.watch.holds():
        raise RuntimeError(
            f"accelerate: {replayer.watch.change()} has changed since the forward pass, which a "
            "backward pass with create_graph=True must run again"
        )
    # Aliases, so that no gradient is counted twice where the input also depends on a weight.
    learnt = [
        x
        for at, x in enumerate(weights)
        if at >= len(plan.weights.learners) or not isinstance(plan.weights.learners[at].source, int)
    ]
    aliases = {id(x): x.view_as(x) for x in learnt if x.requires_grad}
    names, keys = cloud.layout["names"], layout.keys_of(cloud.layout)
    given = arguments.mapped(cloud.arguments, names, keys, lambda _, x: aliases.get(id(x), x))
    features = cloud.features.view_as(cloud.features)
    cloud = cloud._replace(features=features, arguments=given)
    state = {name: x.clone() for name, x in model.named_buffers()}
    state |= {name: aliases[id(x)] for name, x in model.named_parameters() if id(x) in aliases}
    known = {*map(id, (*model.parameters(), *plan.signature.tensors_in(kept.step.cloud.arguments)))}
    aliases = {id(x): aliases[id(x)] if id(x) in known else x for x in learnt if x.requires_grad}
    with plainly(), dialects_undone(), torch.autocast(plan.device.type, **kept.autocast):
        own = twin_of(cloud).arguments
        run = lambda *args, **kwargs: torch.func.functional_call(model, state, args, kwargs)  # noqa: E731
        passed = features_in(own).values()
        results = {
            k: x
            for k, x in features_in(inputs.call(run, own)).items()
            if not any(x is y for y in passed)
        }

    # The gradients take the results' shapes as the engine's outputs do.
    tensors = [
        x if at % 3 else features.new_zeros(x[0], dtype=x[1], device=plan.device)
        for at, x in enumerate(kept.rows)
    ]
    for at, gradient in zip(plan.differentiable, gradients, strict=True):
        tensors[3 * at] = tensors[3 * at] if gradient is None else gradient
    step = replace(kept.step, cloud=twin_of(cloud), shared={})
    upstream = features_in(plan.finish(step, tensors))
    pairs = [(x, upstream[path]) for path, x in results.items() if x.requires_grad]
    wanted = [*([features] if features.requires_grad else []), *aliases.values()]
    ends, starts = zip(*pairs, strict=True)
    found = [*torch.autograd.grad(ends, wanted, starts, create_graph=True, allow_unused=True)]
    of_input = found.pop(0) if features.requires_grad else None
    by_id = dict(zip(aliases, found, strict=True))
    return [
        None if of_input is None else of_input.to(plan.device),
        *(by_id.pop(id(x), None) for x in weights),
    ]
