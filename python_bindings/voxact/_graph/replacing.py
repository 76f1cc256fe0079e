"""Replaces a file in one step, or not at all."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def _take_permissions(descriptor: int, old: os.stat_result) -> None:
    mode = stat.S_IMODE(old.st_mode)
    try:
        os.fchown(descriptor, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
    except PermissionError:
        # What the old group could do is not for another group.
        mode &= ~stat.S_IRWXG
    os.fchmod(descriptor, mode)


@contextmanager
def replacing(path: Path) -> Iterator[tuple[BinaryIO, Path]]:
    """A new file and its path. If the block succeeds, it takes the place and the mode of `path`."""
    old = path.stat() if path.exists() else None
    if old is not None and not stat.S_ISREG(old.st_mode):
        raise FileExistsError(f"{path} is not a regular file, so export will not replace it")
    partial, mode = path.with_name(f".{secrets.token_hex(8)}.partial"), 0o600 if old else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file, partial
            file.flush()
            if old is not None:
                _take_permissions(file.fileno(), old)
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
