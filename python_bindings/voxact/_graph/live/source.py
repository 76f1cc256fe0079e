"""What the user's code says, as far as its bytecode shows."""

import dis
import sys
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FunctionType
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
    imports: frozenset[str]  # Of modules, with a dot for each level of a relative one.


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
    whole = [x for x in steps if x.opname != "EXTENDED_ARG"]
    by_line: dict[int | None, list[dis.Instruction]] = {}
    for step in steps:
        number = starts.get(step.offset, number)
        by_line.setdefault(number, []).append(step)
    reading = (line for line in by_line.values() if not _only_counts(line))
    used = {x.argval for line in reading for x in line if x.opname in _LOADS}
    imports = {
        "." * level.argval + x.argval
        for level, _, x in zip(whole, whole[1:], whole[2:], strict=False)
        if x.opname == "IMPORT_NAME"
    }
    for inner in (mentions(x) for x in code.co_consts if isinstance(x, CodeType)):
        names, loaded, used = names | inner.names, loaded | inner.globals, used | inner.used
        imports |= inner.imports
    return Mentions(*map(frozenset, (names, loaded, used, imports)))


def reached_through(kind: type, names: set[str]) -> set[str]:
    """The attributes that a library's class reads when these of its members are used."""
    bases = [vars(base) for base in kind.__mro__ if not is_users(base.__module__)]
    found, waiting = set[str](), [name for base in bases for name in base if name in names]
    while waiting:
        name = waiting.pop()
        members = (getattr(base[name], "fget", base[name]) for base in bases if name in base)
        for member in (x for x in members if isinstance(x, FunctionType)):
            waiting += (new := mentions(member.__code__).names - found)
            found |= new
    return found


def named_line(where: str) -> str:
    """A place in a recording, with the user's line if it has one."""
    line = getattr(where, "line", None)
    return where if line is None else f"{where}, at {line.file}:{line.number}"
