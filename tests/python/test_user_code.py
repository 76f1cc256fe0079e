"""No shortcut skips a user's code: with or without gradients, in training, or in an export."""

import copy
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from export_helpers import shaken
from helpers import random_cloud
from spconv_helpers import cloud, hourglass
from torch.nn.utils import parametrizations, parametrize, prune

import voxact
import voxact.minkowski as ME
import voxact.sparseconvnet as scn


def shifted(y):
    return y * 0.5 + 1


def wrapped(function):
    return lambda *args, **kwargs: shifted(function(*args, **kwargs))


def only_for(module, function):
    """For a class's method."""

    def method(self, *args, **kwargs):
        return (wrapped(function) if self is module else function)(self, *args, **kwargs)

    return method


@contextmanager
def subclassed(module):
    kind = type(module)
    module.__class__ = type("Own", (kind,), {"forward": wrapped(kind.forward)})
    yield
    module.__class__ = kind


CHANGES = {
    "hook": lambda m: m.register_forward_hook(lambda _, args, y: shifted(y)),
    "global hook": lambda m: torch.nn.modules.module.register_module_forward_hook(
        lambda module, args, y: shifted(y) if module is m else None
    ),
    "own forward": lambda m: mock.patch.object(m, "forward", wrapped(m.forward)),
    "class's forward": lambda m: mock.patch.object(
        type(m), "forward", only_for(m, type(m).forward)
    ),
    "class's call": lambda m: mock.patch.object(type(m), "__call__", only_for(m, type(m).__call__)),
    "subclass": subclassed,
}


def native():
    model = voxact.models.MinkUNet(2, 3, stem=4, encoder=[6], decoder=[4])
    names = "stem.1", "stem.1.conv", "encoder.0.first.second.norm", "decoder.0.resample.norm"
    return model, names, random_cloud(2, torch.float64)


def minkowski():
    shortcut = torch.nn.Sequential(
        ME.MinkowskiConvolution(2, 3, 1, dimension=3), ME.MinkowskiBatchNorm(3)
    )
    model = ME.modules.resnet_block.BasicBlock(2, 3, downsample=shortcut, dimension=3)
    x = random_cloud(2, torch.float64)
    names = "conv1", "norm2", "norm1.bn", "relu.module", "downsample.1.bn"
    return model, names, ME.SparseTensor(x.features, x.coordinates())


def spconv():
    return hourglass(), ("1",), cloud()


class Shifted(torch.nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, *args, **kwargs):
        return shifted(self.module(*args, **kwargs))


@pytest.mark.parametrize("change", list(CHANGES))
@pytest.mark.parametrize("make", [native, minkowski, spconv])
def test_a_change_to_any_module_acts_as_a_wrapper_around_it_would(make, change):
    model, names, x = make()
    model.double()
    for name in names:
        module = model.get_submodule(name)
        for training in (True, False):
            model.set_submodule(name, Shifted(module))
            expected = model.train(training)(x).features
            model.set_submodule(name, module)
            assert not torch.allclose(model(x).features, expected)
            with CHANGES[change](module):
                found = [model(x), torch.no_grad()(model)(x)]
                found += [] if training else [voxact.compile(model, x)(x)]
            for y in found:
                torch.testing.assert_close(y.features, expected, msg=name)


def sparseconvnet():
    x, model = random_cloud(2, torch.float64), scn.UNet(3, 1, [2])
    cells = x.coordinates().roll(-1, 1)
    return model, (), scn.InputLayer(3, 64)([cells - cells.amin(0), x.features])


REWRITES = {
    "parametrisation": lambda m, name: parametrize.register_parametrization(
        m, name, torch.nn.Tanh()
    ),
    "pruning": lambda m, name: prune.l1_unstructured(m, name, 0.5),
    "weight norm": lambda m, name: parametrizations.weight_norm(m, name, dim=None),
}


@pytest.mark.parametrize("rewrite", list(REWRITES))
@pytest.mark.parametrize("make", [native, minkowski, sparseconvnet, spconv])
def test_layers_use_the_parameters_that_torch_computes_for_them(make, rewrite):
    model, _, x = make()
    plain = copy.deepcopy(shaken(model))
    places = [name.rpartition(".")[::2] for name, _ in model.named_parameters()]
    for owner, name in places:
        REWRITES[rewrite](model.get_submodule(owner), name)
    for training in (True, False):
        # As an optimiser's step would.
        for parameter in model.parameters():
            parameter.data *= 1.5
        found = model.train(training)(x).features
        for owner, name in places:
            used = getattr(model.get_submodule(owner), name)
            getattr(plain.get_submodule(owner), name).data.copy_(used)
        torch.testing.assert_close(found, plain.train(training)(x).features)
    torch.testing.assert_close(voxact.compile(model, x)(x).features, found)


@pytest.mark.parametrize("kind", ["forward_pre", "full_backward_pre", "full_backward"])
def test_hooks_that_only_watch_a_norm_are_called(kind):
    layer, x = ME.MinkowskiBatchNorm(2).eval(), random_cloud(2)
    hook = mock.Mock(return_value=None)
    getattr(layer.bn, f"register_{kind}_hook")(hook)
    layer(ME.SparseTensor(x.features.requires_grad_(), x.coordinates())).F.sum().backward()
    hook.assert_called_once()


def test_a_hook_may_not_freeze_a_row_count_into_an_export():
    layer = voxact.nn.ConvNorm(voxact.nn.Conv(2, 2)).eval()
    layer.conv.register_forward_hook(lambda _, args, y: y / len(y))
    with pytest.raises(ValueError, match=r"conv \(Conv\): it uses a row count"):
        voxact.compile(layer, random_cloud(2))
    assert "_compiled_call_impl" not in vars(layer.conv)
