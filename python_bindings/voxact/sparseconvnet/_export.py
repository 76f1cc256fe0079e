"""The dialect's tensor, as an argument and a result of exported models."""

from typing import Any

from torch import Tensor

from voxact._dialect import Call, Cloud, Form, Leaf, Output
from voxact.sparseconvnet._io import InputLayer
from voxact.sparseconvnet._level import Level
from voxact.sparseconvnet._metadata import Metadata
from voxact.sparseconvnet._sizes import as_size, as_tensor
from voxact.sparseconvnet._tensor import SparseConvNetTensor, level_of, like


class _Sparse(Form):
    kind, holder = "SparseConvNetTensor", SparseConvNetTensor
    no_way_back = "it returns to the points, so it must begin with their InputLayer"

    def leaf(self, x: SparseConvNetTensor) -> Leaf:
        size, level = level_of(x)
        return Leaf({"kind": self.kind, "size": list(size)}, x.features, level._first)

    def take_apart(self, x: SparseConvNetTensor, points_for: str | None) -> Cloud:
        return Cloud(self.leaf(x).form, x.get_spatial_locations(), x.features)

    def put_together(self, cloud: Cloud, reduction: Any) -> Any:
        size, modes = cloud.form["size"], InputLayer._MODES
        if reduction not in modes:
            raise ValueError(f"SparseConvNet cannot combine points by {reduction!r}")
        layer = InputLayer(len(size), size, modes.index(reduction))
        return layer([cloud.coordinates, cloud.features])

    def rebuild(self, form: dict[str, Any], output: Output, call: Call) -> SparseConvNetTensor:
        (features, coordinates, stride), size = output, as_size(form["size"])
        level = Level.at(coordinates // coordinates.new_tensor([1, *stride]))
        return SparseConvNetTensor(
            features, Metadata._of(size, level, call.samples), as_tensor(size)
        )

    def with_features(self, x: SparseConvNetTensor, features: Tensor) -> SparseConvNetTensor:
        return like(x, features)

    def samples(self, x: SparseConvNetTensor) -> int:
        return x.batch_size()
