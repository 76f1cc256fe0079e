"""From the engine's operators, and the functions that are marked `described`, to nodes."""

from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeVar, get_args

import torch
from torch import Tensor

from voxact._coordinates import CoordinateMap
from voxact._export.graph import Node
from voxact._export.tape import Coordinates, Inverse, Tape, Unrecordable
from voxact._export.torch_rules import Arguments, affine, function, standardised
from voxact._kernel_shape import Region
from voxact._points import Match
from voxact._voxels import Reduction, Voxels

Known = TypeVar("Known")


@dataclass(frozen=True)
class _Window:
    """A kernel map."""

    source: Node
    onto: Node
    kernel: dict[str, Any]


@dataclass(frozen=True)
class _Links:
    """From `sites` to `rows`, or back if `inward`. It also stands for a voxelisation."""

    sites: Node
    rows: Node
    match: str = "cell"
    inward: bool = False
    only: str | None = None  # "first" or "last", if each site has only that link.


def _kernel(encoded: list[int]) -> dict[str, Any]:
    (region, transposed, generative, *rest), lists = encoded, []
    at = 0
    while at < len(rest):
        lists.append(rest[at + 1 : at + 1 + rest[at]])
        at += 1 + rest[at]
    size, stride, dilation, *offsets = lists
    shape = {"size": size, "stride": stride, "dilation": dilation, "offsets": offsets}
    flags = {"transposed": bool(transposed), "generative": bool(generative)}
    return {"region": get_args(Region)[region], **shape, **flags}


