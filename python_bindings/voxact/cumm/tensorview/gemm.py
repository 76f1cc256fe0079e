"""What a spconv layer may apply to its result."""

from typing import ClassVar

_NAMES = "None_", "ReLU", "Sigmoid", "LeakyReLU"


class Activation:
    """What a spconv layer may apply to its result: `None_`, `ReLU`, `Sigmoid` or `LeakyReLU`.

    It is not an `Enum`, since cumm's pickles make an empty one and then give it its value.

    Args:
        value: The activation's place in that list, from 0.
    """

    None_: ClassVar["Activation"]
    ReLU: ClassVar["Activation"]
    Sigmoid: ClassVar["Activation"]
    LeakyReLU: ClassVar["Activation"]

    def __init__(self, value: int) -> None:
        self.__setstate__(value)

    def __setstate__(self, value: int) -> None:
        if value not in range(len(_NAMES)):
            raise ValueError(f"an Activation is from 0 to {len(_NAMES) - 1}, not {value!r}")
        self.value, self.name = value, _NAMES[value]

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Activation, (self.value,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Activation) and self.value == other.value

    def __hash__(self) -> int:
        return self.value

    def __int__(self) -> int:
        return self.value

    def __repr__(self) -> str:
        return f"Activation.{self.name}"


for _value, _name in enumerate(_NAMES):
    setattr(Activation, _name, Activation(_value))
