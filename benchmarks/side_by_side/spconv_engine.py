"""spconv 2.x, with its default algorithm and settings."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.baseline import Pairs
from benchmarks.side_by_side import spconv_network
from benchmarks.side_by_side.engine import Engine
from benchmarks.side_by_side.spconv_network import Box
from voxact.models import MinkUNet


class Spconv(Engine):
    package = "spconv"
    note = "Its tuner may choose kernels that sum in float16. Norms and ReLUs are torch's, unfused."
    slack = 4

    def __init__(self) -> None:
        self.api = importlib.import_module(f"{self.package}.pytorch")

    def forget_tuning(self) -> None:
        # Its tuner remembers choices by channel counts alone. A CPU build has no tuner.
        if self.api.ops.CONV_CPP is not None:
            algo = importlib.import_module("spconv.algo")
            kernels = map(algo.algocore.get_conv_algo_desp_from_param, algo.ALL_IMPGEMM_PARAMS)
            self.api.ops.CONV_CPP = algo.ConvTunerSimple(list(kernels))

    def arrange(self, weight: Tensor) -> Tensor:
        return spconv_network.arrange(weight)

    def layer(
        self, features: Tensor, weight: Tensor, coordinates: Tensor
    ) -> tuple[Callable[[], Tensor], Tensor]:
        layer = spconv_network.convolution(self.api.SubMConv3d, weight, "near")
        layer.train(features.requires_grad)
        box = Box.around(coordinates)
        # The map is kept on a layer's result, and not on its input.
        first = layer(self.api.SparseConvTensor(features, coordinates, box.shape, box.samples))
        x = first.replace_feature(features)
        return lambda: layer(x).features, layer.weight

    def map(self, coordinates: Tensor) -> Callable[[], Any]:
        box = Box.around(coordinates)
        return partial(
            self.api.ops.get_indice_pairs_implicit_gemm,
            coordinates,
            box.samples,
            box.shape,
            self.api.ConvAlgo.MaskImplicitGemm,
            ksize=[3] * 3,
            stride=[1] * 3,
            padding=[0] * 3,
            dilation=[1] * 3,
            out_padding=[0] * 3,
            subm=True,
            is_train=False,
        )

    def pairs(self, built: Any) -> Pairs:
        # For each offset, with z varying fastest, and each output row: the input row, or -1.
        table = built[2].unflatten(0, (3, 3, 3)).transpose(0, 2).flatten(0, 2).long()
        return [(inputs[inputs >= 0], torch.nonzero(inputs >= 0).squeeze(1)) for inputs in table]

    def network(self, model: MinkUNet, coordinates: Tensor) -> torch.nn.Module:
        return spconv_network.Network(self.api, model, Box.around(coordinates))
