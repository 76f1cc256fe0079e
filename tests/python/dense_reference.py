"""Layers as dense matrices [offsets, output rows, input rows]. No code is the engine's."""

import itertools
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Level:
    sites: list  # Tuples of Python's integers, which cannot overflow.
    stride: tuple
    finer: "Level | None" = None

    def fits_int32(self):
        return all(-(2**31) <= value < 2**31 for site in self.sites for value in site)


def distinct(sites):
    return list(dict.fromkeys(sites))


def moved(site, delta, sign=1):
    return site[0], *(x + sign * step for x, step in zip(site[1:], delta, strict=True))


def offsets_of(size, region="cube", offsets=()):
    if region == "custom":
        return offsets
    if region == "cube":
        axes = [range(-(n // 2), n // 2 + 1) if n % 2 else range(n) for n in reversed(size)]
        return [offset[::-1] for offset in itertools.product(*axes)]
    return [(0,) * len(size)] + [
        tuple(step * (axis == own) for axis in range(len(size)))
        for own, n in enumerate(size)
        for step in (*range(1, n // 2 + 1), *range(-(n // 2), 0))
    ]


def adjacency(inputs, outputs, deltas):
    """1 where the input lies at the output plus the offset's delta."""
    width = 1 + len(deltas[0])
    inputs, outputs, deltas = (
        torch.tensor(rows, dtype=torch.int64).view(-1, width)
        for rows in (inputs, outputs, [(0, *delta) for delta in deltas])
    )
    apart = inputs - outputs[:, None]
    return torch.stack([(apart == delta).all(-1) for delta in deltas]).double()


def route(level, *, stride, dilation, transposed, generative, **region):
    """The level that a layer writes, and its adjacency."""
    pairs = list(zip(level.stride, stride, strict=True))
    grid = tuple(t // s if transposed else t * s for t, s in pairs)
    unit = [-t for t in grid] if transposed else level.stride
    deltas = [
        [o * d * u for o, d, u in zip(offset, dilation, unit, strict=True)]
        for offset in offsets_of(**region)
    ]

    def cell(site):
        return site[0], *(x // t * t for x, t in zip(site[1:], grid, strict=True))

    if generative:
        reached = (moved(site, delta, -1) for site in level.sites for delta in deltas)
        output = Level(distinct(site for site in reached if cell(site) == site), grid, level)
    elif transposed or grid == level.stride:
        output = level
        while output.stride != grid:
            output = output.finer
    else:
        output = Level(distinct(map(cell, level.sites)), grid, level)
    return output, lambda: adjacency(level.sites, output.sites, deltas)


def convolve(matrices, features, weight, groups):
    blocks = [torch.block_diag(*own.chunk(groups, dim=1)) for own in weight]
    return (matrices @ features @ torch.stack(blocks)).sum(0)


def pool(matrix, features, reduction):
    """The lowest row wins a tie."""
    if reduction == "max" and len(features):
        seen = torch.where(matrix[:, :, None] > 0, features, -torch.inf)
        return features.gather(0, seen.argmax(1)) * matrix.amax(1, keepdim=True)
    return matrix @ features / (matrix.sum(1, keepdim=True).clamp(1) if reduction == "mean" else 1)
