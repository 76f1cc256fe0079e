"""Conformance cases for FlexGEMM's `ops`; expected.npz holds what FlexGEMM returned on an H100.

Run with ../run.py, naming the module `flex_gemm.ops`. SEMANTICS.md explains the behaviour. Every
number comes from a generator seeded by the case's name.
"""

import zlib

import numpy as np
import torch

CASES = {}
EXTENT = (9, 7, 8)


def case(fn):
    def run(ops, device):
        # Its other algorithms round float32 to TF32.
        ops.spconv.set_algorithm("explicit_gemm")
        return fn(ops, device, np.random.RandomState(zlib.crc32(fn.__name__.encode())))

    CASES[fn.__name__] = ("core", run)
    return fn


def leaf(rng, device, *shape):
    return (
        torch.from_numpy(rng.standard_normal(shape).astype(np.float32)).to(device).requires_grad_()
    )


def cloud(rng, device, channels, count=220):
    cells = rng.permutation(2 * int(np.prod(EXTENT)))[:count]
    rows = np.stack(np.unravel_index(cells, (2, *EXTENT)), axis=1).astype(np.int32)
    shape = torch.Size([2, channels, *EXTENT])
    return leaf(rng, device, count, channels), torch.from_numpy(rows).to(device), shape


def with_gradients(rng, out, **leaves):
    (out * leaf(rng, out.device, *out.shape).detach()).sum().backward()
    return {"out.F": out, **{name: tensor.grad for name, tensor in leaves.items()}}


def submanifold(ops, device, rng, size, **options):
    features, rows, shape = cloud(rng, device, 5)
    weight, bias = leaf(rng, device, 6, *size, 5), leaf(rng, device, 6)
    out, _ = ops.spconv.sparse_submanifold_conv3d(features, rows, shape, weight, bias, **options)
    return with_gradients(rng, out, features=features, weight=weight, bias=bias)


@case
def submanifold_size_3(ops, device, rng):
    return submanifold(ops, device, rng, (3, 3, 3))


@case
def submanifold_size_1(ops, device, rng):
    return submanifold(ops, device, rng, (1, 1, 1))


@case
def submanifold_uneven_and_dilated(ops, device, rng):
    return submanifold(ops, device, rng, (3, 1, 5), dilation=(2, 1, 1))


@case
def cache_serves_a_second_layer(ops, device, rng):
    features, rows, shape = cloud(rng, device, 4)
    first, second = leaf(rng, device, 7, 3, 3, 3, 4), leaf(rng, device, 3, 3, 3, 3, 7)
    with torch.no_grad():
        middle, cache = ops.spconv.sparse_submanifold_conv3d(features, rows, shape, first)
        out, _ = ops.spconv.sparse_submanifold_conv3d(middle, rows, shape, second, None, cache)
    return {"out.F": out}


def strided(ops, device, rng, size, **options):
    features, rows, shape = cloud(rng, device, 5, 90)
    weight, bias = leaf(rng, device, 6, *size, 5), leaf(rng, device, 6)
    out, sites, _ = ops.spconv.sparse_conv3d(features, rows, shape, weight, bias, **options)
    order = torch.from_numpy(np.lexsort(sites.cpu().numpy().T[::-1])).to(device)
    fields = with_gradients(rng, out[order], features=features, weight=weight, bias=bias)
    return {"sites": sites[order], **fields}


@case
def strided_with_padding(ops, device, rng):
    return strided(ops, device, rng, (3, 3, 3), stride=(2, 2, 2), padding=(1, 1, 1))


@case
def strided_size_2(ops, device, rng):
    return strided(ops, device, rng, (2, 2, 2), stride=(2, 2, 2))


def sampled(ops, device, rng, low, mode):
    features, rows, shape = cloud(rng, device, 3, 400)
    places = rng.uniform(low, np.add(EXTENT, 1), (2, 150, 3)).astype(np.float32)
    out = ops.grid_sample.grid_sample_3d(
        features, rows, shape, torch.from_numpy(places).to(device), mode
    )
    return with_gradients(rng, out, features=features)


@case
def sample_trilinear(ops, device, rng):
    return sampled(ops, device, rng, -1, "trilinear")


@case
def sample_nearest(ops, device, rng):
    return sampled(ops, device, rng, 0, "nearest")
