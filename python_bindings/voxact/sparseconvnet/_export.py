"""The dialect's tensor, as an argument and a result of exported models."""

from typing import Any

from torch import Tensor

from voxact._dialect import AnyBatchSize, Call, Cloud, Form, Leaf, Output, Unrecordable
from voxact.sparseconvnet._io import InputLayer
from voxact.sparseconvnet._level import Level
from voxact.sparseconvnet._metadata import Metadata
from voxact.sparseconvnet._sizes import as_size, as_tensor
from voxact.sparseconvnet._tensor import SparseConvNetTensor, level_of, like


def _samples(call: Call) -> int:
    """The batch size, which may count samples that have no points."""
    points = call.points
    return max(call.samples, int(points[:, 0].max()) + 1 if len(points) else 0)


class _Sparse(Form):
    kind, holder = "SparseConvNetTensor", SparseConvNetTensor

    def leaf(self, x: SparseConvNetTensor) -> Leaf:
        size, level = level_of(x)
        return Leaf({"kind": self.kind, "size": list(size)}, x.features, level._first)

    def take_apart(self, x: SparseConvNetTensor, points_for: str | None) -> Cloud:
        return Cloud(
            self.leaf(x).form, x.get_spatial_locations(), x.features, samples=x.batch_size()
        )

    def put_together(self, cloud: Cloud, reduction: Any) -> Any:
        size, modes = cloud.form["size"], InputLayer._MODES
        if reduction not in modes:
            raise ValueError(f"SparseConvNet cannot combine points by {reduction!r}")
        layer = InputLayer(len(size), size, modes.index(reduction))
        return layer([cloud.coordinates, cloud.features, AnyBatchSize(cloud.samples)])

    def rebuild(self, form: dict[str, Any], output: Output, call: Call) -> SparseConvNetTensor:
        (features, coordinates, stride), size = output, as_size(form["size"])
        level = Level.at(coordinates // coordinates.new_tensor([1, *stride]))
        return SparseConvNetTensor(
            features, Metadata._of(size, level, _samples(call)), as_tensor(size)
        )

    def with_features(self, x: SparseConvNetTensor, features: Tensor) -> SparseConvNetTensor:
        return like(x, features)

    def notes(self, layers: dict[int, Any], back: Any) -> dict[str, Any]:
        if back is not None:
            cause = "it returns to the points, so it must begin with their InputLayer"
            raise Unrecordable(cause, back.where)
        return {}
