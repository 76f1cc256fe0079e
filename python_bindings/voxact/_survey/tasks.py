"""What runs on a worker. src/runtime/tiling/survey.h describes each step."""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from voxact._graph.labelling import Request, limits, path_bytes, usual_device
from voxact._graph.loaded import LoadedModel
from voxact._survey.work import Work, identity


@dataclass(frozen=True)
class Input:
    """A file, as it was when the survey began."""

    path: Path
    identity: tuple[str, int, int]

    def require_unchanged(self) -> None:
        if identity(self.path) != self.identity:
            raise ValueError(f"{self.path} changed while the survey ran; run it again")


@dataclass(frozen=True)
class File:
    """A cloud, its place in the survey, and the names of its results."""

    number: int
    cloud: Input
    labels: str
    scores: str | None

    @property
    def results(self) -> list[str]:
        return [self.labels] if self.scores is None else [self.scores, self.labels]


@functools.lru_cache(maxsize=1)
def load_once(model: Input, dtype: torch.dtype | None) -> LoadedModel:
    loaded = LoadedModel(model.path, dtype)
    model.require_unchanged()
    return loaded


@dataclass(frozen=True)
class Tasks:
    """The steps of one survey. An executor pickles it with each task."""

    work: Work
    model: Input
    dtype: torch.dtype | None
    options: Request
    device: str | torch.device | None
    tf32: bool
    memory: int | None
    workers: int | None
    force: bool

    def _ask(self, step: str, request: Request, device: torch.device | str = "cpu") -> Any:
        model = load_once(self.model, self.dtype)
        return model._ask(self.options | request | {"step": step}, device, self.tf32)

    def _limits(self, device: torch.device) -> Request:
        gpus = torch.cuda.device_count() if device.index is None else 1
        request = limits(self.memory, device, math.ceil((self.workers or 1) / max(1, gpus)))
        if self.memory is None:
            sharers = self.workers or len(os.sched_getaffinity(0))
            request["memory"] = max(1, self._ask("describe", {})["free_memory"] // sharers)
        return request

    @contextmanager
    def _reading(self, file: File) -> Iterator[tuple[Path, Request]]:
        """A scratch folder and the start of a request. An error names the file."""
        with self.work.scratch() as scratch:
            try:
                yield scratch, {"cloud": path_bytes(file.cloud.path), "folder": path_bytes(scratch)}
            except ValueError as error:
                if str(file.cloud.path) in str(error):
                    raise
                raise ValueError(f"{file.cloud.path}: {error}") from None

    def scan(self, file: File) -> None:
        with self._reading(file) as (scratch, request):
            reply = self._ask("scan", request | {"labels": path_bytes(scratch / file.labels)})
            file.cloud.require_unchanged()
            self.work.keep(f"scan-{file.number}", scratch, reply)

    def plan(self, files: int) -> None:
        scans = [self.work.reply(f"scan-{number}") for number in range(files)]
        boxes = torch.tensor(
            [scan["extent"] for scan in scans if scan["extent"]], dtype=torch.float64, device="cpu"
        )
        extent = [boxes[:, 0].amin(0).tolist(), boxes[:, 1].amax(0).tolist()] if len(boxes) else []
        with self.work.scratch() as scratch:
            with open(scratch / "sample", "wb") as sample:
                for number in range(files):
                    sample.write((self.work.folder(f"scan-{number}") / "0").read_bytes())
            points = sum(scan["points"] for scan in scans)
            request = {"extent": extent, "points": points, "sample": path_bytes(scratch / "sample")}
            self.work.keep("plan", scratch, self._ask("plan", request))

    def deal(self, file: File, first: int) -> None:
        plan = self.work.reply("plan")
        with self._reading(file) as (scratch, request):
            request |= {"origin": plan["origin"], "cuts": plan["cuts"], "first": first}
            reply = self._ask("deal", request)
            file.cloud.require_unchanged()
            self.work.keep(f"deal-{file.number}", scratch, reply)

    def tile(self, number: int, region: Request, pieces: list[Request]) -> None:
        device = usual_device(self.device)
        paths = [path_bytes(self.work.folder(f"deal-{x['file']}") / str(number)) for x in pieces]
        listed = [piece | {"path": path} for piece, path in zip(pieces, paths, strict=True)]
        with self.work.scratch() as scratch:
            request = region | {"pieces": listed, "folder": path_bytes(scratch)}
            reply = self._ask("tile", request | self._limits(device), device)
            self.work.keep(f"tile-{number}", scratch, reply)

    def write(self, file: File, points_from: dict[int, int]) -> None:
        """`points_from` says how many of the file's points each tile has results for."""
        results = [
            {"path": path_bytes(self.work.folder(f"tile-{tile}") / str(file.number)), "points": n}
            for tile, n in points_from.items()
        ]
        with self._reading(file) as (scratch, request):
            request |= {"results": results, "labels": path_bytes(scratch / file.labels)}
            if file.scores is not None:
                request["scores"] = path_bytes(scratch / file.scores)
            self._ask("write", request | self._limits(torch.device("cpu")))
            file.cloud.require_unchanged()
            for name in file.results:
                self.work.publish(scratch / name, self.force)
