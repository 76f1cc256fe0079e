"""An accelerated model beside an eager copy of it, and small networks in each dialect."""

import copy
import warnings
from contextlib import contextmanager
from unittest import mock

import torch
from torch import nn

import voxact
import voxact.minkowski as ME
import voxact.sparseconvnet as scn
import voxact.spconv.pytorch as spconv
from voxact._graph.live.replay import Replayer
from voxact.flex_gemm.ops.spconv import sparse_submanifold_conv3d


def working_dtype():
    """Only the narrower one runs as a CUDA graph."""
    return torch.float32 if torch.get_default_device().type == "cuda" else torch.float64


def cloud(points=120, *, extent=12, samples=2, channels=3, dtype=None):
    """Features and distinct int32 rows."""
    cells = torch.randperm(samples * extent**3)[:points]
    rows = torch.stack(torch.unravel_index(cells, (samples, extent, extent, extent)), 1)
    return torch.randn(len(rows), channels, dtype=dtype or working_dtype()), rows.int()


@contextmanager
def counting_replays():
    """Yields a mock that has been called once for each. A warning is an error."""
    replays, conclude = mock.Mock(), Replayer.conclude

    def counted(*given):
        replays()
        return conclude(*given)

    with (
        warnings.catch_warnings(),
        mock.patch.object(Replayer, "conclude", counted),
    ):
        warnings.filterwarnings("error", "accelerate")
        yield replays


def tensors_of(result):
    if isinstance(result, dict | list | tuple):
        items = result.values() if isinstance(result, dict) else result
        return [tensor for item in items for tensor in tensors_of(item)]
    found = getattr(result, "features", result)
    return [found] if isinstance(found, torch.Tensor) else []


def loss_of(result):
    floating = (x for x in tensors_of(result) if x.is_floating_point())
    return sum((x.double() + torch.arange(x.numel()).view(x.shape)).sin().sum() for x in floating)


def assert_close(found, wanted, tolerance=None):
    """Lists of tensors or None, by the norm of them all."""
    assert [x is None for x in found] == [x is None for x in wanted], "others are None"
    pairs = [(x, y) for x, y in zip(found, wanted, strict=True) if x is not None]
    assert [(x.shape, x.dtype) for x, _ in pairs] == [(y.shape, y.dtype) for _, y in pairs]
    tolerance = tolerance or (1e-9 if working_dtype() is torch.float64 else 2e-3)
    error = sum((x.double() - y.double()).square().sum() for x, y in pairs)
    size = sum(y.double().square().sum() for _, y in pairs)
    assert error <= tolerance**2 * size, f"off by {error**0.5} in {size**0.5}"


class Twins:
    """`wrap` makes a call's arguments from a cloud, and `then` is the eager code that follows."""

    def __init__(self, model, wrap=lambda *given: given, then=None, dtype=None):
        self.eager = model.to(dtype or working_dtype())
        self.fast = voxact.accelerate(copy.deepcopy(model))
        self.wrap, self.then = wrap, then

    def __iter__(self):
        return iter((self.fast, self.eager))

    def outcome(self, model, features, rows, learns_input):
        features = features.clone().requires_grad_(learns_input)
        given = self.wrap(features, rows)
        result = model(*given)
        result = result if self.then is None else self.then(result, *given)
        if (loss := loss_of(result)).requires_grad:
            loss.backward()
        gradients = [features.grad, *(x.grad for x in model.parameters())]
        return tensors_of(result), gradients, [*model.buffers()]

    def step(self, features, rows, *, learns_input=True, tolerance=None):
        """Compares results, gradients and buffers, and then moves both models' weights alike."""
        found, wanted = (self.outcome(model, features, rows, learns_input) for model in self)
        assert [x.requires_grad for x in found[0]] == [x.requires_grad for x in wanted[0]]
        assert_close(found[0], wanted[0], tolerance)
        assert_close(found[1], wanted[1], tolerance and 4 * tolerance**0.5)
        for ours, theirs in zip(found[2], wanted[2], strict=True):
            assert_close([ours + 1], [theirs + 1], tolerance)
        for ours, theirs in zip(*(model.parameters() for model in self), strict=True):
            theirs.data.add_(torch.randn_like(theirs), alpha=0.02)
            ours.data.copy_(theirs)
            ours.grad = theirs.grad = None

    def assert_replays(self, *clouds, **options):
        """Each cloud after the first takes one replay, and no recording."""
        first, *others = clouds or (cloud(), cloud(400, extent=14), cloud(60, extent=9))
        with counting_replays() as replays:
            self.step(*first, **options)
            replays.reset_mock()
            for other in others:
                self.step(*other, **options)
        assert replays.call_count == len(others)


