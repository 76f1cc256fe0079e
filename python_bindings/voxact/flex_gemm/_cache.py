"""The neighbour cache: a kernel map, and what it was built for."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from torch import Tensor

from voxact._dialect import KernelMap, KernelShape, find_map, require
from voxact.flex_gemm._arguments import Three, require_coordinates
from voxact.flex_gemm._rows import Snapshot, cells_of, rows_at


class Kernel(NamedTuple):
    """A submanifold convolution has no stride and no padding."""

    size: Three
    dilation: Three
    stride: Three | None = None
    padding: Three | None = None

    def __str__(self) -> str:
        given = (f"{name} {x}" for name, x in self._asdict().items() if x is not None)
        return f"a {'strided' if self.stride else 'submanifold'} convolution of {', '.join(given)}"


@dataclass(slots=True, eq=False, repr=False)
class NeighborCache:
    """Pass it to later layers that have the same rows and the same kernel."""

    _kernel: Kernel
    _input: Snapshot
    _output: Snapshot | None  # None in a submanifold convolution.
    _extent: Three | None = None  # None if the caller chose the output.
    _map: KernelMap | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy builds its map again when it is used."""
        return NeighborCache, (self._kernel, self._input, self._output)

    def __repr__(self) -> str:
        return f"<the neighbour cache of {self._kernel}>"


@lru_cache(maxsize=256)
def _shape_of(kernel: Kernel, extent: Three | None) -> KernelShape:
    size, dilation, stride, padding = kernel
    if stride is None or padding is None:
        if not all(k % 2 for k in size):
            raise ValueError(f"a submanifold convolution's kernel sizes must be odd, not {size}")
        centre = [k // 2 * d for k, d in zip(size, dilation, strict=True)]
        # The engine takes no empty box. Only a cloud with no rows has one.
        box = [max(n, 1) for n in extent or ()]
        return KernelShape(size, dilation=dilation, region="window", padding=centre, bounds=box)
    options: dict[str, Any] = {"stride": stride, "dilation": dilation, "padding": padding}
    if min(padding) < 0:
        raise ValueError(f"padding must not be negative, but it is {padding}")
    unbounded = KernelShape(size, region="window", **options)
    unbounded.check(3)
    if extent is None:
        return unbounded
    axes = zip(extent, size, dilation, stride, padding, strict=True)
    box = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, d, s, p in axes]
    if min(box) < 1:
        raise ValueError(f"a grid of {extent} cells is too small for {kernel}")
    return KernelShape(size, region="window", generative=True, bounds=box, **options)


def _build(kernel: Kernel, coords: Tensor, extent: Three, out: Tensor | None) -> NeighborCache:
    require_coordinates("coords", coords)
    bounds = extent if out is None else None
    shape, rows = _shape_of(kernel, bounds), rows_at(coords)
    if kernel.stride is None:
        return NeighborCache(kernel, Snapshot(coords), None, bounds, find_map(rows, shape, None))
    if out is None:
        map = find_map(rows, shape, None)
        out = cells_of(map.output)
    else:
        require_coordinates("out_coords", out)
        map = find_map(rows, shape, rows_at(out, kernel.stride))
    return NeighborCache(kernel, Snapshot(coords), Snapshot(out), bounds, map)


def _misfit(cause: str) -> ValueError:
    return ValueError(f"neighbor_cache was made for {cause}; pass None to make a new one")


def _require_rows(name: str, known: Snapshot, coords: Tensor) -> None:
    require(name, coords, Tensor)
    if not known.matches(coords):
        require_coordinates(name, coords)
        before, now = len(known.values), len(coords)
        rows = f"other values of {name}" if before == now else f"{before} rows of {name}, not {now}"
        raise _misfit(rows)


def fitting(
    cache: NeighborCache | None, kernel: Kernel, coords: Tensor, extent: Three, out: Tensor | None
) -> Any:
    """A cache with a map for this layer: `cache` itself if it has one."""
    if cache is None:
        return _build(kernel, coords, extent, out)
    require("neighbor_cache", cache, NeighborCache)
    if cache._kernel != kernel:
        raise _misfit(f"{cache._kernel}, but this is {kernel}")
    _require_rows("coords", cache._input, coords)
    map, output = cache._map, cache._output
    if out is not None and output is not None:
        _require_rows("out_coords", output, out)
    if map and map.input.device == coords.device and (out is not None or cache._extent == extent):
        return cache
    # Its rows were moved to another device or put in another grid, or it is a copy.
    fresh = _build(kernel, coords, extent, out)
    if output and fresh._output and not output.matches(fresh._output.values):
        raise _misfit("other output rows, which came from another shape or from out_coords")
    return fresh
