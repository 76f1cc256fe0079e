"""Gradients that have gradients. For `create_graph=True`, the model runs again eagerly."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from voxact._graph import arguments, inputs
from voxact._graph.forms import Cloud
from voxact._graph.live.edges import Step, dialects_undone
from voxact._graph.live.plan import Plan
from voxact._graph.live.trial import features_in, plainly, twin_of
from voxact._graph.live.watch import Watch


class Rerun:
    """What that takes of one call. It has its own copy of the cloud: the caller may write a result
    into the original, and autograd's graph would then hold itself."""

    def __init__(self, plan: Plan, step: Step, tensors: list[Tensor]) -> None:
        cloud, kind = step.cloud, plan.device.type
        self._plan = plan
        self._autocast = kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
        self._cloud = cloud._replace(
            coordinates=cloud.coordinates.detach().clone(),
            features=cloud.features.clone(),
            arguments=plan.signature.without_cloud(cloud.arguments),
            holder=None,
        )
        self._step = replace(step, cloud=self._cloud, shared={}, views=[])
        # Of the features among the engine's results, only the shapes are needed.
        outputs = tensors[: len(tensors) // 3 * 3]
        self._outputs: list[Any] = [
            x if at % 3 else (x.shape, x.dtype) for at, x in enumerate(outputs)
        ]

    def _results(self, model: torch.nn.Module, cloud: Cloud, aliases: dict[int, Tensor]) -> Any:
        state = {name: x.clone() for name, x in model.named_buffers()}
        state |= {name: aliases[id(x)] for name, x in model.named_parameters() if id(x) in aliases}

        def run(*args: Any, **kwargs: Any) -> Any:
            return torch.func.functional_call(model, state, args, kwargs)

        with plainly(), dialects_undone(), torch.autocast(*self._autocast):
            given = self._plan.signature.mapped(
                twin_of(cloud).arguments, lambda _, x: aliases.get(id(x), x)
            )
            passed_on = [*features_in(given).values()]
            results = features_in(inputs.call(run, given)).items()
        return {path: x for path, x in results if not any(x is y for y in passed_on)}

    def _upstream(self, gradients: Sequence[Tensor | None]) -> dict[arguments.Path, Tensor]:
        """They take the results' shapes as the engine's outputs do."""
        plan = self._plan
        tensors = [
            x if at % 3 else torch.zeros(x[0], dtype=x[1], device=plan.device)
            for at, x in enumerate(self._outputs)
        ]
        for at, gradient in zip(plan.differentiable, gradients, strict=True):
            tensors[3 * at] = tensors[3 * at] if gradient is None else gradient
        step = replace(self._step, cloud=twin_of(self._cloud), shared={}, views=[])
        found = features_in(plan.finish(step, tensors)).items()
        return {path: x for path, x in found if not any(x is view for view in step.views)}

    def gradients(
        self,
        model: torch.nn.Module,
        watch: Watch,
        weights: list[Tensor],
        gradients: Sequence[Tensor | None],
    ) -> list[Tensor | None]:
        """Of the input and of `weights`. One that was computed leaves its own to its sources."""
        if not watch.holds():
            raise RuntimeError(
                f"accelerate: {watch.change()} has changed since the forward pass, which a "
                "backward pass with create_graph=True must run again"
            )
        plan, features = self._plan, self._cloud.features
        computed = {at for at, x in enumerate(plan.weights.learners) if isinstance(x.source, int)}
        sources = {id(x): x for at, x in enumerate(weights) if at not in computed}
        # Aliases, so that no gradient is counted twice where the input also depends on a weight.
        own = {*map(id, (*model.parameters(), *plan.signature.tensors_in(self._cloud.arguments)))}
        aliases = {key: x.view_as(x) if key in own else x for key, x in sources.items()}
        results, upstream = self._results(model, self._cloud, aliases), self._upstream(gradients)
        paths = [*{id(x): path for path, x in results.items() if x.requires_grad}.values()]
        paths = [path for path in paths if path in upstream]
        wanted = aliases | ({id(features): features} if features.requires_grad else {})
        found = torch.autograd.grad(
            [results[path] for path in paths],
            [*wanted.values()],
            [upstream[path] for path in paths],
            create_graph=True,
            allow_unused=True,
        )
        by_id = dict(zip(wanted, found, strict=True))
        of_input = by_id.pop(id(features), None)
        of_weights = (by_id.pop(id(x), None) for x in weights)
        return [None if of_input is None else of_input.to(plan.device), *of_weights]
