from collections.abc import Sequence
from typing import Any

from voxact._dialect import KernelMap, integers
from voxact.minkowski._old_names import old_attributes

Name = tuple[tuple[int, ...], str]  # The tensor stride, and a string.


@old_attributes(
    D="get_coordinate_size(), which is D + 1",
    isKeySet="is_key_set",
    setKey="set_key",
    getKey="get_key",
    setTensorStride="set_key",
    getTensorStride="get_tensor_stride",
)
class CoordinateMapKey:
    """Names coordinates in a manager: `(tensor_stride, string_id)`, or unset with `(1 + D)`."""

    __slots__ = ("_held", "_maps", "_name", "_size")

    def __init__(self, stride_or_size: int | Sequence[int], string_id: str = "") -> None:
        self._name: Name | None = None
        # What it names, which lives as long as some key or tensor does.
        self._held: object = None
        # The kernel maps of convolutions that keep its rows, by their shape.
        self._maps: dict[str, KernelMap] = {}
        if isinstance(stride_or_size, int):
            if string_id:
                raise ValueError(f"string_id {string_id!r} needs a tensor stride for each axis")
            self._size = stride_or_size
        else:
            self.set_key(stride_or_size, string_id)

    @staticmethod
    def _of(name: Name, held: object) -> "CoordinateMapKey":
        key = CoordinateMapKey.__new__(CoordinateMapKey)
        key._name, key._size, key._held, key._maps = name, len(name[0]) + 1, held, {}
        return key

    def _become(self, other: "CoordinateMapKey") -> None:
        self._name, self._size, self._held = other._name, other._size, other._held
        self._maps = other._maps

    def _named(self) -> Name:
        if self._name is None:
            raise ValueError("this CoordinateMapKey is not set yet")
        return self._name

    def is_key_set(self) -> bool:
        return self._name is not None

    def get_coordinate_size(self) -> int:
        return self._size

    def get_key(self) -> tuple[list[int], str]:
        return self.get_tensor_stride(), self._named()[1]

    def get_tensor_stride(self) -> list[int]:
        return list(self._named()[0])

    def set_key(self, key: Any, string_id: str | None = None) -> None:
        """Takes a tensor stride and a string, as two arguments or as a pair."""
        stride, text = key if string_id is None else (key, string_id)
        self._become(CoordinateMapKey._of((integers("the tensor stride", stride), text), None))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CoordinateMapKey):
            return NotImplemented
        return self is other or (self._name is not None and self._name == other._name)

    def __hash__(self) -> int:
        return hash(self._name)

    def __deepcopy__(self, memo: object) -> "CoordinateMapKey":
        key = CoordinateMapKey(self._size)
        key._become(self)
        return key

    def __reduce__(self) -> tuple[Any, ...]:
        return CoordinateMapKey, (self._size,) if self._name is None else self._name

    def __repr__(self) -> str:
        if self._name is None:
            return "coordinate map key: not set"
        stride, text = self.get_key()
        return f"coordinate map key:{stride}" + (f":{text}" if text else "")
