"""Edge-conditioned convolution with graph pooling (Simonovsky and Komodakis, 2017), on points.

A small network makes a weight matrix from each edge's offset. A node averages over its incoming
edges, and a node that has none gets 0.
"""

import argparse
from dataclasses import dataclass

import torch
from torch import Tensor

import voxact
from examples.run_options import has_gpu
from voxact.functional import gather, segment_reduce


@dataclass(frozen=True)
class Graph:
    """Edges are listed by the node that they enter. The maps are verified once, for every layer."""

    sources: voxact.IndexMap
    incoming: voxact.IndexMap
    offsets: Tensor  # [edges, 3]

    @staticmethod
    def within(radius: float, points: Tensor) -> "Graph":
        near = (torch.cdist(points, points) < radius).fill_diagonal_(False)
        targets, sources = near.nonzero().t()
        return Graph(
            voxact.IndexMap(sources, len(points)),
            voxact.IndexMap(rows=len(sources), lengths=near.sum(1)),
            points[sources] - points[targets],
        )


class EdgeConv(torch.nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.shape = before, after
        self.filters = torch.nn.Sequential(
            torch.nn.Linear(3, 16), torch.nn.ReLU(), torch.nn.Linear(16, before * after)
        )

    def forward(self, features: Tensor, graph: Graph) -> Tensor:
        weights = self.filters(graph.offsets).unflatten(1, self.shape)
        if features.dtype != weights.dtype:
            raise ValueError(f"the features are {features.dtype} but the weights {weights.dtype}")
        messages = torch.einsum("ei,eio->eo", gather(features, graph.sources), weights)
        return segment_reduce(messages, graph.incoming, reduce="mean")


class Network(torch.nn.Module):
    """A convolution; the maximum in each cell of a grid; and a convolution between the cells."""

    def __init__(self) -> None:
        super().__init__()
        self.fine, self.coarse = EdgeConv(4, 16), EdgeConv(16, 8)

    def forward(self, features: Tensor, points: Tensor) -> Tensor:
        features = self.fine(features, Graph.within(0.1, points)).relu()
        voxels = voxact.voxelize(points, 0.25)
        cells = voxact.IndexMap(
            segment_ids=voxels.inverse(), num_segments=len(voxels.coordinate_map)
        )
        centres = segment_reduce(points, cells, reduce="mean")
        pooled = segment_reduce(features, cells, reduce="max")
        result: Tensor = self.coarse(pooled, Graph.within(0.4, centres))
        return result


def make_points(count: int, device: torch.device | str) -> Tensor:
    """In the unit cube, but for the last, which is far from all others."""
    points = torch.rand(count, 3, device=device)
    points[-1] = 5
    return points


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if has_gpu() else "cpu")
    cloud = make_points(500, parser.parse_args().device)
    network = Network().to(cloud.device)
    scores = network(torch.randn(len(cloud), 4, device=cloud.device), cloud)
    scores.square().mean().backward()
    print(
        f"{len(cloud)} nodes, pooled to {len(scores)}. The last has no edge: {scores[-1].tolist()}"
    )
