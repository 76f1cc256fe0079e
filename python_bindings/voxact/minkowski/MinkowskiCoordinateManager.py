"""The coordinate manager: names for the engine's maps."""

import operator
from typing import Any, NoReturn

import torch
from torch import Tensor

from voxact._dialect import (
    IndexMap,
    Points,
    Tape,
    Unrecordable,
    Voxels,
    eager,
    entry_weights,
    insert_coordinates,
    kernel_map,
    pool,
    recorded_as,
    require_within_limit,
    rows_by_segment,
    split_by_sample,
    united,
    voxels_of,
)
from voxact.minkowski._catalogue import Catalogue
from voxact.minkowski._enums import (
    CoordinateMapType,
    GPUMemoryAllocatorType,
    MinkowskiAlgorithm,
    RegionType,
)
from voxact.minkowski._key import CoordinateMapKey, Name
from voxact.minkowski._levels import Levels
from voxact.minkowski._old_names import NOTHING, old_attributes, old_keywords
from voxact.minkowski.MinkowskiCommon import StrideType, _as_coordinates, convert_to_int_list
from voxact.minkowski.MinkowskiKernelGenerator import KernelGenerator

_Inserted = tuple[CoordinateMapKey, tuple[Tensor, Tensor]]


def set_gpu_allocator(backend: GPUMemoryAllocatorType) -> None:
    """Has no effect: memory always comes from torch.

    Args:
        backend: Has no effect.
    """
    GPUMemoryAllocatorType(backend)


set_memory_manager_backend = set_gpu_allocator


def set_coordinate_map_type(coordinate_map_type: CoordinateMapType) -> None:
    """Has no effect: a map is on the device of its coordinates.

    Args:
        coordinate_map_type: Has no effect.
    """
    CoordinateMapType(coordinate_map_type)


class CoordsManager:
    """MinkowskiEngine 0.4's manager. Making one raises an error that names its successor.

    Args:
        *args: Not used.
        **kwargs: Not used.
    """

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise NotImplementedError(
            "CoordsManager is from MinkowskiEngine 0.4; use CoordinateManager"
        )


def _first_entries(map: IndexMap) -> IndexMap:
    """Only the entry of each segment's lowest row."""
    countdown = torch.arange(map.rows, 0, -1, dtype=torch.float64, device=map.device)
    highest = pool(map, countdown[:, None], "max")[:, 0].long()
    segments = torch.nonzero(highest)[:, 0]
    rows = map.rows - highest[segments]
    return IndexMap(rows, map.rows, segment_ids=segments, num_segments=map.num_segments)


def _record_lists(tape: Tape, made: Any, points: Points) -> tuple[Tensor, list[Tensor]]:
    return made[0], split_by_sample(tape, tape.rows_of(points.coordinates), made[1])


def _refuse_pairs(*_: object, **named: object) -> NoReturn:
    raise Unrecordable("it reads a kernel map's pairs, which differ from cloud to cloud")


@recorded_as(_record_lists)
def _rows_by_sample(points: Points) -> tuple[Tensor, list[Tensor]]:
    """The batch indices that have rows; and a list of rows for every index up to the last."""
    samples, map = points.samples()
    batches = samples.coordinates()[:, 0].long()
    present = dict(zip(batches.tolist(), rows_by_segment(map), strict=True))
    if min(present, default=0) < 0:
        raise ValueError(f"batch index {min(present)} is negative, so it cannot index a list")
    none = batches.new_empty(0)
    return batches, [present.get(batch, none) for batch in range(max(present, default=-1) + 1)]


