"""Sparse convolutions. Weights are [out, kx, ky, kz, in]."""

from typing import Any

from torch import Tensor

from voxact._dialect import convolve, eager, require
from voxact.flex_gemm._arguments import Three, checked_ratio, extent_of, per_axis
from voxact.flex_gemm._cache import Kernel, NeighborCache, fitting

SubMConv3dNeighborCache = SparseConv3dNeighborCache = NeighborCache


class Algorithm:
    """One of FlexGEMM's choices of implementation. It has no effect here."""

    EXPLICIT_GEMM = "explicit_gemm"
    IMPLICIT_GEMM = "implicit_gemm"
    IMPLICIT_GEMM_SPLITK = "implicit_gemm_splitk"
    MASKED_IMPLICIT_GEMM = "masked_implicit_gemm"
    MASKED_IMPLICIT_GEMM_SPLITK = "masked_implicit_gemm_splitk"


class SerializationMode:
    """One of FlexGEMM's choices of implementation. It has no effect here."""

    BXYZ, Z_ORDER, HILBERT = range(3)


class SparseConv3dOutCoordAlgorithm:
    """One of FlexGEMM's choices of implementation. It has no effect here."""

    HASHMAP, EXPAND_UNIQUE = range(2)


_ALGORITHMS = [value for name, value in vars(Algorithm).items() if name.isupper()]

# These tune FlexGEMM's kernels. The engine plans its own, so none of them changes a result.
ALGORITHM = Algorithm.MASKED_IMPLICIT_GEMM_SPLITK
HASHMAP_RATIO = 2.0
OUT_COORD_HASHMAP_RATIO = 1.1
OUT_COORD_ALGO = SparseConv3dOutCoordAlgorithm.HASHMAP
SERIALIZATION_MODE = SerializationMode.BXYZ


def set_algorithm(algorithm: str) -> None:
    """Sets `ALGORITHM`, which changes no result.

    Args:
        algorithm: One of the values of `Algorithm`.
    """
    if algorithm not in _ALGORITHMS:
        raise ValueError(f"algorithm must be one of {', '.join(_ALGORITHMS)}, not {algorithm!r}")
    global ALGORITHM
    ALGORITHM = algorithm


def set_hashmap_ratio(ratio: float) -> None:
    """Sets `HASHMAP_RATIO`, which changes no result.

    Args:
        ratio: A positive number.
    """
    global HASHMAP_RATIO
    HASHMAP_RATIO = checked_ratio(ratio)


def _kernel_size(feats: Tensor, weight: Tensor, bias: Tensor | None) -> Three:
    require("feats", feats, Tensor)
    require("weight", weight, Tensor)
    if bias is not None:
        require("bias", bias, Tensor)
    sizes = tuple(weight.shape)
    if len(sizes) != 5:
        raise ValueError(f"weight must be [out, kx, ky, kz, in], not {list(sizes)}")
    return sizes[1:4]


@eager
def sparse_submanifold_conv3d(
    feats: Tensor,
    coords: Tensor,
    shape: Any,
    weight: Tensor,
    bias: Tensor | None = None,
    neighbor_cache: NeighborCache | None = None,
    dilation: Any = (1, 1, 1),
) -> tuple[Tensor, NeighborCache]:
    """A centred convolution onto the same rows. Returns their features, and the cache.

    Args:
        feats: [rows, in].
        coords: Integers [rows, 4], as (batch, x, y, z).
        shape: (batch, channels, X, Y, Z). A row outside X, Y and Z has no neighbours.
        weight: [out, kx, ky, kz, in], with odd sizes.
        bias: [out].
        neighbor_cache: What an earlier call with these coordinates and this kernel returned.
        dilation: One value, or one for each axis.
    """
    kernel = Kernel(_kernel_size(feats, weight, bias), per_axis("dilation", dilation))
    cache = fitting(neighbor_cache, kernel, coords, extent_of(shape), None)
    return convolve(cache._map, feats, weight, bias, out_first=True), cache


@eager
def sparse_conv3d(
    feats: Tensor,
    coords: Tensor,
    shape: Any,
    weight: Tensor,
    bias: Tensor | None = None,
    neighbor_cache: NeighborCache | None = None,
    out_coords: Tensor | None = None,
    stride: Any = (1, 1, 1),
    padding: Any = (0, 0, 0),
    dilation: Any = (1, 1, 1),
) -> tuple[Tensor, Tensor, NeighborCache]:
    """Torch's convolution at some of its cells. Returns features, coordinates and the cache.

    Args:
        feats: [rows, channels].
        coords: Integers [rows, 4], as (batch, x, y, z).
        shape: (batch, channels, X, Y, Z).
        weight: [out, kx, ky, kz, in].
        bias: [out].
        neighbor_cache: What an earlier call with these coordinates and this kernel returned, or
            None.
        out_coords: The cells to compute. By default they are those inside the dense result whose
            window holds a row.
        stride: One value, or one for each axis.
        padding: One value, or one for each axis.
        dilation: One value, or one for each axis.
    """
    kernel = Kernel(
        _kernel_size(feats, weight, bias),
        per_axis("dilation", dilation),
        per_axis("stride", stride),
        per_axis("padding", padding),
    )
    cache = fitting(neighbor_cache, kernel, coords, extent_of(shape), out_coords)
    if out_coords is None:
        out_coords = cache._output.values.clone()
        cache._output.trust(out_coords)
    return convolve(cache._map, feats, weight, bias, out_first=True), out_coords, cache


class SubMConv3dFunction:
    """`sparse_submanifold_conv3d`, as FlexGEMM's autograd function. Use it through `apply`."""

    @staticmethod
    def apply(
        feats: Tensor, coords: Tensor, shape: Any, cache: Any, weight: Tensor, *rest: Any
    ) -> tuple[Tensor, NeighborCache]:
        """`sparse_submanifold_conv3d`, with the cache before the weight.

        Args:
            feats: [rows, channels].
            coords: Integers [rows, 4], as (batch, x, y, z).
            shape: (batch, channels, X, Y, Z).
            cache: What an earlier call with these coordinates and this kernel returned, or None.
            weight: [out, kx, ky, kz, in].
            *rest: The bias, and then the arguments that follow the cache in that function.
        """
        bias, *options = rest or (None,)
        return sparse_submanifold_conv3d(feats, coords, shape, weight, bias, cache, *options)


class SparseConv3dFunction:
    """`sparse_conv3d`, as FlexGEMM's autograd function. Use it through `apply`."""

    @staticmethod
    def apply(
        feats: Tensor, coords: Tensor, shape: Any, cache: Any, weight: Tensor, *rest: Any
    ) -> tuple[Tensor, Tensor, NeighborCache]:
        """`sparse_conv3d`, with the cache before the weight.

        Args:
            feats: [rows, channels].
            coords: Integers [rows, 4], as (batch, x, y, z).
            shape: (batch, channels, X, Y, Z).
            cache: What an earlier call with these coordinates and this kernel returned, or None.
            weight: [out, kx, ky, kz, in].
            *rest: The bias, and then the arguments that follow the cache in that function.
        """
        bias, *options = rest or (None,)
        return sparse_conv3d(feats, coords, shape, weight, bias, cache, *options)
