"""Convolutions, sampling and space-filling curves, on plain tensors."""

from voxact.flex_gemm.ops import grid_sample, serialize, spconv

__all__ = ["grid_sample", "serialize", "spconv"]
