"""One replay, as one node of autograd's graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxact._engine import Handle
from voxact._engine.torch_private import applier, hide_from_compiler
from voxact._graph.live.edges import Step
from voxact._graph.live.plan import Plan
from voxact._graph.live.prelude import distinct
from voxact._graph.live.rerun import Rerun
from voxact._graph.live.watch import Watch


class Launch(NamedTuple):
    """A replay that has begun."""

    step: Step
    given: Sequence[Tensor]
    features: Tensor
    computed: list[Tensor]
    run: Handle | None  # Keeps its memory for a backward pass.
    tensors: list[Tensor]


@dataclass(eq=False)
class Replayer:
    model: torch.nn.Module
    mode: tuple[Any, ...]
    watch: Watch
    plan: Plan

    def __post_init__(self) -> None:
        self.training = self.model.training
        self.learning = distinct(x for x in self.plan.roots if x.requires_grad)

    def launch(self, step: Step, given: Sequence[Tensor]) -> Launch:
        """A GPU is idle until this returns, so all that can wait is left to `conclude`."""
        plan = self.plan
        features, computed = step.cloud.features.to(plan.device), plan.compute(given)
        run = Handle() if plan.differentiable else None
        tensors = plan.forward(step, features, computed, 0 if run is None else run.id)
        return Launch(step, given, features, computed, run, tensors)

    def conclude(self, launch: Launch) -> Any:
        plan, (step, given, features, computed, run, tensors) = self.plan, launch
        if run is None:
            return plan.finish(step, tensors)
        sources = (x.source for x in plan.weights.learners)
        learnt = [computed[x] if isinstance(x, int) else x for x in sources]
        # Only a gradient of a gradient goes straight to what the computed weights come from.
        others = [x for x in (*self.learning, *given) if x.requires_grad] if computed else []
        found = _apply((self, Rerun(plan, step, tensors), launch), features, *learnt, *others)
        for at, x in zip(plan.differentiable, found, strict=True):
            tensors[3 * at] = x
        return plan.finish(step, tensors)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Any, features: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        replayer, rerun, launch = call
        # Autograd drops a saved tensor after its backward pass, and the run's memory with it.
        token: Any = torch.empty(0, device="cpu")
        token.kept = launch.run, rerun
        ctx.save_for_backward(token, *weights, *launch.computed)
        ctx.set_materialize_grads(False)
        ctx.input_shape = features.shape
        ctx.replayer, ctx.weights = replayer, len(weights)
        return tuple(launch.tensors[3 * at] for at in replayer.plan.differentiable)

    @staticmethod
    @hide_from_compiler
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        token, *saved = ctx.saved_tensors
        plan, (run, rerun) = ctx.replayer.plan, token.kept
        weights, computed = saved[: ctx.weights], saved[ctx.weights :]
        present = [at for at, x in enumerate(gradients) if x is not None]
        found: list[Tensor | None] = [None] * (1 + len(weights))
        if present and torch.is_grad_enabled():
            return None, *rerun.gradients(
                ctx.replayer.model, ctx.replayer.watch, weights, gradients
            )
        if present:
            given = [x.flatten(1).contiguous() for x in gradients if x is not None]
            of_input, flat = plan.backward(run.id, computed, given, present)
            outputs, places = {plan.differentiable[at] for at in present}, iter(plan.places)
            learners = plan.weights.learners
            if not outputs.isdisjoint(plan.input_outputs):
                # Autograd may link an input whose every column was overwritten.
                found[0] = of_input if of_input.numel() else of_input.new_zeros(ctx.input_shape)
            for at, (x, vector, offset) in enumerate(zip(learners, places, places, strict=True), 1):
                if not outputs.isdisjoint(x.outputs):
                    found[at] = flat[vector].as_strided(x.shape, x.stride, offset)
        return None, *found


_apply = applier(_Replay)