class Native(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = voxact.models.MinkUNet(3, 2, stem=4, encoder=[4], decoder=[4])

    def forward(self, features, rows):
        return self.net(voxact.SparseTensor(features, rows)).features


class Minkowski(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = ME.MinkowskiConvolution(3, 4, 3, bias=True, dimension=3)
        self.norm, self.relu = ME.MinkowskiBatchNorm(4), ME.MinkowskiReLU(inplace=True)
        self.down = ME.MinkowskiConvolution(4, 4, 2, 2, dimension=3)
        self.block = ME.modules.resnet_block.BasicBlock(4, 4, dimension=3)
        self.up = ME.MinkowskiConvolutionTranspose(4, 4, 2, 2, dimension=3)
        self.head = ME.MinkowskiLinear(8, 2)

    def forward(self, features, rows):
        x = self.relu(self.norm(self.stem(ME.SparseTensor(features, rows))))
        return self.head(ME.cat(self.up(self.block(self.down(x))), x)).F


class Spconv(nn.Module):
    """It sizes its grid and its batch to each cloud."""

    def __init__(self, margin=96):
        super().__init__()
        self.margin = margin
        self.stem = spconv.SubMConv3d(3, 4, 3, indice_key="near")
        self.norm = nn.BatchNorm1d(4, momentum=None)
        self.rest = spconv.SparseSequential(
            spconv.SparseConv3d(4, 4, 3, 2, 1, bias=False, indice_key="down"),
            nn.BatchNorm1d(4),
            nn.ReLU(),
            spconv.SparseInverseConv3d(4, 4, 3, indice_key="down"),
            spconv.SubMConv3d(4, 2, 1),
        )

    def forward(self, features, rows):
        sample, *corner = rows.amax(0).tolist()
        shape = [size + self.margin for size in corner]
        x = self.stem(spconv.SparseConvTensor(features, rows, shape, sample + 1))
        return self.rest(x.replace_feature(self.norm(x.features).relu())).features


class Scn(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = scn.Sequential(
            scn.InputLayer(3, 64, mode=4),
            scn.SubmanifoldConvolution(3, 3, 4, 3, False),
            scn.UNet(3, 1, [4, 6], True),
            scn.BatchNormLeakyReLU(4),
            scn.OutputLayer(3),
        )
        self.head = nn.Linear(4, 2)

    def forward(self, features, rows):
        return self.head(self.net([rows.roll(-1, 1).long(), features]))


class FlexGemm(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (nn.Parameter(torch.randn(4, 3, 3, 3, c) / 8) for c in (3, 4))
        self.norm = nn.LayerNorm(4)

    def forward(self, features, rows):
        shape = torch.Size([2, 4, 32, 32, 32])
        x, cache = sparse_submanifold_conv3d(features, rows, shape, self.first)
        x = nn.functional.silu(self.norm(x))
        return sparse_submanifold_conv3d(x, rows, shape, self.second, None, cache)[0]


DIALECTS = [Native, Minkowski, Spconv, Scn, FlexGemm]


class Around(nn.Module):
    """Two convolutions, with `middle(self, features)` between them."""

    def __init__(self, middle, **members):
        super().__init__()
        self.first, self.second, self.middle = voxact.nn.Conv(3, 4), voxact.nn.Conv(4, 2), middle
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, features, rows):
        x = self.first(voxact.SparseTensor(features, rows))
        return self.second(x.with_features(self.middle(self, x.features))).features
