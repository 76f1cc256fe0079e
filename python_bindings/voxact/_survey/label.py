"""Orders a survey's tasks. The executor decides where and when each one runs."""

import contextlib
import itertools
import operator
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, as_completed
from pathlib import Path
from typing import Any

import torch

from voxact._engine import allows_tf32, build_info, index_in
from voxact._graph.labelling import Request, bytes_in, positive, reading, usual_device
from voxact._survey.processes import processes, usual_workers
from voxact._survey.tasks import File, Input, Tasks, load_once
from voxact._survey.work import Work, digest, identity

FORMATS = ("ply", "npy", "label", "las", "laz")
TILE_POINTS = 8_000_000
_SAMPLES_IN_A_TILE = 512

PathLike = str | os.PathLike[str]
Progress = Callable[[str, int, int], object]


def _input(given: PathLike) -> Input:
    path = Path(given).absolute()
    found = Input(path, identity(path))
    if not path.is_file():
        raise ValueError(f"{given} is not a regular file, which a survey's workers could each read")
    return found


def _file(number: int, cloud: Input, format: str | None, scores: bool) -> File:
    extension, stem = cloud.path.suffix[1:].lower(), Path(cloud.path.stem)
    name = stem.stem if stem.suffix.lower() == ".copc" else stem.name
    extension = format or (extension if extension in ("las", "laz") else "ply")
    return File(number, cloud, f"{name}.{extension}", f"{name}.scores.npy" if scores else None)


def _require_own_names(files: list[File], inputs: list[Input], out: Path) -> None:
    taken = {(own := x.path.stat()).st_dev << 64 | own.st_ino for x in inputs}
    writers: dict[str, File] = {}
    for file in files:
        for name in file.results:
            if (other := writers.setdefault(name, file)) is not file:
                raise ValueError(
                    f"{other.cloud.path} and {file.cloud.path} would both be written to "
                    f"{out / name}; rename one, or list it once"
                )
            there = (out / name).stat() if (out / name).exists() else None
            if there is not None and there.st_dev << 64 | there.st_ino in taken:
                raise ValueError(f"{out / name} is an input; write the survey to another folder")


def _codes(codes: Mapping[str, int] | Sequence[int], classes: list[str]) -> list[int]:
    if isinstance(codes, Mapping) and set(codes) != set(classes):
        raise ValueError(f"codes must name each of the classes {classes}, not {list(codes)}")
    listed = [codes[name] for name in classes] if isinstance(codes, Mapping) else codes
    return [operator.index(code) for code in listed]


class _Stages:
    """Each stage waits for the one before it, and skips what an earlier run has done."""

    def __init__(self, tasks: Tasks, executor: Executor, progress: Progress | None) -> None:
        self._tasks, self._work = tasks, tasks.work
        self._executor, self._progress = executor, progress or (lambda *_: None)

    def _run(self, stage: str, task: Callable[..., None], calls: list[Any], total: int) -> None:
        futures = []
        try:
            self._progress(stage, total - len(calls), total)
            for arguments in calls:
                futures.append(self._executor.submit(task, *arguments))
            for done, future in enumerate(as_completed(futures), total - len(calls) + 1):
                future.result()
                self._progress(stage, done, total)
        finally:
            for future in futures:
                future.cancel()

    def _replies(self, stage: str, calls: dict[int, Any]) -> dict[int, Any]:
        left = [x for number, x in calls.items() if self._work.reply(f"{stage}-{number}") is None]
        self._run(stage, getattr(self._tasks, stage), left, len(calls))
        return {number: self._work.reply(f"{stage}-{number}") for number in calls}

    def run(self, files: list[File], unfinished: list[File]) -> None:
        scans = self._replies("scan", {file.number: (file,) for file in files})
        if self._work.reply("plan") is None:
            self._tasks.plan(len(files))
        plan = self._work.reply("plan")
        firsts = [0, *itertools.accumulate(scan["points"] for scan in scans.values())]
        dealt = self._replies("deal", {x.number: (x, firsts[x.number]) for x in files})

        # Pieces are listed in the order of the files, which is the order of the scene's points.
        pieces: dict[int, list[Request]] = defaultdict(list)
        needed: dict[int, None] = {}
        wanted = {file.number for file in unfinished}
        for number, reply in dealt.items():
            for piece in reply["pieces"]:
                listed = {"file": number, "first": firsts[number], "points": piece["points"]}
                pieces[piece["tile"]].append(listed)
                if piece["own"] and number in wanted:
                    needed[piece["tile"]] = None
        regions = [{"core": core, "wide_axes": plan["wide_axes"]} for core in plan["cores"]]
        tiles = self._replies("tile", {x: (x, regions[x], pieces[x]) for x in needed})

        points_from: dict[int, dict[int, int]] = defaultdict(dict)
        for tile, reply in tiles.items():
            for number, points in reply["results"]:
                points_from[number][tile] = points
        calls = [(file, points_from[file.number]) for file in unfinished]
        self._run("write", self._tasks.write, calls, len(files))