class EngineRules:
    """A method `on_NAME` takes that operator's arguments and result. One named `after_NAME` takes
    the result and the arguments of that function, and returns the result."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        # How the runtime combines points where the model allows only one in a voxel.
        self.reduction = "mean"
        self.needs_distinct_points = False
        # Where the input's coordinates have their batch index, once something has used them.
        self.batch_column: str | None = None
        self.dimension = 0
        self._objects: dict[int, Any] = {}
        self._identity_of: dict[int, int] = {}
        self._sites: dict[int, Node | Unrecordable] = {}

    def spoil(self, op: str, result: Any, cause: Unrecordable) -> None:
        """Marks what an operator made as not recorded."""
        if op in ("prune", "unite", "group_by_sample"):
            self._name(result[4:], cause)
        if op in ("voxel_map", "output_coordinates"):
            self._name(result, cause)
        elif op in ("insert", "voxelize", "kernel_map"):
            self._objects[result] = cause
        elif isinstance(result, list) and op != "kernel_offsets":
            self._objects[result[0]] = cause

    def sites_of(self, rows: CoordinateMap) -> Node:
        return _known(self._sites.get(rows._identity))

    def rows_of(self, coordinates: Tensor, exact: bool = False) -> Node:
        given: Coordinates = self.tape.whole(coordinates, Coordinates)
        if exact and given.floored:
            raise Unrecordable("it interpolates at coordinates that it has rounded")
        self._use(given.rows, "first", given.shape[1] - 1)
        return given.rows

    def _use(self, rows: Node, batch_column: str, dimension: int) -> None:
        if rows is self.tape.points:
            if self.batch_column not in (None, batch_column):
                raise Unrecordable("it reads the input's coordinates in two ways")
            self.batch_column, self.dimension = batch_column, dimension

    def _name(self, description: list[int], sites: Node | Unrecordable) -> None:
        self._identity_of[description[0]] = description[1]
        self._sites.setdefault(description[1], sites)

    def _at(self, id: int) -> Node:
        return _known(self._sites.get(self._identity_of.get(id, -1)))

    def _object(self, id: int) -> Any:
        return _known(self._objects.get(id))

    def _cells(self, op: str, rows: Node, stride: tuple[int, ...], **more: Any) -> Node:
        return self.tape.rows(op, rows, stride=list(stride), **more)

    def _move(self, features: Tensor, links: _Links, reduction: str) -> Node:
        sides = (links.rows, links.sites) if links.inward else (links.sites, links.rows)
        op, x = "scatter" if links.inward else "gather", self.tape.read(features)
        return self.tape.features(
            op, x, *sides, match=links.match, reduction=links.only or reduction
        )

    def _finish(self, x: Node, a: Arguments) -> None:
        x = affine(self.tape, x, a["scale"], a["bias"])
        if a["residual"] is not None:
            x = self.tape.features("add", x, self.tape.read(a["residual"]))
        if a["activation"]:
            x = function(self.tape, "relu", x, a["negative_slope"] if a["activation"] == 2 else 0)
        self.tape.write(a["out"], x)

    def on_insert(self, a: Arguments, id: int) -> None:
        rows, steps = self.rows_of(a["coordinates"]), a["stride"]
        stride = tuple(steps * ((a["coordinates"].shape[1] - 1) // len(steps)))
        self._objects[id] = _Links(self._cells("voxelize", rows, stride), rows, inward=True)

    def on_voxel_map(self, a: Arguments, description: list[int]) -> None:
        self._name(description, self._object(a["voxels"]).sites)

    def on_copy_inverse(self, a: Arguments, _: None) -> None:
        links = self._object(a["voxels"])
        self.tape.hold(a["out"], Inverse(links.sites, links.rows, tuple(a["out"].shape)))

    def on_copy_sources(self, a: Arguments, _: None) -> None:
        links = self._object(a["links"])
        if links != _Links(links.sites, links.rows):
            raise Unrecordable("it uses the lists of a map")
        self.tape.hold(a["out"], Inverse(links.sites, links.rows, tuple(a["out"].shape)))

    def on_index_map(self, a: Arguments, description: list[int]) -> None:
        if a["sources"] is None or a["targets"] is not None or a["lengths"] is not None:
            raise Unrecordable("it moves rows by its own index lists")
        inverse = self.tape.whole(a["sources"], Inverse)
        self._objects[description[0]] = _Links(inverse.sites, inverse.rows)

    def on_reduce_points(self, a: Arguments, _: None) -> None:
        reduction = get_args(Reduction)[a["reduction"]]
        self.tape.write(a["out"], self._move(a["features"], self._object(a["voxels"]), reduction))

    def on_copy_coordinates(self, a: Arguments, _: None) -> None:
        self.tape.hold(a["out"], Coordinates(self._at(a["map"]), tuple(a["out"].shape)))

    def on_output_coordinates(self, a: Arguments, description: list[int]) -> None:
        known = self._sites.get(description[1])
        self._name(description, known or self._after(self._at(a["map"]), a["shape"]))

    def _after(self, sites: Node, encoded: list[int]) -> Node:
        return self.tape.rows("after", sites, kernel=_kernel(encoded))

    def on_group_by_sample(self, a: Arguments, description: list[int]) -> None:
        rows, samples = self.rows_of(a["points"]), self.tape.rows("samples")
        self._name(description[4:], samples)
        self._objects[description[0]] = _Links(samples, rows, "sample", inward=True)

    def on_locate(self, a: Arguments, description: list[int]) -> None:
        match = get_args(Match)[a["match"]]
        rows = self.rows_of(a["points"], exact=match == "corners")
        self._objects[description[0]] = _Links(self._at(a["map"]), rows, match)

    def on_reverse_links(self, a: Arguments, description: list[int]) -> None:
        links = self._object(a["links"])
        self._objects[description[0]] = replace(links, inward=not links.inward)

    def on_kernel_map(self, a: Arguments, id: int) -> None:
        self._objects[id] = _Window(
            self._at(a["input"]), self._at(a["output"]), _kernel(a["shape"])
        )

    def on_pool(self, a: Arguments, out: Tensor) -> None:
        way, reduction = self._object(a["map"]), get_args(Reduction)[a["reduction"]]
        if isinstance(way, _Links):
            return self.tape.write(out, self._move(a["features"], way, reduction))
        sides = self.tape.read(a["features"]), way.source, way.onto
        return self.tape.write(
            out, self.tape.features("pool", *sides, kernel=way.kernel, reduction=reduction)
        )

    def on_convolve(self, a: Arguments, _: None) -> None:
        way, tape, weight = self._object(a["map"]), self.tape, self.tape.constant(a["weights"])
        sides = tape.read(a["features"]), way.source, way.onto
        settings = {"kernel": way.kernel, "groups": a["groups"], "weight": weight}
        y = tape.features("conv", *sides, channels=weight.shape[2], **settings)
        self._finish(standardised(tape, y, a["mean"], a["variance"], a["epsilon"]), a)

    def on_normalize(self, a: Arguments, _: None) -> None:
        x = self.tape.read(a["features"])
        if a["samples"]:
            self._finish(function(self.tape, "instance_norm", x, a["epsilon"]), a)
        elif a["measure"]:
            raise Unrecordable("its batch norm measures the batch, and has no running moments")
        else:
            self._finish(standardised(self.tape, x, a["mean"], a["variance"], a["epsilon"]), a)

    def after_combined(
        self, result: Tensor, voxels: Voxels, features: Tensor, reduction: str
    ) -> Tensor:
        """Even where no points of the example coincide."""
        out = result.clone(memory_format=torch.contiguous_format)
        self.tape.forget(out)
        self.tape.write(out, self._move(features, self._object(voxels._handle.id), reduction))
        return out

    def after_voxels(self, voxels: Voxels, points: Any, stride: object) -> Voxels:
        rows, made = self.rows_of(points.coordinates), voxels.coordinate_map
        self._sites[made._identity] = sites = self._cells("voxelize", rows, made.stride)
        self._objects[voxels._handle.id] = _Links(sites, rows, inward=True)
        return voxels

    def after_corners(self, made: CoordinateMap, points: Any, stride: object) -> CoordinateMap:
        self._sites[made._identity] = self._cells(
            "corners", self.rows_of(points.coordinates), made.stride
        )
        return made

    def after_rows_by_sample(self, *_: object) -> NoReturn:
        raise Unrecordable("it makes a list with an entry for each sample; use global pooling")

    # The rest are SparseConvNet's.

    def after_forward(self, x: Any, layer: Any, input: Any) -> Any:
        rows, size = self.tape.whole(input[0], Coordinates).rows, layer.spatial_size.tolist()
        if rows is not self.tape.points:
            raise Unrecordable("its InputLayer is given other coordinates than the input's")
        self._use(rows, "last" if input[0].shape[1] > len(size) else "none", len(size))
        sites = self._cells("voxelize", rows, (1,) * len(size), size=size)
        self._sites[x.metadata._level(tuple(size))._first._identity] = sites
        rule = layer._MODES[layer.mode]
        self.needs_distinct_points |= rule == "none"
        reduction = self.reduction if rule == "none" else rule
        links = _Links(sites, rows, only=rule if rule in ("first", "last") else None)
        self._objects[x.metadata._points.on(x.features.device).handle.id] = links
        self.tape.write(x.features, self._move(input[1], replace(links, inward=True), reduction))
        return x

    def after_rows(self, made: CoordinateMap, level: Any, *_: object) -> CoordinateMap:
        sites = self.sites_of(level._first)
        same = made.stride == level.stride
        self._sites[made._identity] = sites if same else self._cells("rescale", sites, made.stride)
        return made

    def after_cropped(self, made: CoordinateMap, rows: CoordinateMap, size: Any) -> CoordinateMap:
        self._sites[made._identity] = self.tape.rows("crop", self.sites_of(rows), size=list(size))
        return made

    def after_has_the_sites_of(self, same: bool, *_: object) -> bool:
        """Each keeps its own sites, as on a cloud where they differ."""
        return False


def _known(value: Known | Unrecordable | None) -> Known:
    if value is None:
        raise Unrecordable("it uses coordinates or a map that do not come from the input")
    if isinstance(value, Unrecordable):
        raise value
    return value
