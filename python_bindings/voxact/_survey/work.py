"""The hidden folder in which a survey keeps its progress, so that another run can resume it."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_REPLY = "reply.json"


def identity(file: Path) -> tuple[str, int, int]:
    """It changes when the file is written, and survives a move to another folder."""
    status = file.stat()
    return file.name, status.st_size, status.st_mtime_ns


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class Work:
    """A step's folder gets its name only when it is complete, so it is either whole or absent.

    Attributes:
        out: The folder of the results.
        survey: A digest of all that decides the results.
    """

    out: Path
    survey: str

    @property
    def _root(self) -> Path:
        return self.out / ".voxact-survey"

    def folder(self, step: str) -> Path:
        return self._root / f"steps-{self.survey}" / step

    def begin(self) -> None:
        """Drops the progress of any other survey, whose inputs have since changed."""
        (self._root / "written").mkdir(parents=True, exist_ok=True)
        for folder in list(self._root.glob("steps-*")):
            if folder != self.folder(""):
                self._discard(folder)
        self.folder("").mkdir(exist_ok=True)
        for folder in list(self.folder("").glob("partial-*")):
            self._discard(folder)

    def end(self) -> None:
        self._discard(self.folder(""))

    def _discard(self, folder: Path) -> None:
        # Renamed first, so that an interruption cannot leave half a step that looks whole.
        doomed = folder.rename(self._root / f"steps-discarded-{uuid.uuid4().hex}")
        # A task of an earlier run may still be writing to it. The next run removes what is left.
        shutil.rmtree(doomed, ignore_errors=True)

    def reply(self, step: str) -> Any:
        """What a step found, or None if it has not been done."""
        file = self.folder(step) / _REPLY
        return json.loads(file.read_text()) if file.exists() else None

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for one attempt at a step."""
        folder = self.folder(f"partial-{uuid.uuid4().hex}")
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def keep(self, step: str, scratch: Path, reply: Any) -> None:
        (scratch / _REPLY).write_text(json.dumps(reply))
        for path in (*scratch.iterdir(), scratch):
            _sync(path)
        try:
            scratch.rename(self.folder(step))
        except OSError:
            # A scheduler may run a task twice. The first to finish has written the same files.
            if self.reply(step) is None:
                raise

    def _receipt(self, file: Path) -> Path:
        return self._root / "written" / digest(identity(file))

    def is_finished(self, name: str) -> bool:
        """Whether this survey wrote the result, and nothing has changed it since."""
        file = self.out / name
        if not (file.is_file() and self._receipt(file).exists()):
            return False
        return self._receipt(file).read_text() == self.survey

    def require_replaceable(self, name: str, force: bool) -> None:
        if not os.path.lexists(file := self.out / name):
            return
        if file.is_symlink() or not file.is_file():
            raise FileExistsError(f"{file} is in the way of a result, and is not a regular file")
        if not (force or self._receipt(file).exists()):
            raise FileExistsError(
                f"{file} exists, and no survey wrote it as it is; move it, or replace it with "
                "force=True (--force)"
            )

    def publish(self, file: Path, force: bool) -> None:
        """Gives a complete result its final name, and the permissions of what it replaces."""
        self.require_replaceable(file.name, force)
        if (self.out / file.name).exists():
            shutil.copymode(self.out / file.name, file)
        self._receipt(file).write_text(self.survey)
        _sync(self._receipt(file))
        file.replace(self.out / file.name)
