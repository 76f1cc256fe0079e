"""What convolutions and pools share: the rules for their output rows and for their keys."""

import math
import operator
from typing import Any

import torch
from torch import Tensor

from voxact._dialect import CoordinateMap, KernelShape, require
from voxact.spconv._errors import UsageError, refuse_int8
from voxact.spconv.core import ConvAlgo
from voxact.spconv.pytorch._geometry import (
    Size,
    generating,
    per_axis,
    returning,
    samples_in,
    submanifold,
)
from voxact.spconv.pytorch._indices import Indices, Level
from voxact.spconv.pytorch._keys import IndiceData, divisible
from voxact.spconv.pytorch.core import SparseConvTensor, level_of
from voxact.spconv.pytorch.modules import SparseModule

MOST_VOXELS = "max_num_voxels_during_training"
# The rows that a layer reads, its shape, and the rows that it writes.
Landing = tuple[CoordinateMap, KernelShape, CoordinateMap]


class WindowLayer(SparseModule):
    """Its sizes are lists that programs may change, so each call looks its shape up by them."""

    transposed = inverse = False
    output_padding: list[int]

    def __init__(
        self,
        ndim: int,
        kernel_size: Any,
        stride: Any,
        padding: Any,
        dilation: Any,
        subm: bool,
        indice_key: Any,
        algo: ConvAlgo | None,
        name: str | None,
    ) -> None:
        super().__init__(name)
        self.ndim, self.subm, self.indice_key = ndim, subm, indice_key
        self.kernel_size = per_axis("kernel_size", ndim, kernel_size, 1)
        self.stride = per_axis("stride", ndim, stride, None if subm else 1)
        self.padding = per_axis("padding", ndim, padding)
        self.dilation = per_axis("dilation", ndim, dilation, 1)
        small = math.prod(self.kernel_size) <= 32
        self.algo = algo or (ConvAlgo.MaskImplicitGemm if small else ConvAlgo.Native)

    def _count_voxels(self, wanted: bool, device: Any = None) -> None:
        self.record_voxel_count = wanted
        if wanted and not (self.subm or self.inverse):
            self.register_buffer(MOST_VOXELS, torch.zeros(1, dtype=torch.int32, device=device))

    # Pickled pools name this hook.
    def _allow_missing_count(self, state: dict[str, Any], prefix: str, *_: object) -> None:
        if self.get_max_num_voxels() is not None:
            state.setdefault(prefix + MOST_VOXELS, torch.zeros(1, dtype=torch.int32, device="cpu"))

    def get_max_num_voxels(self) -> Tensor | None:
        """The most rows that it has written, if `record_voxel_count` is on."""
        return getattr(self, MOST_VOXELS, None)

    def _start(self, x: SparseConvTensor) -> SparseConvTensor:
        """What will be the result: a copy of `x` with keys of its own."""
        if not isinstance(x, SparseConvTensor):
            require("the input", x, SparseConvTensor)
        if x._features.is_quantized:
            refuse_int8()
        if len(x._shape) != self.ndim:
            raise UsageError(f"{self} has {self.ndim} axes, but spatial_shape is {x._shape}")
        out = x.replace_feature(x._features)
        out._keys = x._keys.copy()
        return out

    def _land(self, x: SparseConvTensor, out: SparseConvTensor) -> Landing:
        """Also gives `out` its indices, its shape and this layer's key."""
        record = None if self.indice_key is None else x._keys.get(self.indice_key)
        if self.subm:
            return self._stay(x, out, record)
        return self._return(x, out, record) if self.inverse else self._generate(x, out, record)

    def _finish(self, out: SparseConvTensor, features: Tensor) -> SparseConvTensor:
        out._features = features
        if self.record_voxel_count and (most := self.get_max_num_voxels()) is not None:
            most.clamp_(min=len(features))
        return out

    def _window(self) -> tuple[Size, Size, Size, Size]:
        return (*self.kernel_size,), (*self.stride,), (*self.padding,), (*self.dilation,)

    def _require_as_stored(self, **pairs: tuple[Any, Any]) -> None:
        for name, (stored, own) in pairs.items():
            if stored != own:
                raise ValueError(
                    f"indice_key {self.indice_key!r} was stored with the {name.replace('_', ' ')} "
                    f"{stored}, but this {type(self).__name__} has {own}; "
                    + ("give it a key of its own" if self.subm else "it must undo that very layer")
                )

    def _stay(
        self, x: SparseConvTensor, out: SparseConvTensor, record: IndiceData | None
    ) -> Landing:
        level, samples = level_of(x, record), samples_in(x.batch_size)
        kernel = submanifold((*self.kernel_size,), (*self.dilation,), (*x._shape,), samples)
        indices = out._indices = x._indices
        if self.indice_key is not None and (
            record is None or record._kernel is not kernel or record._level is not level
        ):
            if record is not None:
                if not record.is_subm:
                    raise self._key_is_taken()
                self._require_as_stored(
                    kernel_size=(record.ksize, list(self.kernel_size)),
                    dilation=(record.dilation, list(self.dilation)),
                    spatial_shape=(record.spatial_shape, x._shape),
                    row_count=(len(record._level.rows), len(level.rows)),
                )
            sides = indices, level, indices, level, x._shape[:], x._shape[:]
            out._keys[self.indice_key] = IndiceData(
                self._window(), None, samples, *sides, True, self.algo, kernel
            )
        rows = level.on(x._features.device).rows
        return rows, kernel, rows

    def _key_is_taken(self) -> UsageError:
        return UsageError(
            f"indice_key {self.indice_key!r} is taken, and only submanifold layers can share one; "
            f"give this {type(self).__name__} a key of its own"
        )

    def _generate(
        self, x: SparseConvTensor, out: SparseConvTensor, record: IndiceData | None
    ) -> Landing:
        if record is not None:
            raise self._key_is_taken()
        window, samples, device = self._window(), samples_in(x.batch_size), x._features.device
        extra = (*self.output_padding,) if self.transposed else None
        kernel, shape = generating(window, extra, (*x._shape,), samples)
        level = level_of(x)
        rows = (divisible(level, window[1], device) if self.transposed else level.on(device)).rows
        made = Level(rows.after(kernel), within=(samples, *shape))
        out._indices, out._shape = Indices(None, made), list(shape)
        if self.indice_key is not None:
            sides = x._indices, level, out._indices, made, x._shape[:], list(shape)
            out._keys[self.indice_key] = IndiceData(
                window, extra, samples, *sides, False, self.algo
            )
        return rows, kernel, made.rows

    def _return(
        self, x: SparseConvTensor, out: SparseConvTensor, record: IndiceData | None
    ) -> Landing:
        if record is None or record.is_subm:
            strided = [key for key, stored in x._keys.items() if not stored.is_subm]
            raise UsageError(
                f"{type(self).__name__} needs the indice_key of a strided layer or pool that its "
                f"input came through, but {self.indice_key!r} is not among {strided}"
            )
        level, device, stride = level_of(x, record), x._features.device, record._window[1]
        self._require_as_stored(
            kernel_size=(record.ksize, list(self.kernel_size)),
            spatial_shape=(record.out_spatial_shape, x._shape),
            row_count=(len(record._out_level.rows), len(level.rows)),
        )
        goes_up = record._extra is None
        onto = record._level.on(device) if goes_up else divisible(record._level, stride, device)
        spacing = map(operator.mul if goes_up else operator.floordiv, onto.rows.stride, stride)
        unedited = record._indices.current(True) is record._level
        out._indices = record._indices if unedited else Indices(None, record._level.on(device))
        out._shape = record.spatial_shape[:]
        source = record._out_level.on(device, (*spacing,))
        # Rows go by position, as in spconv, unless they are the stored sites in another order.
        if level is not record._out_level:
            given = level.on(device, source.rows.stride)
            source = given if given.reorders(source) else source
        return source.rows, returning(record._window, goes_up), onto.rows

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation", "indice_key"
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
