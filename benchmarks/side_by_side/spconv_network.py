"""MinkUNet from spconv's layers and torch's, with the weights of a `voxact.models.MinkUNet`."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

# The network's coarsest stride.
STRIDE = 16


@dataclass(frozen=True)
class Box:
    """The bounds that spconv must be told. Finding them is not timed."""

    shape: list[int]
    samples: int

    @classmethod
    def around(cls, coordinates: Tensor) -> "Box":
        sample, *corner = coordinates.amax(0).tolist()
        # A stride-2 layer drops the last plane of an odd extent.
        return cls([(last // STRIDE + 1) * STRIDE for last in corner], sample + 1)


def arrange(weight: Tensor) -> Tensor:
    """From [offset, in, out], with x varying fastest, to [out, x, y, z, in]."""
    size = round(len(weight) ** (1 / 3))
    cube = weight.detach().reshape(size, size, size, *weight.shape[1:])
    return cube.permute(4, 2, 1, 0, 3).contiguous()


def convolution(kind: Any, weight: Tensor, key: str, **options: int) -> Any:
    """Layers with the same `key` share a map."""
    arranged = arrange(weight)
    after, size, *_, before = arranged.shape
    layer = kind(before, after, size, bias=False, indice_key=key, **options)
    layer.weight = torch.nn.Parameter(arranged)
    return layer


def _linear(weight: Tensor) -> torch.nn.Linear:
    _, before, after = weight.shape
    layer = torch.nn.Linear(before, after, bias=False)
    layer.weight = torch.nn.Parameter(weight.detach()[0].T.contiguous())
    return layer


def _norm(source: Any) -> torch.nn.BatchNorm1d:
    norm = torch.nn.BatchNorm1d(source.num_features).to(source.weight)
    norm.load_state_dict(source.state_dict())
    return norm


class _Layer(torch.nn.Module):
    def __init__(self, kind: Any, source: Any, key: str, **options: int) -> None:
        super().__init__()
        self.conv = convolution(kind, source.conv.weight, key, **options)
        self.norm = _norm(source.norm)

    def forward(self, x: Any, residual: Tensor | None = None) -> Any:
        y = self.conv(x)
        features = self.norm(y.features)
        if residual is not None:
            features += residual
        return y.replace_feature(features.relu_())


class _Residual(torch.nn.Module):
    def __init__(self, api: ModuleType, source: Any, level: int) -> None:
        super().__init__()
        self.first = _Layer(api.SubMConv3d, source.first, f"near{level}")
        self.second = _Layer(api.SubMConv3d, source.second, f"near{level}")
        self.shortcut = source.shortcut and torch.nn.Sequential(
            _linear(source.shortcut.conv.weight), _norm(source.shortcut.norm)
        )

    def forward(self, x: Any) -> Any:
        residual = x.features if self.shortcut is None else self.shortcut(x.features)
        return self.second(self.first(x), residual)


class _Stage(torch.nn.Module):
    def __init__(self, api: ModuleType, resample: _Layer, source: Any, level: int) -> None:
        super().__init__()
        self.resample = resample
        self.first = _Residual(api, source.first, level)
        self.second = _Residual(api, source.second, level)

    def forward(self, x: Any, skip: Tensor | None = None) -> Any:
        x = self.resample(x)
        if skip is not None:
            x = x.replace_feature(torch.cat([x.features, skip], dim=1))
        return self.second(self.first(x))


class Network(torch.nn.Module):
    """`api` is `spconv.pytorch`, or a module with the same classes."""

    def __init__(self, api: ModuleType, source: Any, box: Box) -> None:
        super().__init__()
        self.sparse_tensor, self.box = api.SparseConvTensor, box
        self.stem = torch.nn.Sequential(*(_Layer(api.SubMConv3d, s, "near0") for s in source.stem))
        self.encoder = torch.nn.ModuleList()
        self.decoder = torch.nn.ModuleList()
        for level, stage in enumerate(source.encoder):
            down = _Layer(api.SparseConv3d, stage.resample, f"halve{level}", stride=2)
            self.encoder.append(_Stage(api, down, stage, level + 1))
        for level, stage in zip(reversed(range(len(self.encoder))), source.decoder, strict=True):
            up = _Layer(api.SparseInverseConv3d, stage.resample, f"halve{level}")
            self.decoder.append(_Stage(api, up, stage, level))
        self.head = _linear(source.head.weight)

    def forward(self, features: Tensor, coordinates: Tensor) -> Tensor:
        x = self.stem(self.sparse_tensor(features, coordinates, self.box.shape, self.box.samples))
        skips = []
        for down in self.encoder:
            skips.append(x.features)
            x = down(x)
        for up in self.decoder:
            x = up(x, skips.pop())
        scores: Tensor = self.head(x.features)
        return scores
