"""A simulated, labelled LiDAR scan of a street: rays from a spinning sensor meet simple solids."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Triple = tuple[float, float, float]

CLASSES = ("road", "sidewalk", "building", "car", "pole", "trunk", "vegetation", "person")
_REMISSION = np.array([0.2, 0.3, 0.35, 0.15, 0.4, 0.3, 0.45, 0.25])
_GROUND = -1.73  # The sensor is at the origin, on a car's roof.
_RANGE = 80.0


@dataclass(frozen=True)
class _Box:
    label: str
    low: Triple
    high: Triple

    def distance(self, rays: Floats) -> Floats:
        ends = np.array([self.low, self.high])[:, :, None] / rays
        enter, leave = ends.min(0).max(0), ends.max(0).min(0)
        return np.where((enter > 0) & (enter <= leave), enter, np.inf)


@dataclass(frozen=True)
class _Ball:
    label: str
    centre: Triple
    radius: float

    def distance(self, rays: Floats) -> Floats:
        centre = np.array(self.centre)
        along = centre @ rays
        inside = self.radius**2 - (centre @ centre - along**2)
        return np.where((along > 0) & (inside > 0), along - np.sqrt(np.abs(inside)), np.inf)


def _standing(label: str, x: float, y: float, size: Triple) -> _Box:
    length, width, height = size
    return _Box(
        label,
        (x - length / 2, y - width / 2, _GROUND),
        (x + length / 2, y + width / 2, _GROUND + height),
    )


def _street(random: np.random.Generator) -> list[_Box | _Ball]:
    solids: list[_Box | _Ball] = [_standing("road", 0, 0, (4 * _RANGE, 4 * _RANGE, 0))]
    for side in (-1, 1):
        kerb = random.uniform(4.5, 7)
        solids.append(_standing("sidewalk", 0, side * (kerb + 15), (4 * _RANGE, 30, 0.15)))
        for x in np.arange(-70.0, 70, 17):
            size = (random.uniform(9, 16), 10, random.uniform(5, 14))
            solids.append(_standing("building", x, side * (kerb + random.uniform(10, 16)), size))
        for x in random.choice(np.arange(-42.0, 42, 6), 6, replace=False):
            y = side * (kerb - 1.1)
            solids.append(_standing("car", x, y, (4.2, 1.8, 0.9)))
            solids.append(_standing("car", x - 0.2, y, (2.2, 1.6, 1.45)))
        for x in random.uniform(-45, 45, 4):
            solids.append(_standing("pole", x, side * (kerb + 0.5), (0.15, 0.15, 6)))
        for x in random.uniform(-45, 45, 5):
            y, radius = side * (kerb + 3), random.uniform(1.3, 2.2)
            solids.append(_standing("trunk", x, y, (0.35, 0.35, 2.5)))
            solids.append(_Ball("vegetation", (x, y, _GROUND + 1.7 + radius), radius))
        for x in random.uniform(-25, 25, 3):
            solids.append(_standing("person", x, side * (kerb + 1.5), (0.35, 0.5, 1.9)))
    return solids


def simulate(
    seed: int = 0, *, beams: int = 64, steps: int = 1800
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Returns points [N, 4] (x, y, z in metres, remission) and their indices into `CLASSES`."""
    random = np.random.default_rng(seed)
    pitch, yaw = np.meshgrid(
        np.radians(np.linspace(2.1, -24.8, beams)),
        (np.arange(steps) + 0.3) * 2 * np.pi / steps,
        indexing="ij",
    )
    rays = np.stack(
        [np.cos(pitch) * np.cos(yaw), np.cos(pitch) * np.sin(yaw), np.sin(pitch)]
    ).reshape(3, -1)

    nearest = np.full(rays.shape[1], _RANGE)
    labels = np.full(rays.shape[1], -1)
    for solid in _street(random):
        distance = solid.distance(rays)
        labels[distance < nearest] = CLASSES.index(solid.label)
        nearest = np.minimum(nearest, distance)

    hit = labels >= 0
    labels = labels[hit]
    # Leaves let a beam some way in; everything else has only the sensor's noise.
    spread = np.where(labels == CLASSES.index("vegetation"), 0.25, 0.015)
    positions = rays[:, hit] * random.normal(nearest[hit], spread)
    remission = random.normal(_REMISSION[labels], 0.1).clip(0, 0.99)
    return np.vstack([positions, remission]).T.astype(np.float32, order="C"), labels
