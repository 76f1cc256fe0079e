"""The dialect's metadata and counters, around a replay of an accelerated model."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from voxact._dialect import (
    AnyBatchSize,
    Edge,
    LiveTape,
    Maker,
    Output,
    Rows,
    Scene,
    Step,
    Unreplayable,
)
from voxact.sparseconvnet import _convolutions
from voxact.sparseconvnet._counters import package
from voxact.sparseconvnet._io import InputLayer
from voxact.sparseconvnet._level import Level
from voxact.sparseconvnet._metadata import Metadata
from voxact.sparseconvnet._sizes import Size, as_size, as_tensor
from voxact.sparseconvnet._tensor import SparseConvNetTensor, level_of

_COUNTERS = "forward_pass_multiplyAdd_count", "forward_pass_hidden_states"


def _level(rows: Rows, step: Step) -> Level:
    if rows.op == "given":
        return level_of(step.given)[1]
    return step.once((Level, rows), lambda: Level(step.sites(rows)))


class _Edge(Edge):
    holders = (SparseConvNetTensor,)

    def __init__(self, tape: LiveTape, model: Any) -> None:
        self._tape: Any = tape
        self._layer: InputLayer | None = None  # The one that the model begins with.
        self._least_samples = 0
        self._layers: list[Any] = []  # The nodes that the counters count.
        self._first: Any = None  # Its result, and then the rows of that.
        self._metadata: dict[int, Any] = {}
        self._given: dict[Size, Rows] = {}

    def start(self) -> None:
        self._layer = self._first = None  # That made the model's argument.

    def around(self, function: Any, args: Any) -> Any:
        def count(*args: Any, **kwargs: Any) -> Any:
            start, result = len(self._tape.nodes), function(*args, **kwargs)
            self._layers += (x for x in self._tape.nodes[start:] if x.op in ("conv", "linear"))
            return result

        if function.__module__ == _convolutions.__name__:
            return count
        if function.__name__ != "forward" or not isinstance(args[0], InputLayer):
            return function

        def enter(layer: InputLayer, input: Any) -> Any:
            self._tape.adopt(input[0])  # Before the layer rearranges them.
            stated = input[2] if len(input) > 2 else 0
            self._least_samples = 0 if type(stated) is AnyBatchSize else int(stated)
            self._layer, self._first = layer, function(layer, input)
            return self._first

        return enter

    @staticmethod
    @contextmanager
    def undone() -> Iterator[None]:
        counts = {name: getattr(package, name) for name in _COUNTERS}
        try:
            yield
        finally:
            vars(package).update(counts)

    def _source(self, step: Step) -> Metadata:
        """That of the model's input."""
        if self._layer is None:
            return step.given.metadata  # type: ignore[no-any-return]
        if self not in step.shared:
            points, samples = step.points, max(step.samples, self._least_samples)
            blank = points.new_zeros(len(points), 1, dtype=torch.float32)
            x = InputLayer.forward(self._layer, [points.roll(-1, 1), blank, samples])
            level = step.shared[Level, self._first] = level_of(x)[1]
            step.shared[self._first], step.shared[self] = level._first, x.metadata
        return step.shared[self]  # type: ignore[no-any-return]

    def _metadata_maker(self, metadata: Metadata, scene: Scene) -> Any:
        first = scene.given if self._layer is None else self._first
        levels = {size: scene.rows(level._first) for size, level in metadata._levels.items()}
        is_source, continues = metadata is first.metadata, metadata._points is not None

        def make(step: Step) -> Metadata:
            source = made = self._source(step)
            if not is_source:
                made = copy.copy(source) if continues else Metadata(source.dimension)
                made._levels, made._samples = {**made._levels}, source._samples
            for size, rows in levels.items():
                if not is_source or size not in made._levels:
                    made._levels[size] = _level(rows, step)
            return made

        return self._metadata.setdefault(
            id(metadata), lambda step: step.once(make, lambda: make(step))
        )

    def maker(self, x: SparseConvNetTensor, scene: Scene) -> Maker:
        if x.mask is not None or len(vars(x)) > 4:
            raise Unreplayable("it returns a sparse tensor with a mask or another attribute")
        metadata, size = self._metadata_maker(x.metadata, scene), as_size(x.spatial_size)

        def make(output: Output, step: Step) -> SparseConvNetTensor:
            return SparseConvNetTensor(output.features, metadata(step), as_tensor(size))

        return make

    def finish(self, scene: Scene) -> bool:
        self._arrive = None
        if isinstance(given := scene.given, SparseConvNetTensor):
            self._arrive = self._metadata_maker(given.metadata, scene)
            self._given = {size: scene.rows(x._first) for size, x in given.metadata._levels.items()}
        elif self._first is not None:
            self._first = scene.rows(level_of(self._first)[1]._first)
        needed = set(scene.needed())
        scene.counted += (counted := [x for x in self._layers if x in needed])
        shapes = ((x.op == "conv", *x.attributes["weight"].shape[-2:]) for x in counted)
        self._costs, self._layers, self._metadata, self._tape = [*shapes], [], {}, None
        return self._arrive is not None or self._layer is not None

    def admit(self, step: Step) -> None:
        if self._layer is not None and self._least_samples > step.samples:
            step.cloud = step.cloud._replace(samples=self._least_samples)
        for size, rows in self._given.items():
            held = step.given.metadata._levels.get(size)
            if held is not None and held._first != step.sites(rows):
                raise Unreplayable(f"its input already has other sites at spatial size {[*size]}")

    def arrive(self, step: Step) -> None:
        if self._arrive is not None:
            self._arrive(step)
        for (rows, pairs), (convolves, before, after) in zip(
            step.counts, self._costs, strict=False
        ):
            package.forward_pass_multiplyAdd_count += (
                (pairs if convolves else rows) * before * after
            )
            package.forward_pass_hidden_states += rows * after
