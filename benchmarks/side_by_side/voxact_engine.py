"""Voxact, in eager PyTorch and on its C++ runtime."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

import voxact
from benchmarks.baseline import Pairs
from benchmarks.side_by_side.engine import Engine
from benchmarks.suites import SIZE_3
from examples.train import OnTensors
from voxact.models import MinkUNet


class Voxact(Engine):
    package = "voxact"
    note = "Eager. Its maps are verified, and that is timed."

    def arrange(self, weight: Tensor) -> Tensor:
        return weight

    def layer(
        self, features: Tensor, weight: Tensor, coordinates: Tensor
    ) -> tuple[Callable[[], Tensor], Tensor]:
        x = voxact.SparseTensor(features, voxact.insert_coordinates(coordinates).coordinate_map)
        weight = weight.clone().requires_grad_(features.requires_grad)
        return lambda: voxact.functional.conv(x, weight, SIZE_3).features, weight

    def map(self, coordinates: Tensor) -> Callable[[], voxact.KernelMap]:
        return lambda: voxact.kernel_map(
            voxact.insert_coordinates(coordinates).coordinate_map, SIZE_3
        )

    def pairs(self, built: voxact.KernelMap) -> Pairs:
        return list(built.pairs())

    def network(self, model: MinkUNet, coordinates: Tensor) -> torch.nn.Module:
        return OnTensors(copy.deepcopy(model))


class CompiledVoxact(Voxact):
    note = "Through `voxact.compile`, which is not timed. Maps are built and verified in each call."
    only_suite = "network"

    def inference(
        self, model: MinkUNet, features: Tensor, coordinates: Tensor
    ) -> Callable[[Tensor, Tensor], Tensor]:
        return voxact.compile(OnTensors(model).eval(), (features, coordinates))
