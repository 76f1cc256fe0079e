"""The dialect's managers and keys, around a replay of an accelerated model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from voxact._dialect import (
    Edge,
    LiveTape,
    Maker,
    Output,
    Rows,
    Scene,
    Step,
    Unreplayable,
    form_of,
    points_of,
)
from voxact.minkowski._enums import SparseTensorOperationMode
from voxact.minkowski._key import CoordinateMapKey, Name
from voxact.minkowski.MinkowskiCoordinateManager import CoordinateManager
from voxact.minkowski.MinkowskiSparseTensor import SparseTensor
from voxact.minkowski.MinkowskiTensor import (
    global_coordinate_manager,
    set_global_coordinate_manager,
    sparse_tensor_operation_mode,
)
from voxact.minkowski.MinkowskiTensorField import TensorField

_MEMBERS = {"_F", "_C", "_manager", "_voxels", "quantization_mode", "_batchwise_row_indices"}
_MEMBERS |= {"coordinate_map_key", "coordinate_field_map_key", "unique_index", "inverse_mapping"}


def _is_strided_input(rows: Rows) -> bool:
    while rows.op == "after" and rows.source and not rows.kernel.generative:
        rows = rows.source
    return rows.op == "given"


class _Manager:
    """The levels that a run left in one manager under names that later layers can ask for."""

    def __init__(self, manager: CoordinateManager, scene: Scene) -> None:
        self._is_given = manager is getattr(scene.given, "_manager", None)
        self._dimension, kept = manager.D, manager._levels.kept
        named = ((name, x) for name, x in manager._levels.items() if any(x is y for y in kept))
        self._named = {name: scene.rows(rows) for name, rows in named}

    def of(self, step: Step) -> CoordinateManager:
        if self not in step.shared:
            given = step.given._manager if self._is_given else None
            step.shared[self] = given or CoordinateManager(self._dimension)
            for name, rows in self._named.items():
                self.key(name, rows, step)
        return step.shared[self]  # type: ignore[no-any-return]

    def key(self, name: Name, rows: Rows, step: Step) -> CoordinateMapKey:
        manager = self.of(step)
        return step.once((self, name), lambda: self._enter(manager, name, rows, step))

    def _enter(
        self, manager: CoordinateManager, name: Name, rows: Rows, step: Step
    ) -> CoordinateMapKey:
        (stride, text), levels = name, manager._levels
        if rows.op == "given" and name in self._named:
            return step.given.coordinate_map_key  # type: ignore[no-any-return]
        if rows.op == "samples":
            return levels.origin(step.given_points())[0]
        if name not in self._named:
            return levels.add(step.sites(rows), stride, None)
        if is_strided := _is_strided_input(rows):
            # A strided level takes its input's name.
            text = text or step.given.coordinate_map_key._named()[1]
        held = levels.key((stride, text))
        if held is not None and (is_strided or levels[held] == step.sites(rows)):
            return held
        return levels.add(step.sites(rows), stride, text)


class _Edge(Edge):
    holders = SparseTensor, TensorField

    def __init__(self, tape: LiveTape, model: Any) -> None:
        self._made: list[CoordinateManager] = []
        self._managers: dict[int, _Manager] = {}
        self._given: _Manager | None = None

    def around(self, function: Any, args: Any) -> Any:
        if function.__name__ != "__init__" or not isinstance(args[0], self.holders):
            return function

        def construct(x: Any, *args: Any, **kwargs: Any) -> None:
            function(x, *args, **kwargs)
            self._made.append(x._manager)

        return construct

    @staticmethod
    @contextmanager
    def undone() -> Iterator[None]:
        manager = global_coordinate_manager()
        try:
            set_global_coordinate_manager(None)
            yield
        finally:
            set_global_coordinate_manager(manager)

    def _manager_of(self, x: Any, scene: Scene) -> _Manager:
        if id(x._manager) not in self._managers:
            self._managers[id(x._manager)] = _Manager(x._manager, scene)
        return self._managers[id(x._manager)]

    def maker(self, x: Any, scene: Scene) -> Maker:
        if others := vars(x).keys() - _MEMBERS:
            raise Unreplayable(f"it sets {min(others)} on a sparse tensor that it returns")
        manager, mode = self._manager_of(x, scene), x.quantization_mode
        if isinstance(x, TensorField):
            return self._field_maker(x, manager, scene)
        name, rows = x.coordinate_map_key._named(), scene.rows(x._rows())
        has_points = x._voxels is not None
        if has_points and rows.op not in ("voxelize", "given"):
            raise Unreplayable("it returns a sparse tensor that it made from other points")

        def make(output: Output, step: Step) -> SparseTensor:
            y = SparseTensor._of(output.features, manager.key(name, rows, step), manager.of(step))
            if has_points:
                given = step.given if rows.op == "given" else None
                y._voxels = step.voxels(rows) if given is None else given._voxels
                y.quantization_mode = mode if given is None else given.quantization_mode
            return y

        return make

    def _field_maker(self, x: TensorField, manager: _Manager, scene: Scene) -> Maker:
        name, rows, mode = x.coordinate_key._named(), scene.rows(x._points()), x.quantization_mode
        if isinstance(scene.given, TensorField) and x._points() is scene.given._points():
            return lambda output, step: step.given._like(output.features)
        # A slice by a sparse tensor lies on the points that the tensor was made from.
        inherits = isinstance(scene.given, SparseTensor) and rows.op == "points"

        def new(output: Output, step: Step) -> TensorField:
            if inherits:
                return step.given._as_field()  # type: ignore[no-any-return]
            given = output.features, points_of(rows, output, step), name[0]
            return TensorField(*given, coordinate_manager=manager.of(step), quantization_mode=mode)

        return lambda output, step: step.once(
            (manager, TensorField, name), lambda: new(output, step)
        )._like(output.features)

    def finish(self, scene: Scene) -> bool:
        is_ours = isinstance(scene.given, self.holders)
        self._given = self._manager_of(scene.given, scene) if is_ours else None
        own = scene.given._manager if is_ours else None
        self._starts_managers = any(manager is not own for manager in self._made)
        self._recorded, self._made = (scene.entries, scene.calling), []
        return is_ours or self._starts_managers

    def admit(self, step: Step) -> None:
        sharing = SparseTensorOperationMode.SHARE_COORDINATE_MANAGER
        if self._starts_managers and sparse_tensor_operation_mode() == sharing:
            raise Unreplayable("it makes a sparse tensor in the global coordinate manager")
        if self._given is not None and (form := form_of(step.given)) is not None:
            try:
                form.require_runnable(step.given, *self._recorded)
            except ValueError as error:
                raise Unreplayable(str(error)) from None

    def arrive(self, step: Step) -> None:
        if self._given is not None:
            self._given.of(step)
