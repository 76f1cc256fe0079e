"""The arguments that a recording is for."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from voxact._graph import arguments, inputs, layout
from voxact._graph.forms import Cloud, Description
from voxact._graph.live.edges import Edge
from voxact._graph.recording import Recording


def _kind(x: Tensor) -> tuple[Any, ...]:
    return type(x), x.dtype, x.device, x.requires_grad


class Signature:
    """Tensors beside the cloud may change their values. Any other argument must stay equal."""

    def __init__(self, recording: Recording, edges: Sequence[Edge]) -> None:
        self._layout, self._edges = recording.cloud.layout, edges
        self._names, self._keys = self._layout["names"], layout.keys_of(self._layout)
        self._roles = {path: role[0] for path, role in layout.roles_of(self._layout).items()}
        self._points_for = "first" if recording.calling["needs_points"] else None
        self._wanted = self._describe(self._leaves(recording.cloud.arguments))
        self._form = self._form_of(recording.cloud)

    def _leaves(self, given: tuple[Any, ...]) -> list[tuple[arguments.Path, Any]]:
        return [*arguments.leaves(arguments.named(given, self._names), self._keys)]

    def _describe(self, leaves: list[tuple[arguments.Path, Any]]) -> dict[arguments.Path, Any]:
        found = dict[arguments.Path, Any]()
        for path, x in leaves:
            role = self._roles.get(path)
            if role == "samples":
                found[path] = layout.is_count(x)
            elif isinstance(x, Tensor):
                found[path] = _kind(x), x.shape if role == "constant" else x.shape[1:]
            else:
                found[path] = type(x), role == "cloud" or arguments.fingerprint(x)
        return found

    def _form_of(self, cloud: Cloud) -> tuple[Description, Any]:
        form = cloud.form
        for edge in self._edges:
            form = edge.signature(form)
        return form, _kind(cloud.features)[1:], cloud.features.shape[1:]  # type: ignore[return-value]

    def _tensors(self, leaves: list[tuple[arguments.Path, Any]]) -> list[Tensor]:
        roles, found = self._roles, dict(leaves)
        wanted = (path for path in roles if roles[path] in ("coordinates", "constant"))
        return [found[path] for path in wanted if isinstance(found[path], Tensor)]

    def tensors_in(self, given: tuple[Any, ...]) -> list[Tensor]:
        """Those that the operations before a replay start from."""
        return self._tensors(self._leaves(given))

    def take(self, given: tuple[Any, ...]) -> tuple[Cloud, list[Tensor]] | None:
        """None if the arguments are of another kind."""
        leaves = self._leaves(given)
        if self._describe(leaves) != self._wanted:
            return None
        found, by_role = dict(leaves), dict[str, Any]()
        for path, role in self._roles.items():
            by_role.setdefault(role, []).append((path, found[path]))
        cloud = inputs.assembled(given, by_role, self._layout, self._points_for)
        if cloud.holder is not None and self._form_of(cloud) != self._form:
            return None
        return cloud, self._tensors(leaves)

    def mapped(
        self, given: tuple[Any, ...], change: Callable[[arguments.Path, Any], Any]
    ) -> tuple[Any, ...]:
        return arguments.mapped(given, self._names, self._keys, change)

    def without_cloud(self, given: tuple[Any, ...]) -> tuple[Any, ...]:
        """New containers, into which `inputs.put_together` can put another cloud."""

        def emptied(path: arguments.Path, x: Any) -> Any:
            role = self._roles.get(path)
            return x if role in ("constant", "samples") else None if role == "cloud" else x.detach()

        return self.mapped(given, emptied)