def label_survey(
    model: PathLike,
    clouds: Iterable[PathLike],
    out: PathLike,
    *,
    format: str | None = None,
    codes: Mapping[str, int] | Sequence[int] | None = None,
    scores: bool = False,
    executor: Executor | None = None,
    workers: int | None = None,
    device: str | torch.device | None = None,
    memory: int | str | None = None,
    tile_points: int = TILE_POINTS,
    dtype: torch.dtype | None = None,
    scales: Mapping[str, float] | None = None,
    fields: Sequence[str] | None = None,
    columns: int | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> list[Path]:
    """Labels many files as one scene, so a point near a file's edge sees the next file's points.

    The labels are exactly those of one cloud with all the files' points, in the order given. If a
    run is interrupted, the same call resumes it. A result gets its name only when it is complete.

    Args:
        model: A file from `export`.
        clouds: The files, which share a coordinate system. They may overlap.
        out: The folder of the results, which are named after the clouds. Every worker must see it,
            the model and the clouds under the same paths.
        format: "ply", "npy", "label", "las" or "laz". By default LAS and LAZ files keep their
            format, and others become PLY.
        codes: The number to write for each class, by its name or in the model's order. LAS and LAZ
            then hold the labels in `classification`.
        scores: Whether to write each cloud's scores too, as `NAME.scores.npy`.
        executor: Runs the tasks, as Dask's `client.get_executor()` does. The default is a pool of
            new processes on this machine, so a script needs `if __name__ == "__main__":`.
        workers: How many tasks run at once on a machine, and so share its memory. The default pool
            has one worker for each GPU, or else for every four of torch's threads. Another executor
            is taken to run a task on each core.
        device: Where tiles run. The default is each worker's GPU, if it has one.
        memory: The most that one task may take, in bytes or as text such as "2G". The default is a
            worker's share of what is free.
        tile_points: About how many points one task labels. A task cuts its tile further if it does
            not fit in memory.
        dtype: What the model runs in. The default is its own.
        scales: A factor for each of some fields, as in `{"intensity": 1 / 255}`.
        fields: New names for the clouds' fields, in their order.
        columns: The number of float32 values for each point of a `.bin` file.
        force: Whether to replace files that no survey wrote. An input is never replaced.
        progress: It is called with a stage, its tasks that are done and its tasks in all. The
            stages are "scan", "deal", "tile" and "write".

    Returns:
        The file of labels for each cloud.
    """
    if isinstance(clouds, str | os.PathLike):
        raise TypeError(f"clouds must be a list of files, not {clouds!r}")
    if not isinstance(executor, Executor | None):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}; for "
            "Dask, pass client.get_executor()"
        )
    if format is not None:
        index_in("format", format, FORMATS)
    source, folder = _input(model), Path(out).absolute()
    files = [_file(number, _input(x), format, scores) for number, x in enumerate(clouds)]
    if not files:
        raise ValueError("a survey needs at least one cloud")
    _require_own_names(files, [source, *(file.cloud for file in files)], folder)
    most = None if memory is None else bytes_in(memory)
    workers = None if workers is None else positive("workers", workers)
    tile_points = positive("tile_points", tile_points)
    options = reading(scales, fields, columns) | {
        "with_scores": bool(scores),
        "tile_points": tile_points,
        "sample_step": max(1, tile_points // _SAMPLES_IN_A_TILE),
    }

    with contextlib.ExitStack() as stack:
        stack.callback(load_once.cache_clear)
        classes = load_once(source, dtype).classes
        if codes is not None:
            options["codes"] = _codes(codes, classes)
        inputs = [source.identity, [file.cloud.identity for file in files]]
        work = Work(folder, digest([build_info(), inputs, options, str(dtype), allows_tf32()]))
        for file in files:
            for name in file.results:
                work.require_replaceable(name, force)
        work.begin()
        if unfinished := [x for x in files if not all(map(work.is_finished, x.results))]:
            if executor is None:
                workers = workers or usual_workers(usual_device(device))
                executor = stack.enter_context(processes(workers, usual_device(device)))
            tasks = Tasks(work, source, dtype, options, device, allows_tf32(), most, workers, force)
            _Stages(tasks, executor, progress).run(files, unfinished)
    work.end()
    return [Path(out) / file.labels for file in files]
