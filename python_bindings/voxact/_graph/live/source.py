"""What the user's code says, as far as its bytecode shows."""

import dis
import sys
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

_LIBRARIES = {"voxact", "torch", "numpy", *sys.stdlib_module_names} - {"__main__", "test"}
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD")


def is_users(module: str | None) -> bool:
    """By the name of a Python module."""
    return (module or "").partition(".")[0] not in _LIBRARIES


class Mentions(NamedTuple):
    names: frozenset[str]  # Of attributes and globals, and strings that may name one.
    globals: frozenset[str]
    used: frozenset[str]  # Those that it reads for more than to count, as `calls += 1` does.


def _only_counts(line: list[dis.Instruction]) -> bool:
    adds = any(
        first.opname in ("LOAD_CONST", "LOAD_SMALL_INT")
        and (second.argrepr == "+=" or second.opname == "INPLACE_ADD")
        for first, second in pairwise(line)
    )
    return adds or (len(line) > 1 and line[1].argval == "append")


@lru_cache(maxsize=1024)
def mentions(code: CodeType) -> Mentions:
    """Those of the functions and comprehensions within it too."""
    steps, starts, number = list(dis.get_instructions(code)), dict(dis.findlinestarts(code)), None
    names = {*code.co_names, *(x for x in code.co_consts if isinstance(x, str))}
    loaded = {x.argval for x in steps if x.opname == "LOAD_GLOBAL"}
    by_line: dict[int | None, list[dis.Instruction]] = {}
    for step in steps:
        number = starts.get(step.offset, number)
        by_line.setdefault(number, []).append(step)
    reading = (line for line in by_line.values() if not _only_counts(line))
    used = {x.argval for line in reading for x in line if x.opname in _LOADS}
    for inner in (mentions(x) for x in code.co_consts if isinstance(x, CodeType)):
        names, loaded, used = names | inner.names, loaded | inner.globals, used | inner.used
    return Mentions(frozenset(names), frozenset(loaded), frozenset(used))


def named_line(where: str) -> str:
    """A place in a recording, with the user's line if it has one."""
    line = getattr(where, "line", None)
    return where if line is None else f"{where}, at {line.file}:{line.number}"
