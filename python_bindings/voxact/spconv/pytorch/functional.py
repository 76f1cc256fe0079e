"""Sums of sparse tensors by site, and the operations of `ops` under their autograd names."""

import functools
import operator
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from voxact._dialect import Tape, Unrecordable, insert_coordinates, record_sum, recorded_as, require
from voxact.spconv._errors import UsageError
from voxact.spconv.pytorch import ops
from voxact.spconv.pytorch._indices import Indices, Level
from voxact.spconv.pytorch.core import SparseConvTensor, level_of

indice_maxpool = ops.indice_maxpool
implicit_gemm = ops.implicit_gemm
indice_maxpool_implicit_gemm = ops.indice_maxpool_implicit_gemm
indice_avgpool_implicit_gemm = ops.indice_avgpool_implicit_gemm


def _convolution(inverse: bool) -> Callable[..., Tensor]:
    convolve: Callable[..., Tensor] = ops.indice_conv

    def call(*arguments: object) -> Tensor:
        """Convolves along pair lists, and returns the output's features.

        Args:
            *arguments: Those of `ops.indice_conv` by position, less `inverse` and `subm`.
        """
        return convolve(*arguments[:5], inverse, False, *arguments[5:])

    return call


indice_conv = indice_subm_conv = _convolution(False)
indice_inverse_conv = _convolution(True)


def require_alike(tensors: Sequence[SparseConvTensor], *, rows: bool, channels: bool) -> None:
    """Raises an error unless tensors have one spatial shape and batch size.

    Args:
        tensors: The tensors.
        rows: Whether they must also have the same number of rows.
        channels: Whether they must also have the same number of channels.
    """
    if not tensors:
        raise UsageError("got no tensors to combine")
    found = []
    for x in tensors:
        require("each operand", x, SparseConvTensor)
        sizes = {"spatial_shape": x.spatial_shape, "batch_size": x.batch_size}
        sizes.update({"rows": x.features.shape[0]} if rows else {})
        found.append(sizes | ({"channels": x.features.shape[1]} if channels else {}))
        if found[-1] != found[0]:
            raise UsageError(f"cannot combine a tensor of {found[0]} with one of {found[-1]}")


def _record_add(tape: Tape, out: SparseConvTensor, *tens: SparseConvTensor) -> SparseConvTensor:
    """Only operands on the same rows are sure to keep their keys on every cloud."""
    levels = [level_of(x) for x in tens]
    sites = [tape.sites_of(level.rows._identity) for level in levels]
    tape.needs_distinct_points |= any(x.rows.op == "points" for x in sites)
    if any(x.op == "all_rows" and x.rows.op != "points" for x in sites):
        raise Unrecordable("it adds rows that it has picked or placed itself, which may repeat")
    if len(set(sites)) == 1:
        return tens[0].replace_feature(functools.reduce(operator.add, (x.features for x in tens)))
    cells = (level.on(out.features.device, (1,) * level.rows.dimension).rows for level in levels)
    parts = [(x.features, rows) for x, rows in zip(tens, cells, strict=True)]
    made = out.features.clone(), insert_coordinates(out.indices).coordinate_map
    features, rows = record_sum(tape, made, parts, largest_first=True)
    out = out.replace_feature(features)
    out._indices, out.indice_dict = Indices(None, Level(rows)), {}
    return out


@recorded_as(_record_add)
def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """Adds tensors by site.

    If one operand holds every site once, the result has its rows, in their order, and its keys.

    Args:
        *tens: Tensors with the same spatial shape, batch size and channels.
    """
    require_alike(tens, rows=False, channels=True)
    levels = [level_of(x) for x in tens]
    distinct = [0 if level.voxels else len(level.rows) for level in levels]
    at = distinct.index(max(distinct))
    ordered = [tens[at], *tens[:at], *tens[at + 1 :]]
    features = torch.cat([x.features for x in ordered])
    voxels = insert_coordinates(torch.cat([x.indices.to(features.device) for x in ordered]))
    out = tens[at].replace_feature(voxels.reduce(features, "sum"))
    if len(voxels.coordinate_map) != distinct[at]:
        out._indices, out.indice_dict = Indices(None, Level(voxels.coordinate_map)), {}
    return out


sparse_add_hash_based = sparse_add
