"""What the suites ask of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from benchmarks.baseline import Pairs
from voxact.models import MinkUNet


class Engine(ABC):
    """Coordinates are distinct, non-negative int32 rows (batch, x, y, z).

    Weights arrive as Voxact holds them: [offset, in, out], with x varying fastest. What a method
    does before it returns a function is not timed; calls of that function are.
    """

    package: ClassVar[str]  # The engine is installed if this can be found.
    note: str  # What a reader of its times must know.
    slack: ClassVar[float] = 1  # Its errors may be this many times `accuracy.TOLERANCE`.
    only_suite: ClassVar[str | None] = None

    def shorten_tuning(self) -> None:
        """For an engine whose own tuning would take many minutes."""
        return

    def forget_tuning(self) -> None:
        """Keeps kernels that were chosen for one cloud from being timed on another."""
        return

    @abstractmethod
    def arrange(self, weight: Tensor) -> Tensor:
        """`weight` in the engine's own layout."""

    @abstractmethod
    def layer(
        self, features: Tensor, weight: Tensor, coordinates: Tensor
    ) -> tuple[Callable[[], Tensor], Tensor]:
        """A size-3, stride-1 layer that keeps its map, and the arranged weight that it reads.

        It can be differentiated if `features` requires a gradient.
        """

    @abstractmethod
    def map(self, coordinates: Tensor) -> Callable[[], Any]:
        """Builds all that such a layer needs for inference."""

    @abstractmethod
    def pairs(self, built: Any) -> Pairs:
        """What `map` built, ordered as the baseline orders it."""

    @abstractmethod
    def network(self, model: MinkUNet, coordinates: Tensor) -> torch.nn.Module:
        """A copy of `model` that takes features and coordinates, and builds maps in each call."""

    def inference(
        self, model: MinkUNet, features: Tensor, coordinates: Tensor
    ) -> Callable[[Tensor, Tensor], Tensor]:
        return self.network(model, coordinates).eval()
