"""Where in a model something happened."""

import inspect
import traceback
from types import CodeType, FrameType
from typing import NamedTuple

_NOT_THE_USERS = {"voxact", "torch", "contextlib", "copy", "functools"}


class Line(NamedTuple):
    file: str
    number: int
    function: str


class Place(str):
    """The name of the module that was running, and the user's line if one led there."""

    line: Line | None = None


def is_users(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in _NOT_THE_USERS


def place_in(module: str, caller: CodeType | None) -> Place:
    """Finds the innermost line of the user's, among those that the function `caller` led to."""
    place, frame, line = Place(module), inspect.currentframe(), None
    while frame is not None and not (line and frame.f_code is caller):
        if line is None and is_users(frame):
            line = Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        frame = frame.f_back
    place.line = None if frame is None else line
    return place


def place_of_error(module: str, error: BaseException) -> Place:
    place = Place(module)
    for frame, number in traceback.walk_tb(error.__traceback__):
        if is_users(frame):
            place.line = Line(frame.f_code.co_filename, number, frame.f_code.co_name)
    return place
