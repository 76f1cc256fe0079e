"""The dialect's shapes and keys, around a replay of an accelerated model."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from voxact._dialect import (
    AnyBatchSize,
    Edge,
    LiveTape,
    Maker,
    Number,
    Output,
    Rows,
    Scene,
    Step,
    Unrecordable,
    Unreplayable,
    all_rows,
    formula_of,
    highest,
    value_of,
)
from voxact.spconv.pytorch._free_grid import NO_EDGE, Axes, Grid, OnFreeGrid
from voxact.spconv.pytorch._indices import Indices, Level
from voxact.spconv.pytorch._keys import IndiceData
from voxact.spconv.pytorch.core import SparseConvTensor, level_of
from voxact.spconv.pytorch.pool import SparseGlobalMaxOrAvgPool

_MEMBERS = {"_features", "_indices", "_shape", "_keys", "batch_size", "benchmark_record", "_grid"}


def _stated(step: Step) -> list[int]:
    """A reading of the sizes among the arguments."""
    given = step.given
    return [step.samples] if given is None else [int(given.batch_size), *given._shape]


def _level(rows: Rows, step: Step) -> Level:
    def make() -> Level:
        if rows.op == "given":
            return level_of(step.given)
        if rows.op == "all_rows" and rows.source is not None:
            return Level(all_rows(voxels := step.voxels(rows.source)), voxels)
        return Level(step.sites(rows))

    return step.once((Level, rows), make)


def _indices(rows: Rows, step: Step) -> Indices:
    if rows.op == "given":
        return step.given._indices  # type: ignore[no-any-return]
    return step.once((Indices, rows), lambda: Indices(None, _level(rows, step)))


class _Edge(Edge):
    holders = SparseConvTensor, OnFreeGrid

    def __init__(self, tape: LiveTape, model: Any) -> None:
        self._tape: Any = tape
        self._keys = {getattr(module, "indice_key", None) for module in model.modules()} - {None}
        self._pools = any(isinstance(x, SparseGlobalMaxOrAvgPool) for x in model.modules())
        self._grid: Grid | None = None
        self._samples: Any = None  # The input's batch size, if the graph has no limit to it.
        self._has_started = False
        self._shared: dict[Any, tuple[Any, ...]] = {}
        self._records: dict[int, Callable[[Step], IndiceData]] = {}

    def start(self) -> None:
        self._has_started = True

    def around(self, function: Any, args: Any) -> Any:
        if function.__name__ != "__init__" or not isinstance(args[0], SparseConvTensor):
            return function

        def construct(*args: Any, **kwargs: Any) -> None:
            bound = inspect.signature(function).bind(*args, **kwargs)
            given, x = bound.arguments, args[0]
            shape, samples = (
                self._axes(given["spatial_shape"]),
                self._axes([given["batch_size"]])[0],
            )
            if self._grid is None:
                shape, samples = self._begin(given["indices"], shape, samples)
            elif not self._grid.owns(shape):
                self._grid.fix()
                shape = [*map(int, shape)]
            follows = samples is self._samples or type(samples) is AnyBatchSize
            any_size = follows and self._samples is not None
            given["batch_size"] = (AnyBatchSize if any_size else int)(
                value_of(samples) if any_size else samples
            )
            given["spatial_shape"] = [*map(value_of, shape)]
            function(*bound.args, **bound.kwargs)
            if self._grid is not None and any(self._grid.is_free):
                if type(x) is SparseConvTensor:
                    x.__class__, x._grid = OnFreeGrid, self._grid  # type: ignore[attr-defined]
                else:
                    self._grid.fix()

        return construct

    def _axes(self, sizes: Any) -> Axes:
        """Tensors that come from the coordinates may give other values in the next call."""
        tape, found = self._tape, []
        for size in [sizes] if isinstance(sizes, Tensor) else () if sizes is None else sizes:
            if not isinstance(size, Tensor):
                found.append(size if isinstance(size, int) else int(size))
                continue
            values = size.flatten().tolist()
            if tape.is_from_points(size) and not size.is_floating_point():
                values = tape.numbers(size, values)
            elif tape.prelude.follows(size):
                tape.assume(size, values)
            else:
                raise Unreplayable("it computes a spatial shape from more than its coordinates")
            found += values
        return found

    def _begin(self, indices: Tensor, shape: Axes, samples: Any) -> tuple[Axes, Any]:
        """For the first tensor, which lies on the input's points."""
        tape, holder = self._tape, self._tape.cloud.holder
        if not self._has_started:
            count = max(int(holder.batch_size), int(samples))
            samples, *shape = tape.numbers(_stated, [count, *shape])
        elif type(samples) is AnyBatchSize:
            samples = tape.numbers(_stated, [int(samples)])[0]
        varies = self._pools or any(type(x) is Number for x in (samples, *shape))
        try:
            varies = varies and len(indices) > 0 and tape.rows_of(indices) is tape.points
        except Unrecordable:
            varies = False
        if not varies:
            self._grid = Grid(tape, [*map(int, shape)], [0] * len(shape))
            return self._grid._shape, samples
        last, *top = tape.numbers(highest, indices.amax(0).tolist())
        self._grid = Grid(tape, shape, top)
        if (self._pools or type(samples) is Number) and last.value < value_of(samples):
            self._samples = samples if last < samples else None
        return shape, samples

    def _sizes(self, node: Any, seen: Sequence[int]) -> Callable[[Step], list[int]]:
        formulas = [*map(formula_of, self._grid.shape_of(node, seen) if self._grid else seen)]
        return lambda step: [formula(step.readings) for formula in formulas]

    def _batch_size(self, seen: int) -> Callable[[Step], int]:
        formula = formula_of(
            self._samples if type(seen) is AnyBatchSize or seen == NO_EDGE else seen
        )
        return lambda step: formula(step.readings)  # type: ignore[no-any-return]

    def _record_maker(self, record: IndiceData, scene: Scene) -> Callable[[Step], IndiceData]:
        sides = [
            (scene.rows(level.rows), self._sizes(scene.node_of(level.rows), shape))
            for level, shape in (
                (record._level, record.spatial_shape),
                (record._out_level, record.out_spatial_shape),
            )
        ]
        geometry, rest = (record._window, record._extra), (record.is_subm, record.algo)
        samples = self._batch_size(record._samples)

        def make(step: Step) -> IndiceData:
            rows = [x for rows, _ in sides for x in (_indices(rows, step), _level(rows, step))]
            return IndiceData(*geometry, samples(step), *rows, *(f(step) for _, f in sides), *rest)  # type: ignore[arg-type, call-arg]

        return self._records.setdefault(
            id(record), lambda step: step.once(make, lambda: make(step))
        )

    def maker(self, x: SparseConvTensor, scene: Scene) -> Maker:
        if others := vars(x).keys() - _MEMBERS:
            raise Unreplayable(f"it sets {min(others)} on a sparse tensor that it returns")
        level = level_of(x).rows
        rows, shape = scene.rows(level), self._sizes(scene.node_of(level), x._shape)
        samples = self._batch_size(x.batch_size)
        records = {key: self._record_maker(record, scene) for key, record in x._keys.items()}
        continues = isinstance(scene.given, SparseConvTensor) and (
            x.benchmark_record is scene.given.benchmark_record or bool(records)
        )

        def make(output: Output, step: Step) -> SparseConvTensor:
            y = step.given.shadow_copy() if continues else object.__new__(SparseConvTensor)
            own = {key: record(step) for key, record in records.items()}
            y._keys = step.given._keys | own if continues else own
            y._features, y._indices, y._shape = output.features, _indices(rows, step), shape(step)
            y.batch_size, y.benchmark_record = samples(step), vars(y).get("benchmark_record", {})
            return y

        return make

    def finish(self, scene: Scene) -> bool:
        grid, self._grid, self._tape, self._records = self._grid, None, None, {}
        if grid is not None and any(grid.is_free):
            # An input's shape is taken for a constant until another has been seen.
            shapes = scene.history.setdefault(Grid, set())
            shapes.add(tuple(getattr(scene.given, "_shape", ())))
            grid.release(scene, scene.given is None or len(shapes) > 1)
        self._pools = self._pools and any(node["op"] == "samples" for node in scene.entries)
        # A key that the input already has can be shared by layers that stay on the input's rows.
        for node, layer in scene.layers.items():
            key = getattr(layer, "indice_key", None)
            if key is not None and node.op in ("conv", "pool"):
                stays = layer.subm and node.inputs[1].rows is scene.tape.points
                window = layer._window()[::3] if stays else ()
                self._shared[key] = window if self._shared.get(key, window) == window else ()
        self._count = None if self._samples is None else formula_of(self._samples)
        self._samples = None
        return grid is not None

    def signature(self, form: dict[str, Any]) -> dict[str, Any]:
        shape = form.get("spatial_shape")
        return form if shape is None else {"kind": form["kind"], "axes": len(shape)}

    def admit(self, step: Step) -> None:
        if self._count is not None:
            step.cloud = step.cloud._replace(samples=self._count(step.readings))
        if isinstance(given := step.given, SparseConvTensor):
            for key in self._keys & given._keys.keys():
                record = given._keys[key]
                fits = record.is_subm and record._window[::3] == self._shared.get(key)
                if not (
                    fits
                    and record.spatial_shape == given._shape
                    and len(record._level.rows) == len(step.points)
                ):
                    raise Unreplayable(f"its layers use the indice_key {key!r} of its input")
        if self._pools:
            samples = step.points[:, 0]
            if int(samples.min()) < 0 or not samples.bincount(minlength=step.samples).all():
                raise Unreplayable("it pools whole samples, and one of them has no rows")
