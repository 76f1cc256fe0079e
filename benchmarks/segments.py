"""Times superpixel pooling, forward and backward, beside torch's two ways to do it."""

import argparse
import json
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import voxact
from benchmarks.accuracy import require_close
from benchmarks.report import Row, print_table
from benchmarks.timing import measure
from examples.run_options import describe, has_gpu
from examples.superpixels import CHANNELS, PAIRS, ROWS, SUPERPIXELS

Pool = Callable[[Tensor], Tensor]


class Pairing:
    """Each method prepares all that does not depend on the features, and returns the pooling."""

    def __init__(self, scale: int, skewed: bool, device: torch.device) -> None:
        self.rows, self.segments = scale * ROWS, scale * SUPERPIXELS
        self.index = torch.randint(self.rows, (scale * PAIRS,), device=device)
        self.ids = torch.randint_like(self.index, self.segments)
        if skewed:
            self.ids[::2] = self.segments // 2

    def voxact(self) -> Pool:
        pairs = voxact.IndexMap(
            self.index, self.rows, segment_ids=self.ids, num_segments=self.segments
        )
        return partial(voxact.functional.segment_reduce, segment_ids=pairs, reduce="mean")

    def _counts(self) -> Tensor:
        return torch.bincount(self.ids, minlength=self.segments).clamp(min=1)

    def index_add(self) -> Pool:
        counts = self._counts()[:, None].float()

        def pool(x: Tensor) -> Tensor:
            sums = x.new_zeros(self.segments, x.shape[1])
            return sums.index_add_(0, self.ids, x.index_select(0, self.index)) / counts

        return pool

    def _matrix(self) -> Tensor:
        entries, size = torch.stack([self.ids, self.index]), (self.segments, self.rows)
        values = 1 / self._counts()[self.ids]
        return torch.sparse_coo_tensor(entries, values, size, check_invariants=False).coalesce()

    def sparse_coo(self) -> Pool:
        return partial(torch.sparse.mm, self._matrix())

    def sparse_csr(self) -> Pool:
        return partial(torch.sparse.mm, self._matrix().to_sparse_csr())


def both_ways(pool: Pool, features: Tensor, upstream: Tensor) -> tuple[Tensor, Tensor]:
    pooled = pool(features)
    return pooled, torch.autograd.grad(pooled, features, upstream)[0]


def compare(scale: int, skewed: bool, device: torch.device) -> Iterator[Row]:
    pairing = Pairing(scale, skewed, device)
    features = torch.randn(pairing.rows, CHANNELS, device=device, requires_grad=True)
    upstream = torch.randn(pairing.segments, CHANNELS, device=device)
    expected = both_ways(pairing.index_add(), features.double(), upstream.double())
    for prepare in (pairing.voxact, pairing.index_add, pairing.sparse_coo, pairing.sparse_csr):
        step = partial(both_ways, prepare(), features, upstream)
        results = zip(step(), expected, strict=True)
        error = max(require_close(prepare.__name__, a.detach(), b.detach()) for a, b in results)
        timing = measure(step, device, profiled=5)
        # Voxact groups a map's entries on its first use in each direction, so that use counts.
        first = measure(lambda p=prepare: both_ways(p(), features, upstream), device, profiled=0)  # type: ignore[misc]
        yield {
            "pairs": len(pairing.index),
            "segments": "one holds half" if skewed else "even",
            "method": prepare.__name__,
            "error": error,
            "wall_us": timing.wall,
            "gpu_us": timing.busy if timing.kernels else None,
            "with_a_new_map_us": first.wall,
            "kernels": timing.kernels,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if has_gpu() else "cpu", type=torch.device)
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 100])
    parser.add_argument("--json", type=Path, default=Path("benchmark.json"))
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse CSR tensor support")
    torch.manual_seed(0)
    device = arguments.device
    cases = [(scale, skewed) for scale in arguments.scales for skewed in (False, True)]
    rows = [row for case in cases for row in compare(*case, device)]
    print(f"{describe(device)}, torch {torch.__version__}, float32")
    print_table(rows)
    results = {"device": describe(device), "torch": torch.__version__, "segments": rows}
    arguments.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