@old_attributes(
    initialize="insert_and_map",
    create_coords_key="insert_and_map",
    reduce="origin",
    set_origin_coords_key="origin",
    transposed_stride="MinkowskiGenerativeConvolutionTranspose",
    get_coords="get_coordinates",
    get_batch_size="number_of_unique_batch_indices",
    get_batch_indices="origin_map",
    get_row_indices_per_batch="origin_map",
    get_row_indices_at="origin_map",
    get_coords_map="stride_map",
    get_mapping_by_tensor_strides="stride_map",
    permute_label="stride_map",
    get_union_map="union_map",
    get_coords_size_by_coords_key="size",
    print_diagnostics="print(manager)",
    _get_coords_key="_get_coordinate_map_key",
)
class CoordinateManager:
    """Holds the coordinates that related tensors share.

    Args:
        D: The number of spatial axes.
        num_threads: Has no effect.
        coordinate_map_type: Has no effect.
        allocator_type: Has no effect.
        minkowski_algorithm: Has no effect.
    """

    @old_keywords(memory_manager_backend="allocator_type=")
    def __init__(
        self,
        D: int = 0,
        num_threads: int = -1,
        coordinate_map_type: CoordinateMapType | None = None,
        allocator_type: GPUMemoryAllocatorType | None = None,
        minkowski_algorithm: MinkowskiAlgorithm | None = None,
    ) -> None:
        if D < 1:
            raise ValueError(f"give the number of spatial axes as D; got {D}")
        self.D = operator.index(D)
        self.minkowski_algorithm = minkowski_algorithm or MinkowskiAlgorithm.DEFAULT
        self._levels = Levels()
        self._fields = Catalogue[Points]("point field")

    def _checked(self, coordinates: Any, device: torch.device | None = None) -> Tensor:
        rows = _as_coordinates(coordinates, device)
        if rows.dim() != 2 or rows.shape[1] != 1 + self.D:
            raise ValueError(
                f"the coordinates must be [rows, {1 + self.D}], batch index first, for a manager "
                f"of D={self.D}; got {list(rows.shape)}"
            )
        require_within_limit(len(rows), "rows")
        return rows

    def _enter(self, voxels: Voxels, text: str = "") -> CoordinateMapKey:
        return self._levels.add(voxels.coordinate_map, voxels.coordinate_map.stride, text)

    def _voxels(self, coordinates: Any, stride: StrideType) -> Voxels:
        strides = convert_to_int_list(stride, self.D)
        rows = self._checked(coordinates)
        # The engine refuses a batch index that is not whole, and MinkowskiEngine floors it.
        rows = rows.floor() if rows.is_floating_point() else rows
        return insert_coordinates(rows, stride=strides)

    def _get_coordinate_map_key(self, key: CoordinateMapKey | StrideType) -> CoordinateMapKey:
        """A tensor stride stands for the first map that has it."""
        if isinstance(key, CoordinateMapKey):
            return key
        stride = tuple(convert_to_int_list(key, self.D))
        for name, rows in self._levels.items():
            if name[0] == stride:
                return CoordinateMapKey._of(name, rows)
        raise ValueError(f"this manager has no coordinates at tensor stride {list(stride)}")

    def _points(self, key: CoordinateMapKey) -> Points:
        return Points.of(self._levels[key])

    def _cells_of(self, field_key: CoordinateMapKey, key: CoordinateMapKey) -> IndexMap:
        return self._fields[field_key].locate(self._levels[key], "cell")

    @eager
    def insert_and_map(
        self, coordinates: Tensor, tensor_stride: StrideType = 1, string_id: str = ""
    ) -> _Inserted:
        """Inserts coordinates. Returns their key, and (each row's first point, each point's row).

        Args:
            coordinates: [points, 1 + D], batch index first.
            tensor_stride: The grid's spacing: one value, or one for each axis.
            string_id: A name that tells the new key from others at its tensor stride.
        """
        voxels = self._voxels(coordinates, tensor_stride)
        return self._enter(voxels, string_id), (voxels._first_points(), voxels.inverse())

    @eager
    def insert_field(
        self, coordinates: Tensor, tensor_stride: StrideType, string_id: str = ""
    ) -> CoordinateMapKey:
        """Inserts a copy of a field's points, and returns their key.

        Args:
            coordinates: [points, 1 + D], batch index first.
            tensor_stride: The grid's spacing: one value, or one for each axis.
            string_id: A name that tells the new key from others at its tensor stride.
        """
        stride = tuple(convert_to_int_list(tensor_stride, self.D))
        return self._fields.add(Points.copied(self._checked(coordinates)), stride, string_id)

    @eager
    def field_to_sparse_insert_and_map(
        self,
        field_map_key: CoordinateMapKey,
        sparse_tensor_stride: StrideType,
        sparse_tensor_string_id: str = "",
    ) -> _Inserted:
        """Inserts the cells that hold a field's points. It returns what `insert_and_map` does.

        Args:
            field_map_key: The key of a field's points.
            sparse_tensor_stride: The size of a cell: one value, or one for each axis.
            sparse_tensor_string_id: A name that tells the new key from others at its tensor stride.
        """
        points = self._fields[field_map_key]
        voxels = voxels_of(points, convert_to_int_list(sparse_tensor_stride, self.D))
        key = self._enter(voxels, sparse_tensor_string_id)
        return key, (voxels._first_points(), voxels.inverse())

    def exists_field_to_sparse(
        self, field_map_key: CoordinateMapKey, sparse_map_key: CoordinateMapKey
    ) -> bool:
        """Whether a field's points have been matched with these rows.

        Args:
            field_map_key: The key of a field's points.
            sparse_map_key: The key of a sparse tensor's rows.
        """
        return self._fields[field_map_key].has_met(self._levels[sparse_map_key])

    def field_to_sparse_keys(self, field_map_key: CoordinateMapKey) -> list[CoordinateMapKey]:
        """The keys of all the rows that a field's points have been matched with.

        Args:
            field_map_key: The key of a field's points.
        """
        keys = (CoordinateMapKey._of(*entry) for entry in self._levels.items())
        return [key for key in keys if self.exists_field_to_sparse(field_map_key, key)]

    @eager
    def field_to_sparse_map(
        self, field_map_key: CoordinateMapKey, sparse_map_key: CoordinateMapKey
    ) -> tuple[Tensor, Tensor]:
        """The rows, and the points that lie in them.

        Args:
            field_map_key: The key of a field's points.
            sparse_map_key: The key of a sparse tensor's rows.
        """
        map = self._cells_of(field_map_key, sparse_map_key)
        return map.index(), map.segment_ids()

    @eager
    def get_field_to_sparse_map(
        self, field_map_key: CoordinateMapKey, sparse_map_key: CoordinateMapKey
    ) -> tuple[Tensor, Tensor]:
        """Each row's first point, and each point's row.

        Args:
            field_map_key: The key of a field's points.
            sparse_map_key: The key of a sparse tensor's rows.
        """
        map = self._cells_of(field_map_key, sparse_map_key)
        return _first_entries(map.reversed()).index(), map.index()

    @eager
    @old_keywords(coords_key="coordinate_map_key=", force_creation="string_id=")
    def stride(
        self, coordinate_map_key: CoordinateMapKey, stride: StrideType, string_id: str = ""
    ) -> CoordinateMapKey:
        """The key of the rows that striding these rows gives.

        Args:
            coordinate_map_key: The key of a sparse tensor's rows.
            stride: One stride, or one for each axis.
            string_id: A name that tells the new key from others at its tensor stride.
        """
        key = self._levels.held(coordinate_map_key)
        return self._levels.strided(key, convert_to_int_list(stride, self.D), string_id)

    @eager
    def origin(self) -> CoordinateMapKey:
        """A row for each sample of the first coordinates that were inserted."""
        if not self._levels.kept:
            return self.origin_field()
        return self._levels.origin(Points.of(self._levels.kept[0]))[0]

    @eager
    def origin_field(self) -> CoordinateMapKey:
        """The key of a row for each sample of the first field that was inserted."""
        if not self._fields.kept:
            raise ValueError("this manager has no coordinates to find the samples of")
        return self._levels.origin(self._fields.kept[0])[0]

    @eager
    def origin_map(self, key: CoordinateMapKey) -> tuple[Tensor, list[Tensor]]:
        """The batch indices that have rows, and the rows of each index up to the last.

        Args:
            key: The key of a sparse tensor's rows.
        """
        return _rows_by_sample(self._points(key))

    @eager
    def origin_field_map(self, key: CoordinateMapKey) -> tuple[Tensor, list[Tensor]]:
        """The batch indices that have points, and the points of each index up to the last.

        Args:
            key: The key of a field's points.
        """
        return _rows_by_sample(self._fields[key])

    def number_of_unique_batch_indices(self) -> int:
        """The number of samples in the first coordinates that were inserted."""
        return self.size(self.origin())

    def size(self, coordinate_map_key: CoordinateMapKey) -> int:
        """The number of rows at a key.

        Args:
            coordinate_map_key: The key of a sparse tensor's rows.
        """
        return len(self._levels[coordinate_map_key])

    @eager
    def get_coordinates(
        self, coords_key_or_tensor_strides: CoordinateMapKey | StrideType
    ) -> Tensor:
        """A copy of some rows' coordinates, as int32 [rows, 1 + D].

        Args:
            coords_key_or_tensor_strides: A key, or a tensor stride.
        """
        key = self._get_coordinate_map_key(coords_key_or_tensor_strides)
        return self._levels[key].coordinates()

    @eager
    def get_coordinate_field(
        self, coords_key_or_tensor_strides: CoordinateMapKey | StrideType
    ) -> Tensor:
        """A copy of a field's coordinates, as floating [points, 1 + D].

        Args:
            coords_key_or_tensor_strides: A key, or a tensor stride.
        """
        key = coords_key_or_tensor_strides
        if not isinstance(key, CoordinateMapKey):
            key = CoordinateMapKey(convert_to_int_list(key, self.D), "")
        points = self._fields[key].coordinates
        whole = not points.is_floating_point()
        wide = points.dtype == torch.float64 or (whole and bool((points.abs() > 2**24).any()))
        return points.to(torch.float64 if wide else torch.float32, copy=True)

    def get_unique_coordinate_map_key(self, tensor_stride: StrideType) -> tuple[list[int], str]:
        """A tensor stride, and a string that this manager has not used.

        Args:
            tensor_stride: The grid's spacing: one value, or one for each axis.
        """
        return convert_to_int_list(tensor_stride, self.D), self._levels.fresh()

    @recorded_as(_refuse_pairs)
    @old_keywords(
        in_key_or_tensor_strides="in_key=", out_key_or_tensor_strides="out_key=", on_gpu=NOTHING
    )
    def kernel_map(
        self,
        in_key: CoordinateMapKey | StrideType,
        out_key: CoordinateMapKey | StrideType,
        stride: StrideType = 1,
        kernel_size: StrideType = 3,
        dilation: StrideType = 1,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offset: Tensor | None = None,
        is_transpose: bool = False,
        is_pool: bool = False,
    ) -> dict[int, Tensor]:
        """For each offset that has pairs, int32 [2, pairs]: input rows above output rows.

        Args:
            in_key: The key of the input's rows.
            out_key: The key of the output's rows.
            stride: One stride, or one for each axis.
            kernel_size: One size, or one for each axis.
            dilation: The distance between offsets: one value, or one for each axis.
            region_type: A cube, a cross, or custom offsets.
            region_offset: For `RegionType.CUSTOM`, the offsets as [offsets, dimension].
            is_transpose: Whether the layer goes to a finer level.
            is_pool: Whether to use a pool's window, which is the whole cell if its size equals its
                stride.
        """
        generator = KernelGenerator(
            kernel_size, stride, dilation, False, region_type, region_offset, dimension=self.D
        )
        source, target = (self._levels[self._get_coordinate_map_key(k)] for k in (in_key, out_key))
        shape = generator._between(source.stride, target.stride, is_transpose, is_pool)
        found = kernel_map(source, shape, onto=target)
        pairs = [torch.stack(both).int() for both in found.pairs()]
        if is_pool and generator._pools_whole_cells():
            pairs = [torch.cat(pairs, dim=1)]
        return {offset: both for offset, both in enumerate(pairs) if both.shape[1]}

    get_kernel_map = kernel_map

    @eager
    def stride_map(
        self, in_key: CoordinateMapKey, stride_key: CoordinateMapKey
    ) -> tuple[Tensor, Tensor]:
        """Fine rows, and the coarse row that holds each.

        Args:
            in_key: The key of the input's rows.
            stride_key: The key of the coarser rows.
        """
        map = self._points(in_key).locate(self._levels[stride_key], "cell")
        return map.segment_ids(), map.index()

    @eager
    def union_map(self, in_keys: list[CoordinateMapKey], out_key: CoordinateMapKey) -> list[Tensor]:
        """For each input, [2, rows]: its rows above the union's. Sets `out_key`, if it is unset.

        Args:
            in_keys: The keys of the inputs' rows.
            out_key: The key of the union's rows.
        """
        if not out_key.is_key_set():
            rows, _ = united([self._levels[key] for key in in_keys])
            out_key._become(self._levels.add_derived(rows))
        return [torch.stack(self.stride_map(key, out_key)) for key in in_keys]

    @eager
    def interpolation_map_weight(
        self, key: CoordinateMapKey, samples: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For each corner that exists: its row, its point and its weight.

        Args:
            key: The key of a sparse tensor's rows.
            samples: The points, as [points, 1 + D].
        """
        rows = self._levels[key]
        points = self._checked(samples, rows.device)
        map = Points(points).locate(rows, "corners")
        dtype = points.dtype if points.is_floating_point() else torch.float32
        return map.index().int(), map.segment_ids().int(), entry_weights(map, dtype)

    # Its maps cannot change, so a copy of a tensor shares them and stays compatible with it.
    def __deepcopy__(self, memo: object) -> "CoordinateManager":
        return self

    def __getstate__(self) -> dict[str, Any]:
        levels = list(self._levels.items())
        return {
            "version": 1,
            "D": self.D,
            "levels": [(name, rows.coordinates(), rows.stride) for name, rows in levels],
            "reductions": {name: rows._reductions for name, rows in levels},
            "fields": [(name, field.coordinates) for name, field in self._fields.items()],
            "fresh_names": (self._levels.fresh_names, self._fields.fresh_names),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != 1:
            raise ValueError(
                f"a CoordinateManager of format {state['version']} needs a newer Voxact"
            )
        CoordinateManager.__init__(self, state["D"])
        name: Name
        for name, coordinates, stride in state["levels"]:
            rows = self._voxels(coordinates, stride).coordinate_map
            rows._reductions.update(state.get("reductions", {}).get(name, {}))
            self._levels.restore(name, rows)
        for name, coordinates in state["fields"]:
            self._fields.restore(name, Points(coordinates))
        self._levels.fresh_names, self._fields.fresh_names = state["fresh_names"]

    @eager
    def __repr__(self) -> str:
        levels = (f"{list(t)}{text}: {len(rows)} rows" for (t, text), rows in self._levels.items())
        return f"CoordinateManager({', '.join(levels)})"


torch.serialization.add_safe_globals([CoordinateManager, CoordinateMapKey])
