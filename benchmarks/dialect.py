"""MinkUNet as a MinkowskiEngine user writes it, a module for each step."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Sequential

import voxact
import voxact.minkowski as ME
from benchmarks import baseline
from benchmarks.accuracy import TOLERANCE, lively, relative_error
from benchmarks.report import Row
from benchmarks.suites import Case
from benchmarks.timing import measure


def _conv(own: Any) -> torch.nn.Module:
    kind = ME.MinkowskiConvolutionTranspose if own.shape.transposed else ME.MinkowskiConvolution
    conv = kind(own.in_channels, own.out_channels, own.shape.size, own.shape.stride, dimension=3)
    conv.kernel.data = own.weight.detach().view(conv.kernel.shape)
    return conv


def _layer(own: Any) -> Sequential:
    norm = ME.MinkowskiBatchNorm(own.conv.out_channels)
    norm.bn.load_state_dict(own.norm.state_dict())
    return Sequential(_conv(own.conv), norm)


def _activated(own: Any) -> Sequential:
    return _layer(own).append(ME.MinkowskiReLU(inplace=True))


def _block(own: Any) -> torch.nn.Module:
    shortcut = None if own.shortcut is None else _layer(own.shortcut)
    block = ME.modules.resnet_block.BasicBlock(1, 1, downsample=shortcut, dimension=3)
    block.conv1, block.norm1 = _layer(own.first)
    block.conv2, block.norm2 = _layer(own.second)
    return block


class MinkUNet(torch.nn.Module):
    """With the weights of a `voxact.models.MinkUNet`."""

    def __init__(self, own: Any) -> None:
        super().__init__()
        self.stem = Sequential(*map(_activated, own.stem))
        stages = [*own.encoder, *own.decoder]
        self.resample = torch.nn.ModuleList(_activated(stage.resample) for stage in stages)
        self.blocks = torch.nn.ModuleList(
            Sequential(_block(stage.first), _block(stage.second)) for stage in stages
        )
        self.head = _conv(own.head)

    def forward(self, features: Tensor, coordinates: Tensor) -> Tensor:
        x, skips = self.stem(ME.SparseTensor(features, coordinates)), []
        for at, (resample, blocks) in enumerate(zip(self.resample, self.blocks, strict=True)):
            if 2 * at < len(self.blocks):
                skips.append(x)
                x = blocks(resample(x))
            else:
                x = blocks(ME.cat(resample(x), skips.pop()))
        scores: Tensor = self.head(x).F
        return scores


@torch.inference_mode()
def minkowski(case: Case) -> Iterator[Row]:
    """MinkUNet written with voxact.minkowski, eager; on a GPU, in float32 with TF32 too."""
    device = case.coordinates.device
    runs = [(case.dtype, False), *[(torch.float32, True)] * (device.type == "cuda")]
    for dtype, tf32 in runs:
        own = lively(voxact.models.MinkUNet()).to(device, dtype)
        features = case.random(len(case.coordinates), 4).to(dtype)
        state = {name: tensor.double() for name, tensor in own.state_dict().items()}
        expected = baseline.MinkUNet(state)(features.double(), case.coordinates)
        ours = partial(MinkUNet(own).to(device, dtype).eval(), features, case.coordinates)
        torch.backends.cuda.matmul.fp32_precision = "tf32" if tf32 else "ieee"
        error = relative_error(ours(), expected)
        # TF32 has the digits of float16.
        if not error <= TOLERANCE[torch.float16 if tf32 else dtype]:
            raise AssertionError(f"the dialect's network is {error:.1e} from the float64 reference")
        timing = measure(ours, device, 0.3, 2)
        torch.backends.cuda.matmul.fp32_precision = "ieee"
        yield {
            "operands": "tf32" if tf32 else str(dtype).removeprefix("torch."),
            "error": error,
            "gpu_us": timing.busy if timing.kernels else None,
            "voxact_us": timing.wall,
            "best_peer_us": case.peers.get("minkowski_tf32" if tf32 else "network"),
            "kernels": timing.kernels,
        }
