"""Checks a file whose results jump where a value crosses a threshold, or overtakes another.

The runtime rounds otherwise than the model, so such a value may fall on the other side. The file is
then asked for the values that it decides by. The model runs again, and takes each of them for its
own once it has found the two to agree, so that both decide alike.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from voxact._graph import outputs
from voxact._graph.forms import Call, Description, Output
from voxact._graph.recording import Recording
from voxact._tape import Node, Table, Tape

_DECISIONS = {"greater", "greater_equal", "equal", "floor", "round", "sign", "top", "points_at"}
_BETWEEN = {"columns", "cat", "div"}  # These may lie between a tensor and the decision on it.


@outputs.rebuilds("deciding")
def _rebuild(form: Description, output: Output, call: Call) -> Any:
    return output


def deciding(nodes: list[Node]) -> list[Node]:
    """The features that decisions are made by."""
    found: set[Node] = set()
    for node in reversed(nodes):
        if node.op in _DECISIONS or (node in found and node.op in _BETWEEN):
            found.update(x for x in node.inputs if x.channels)
    return [node for node in nodes if node in found]


def revealing(run: Recording, watched: list[Node]) -> Recording:
    """With a second result, which lists the runtime's outputs for these nodes."""
    revealed = {"kind": "list", "items": [{"kind": "deciding"}] * len(watched)}
    returns = {"kind": "tuple", "items": [run.calling["returns"], revealed]}
    return replace(run, ends=[*run.ends, *watched], calling={**run.calling, "returns": returns})


class Follower:
    """For a tape on the same cloud as `run`, which makes the same nodes in the same order."""

    def __init__(self, run: Recording, values: dict[Node, Output], tolerance: float) -> None:
        self.fault: str | None = None
        self._values = {at: values[x] for at, x in enumerate(run.tape.nodes) if x in values}
        self._tolerance = tolerance

    def follow(self, tape: Tape, tensor: Tensor, node: Node) -> None:
        """Once the node has been written to the tensor."""
        number = next((at for at in self._values if tape.nodes[at : at + 1] == [node]), None)
        sample, content = tape.sample_of(tensor), tape.content(tensor)
        # A tensor that the samples write in turn is not whole yet.
        if number is None or (sample is None and tape.sample is not None) or content is None:
            return
        features, coordinates, _ = self._values[number]
        theirs = features if sample is None else features[coordinates[:, 0] == sample]
        tape.forget(tensor)
        own = (
            tensor.movedim(content.find_axis(tensor) or 0, 0)
            if isinstance(content, Table)
            else tensor
        )
        if not self._agree(own, theirs):
            self.fault = self.fault or f"{node.where} decides by other values than the model"
        elif tensor.is_floating_point():
            own.data.copy_(theirs.reshape(own.shape))
        tape.hold(tensor, content)

    def _agree(self, own: Tensor, theirs: Tensor) -> bool:
        if own.numel() != theirs.numel():
            return False
        ours, theirs = own.double().flatten(), theirs.to(own.device, torch.float64).flatten()
        finite = ours.isfinite()
        same = (ours == theirs) | (ours.isnan() & theirs.isnan())
        close = (ours - theirs)[finite].norm() <= self._tolerance * ours[finite].norm()
        return bool(close and same[~finite].all())


class FollowingTape(Tape):
    def __init__(self, reduction: str, follower: Follower) -> None:
        super().__init__(reduction)
        self._follower = follower

    def write(self, tensor: Tensor, node: Node, like: Tensor | None = None) -> None:
        super().write(tensor, node, like)
        self._follower.follow(self, tensor, node)
