"""ConvNorm fuses its parts, unless a user's change to it would notice.

Random networks with random changes are compared with a twin whose norms are torch's own.
"""

import copy
from functools import partial

import torch
from helpers import random_cloud
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint

import voxact


def unfused(layer, x, *, onto=None, residual=None, out=None):
    assert out is None
    y = layer.conv(x, onto=onto)
    features = torch.nn.BatchNorm1d.forward(layer.norm, y.features)
    features = features if residual is None else features + residual.features
    slope = {None: 1, "relu": 0, "leaky_relu": layer.negative_slope}[layer.activation]
    return y.with_features(torch.where(features > 0, features, features * slope))


def each_layer(module):
    return [layer for layer in module.modules() if isinstance(layer, voxact.nn.ConvNorm)]


def activate_with(activation, slope, module, taps):
    for layer in each_layer(module):
        layer.activation, layer.negative_slope = activation, slope


def after(hook):
    def change(module, taps):
        module.register_forward_hook(lambda module, inputs, y: hook(inputs[0], y, taps))

    return change


def double_the_gradient(x, y, taps):
    if y.features.requires_grad:
        y.features.register_hook(lambda g: None if g is None else g * 2)


def negate_in_place(layer, inputs, y):
    # In evaluation the gradient reads the result, so autograd refuses, as after torch's own ReLU.
    if layer.training:
        y.features.neg_()


def edit_results(module, taps):
    """Those of the layers with no residual, whose gradient does not read their result."""
    for name, layer in module.named_modules():
        if isinstance(layer, voxact.nn.ConvNorm) and name.endswith(("first", "resample", "stem.0")):
            layer.register_forward_hook(negate_in_place)


def recompute(module, taps):
    # Running moments would move twice, in as many layers as torch chooses to run again.
    for layer in each_layer(module):
        layer.norm.momentum = 0.0
    module.forward = partial(checkpoint, module.forward, use_reentrant=False)


CHANGES = {
    "freeze": lambda module, taps: module.requires_grad_(False),
    "thaw": lambda module, taps: module.requires_grad_(True),
    "evaluate": lambda module, taps: module.eval(),
    "no activation": partial(activate_with, None, 0.0),
    "leak": partial(activate_with, "leaky_relu", 0.25),
    "reflect": partial(activate_with, "leaky_relu", -0.5),
    "replace the result": after(lambda x, y, taps: y.with_features(y.features.sin())),
    "tap the result": after(lambda x, y, taps: taps.append(y.features)),
    "tap the input": after(lambda x, y, taps: taps.append(x.features)),
    "double the gradient": after(double_the_gradient),
    "edit in place": edit_results,
    "recompute": recompute,
}


def outcome(model, changes, x, second_order):
    taps = []
    for name, change in changes:
        CHANGES[change](model.get_submodule(name), taps)
    scores = model(x).features
    loss = sum(tensor.cos().mean() for tensor in [scores, *taps])
    leaves = [leaf for leaf in [x.features, *model.parameters()] if leaf.requires_grad]
    slopes = ()
    if leaves:
        slopes = torch.autograd.grad(loss, leaves, create_graph=second_order)
    if leaves and second_order:
        slopes += torch.autograd.grad(sum(slope.square().sum() for slope in slopes), leaves)
    return scores, *slopes, *(value for name, value in model.named_buffers() if "running" in name)


@given(st.data())
def test_a_changed_u_net_trains_as_its_unfused_twin(device, data):
    torch.manual_seed(data.draw(st.integers(0, 2**16)))
    width = st.sampled_from([2, 3, 8])
    dimension, depth = data.draw(st.integers(2, 3)), data.draw(st.integers(1, 2))
    encoder, decoder = (data.draw(st.tuples(*[width] * depth)) for _ in range(2))
    model = voxact.models.MinkUNet(
        2, 3, stem=data.draw(width), encoder=encoder, decoder=decoder, dimension=dimension
    ).double()
    for layer in each_layer(model):
        torch.nn.init.uniform_(layer.norm.weight, 0.5, 1.5)
        torch.nn.init.uniform_(layer.norm.bias, -0.5, 0.5)
    twin = copy.deepcopy(model)
    for layer in each_layer(twin):
        layer.forward = partial(unfused, layer)

    holders = (torch.nn.ModuleList, voxact.nn.BatchNorm)
    names = [name for name, module in model.named_modules() if not isinstance(module, holders)]
    change = st.tuples(st.sampled_from(names), st.sampled_from(list(CHANGES)))
    changes = data.draw(st.lists(change, min_size=1, max_size=8))
    x = random_cloud(2, torch.float64, points=200, extent=16, dimension=dimension)
    x = x.with_features(x.features.requires_grad_(data.draw(st.booleans())))
    second_order = data.draw(st.booleans())

    found, expected = (outcome(network, changes, x, second_order) for network in (model, twin))
    torch.testing.assert_close(found, expected, rtol=1e-7, atol=1e-7)
