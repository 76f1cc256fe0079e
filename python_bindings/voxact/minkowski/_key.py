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
    """Names a set of coordinates in a manager.

    Args:
        stride_or_size: The tensor stride on each axis; or the number 1 + D, for a key that is not
            set yet.
        string_id: Tells the key from others at its tensor stride.
    """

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
        """Whether this key names any coordinates yet."""
        return self._name is not None

    def get_coordinate_size(self) -> int:
        """The number of columns in the coordinates, which is 1 + D."""
        return self._size

    def get_key(self) -> tuple[list[int], str]:
        """The tensor stride and the string."""
        return self.get_tensor_stride(), self._named()[1]

    def get_tensor_stride(self) -> list[int]:
        """The grid's spacing on each axis."""
        return list(self._named()[0])

    def set_key(self, key: Any, string_id: str | None = None) -> None:
        """Makes this key name other coordinates.

        Args:
            key: The tensor stride; or, without `string_id`, a pair of that and the string.
            string_id: Tells the key from others at its tensor stride.
        """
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
