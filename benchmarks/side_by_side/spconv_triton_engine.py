"""spconv-triton 1.0, which has spconv's interface."""

import importlib
from collections.abc import Sequence
from functools import partial
from typing import Any

from benchmarks.side_by_side.spconv_engine import Spconv

# It compiles and times 21 to 37 candidates for each of MinkUNet's 60 or so products, and has no
# setting for fewer. These tiles, one or two for each width, are kept from its own lists.
_CONVOLUTION_TILES = [(64, 32, 32), (128, 64, 64), (64, 128, 32), (128, 128, 64)]
_GRADIENT_TILES = [(128, 32, 32), (128, 64, 64), (64, 128, 128)]
_MAP_TILES = [(512,)]


class SpconvTriton(Spconv):
    package = "spconv_triton"
    note = "Norms and ReLUs are torch's, unfused."
    slack = 1

    def __init__(self) -> None:
        super().__init__()
        products = importlib.import_module("spconv_triton.pytorch._impl.gemm")
        maps = importlib.import_module("spconv_triton.pytorch._impl.pair_kernels")
        tuned = importlib.import_module("triton.runtime").Autotuner
        self.short_lists: list[tuple[Any, Sequence[tuple[int, ...]]]] = [
            (products._gather_gemm_kernel, _CONVOLUTION_TILES),
            (products._dweight_masked_kernel, _GRADIENT_TILES),
            *((kernel, _MAP_TILES) for kernel in vars(maps).values() if isinstance(kernel, tuned)),
        ]

    def shorten_tuning(self) -> None:
        self.note += " Its autotuning was shortened, so it may be understated."
        bench = importlib.import_module("triton.testing").do_bench
        for kernel, tiles in self.short_lists:
            kernel.do_bench = partial(bench, warmup=1, rep=4)
            kernel.configs = [
                next(c for c in kernel.configs if tuple(c.kwargs.values())[: len(tile)] == tile)
                for tile in tiles
            ]

    def forget_tuning(self) -> None:
        for kernel, _ in self.short_lists:
            kernel.cache.clear()
            kernel.cache_results = False
