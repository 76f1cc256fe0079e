"""Tells the user everything that could not be recorded, in one error."""

import linecache
from collections.abc import Iterable
from typing import Any

from voxact._tape import Node, Unrecordable
from voxact._tape.values import REFUSED

_SYNTAX = {"__getitem__": "indexing by []", "__setitem__": "assignment by []"}


def spelling(function: Any) -> str:
    """A function of torch's, as a model calls it."""
    name = str(getattr(function, "__name__", "")).partition(".")[0]
    return _SYNTAX.get(name, name.strip("_"))


def behind(start: Iterable[Node | Unrecordable]) -> list[Unrecordable]:
    """The refusals that these values depend on."""
    waiting, seen = [*start], set[Node | Unrecordable]()
    while waiting:
        if (value := waiting.pop()) in seen:
            continue
        seen.add(value)
        if isinstance(value, Unrecordable):
            waiting += value.sources
        else:
            waiting += [*value.inputs, *([value.attributes["why"]] if value.op == REFUSED else [])]
    return [value for value in seen if isinstance(value, Unrecordable)]


def refusal(verb: str, errors: Iterable[Unrecordable]) -> ValueError:
    """In the order of the run. A line that several modules run is named once."""
    entries: dict[object, str] = {}
    for error in sorted(errors, key=lambda error: error.order):
        line = getattr(error.where, "line", None)
        text = f"{verb} cannot record {error.where}: {error.cause}"
        if line is not None:
            text += f'\n  File "{line.file}", line {line.number}, in {line.function}'
            source = linecache.getline(line.file, line.number).strip()
            text += f"\n    {source}" if source else ""
        entries.setdefault((line or error.where, error.cause), text)
    heading = [f"{len(entries)} things stop {verb}."] if len(entries) > 1 else []
    return ValueError("\n".join([*heading, *entries.values()]))
