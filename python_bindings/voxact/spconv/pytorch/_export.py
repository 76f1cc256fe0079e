"""The dialect's tensor, as an argument and a result of exported models."""

from typing import Any

from torch import Tensor

from voxact._dialect import AnyBatchSize, Call, Cloud, Form, Leaf, Output, eager, insert_coordinates
from voxact.spconv.pytorch._indices import Indices, Level
from voxact.spconv.pytorch.core import SparseConvTensor, level_of


class _Sparse(Form):
    kind, holder = "spconv.SparseConvTensor", SparseConvTensor

    @eager
    def leaf(self, x: SparseConvTensor) -> Leaf:
        samples = None if type(x.batch_size) is AnyBatchSize else int(x.batch_size)
        form = {"kind": self.kind, "spatial_shape": x._shape[:], "batch_size": samples}
        return Leaf(form, x.features, level_of(x).rows)

    def take_apart(self, x: SparseConvTensor, points_for: str | None) -> Cloud:
        # Layers bound their rows by the shape, so a model file is good for one shape alone.
        form = {"kind": self.kind, "spatial_shape": x.spatial_shape[:]}
        return Cloud(form, x.indices.to(x.features.device), x.features, samples=int(x.batch_size))

    @eager
    def put_together(self, cloud: Cloud, reduction: Any) -> SparseConvTensor:
        indices, features = cloud.coordinates, cloud.features
        samples = AnyBatchSize(max(1, cloud.samples, int(indices[:, 0].max()) + 1))
        x = SparseConvTensor(features, indices, cloud.form["spatial_shape"], samples)
        if reduction == "first":
            level_of(x)
        else:
            voxels = insert_coordinates(indices)
            x.features = voxels.reduce(features, reduction)
            x._indices = Indices(None, Level(voxels.coordinate_map))
        return x

    def rebuild(self, form: dict[str, Any], output: Output, call: Call) -> SparseConvTensor:
        features, coordinates, stride = output
        indices = coordinates // coordinates.new_tensor([1, *stride])
        samples = form["batch_size"] or (
            call.samples if call.given is None else call.given.batch_size
        )
        return SparseConvTensor(features, indices, form["spatial_shape"], samples)

    def with_features(self, x: SparseConvTensor, features: Tensor) -> SparseConvTensor:
        return x.replace_feature(features)

    def reductions(self, x: SparseConvTensor) -> dict[str, int]:
        """Every row is kept, and layers read the first of each site."""
        return {"first": len(x.features)}

    def require_runnable(self, x: Any, nodes: list[Any], calling: dict[str, Any]) -> None:
        samples, count = x.indices[:, 0], int(x.batch_size)
        if len(samples) and int(samples.max()) >= count:
            raise ValueError(
                f"a row is in sample {int(samples.max())}, but batch_size is {count}; an exported "
                "model cannot switch such rows off, so drop them"
            )
        pools_samples = any(node["op"] in ("samples", "batches") for node in nodes)
        if pools_samples and ((samples < 0).any() or not samples.bincount(minlength=count).all()):
            raise ValueError(
                f"this model pools whole samples, so its rows must lie in each of the samples 0 to "
                f"{count - 1} and in no other"
            )
        combines = any(node["op"] == "scatter" and node["match"] == "cell" for node in nodes)
        if combines and level_of(x).voxels is not None:
            raise ValueError(
                "the indices repeat a site, whose rows this model would combine; export it without "
                "reduction= to keep them"
            )
