"""Times the hash table on regular coordinates, which defeat weak hashes, beside random ones."""

import argparse
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

import voxact
from benchmarks.report import Row, print_table
from benchmarks.timing import measure
from examples.run_options import has_gpu

SIDE = 64
ROWS = SIDE**3


def patterns() -> Iterator[tuple[str, Tensor, int]]:
    """A name, rows (batch, x, y, z), and how many of them are distinct."""
    numbers = torch.arange(ROWS)

    def block(cells: Tensor, side: int) -> Tensor:
        return torch.stack([0 * cells, cells % side, cells // side % side, cells // side**2], 1)

    yield "random", block(torch.randperm((4 * SIDE) ** 3)[:ROWS], 4 * SIDE), ROWS
    for power in range(0, 26, 5):
        yield f"multiples of 2^{power}", block(numbers, SIDE) << power, ROWS
    for lane, name in enumerate(("batch", "x", "y", "z")):
        for power in (0, 13):
            line = numbers[:, None] * torch.eye(4, dtype=torch.int64)[lane] << power
            yield f"a line along {name}, 2^{power} apart", line, ROWS
    yield "a diagonal", numbers[:, None].expand(-1, 4), ROWS
    yield "all equal", torch.ones(ROWS, 4), 1
    yield "two keys in turn", block(numbers % 2, SIDE), 2


def build(rows: Tensor) -> voxact.KernelMap:
    sites = voxact.insert_coordinates(rows).coordinate_map
    return voxact.kernel_map(sites, voxact.KernelShape(3))


def times(device: torch.device) -> Iterator[Row]:
    usual = None
    for name, given, distinct in patterns():
        rows = given.to(device, torch.int32)
        if len(build(rows).output) != distinct:
            raise AssertionError(f"{name}: the map does not have {distinct} rows")
        insert = measure(partial(voxact.insert_coordinates, rows), device, 0.3).busy
        both = measure(partial(build, rows), device, 0.5).busy
        usual = usual or (insert, both)
        yield {
            "keys": name,
            "insert_us": insert,
            "times_random": insert / usual[0],
            "with_map_us": both,
            "times_random_map": both / usual[1],
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda" if has_gpu() else "cpu")
    torch.manual_seed(0)
    print_table(list(times(parser.parse_args().device)))
