import tempfile
from pathlib import Path

import torch

import voxact
from benchmarks.accuracy import TOLERANCE, lively
from voxact._graph.outputs import flatten


def points(count=400, channels=3, samples=2, extent=12, low=0, dtype=torch.float64):
    """Features, and real coordinates of which some share a voxel."""
    places = low + extent * torch.rand(count, 3, dtype=torch.float64)
    batch = torch.randint(samples, (count, 1)).double()
    return torch.randn(count, channels).to(dtype), torch.cat([batch, places], 1)


def cells(*args, **kwargs):
    features, coordinates = points(*args, **kwargs)
    return features, coordinates.floor().int()


class Of(torch.nn.Module):
    """`function(self, *inputs)`, with these submodules."""

    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        for name, module in modules.items():
            self.add_module(name, module)
        self.double().eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


@torch.no_grad()
def shaken(model):
    """So that no bias is 0 and no norm does nothing."""
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(
                tensor.abs() + 0.5 if "var" in name else tensor + 0.1 * torch.randn_like(tensor)
            )
    return model.double().eval()


def assert_same(found, expected):
    ours, theirs = [], []
    assert flatten(found, ours) == flatten(expected, theirs)
    for a, b in zip(ours, theirs, strict=True):
        if a.features.dtype == b.features.dtype:
            torch.testing.assert_close(a.features, b.features, rtol=1e-9, atol=1e-9)
        else:
            assert a.features.shape == b.features.shape
            assert (a.features - b.features).norm() <= TOLERANCE[torch.float32] * b.features.norm()
        if isinstance(a.rows, voxact.CoordinateMap):
            sites = (x.coordinates() // torch.tensor([1, *x.stride]) for x in (a.rows, b.rows))
            assert torch.equal(*sites)


def exported(model, example):
    """In the model's float64; and in float32, which a GPU runs as a graph."""
    with tempfile.TemporaryDirectory() as folder:
        voxact.export(model, example, path := Path(folder, "model"))
        return voxact.load(path), voxact.load(path, dtype=torch.float32)


def assert_round_trip(model, make):
    """`make(count, samples)` gives an input. The others are smaller, larger and empty."""
    both = exported(model, make(300, 2))
    for count, samples in ((40, 1), (900, 4), (0, 1), (500, 3)):
        x = make(count, samples)
        arguments = x if type(x) is tuple else (x,)
        with torch.no_grad():
            results, expected = [compiled(*arguments) for compiled in both], model(*arguments)
        for found in results:
            assert_same(found, expected)


def small_u_net(channels=2, classes=3):
    with torch.device("cpu"):
        model = lively(
            voxact.models.MinkUNet(channels, classes, stem=4, encoder=[4, 8], decoder=[8, 4])
        )
    return model.to(torch.get_default_device())


def export_segmenter(path, **options):
    model = small_u_net()
    x = voxact.SparseTensor(*cells(channels=2, dtype=torch.float32), reduction="mean")
    settings = {"voxel_size": 0.5, "fields": ["1", "intensity"], "classes": ["low", "mid", "high"]}
    voxact.export(model, x, path, **settings | options)
    return model
