"""What each operator adds to a tape."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from voxact._tape.values import Arguments, Content

if TYPE_CHECKING:
    from voxact._tape.tape import Tape

# It returns what the operator's tensors, returned or written, then hold: a Node or a Content for
# the first, or a tuple with one for each. None leaves a tensor as it is.
Rule = Callable[["Tape", Arguments], Any]
AnyRule = TypeVar("AnyRule", bound=Rule)
Kinds = type[Content] | tuple[type[Content], ...]
ENGINE = "_voxact"
RULES: dict[str, dict[str, Rule | str]] = {ENGINE: {}, "aten": {}}
_SPECIAL: dict[tuple[str, str], list[tuple[Kinds, Rule]]] = {}


def records(
    operators: str, library: str = ENGINE, on: Kinds | None = None
) -> Callable[[AnyRule], AnyRule]:
    """Declares what the operators, separated by spaces, add to a tape.

    A rule with `on` is for calls in which a tensor holds that kind of content, and its operator may
    be "*" for all. It goes before the usual rule, and may return NotImplemented to pass a call on.
    """

    def register(rule: AnyRule) -> AnyRule:
        for operator in operators.split():
            if on is not None:
                _SPECIAL.setdefault((library, operator), []).append((on, rule))
            elif operator in RULES[library]:
                raise ValueError(f"{operator} has a rule already")
            else:
                RULES[library][operator] = rule
        return rule

    return register


def cannot_record(operator: str, deed: str) -> None:
    """`deed` says what the engine's operator is to a user."""
    RULES[ENGINE][operator] = deed


def rules_for(library: str, operator: str, contents: list[Content]) -> Iterator[Rule]:
    """In the order to try them. `contents` is what the operator's tensors hold."""
    for name in (operator, "*"):
        for kinds, rule in _SPECIAL.get((library, name), ()):
            if any(isinstance(content, kinds) for content in contents):
                yield rule
    usual = RULES.get(library, {}).get(operator)
    if callable(usual):
        yield usual


def is_known(library: str, operator: str) -> bool:
    """Whether some use of the operator can be recorded."""
    return callable(RULES.get(library, {}).get(operator)) or (library, operator) in _SPECIAL
