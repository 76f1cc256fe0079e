"""Tells the user everything that could not be recorded, in one error."""

import linecache
from collections.abc import Iterable
from typing import Any

from torch import Tensor

from voxact._tape import ENGINE, Arguments, Content, Node, Table, Tape, Unrecordable
from voxact._tape.rules import is_known
from voxact._tape.values import REFUSED

_SYNTAX = {"__getitem__": "indexing by []", "__setitem__": "assignment by []"}


def spelling(function: Any) -> str:
    """A function of torch's, as a model calls it."""
    name = str(getattr(function, "__name__", "")).partition(".")[0]
    return _SYNTAX.get(name, name.strip("_"))


def leave_cause(
    tape: Tape,
    library: str,
    a: Arguments,
    error: Unrecordable,
    contents: list[Content],
    results: list[Tensor],
    like: Tensor | None,
) -> None:
    """Leaves the cause in the results, as features if they can pass for some, so that the
    operations that follow are still tried."""
    is_engine = library == ENGINE
    earlier = [content for content in contents if isinstance(content, Unrecordable)]
    if earlier and error.where is None and is_known(library, a["op"]):
        error = earlier[0]  # This one only follows from it.
    tables = [content for content in contents if isinstance(content, Table)]
    sources: list[Any] = [
        *earlier,
        *{cell[0] for table in tables for cell in table.columns if cell},
    ]
    why = Unrecordable(error.cause, error.where or tape.where, [*error.sources, *sources])
    for tensor in results:
        if is_engine or like is None or not _pass_for_features(tape, tensor, like, why):
            tape.hold(tensor, why)
    if is_engine:
        tape.maps.update((a[name], why) for name in a if name.startswith("new_"))
    if is_engine and "new_coordinates" in a:
        description = a["result"][0] if isinstance(a["result"], tuple) else a["result"]
        tape.name_sites(a["new_coordinates"], description, why)


def _pass_for_features(tape: Tape, tensor: Tensor, like: Tensor, why: Unrecordable) -> bool:
    axis = tape.axis(like)
    table: Any = tape.content(like)
    if not isinstance(table, Table) or tensor.is_sparse or not tensor.is_floating_point():
        return False
    if tensor.shape[axis : axis + 1] != (table.count,) or tensor.shape.count(table.count) > 1:
        return False
    try:
        node = tape.add(REFUSED, on=table.rows, channels=tensor.numel() // table.count, why=why)
        tape.write(tensor, node, like)
    except Unrecordable:
        return False
    return True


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
