"""What a loaded model knows about clouds, and its labels for one of any size."""

import functools
import json
import math
import operator
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import torch
from numpy.typing import NDArray
from torch import Tensor

from voxact._engine import Handle, allows_tf32, decode, eager, encode, number, ops

Request = dict[str, Any]
Progress = Callable[[int, int], object]


class _PointCloud(Protocol):
    @property
    def values(self) -> Tensor: ...
    @property
    def fields(self) -> tuple[str, ...]: ...
    @property
    def spellings(self) -> tuple[str, ...]: ...


Cloud = str | os.PathLike[str] | _PointCloud | Tensor | NDArray[Any]


def positive(name: str, value: Any) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < 1:
        raise ValueError(f"{name} must be positive, not {value}")
    return min(operator.index(value), 2**53)


def bytes_in(size: int | float | str) -> int:
    """A number of bytes, or text such as "2G", whose units are powers of 1,024."""
    if isinstance(size, str):
        if not (found := re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([KMGT])I?)?B?\s*", size.upper())):
            raise ValueError(f'memory must be a number of bytes or like "2G", not {size!r}')
        size = float(found[1]) * 1024 ** " KMGT".index(found[2] or " ")
    return positive("memory", int(size) if isinstance(size, float) and size < math.inf else size)


def path_bytes(path: str | os.PathLike[str]) -> list[int]:
    return list(os.fsencode(path))


def reading(
    scales: Mapping[str, float] | None, fields: Sequence[str] | None, columns: int | None
) -> Request:
    """The part of a request that says what a cloud's values mean."""
    factors = {name: number(f"the scale of {name!r}", x) for name, x in (scales or {}).items()}
    for name, factor in factors.items():
        if not math.isfinite(factor):
            raise ValueError(f"the scale of {name!r} is {factor}")
    if isinstance(fields, str):
        raise TypeError(f"fields must be a list of names, not {fields!r}")
    request: Request = {"scales": factors, "fields": list(fields or ())}
    return request if columns is None else request | {"columns": operator.index(columns)}


def usual_device(device: str | torch.device | None) -> torch.device:
    found = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if found.type not in ("cpu", "cuda"):
        raise ValueError(f"a model runs on the CPU or on CUDA, not on {found}")
    return found


def limits(memory: int | None, device: torch.device, gpu_sharers: int = 1) -> Request:
    request: Request = {} if memory is None else {"memory": memory}
    if device.type == "cuda":
        # What torch has cached is free to the engine, though the driver counts it as taken.
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        share = (torch.cuda.mem_get_info(device)[0] + cached) // gpu_sharers
        request["device_memory"] = max(1, min(share, memory or share))
    return request


