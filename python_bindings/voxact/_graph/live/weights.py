"""The tensors that a live graph reads, and the way from its gradients back to autograd's inputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxact._graph.live.edges import Unreplayable
from voxact._graph.live.prelude import Prelude, distinct
from voxact._tape import Node

_MOVED = "mean", "variance", "batches"  # What a norm that measures writes to.


class Learner(NamedTuple):
    """A tensor of the graph that has a gradient."""

    number: int  # Among the graph's tensors.
    source: Tensor | int  # The parameter that it is a view of, or its place among the computed.
    shape: torch.Size
    stride: tuple[int, ...]
    outputs: frozenset[int]  # Those that depend on it.


class Weights:
    """A parameter is read where it lies. Anything else is computed before each call, with autograd,
    and copied to a tensor that does not move."""

    def __init__(
        self, prelude: Prelude, given: Sequence[Tensor], reach: list[set[int]], device: torch.device
    ) -> None:
        """`given` are the arguments that are not the cloud. `reach` has, for each output, the ids
        of the leaves that its gradient goes to."""
        self.tensors: list[Tensor] = []
        self.learners: list[Learner] = []
        self.fixed: list[Tensor] = []
        self.computed: list[Tensor] = []  # As they were in the recording.
        self.roots: list[Tensor] = []
        self._prelude: Any = prelude
        self._given, self._reach, self._device = {id(x) for x in given}, reach, device

    def _reaching(self, roots: list[Tensor]) -> frozenset[int]:
        ids = {id(root) for root in roots}
        return frozenset(at for at, leaves in enumerate(self._reach) if not ids.isdisjoint(leaves))

    def _can_be_read(self, root: Tensor, name: str) -> bool:
        stays = root.device == self._device and id(root) not in self._given
        return stays and (root.is_floating_point() or name == "batches")

    def index_of(self, node: Node, name: str) -> int:
        """Adds the tensor of one of a node's attributes."""
        tensor, prelude, index = node.attributes[name], self._prelude, len(self.tensors)
        roots = prelude.roots_of(tensor)
        self.roots = distinct([*self.roots, *roots])
        view = prelude.view_of(tensor, node.dtypes[0]) if roots else None
        moves = node.attributes.get("measures") and name in _MOVED
        outputs = frozenset[int]() if name in _MOVED else self._reaching(roots)
        if view and self._can_be_read(root := view.root, name):
            self.tensors.append(view.tensor)
            if view.learns and outputs:
                self.learners.append(Learner(index, root, root.shape, root.stride(), outputs))
            return index
        if moves:
            raise Unreplayable(f"{node.where} computes the tensors of its running moments")
        dtype = tensor.dtype if tensor.is_floating_point() else torch.float32
        fixed = torch.empty(tensor.shape, dtype=dtype, device=self._device).copy_(tensor.detach())
        self.tensors.append(fixed)
        if roots and outputs:
            self.learners.append(
                Learner(index, len(self.fixed), fixed.shape, fixed.stride(), outputs)
            )
        if roots:
            self.fixed.append(fixed)
            self.computed.append(tensor)
        return index

    def close(self) -> None:
        """Lets go of the recording."""
        self._prelude, self.computed = None, []

    @torch.no_grad()
    def fill(self, computed: Sequence[Tensor]) -> None:
        for fixed, tensor in zip(self.fixed, computed, strict=True):
            fixed.copy_(tensor)
