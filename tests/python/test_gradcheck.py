"""Every operation's first and second derivatives, against finite differences in float64."""

import pytest
import torch
from helpers import K2S2, K3, leaf, random_cloud
from torch.autograd import gradcheck, gradgradcheck
from torch.func import functional_call

import voxact
from voxact import KernelShape, PointField
from voxact import functional as F

C = 4
UP = KernelShape(2, stride=2, transposed=True)


def cloud():
    return random_cloud(C, torch.float64, points=24, extent=4, dimension=2)


def on_features(x, function, *more):
    """A case whose first input is the features of `x`."""
    return lambda f, *rest: function(x.with_features(f), *rest), (leaf(*x.features.shape), *more)


def convolution(shape, groups=1, out=C, coarse=False, **options):
    def case(x):
        x = F.pool(x, K2S2, "sum") if coarse else x
        weight = leaf(len(shape.list_offsets(2)), C // groups, out)
        return on_features(x, lambda y, w: F.conv(y, w, shape, groups=groups, **options), weight)

    return case


def epilogue(activation, slope=0.3):
    def case(x):
        def function(y, weight, scale, bias, residual):
            terms = {"scale": scale, "bias": bias, "residual": x.with_features(residual)}
            return F.conv(y, weight, K3, activation=activation, negative_slope=slope, **terms)

        return on_features(x, function, leaf(9, C, C), leaf(C), leaf(C), leaf(len(x), C))

    return case


def module(make, training=True, residual=False, **options):
    def case(x):
        layer = make().double().train(training)
        for name, buffer in layer.named_buffers():
            if "running" in name:
                buffer.uniform_(0.5, 1.5)
        names, parameters = zip(*layer.named_parameters(), strict=True)

        def function(y, *tensors):
            added = {"residual": x.with_features(tensors[-1])} if residual else {}
            state = dict(zip(names, tensors, strict=False))
            return functional_call(layer, state, (y,), added | options)

        extra = [leaf(len(x), C)] * residual
        return on_features(x, function, *(leaf(*p.shape) for p in parameters), *extra)

    return case


def pooling(shape, reduction, coarse=False):
    def case(x):
        x = F.pool(x, K2S2, "sum") if coarse else x
        return on_features(x, lambda y: F.pool(y, shape, reduction))

    return case


def points():
    return torch.cat([torch.randint(2, (15, 1)), torch.rand(15, 2).double() * 4], dim=1)


def field(function):
    def case(x):
        made = PointField(leaf(15, C), points())
        return lambda f: function(made.with_features(f)), (made.features,)

    return case


def at_points(function):
    def case(x):
        made = PointField(torch.zeros(15, 1), points())
        return on_features(x, lambda y: function(y, made))

    return case


def by_position(function):
    def case(x):
        batch, positions = points().split([1, 2], dim=1)

        def moved(y, where, carried):
            return function(y, PointField(carried, torch.cat([batch, where], dim=1)))

        return on_features(x, moved, positions.clone().requires_grad_(), leaf(15, C))

    return case


def sparse_product(x):
    rows, columns = torch.randint(5, (30,)), torch.randint(6, (30,))
    return lambda v, m: F.spmm(rows, columns, v, (7, 6), m), (leaf(30), leaf(6, 3))


def onto_another_cloud(x):
    onto = cloud().coordinate_map
    return on_features(x, lambda y, w: F.conv(y, w, K3, onto=onto), leaf(9, C, 2))


def imported_map(x):
    shape = KernelShape(2)
    table = voxact.kernel_map(x.coordinate_map, shape).table()
    verified = voxact.verify_table(table, x.coordinate_map, shape).value()
    return on_features(x, lambda y, w: F.conv(y, w, verified), leaf(4, C, 2))


def joined(x):
    other = cloud()
    function, inputs = on_features(x, lambda y, f: F.union([y, other.with_features(f), y]))
    return function, (*inputs, leaf(len(other), C))


def conv_norm():
    return voxact.nn.ConvNorm(voxact.nn.Conv(C, C, dimension=2))


def residual_block(out):
    return module(lambda: voxact.models._Residual(C, out, 2))


def norm():
    return voxact.nn.BatchNorm(C)


REDUCTIONS = ("sum", "mean", "max")
CASES = {
    "conv": convolution(K3, out=3),
    "conv even": convolution(KernelShape(2)),
    "conv strided": convolution(K2S2),
    "conv strided dilated": convolution(KernelShape(3, stride=2, dilation=2)),
    "conv cross": convolution(KernelShape(3, region="cross")),
    "conv transposed": convolution(UP, coarse=True),
    "conv generative": convolution(KernelShape(3, generative=True), out=1),
    "conv grouped": convolution(K3, groups=2, out=6),
    "conv grouped wide": convolution(KernelShape(2), groups=2, out=18),
    "conv depthwise": convolution(KernelShape(7), groups=C),
    "conv depthwise strided": convolution(K2S2, groups=C),
    "conv onto": onto_another_cloud,
    "conv imported": imported_map,
    "conv relu": epilogue("relu"),
    "conv leaky": epilogue("leaky_relu"),
    "conv negative slope": epilogue("leaky_relu", -0.5),
    "batch norm": module(norm),
    "batch norm relu": module(norm, activation="relu"),
    "batch norm residual": module(norm, residual=True),
    "batch norm residual leaky": module(norm, residual=True, activation="leaky_relu"),
    "batch norm negative slope": module(
        norm, True, True, activation="leaky_relu", negative_slope=-2
    ),
    "batch norm eval": module(norm, training=False, residual=True, activation="relu"),
    "conv norm": module(conv_norm, residual=True),
    "conv norm eval": module(conv_norm, training=False, residual=True),
    "residual block": residual_block(C),
    "residual block with a shortcut": residual_block(3),
    "instance norm": module(lambda: voxact.nn.InstanceNorm(C)),
    **{f"pool {r}": pooling(KernelShape(3, stride=2), r) for r in REDUCTIONS},
    **{f"pool {r} onto itself": pooling(K3, r) for r in REDUCTIONS},
    **{
        f"pool {r} transposed": pooling(KernelShape(3, stride=2, transposed=True), r, True)
        for r in REDUCTIONS
    },
    **{
        f"global {r}": lambda x, r=r: on_features(x, lambda y: F.global_pool(y, r))
        for r in REDUCTIONS
    },
    **{f"voxelize {r}": field(lambda f, r=r: f.voxelize(2, r)) for r in ("first", *REDUCTIONS)},
    "broadcast": lambda x: on_features(
        F.global_pool(x), lambda y: F.broadcast(y, x.coordinate_map)
    ),
    "prune": lambda x: on_features(x, lambda y: F.prune(y, torch.arange(len(y)) % 3 > 0)),
    "union": joined,
    "cat": lambda x: on_features(x, lambda y: F.cat([y, y + y])),
    "to dense": lambda x: on_features(x, F.to_dense),
    "from dense": lambda x: (lambda g: F.from_dense(g, onto=x.coordinate_map), (leaf(2, 2, 4, 4),)),
    "splat": field(lambda f: f.splat()),
    "slice": at_points(F.slice_to_points),
    "interpolate": at_points(F.interpolate),
    "interpolate by position": by_position(F.interpolate),
    "splat by position": by_position(lambda y, f: f.splat(2)),
    "spmm": sparse_product,
}


@pytest.mark.parametrize("name", CASES)
def test_derivatives_match_finite_differences(device, name):
    function, inputs = CASES[name](cloud())

    def features(*tensors):
        result = function(*tensors)
        return getattr(result, "features", result)

    # Each element costs two calls, which on a GPU are slow; there it checks random directions.
    assert gradcheck(features, inputs, fast_mode=device.type == "cuda")
    # Squared, so that even a linear operation has a second derivative.
    assert gradgradcheck(lambda *tensors: features(*tensors) ** 2, inputs, fast_mode=True)
