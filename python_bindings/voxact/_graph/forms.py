"""How a model's arguments and results cross the runtime's edge. Dialects add their own kinds."""

import importlib
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from voxact._field import PointField
from voxact._maps import CoordinateMap, KernelShape, Points
from voxact._ops.voxelize import insert_coordinates, voxels_of
from voxact._tape import Node
from voxact._tensor import SparseTensor

Description = dict[str, Any]  # What a model file says of an argument or a result.


class Cloud(NamedTuple):
    """A model's arguments. The coordinates are as the model is given them."""

    form: Description
    coordinates: Tensor
    features: Tensor
    layout: Any = None  # Where these lie in the arguments, and what else is there.
    arguments: tuple[Any, ...] = ()  # Those that it was taken from.
    holder: Any = None  # The sparse tensor or field among them.
    samples: int = 0  # The batch size, if an argument states it.


class Leaf(NamedTuple):
    """One of a model's results."""

    form: Description
    features: Tensor
    rows: CoordinateMap | Points | None


class Output(NamedTuple):
    """One of the runtime's results."""

    features: Tensor
    coordinates: Tensor
    stride: list[int]


@dataclass
class Call:
    """One call of a loaded model, whose results are being made."""

    outputs: Iterator[Output]
    cloud: Cloud
    points: Tensor
    shared: dict[Any, Any] = field(default_factory=dict)  # What the results have in common.

    @property
    def given(self) -> Any:
        """The sparse tensor or field among the arguments, if there is one."""
        return self.cloud.holder

    @property
    def samples(self) -> int:
        """The batch size if an argument states it, and else 0."""
        return self.cloud.samples

    def levels(self, lineage: Description) -> list[CoordinateMap]:
        """Rows that strides led to are made again from the input's, so that a result has its finer
        levels, as the model's had."""
        stride, own = tuple(lineage["stride"]), getattr(as_leaf(self.given), "rows", None)
        if stride not in self.shared:
            given = isinstance(own, CoordinateMap) and own.stride == stride
            rows = own if given else voxels_of(Points(self.points), stride).coordinate_map
            self.shared[stride] = rows
        levels = [self.shared[stride]]
        for kernel in lineage["kernels"]:
            levels.append(levels[-1].after(KernelShape(**kernel)))
        return levels


class Form:
    """One kind of sparse tensor or field. Defining a subclass registers it."""

    kind: ClassVar[str]  # Its name in model files.
    holder: ClassVar[type]

    def __init_subclass__(cls) -> None:
        _FORMS[cls.kind] = cls()

    def leaf(self, x: Any) -> Leaf:
        raise NotImplementedError

    def take_apart(self, x: Any, points_for: str | None) -> Cloud:
        """With `points_for`, into points that this reduction combines into `x`."""
        raise NotImplementedError

    def put_together(self, cloud: Cloud, reduction: Any) -> Any:
        raise NotImplementedError

    def rebuild(self, form: Description, output: Output, call: Call) -> Any:
        """For a result that is not on the input's rows."""
        raise NotImplementedError

    def with_features(self, x: Any, features: Tensor) -> Any:
        return x.with_features(features)

    def reductions(self, x: Any) -> dict[str, int] | None:
        """How its points were combined, each with their number; None if it holds points."""
        rows = self.leaf(x).rows
        return rows._reductions if isinstance(rows, CoordinateMap) else None

    def notes(self, layers: dict[int, Any], back: Node | None) -> Description:
        """Adds to how the model is called, or refuses it. `layers` has the module of each node with
        a kernel, and `back` is the first node that returns to the points."""
        return {}

    def require_runnable(self, x: Any, nodes: list[Description], calling: Description) -> None:
        """Refuses an input that would lead the model to other results than the runtime."""


_FORMS: dict[str, Form] = {}


def form_of(x: Any) -> Form | None:
    return next((form for form in _FORMS.values() if isinstance(x, form.holder)), None)


def form_named(kind: str) -> Form:
    if kind not in _FORMS:
        for found in pkgutil.iter_modules([str(Path(__file__).parents[1])]):
            if found.ispkg and not found.name.startswith("_"):
                importlib.import_module(f"voxact.{found.name}")
    return _FORMS[kind]


def as_leaf(x: Any) -> Leaf | None:
    if isinstance(x, Tensor):
        return Leaf({"kind": "Tensor", "axes": x.dim()}, x, None)
    form = form_of(x)
    return None if form is None else form.leaf(x)


class _Sparse(Form):
    kind, holder = "SparseTensor", SparseTensor

    def leaf(self, x: SparseTensor) -> Leaf:
        return Leaf({"kind": self.kind}, x.features, x.coordinate_map)

    def take_apart(self, x: SparseTensor, points_for: str | None) -> Cloud:
        form = {"kind": self.kind, "stride": list(x.coordinate_map.stride)}
        return Cloud(form, x.coordinates(), x.features)

    def put_together(self, cloud: Cloud, reduction: Any) -> SparseTensor:
        voxels = insert_coordinates(cloud.coordinates, stride=cloud.form["stride"])
        return SparseTensor(voxels.reduce(cloud.features, reduction), voxels.coordinate_map)

    def rebuild(self, form: Description, output: Output, call: Call) -> SparseTensor:
        if form["lineage"] is None:
            return SparseTensor(*output[:2], stride=[max(1, size) for size in output.stride])
        return SparseTensor(output.features, call.levels(form["lineage"])[-1])


class _Field(Form):
    kind, holder = "PointField", PointField

    def leaf(self, x: PointField) -> Leaf:
        return Leaf({"kind": self.kind}, x.features, x._points)

    def take_apart(self, x: PointField, points_for: str | None) -> Cloud:
        return Cloud({"kind": self.kind}, x.coordinates(), x.features)

    def put_together(self, cloud: Cloud, reduction: Any) -> PointField:
        return PointField(cloud.features, cloud.coordinates)

    def rebuild(self, form: Description, output: Output, call: Call) -> PointField:
        return PointField(*output[:2])
