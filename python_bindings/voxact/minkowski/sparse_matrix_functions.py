"""Products of a sparse matrix, given by its entries, and a dense one. Repeated entries add."""

from collections.abc import Sequence

import torch
from torch import Tensor

from voxact._dialect import IndexMap, eager, functional, pool
from voxact.minkowski._layers import Function


def _indices(given: Tensor, device: torch.device) -> Tensor:
    """Floating-point ones are taken too, if they are whole."""
    if not given.is_floating_point():
        return given.to(device)
    if not given.long().to(given.dtype).equal(given):
        raise ValueError("spmm: the rows and columns must be whole numbers")
    return given.to(device, torch.int64)


def spmm(
    rows: Tensor,
    cols: Tensor,
    vals: Tensor,
    size: Sequence[int],
    mat: Tensor,
    is_sorted: bool = False,
    cuda_spmm_alg: int = 1,
) -> Tensor:
    """The product of a sparse matrix and a dense one. Repeated entries add.

    Args:
        rows: Each entry's row.
        cols: Each entry's column.
        vals: Each entry's value.
        size: The sparse matrix's rows and columns.
        mat: The dense matrix, [columns, channels].
        is_sorted: Has no effect.
        cuda_spmm_alg: Has no effect.
    """
    return functional.spmm(_indices(rows, mat.device), _indices(cols, mat.device), vals, size, mat)


def _entries(rows: Tensor, cols: Tensor, size: Sequence[int], mat: Tensor) -> IndexMap:
    rows, cols = _indices(rows, mat.device), _indices(cols, mat.device)
    return IndexMap(cols, int(size[1]), segment_ids=rows, num_segments=int(size[0]))


@eager
def spmm_average(
    rows: Tensor, cols: Tensor, size: Sequence[int], mat: Tensor, cuda_spmm_alg: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    """The mean of each row's entries; the entries [2, n]; and the value that each one had.

    Args:
        rows: Each entry's row.
        cols: Each entry's column.
        size: The sparse matrix's rows and columns.
        mat: The dense matrix, [columns, channels].
        cuda_spmm_alg: Has no effect.
    """
    map = _entries(rows, cols, size, mat)
    counts = pool(map, mat.new_ones(len(mat), 1).double())[:, 0]
    entries = torch.stack([map.segment_ids(), map.index()])
    return pool(map, mat, "mean"), entries, (1 / counts[entries[0]]).to(mat.dtype)


class MinkowskiSPMMFunction(Function):
    """The product of a sparse matrix and a dense one. Use it through `apply`."""

    @staticmethod
    def apply(
        rows: Tensor,
        cols: Tensor,
        vals: Tensor,
        size: Sequence[int],
        mat: Tensor,
        cuda_spmm_alg: int = 1,
    ) -> Tensor:
        """Returns the product. As in MinkowskiEngine, no gradient reaches `vals`.

        Args:
            rows: Each entry's row.
            cols: Each entry's column.
            vals: Each entry's value.
            size: The sparse matrix's rows and columns.
            mat: The dense matrix, [columns, channels].
            cuda_spmm_alg: Has no effect.
        """
        return spmm(rows, cols, vals.detach(), size, mat)


class MinkowskiSPMMAverageFunction(Function):
    """Averages rows of a dense matrix along a sparse pattern. Use it through `apply`."""

    @staticmethod
    @eager
    def apply(
        rows: Tensor, cols: Tensor, size: Sequence[int], mat: Tensor, cuda_spmm_alg: int = 1
    ) -> Tensor:
        """For each row of the pattern, the mean of the rows of `mat` that its entries name.

        Args:
            rows: Each entry's row.
            cols: Each entry's column.
            size: The sparse matrix's rows and columns.
            mat: The dense matrix, [columns, channels].
            cuda_spmm_alg: Has no effect.
        """
        return pool(_entries(rows, cols, size, mat), mat, "mean")