class Labeller:
    """The part of a loaded model that takes clouds."""

    _handle: Handle

    def _ask(self, request: Request, device: torch.device | str = "cpu", tf32: bool = False) -> Any:
        like = torch.empty(1, device=device)
        reply = ops.ask_model(self._handle.id, encode(json.dumps(request)), like, tf32)
        return json.loads(decode(reply))

    @functools.cached_property
    def _described(self) -> dict[str, Any]:
        return dict(self._ask({"step": "describe"}))

    @property
    def classes(self) -> list[str]:
        """A name for each channel of the first output. It is empty if the export gave none."""
        return list(self._described["classes"])

    @property
    def fields(self) -> list[str]:
        """The point field of each input channel. It is empty if the export gave none."""
        return list(self._described["fields"])

    @property
    def voxel_size(self) -> float | tuple[float, ...] | None:
        """What a cloud's coordinates are divided by. It is a tuple if the axes differ."""
        sizes = tuple(self._described["voxel_sizes"])
        return sizes if len(set(sizes)) > 1 else next(iter(sizes), None)

    @property
    def alignment(self) -> tuple[int, ...]:
        """For each axis, the number of voxels whose multiples cut no cell of any level."""
        return tuple(self._described["alignment"])

    @property
    def halo(self) -> tuple[tuple[int, int], ...] | None:
        """For each axis, how many voxels below and above an aligned tile its scores depend on.

        It is None if the model has no finite reach.
        """
        if self._described["obstacle"]:
            return None
        return tuple((below, above) for below, above in self._described["halo"])

    def label(
        self,
        cloud: Cloud,
        *,
        device: str | torch.device | None = None,
        memory: int | str | None = None,
        tile_points: int | None = None,
        scales: Mapping[str, float] | None = None,
        fields: Sequence[str] | None = None,
        columns: int | None = None,
        progress: Progress | None = None,
    ) -> Tensor:
        """The class of each point, as `voxact run` gives it.

        A cloud that does not fit in memory runs in tiles, with the same result.

        Args:
            cloud: A file, a `PointCloud`, or a matrix with a row for each point. A matrix has x, y
                and z, the time if the model has four axes, and then the model's other `fields`.
            device: Where the model runs. The default is the current GPU, if there is one.
            memory: The most that the call may take on the host, and on the GPU, in bytes or as
                text such as "2G". It counts the weights, but not `cloud` or the result. The default
                follows what is free.
            tile_points: Cuts tiles down to about this many points, even where more would fit.
            scales: A factor for each of some fields, as in `{"intensity": 1 / 255}`.
            fields: New names for the cloud's fields, in their order.
            columns: The number of float32 values for each point of a `.bin` file.
            progress: It is called with the points that are done and the points in all, once the
                cloud has been read and after each tile.

        Returns:
            An int32 vector on the CPU. It has -1 for a point whose place or features are not
            finite, that the file withholds, or that the model's output has no row for.

        Raises:
            torch.OutOfMemoryError: The cloud does not fit and the model has no finite reach, or
                the smallest tile does not fit.
        """
        request = reading(scales, fields, columns) | {"scores": False}
        return self._run(cloud, request, device, memory, tile_points, progress)

    def scores(
        self,
        cloud: Cloud,
        *,
        device: str | torch.device | None = None,
        memory: int | str | None = None,
        tile_points: int | None = None,
        scales: Mapping[str, float] | None = None,
        fields: Sequence[str] | None = None,
        columns: int | None = None,
        progress: Progress | None = None,
    ) -> Tensor:
        """Each point's row of the model's first output, such as its scores or its descriptor.

        Args:
            cloud: A file, a `PointCloud` or a matrix, as for `label`.
            device: Where the model runs. The default is the current GPU, if there is one.
            memory: The most that the call may take, as for `label`.
            tile_points: Cuts tiles down to about this many points, even where more would fit.
            scales: A factor for each of some fields, as in `{"intensity": 1 / 255}`.
            fields: New names for the cloud's fields, in their order.
            columns: The number of float32 values for each point of a `.bin` file.
            progress: It is called with the points that are done and the points in all.

        Returns:
            A matrix on the CPU, in the model's dtype. A point that would get no label has NaN.
        """
        request = reading(scales, fields, columns) | {"scores": True}
        return self._run(cloud, request, device, memory, tile_points, progress)

    @eager
    def _run(
        self,
        cloud: Cloud,
        request: Request,
        device: str | torch.device | None,
        memory: int | str | None,
        tile_points: int | None,
        progress: Progress | None,
    ) -> Tensor:
        device = usual_device(device)
        request |= limits(None if memory is None else bytes_in(memory), device)
        if tile_points is not None:
            request["tile_points"] = positive("tile_points", tile_points)
        values = None
        if isinstance(cloud, str | os.PathLike):
            os.stat(cloud)  # For Python's own error about a file that is missing.
            request["cloud"] = path_bytes(cloud)
        else:
            values = self._matrix_of(cloud, request)

        job, like = Handle(), torch.empty(1, device=device)
        arguments = encode(json.dumps(request)), values, like, like.is_cuda and allows_tf32()
        try:
            result: Tensor = ops.start_labelling(self._handle.id, *arguments, job.id)
            if request["scores"]:
                result.fill_(math.nan)
            reported, more = -1, True
            while more:
                more, done = ops.advance_labelling(job.id)
                if progress is not None and done > reported:
                    progress(reported := done, len(result))
        finally:
            del job  # A traceback would keep its memory and its temporary file.
        return result

    def _matrix_of(self, cloud: Any, request: Request) -> Tensor:
        """It also gives `request` the names of the matrix's columns."""
        named = hasattr(cloud, "spellings")
        values = torch.as_tensor(cloud.values if named else cloud, device="cpu").detach()
        if named and not request["fields"]:
            request |= {"fields": list(cloud.fields), "spellings": list(cloud.spellings)}
            return values
        place = ["x", "y", "z", "t"][: max(3, len(self.alignment))]
        usual = list(dict.fromkeys(place + [name for name in self.fields if name != "1"]))
        names = [name.lower() for name in request["fields"]] or usual
        if values.ndim != 2 or values.shape[1] != len(names):
            raise ValueError(
                f"the points must have the columns {names}, but their shape is "
                f"{list(values.shape)}; name their columns with fields="
            )
        if len(set(names)) < len(names) or not set("xyz") <= set(names):
            raise ValueError(f"fields must name x, y and z, and nothing twice, not {names}")
        request["fields"] = list(dict.fromkeys([*"xyz", *names]))
        order = [names.index(name) for name in request["fields"]]
        return values if names == request["fields"] else values[:, order]
