"""Random chains of layers on random clouds, forward and backward, against dense matrices.

Each layer gets small whole numbers of its own, so that its sums are exact and one rounding is all
that may differ. The gradients are taken once the chain, and its cloud, have been dropped.
"""

from functools import partial

import dense_reference as dense
import pytest
import torch
from helpers import DTYPES
from hypothesis import given
from hypothesis import strategies as st

import voxact
from benchmarks.accuracy import paths_for
from voxact import functional

MOST_ROWS = 150
ORIGINS = [0, -7, 2**24 + 1, 2**31 - 4, -(2**31) + 3]
LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.mT.contiguous().mT,
    "some columns": lambda x: torch.nn.functional.pad(x, (1, 2))[..., 1:-2],
    "every other row": lambda x: x.repeat_interleave(2, dim=0)[::2],
}
channel_counts = st.sampled_from([1, 2, 3, 8, 17, 32, 40])
reductions = st.sampled_from(["sum", "mean", "max"])


class Chain:
    def __init__(self, draw, device):
        self.draw, self.device = draw, device
        self.dtype = draw(st.sampled_from(DTYPES))
        self.path = draw(st.sampled_from([None, *paths_for(device, self.dtype), "direct"]))
        self.generator = torch.Generator().manual_seed(draw(st.integers(0, 2**16)))
        self.dimension = draw(st.integers(1, 6))
        self.origins = self.per_axis(st.sampled_from(ORIGINS))
        self.rows, self.level = self.new_cloud()
        self.pending = []

    def new_cloud(self):
        reach = {1: 3, 2: 3, 3: 2}.get(self.dimension, 1)
        axes = [st.integers(origin - reach, origin + reach) for origin in self.origins]
        point = st.tuples(st.sampled_from([0, 2, 2**31 - 1]), *axes)
        points = self.draw(st.lists(point, min_size=self.draw(st.sampled_from([30, 1, 0]))))
        kind = self.draw(st.sampled_from([torch.int32, torch.int64, torch.float64]))
        given = torch.tensor(points, dtype=kind).view(-1, 1 + self.dimension)
        voxels = voxact.insert_coordinates(self.laid_out(given))
        return voxels.coordinate_map, dense.Level(dense.distinct(points), (1,) * self.dimension)

    def per_axis(self, values):
        return self.draw(st.tuples(*[values] * self.dimension))

    def laid_out(self, tensor):
        return LAYOUTS[self.draw(st.sampled_from(list(LAYOUTS)))](tensor.to(self.device))

    def numbers(self, *shape):
        return torch.randint(-3, 4, shape, generator=self.generator).double()

    def features(self, channels=None):
        return self.numbers(len(self.level.sites), channels or self.draw(channel_counts))

    def apply(self, ours, theirs, level, *inputs, exact=True):
        """`ours` takes a sparse tensor and the further inputs, and `theirs` plain tensors."""
        leaves = [self.laid_out(x.to(self.dtype)).detach().requires_grad_() for x in inputs]
        y = ours(voxact.SparseTensor(leaves[0], self.rows), *leaves[1:])
        assert list(map(tuple, y.coordinates().tolist())) == level.sites
        assert y.coordinate_map.stride == level.stride

        inputs = [x.detach().requires_grad_() for x in inputs]
        result, upstream = theirs(*inputs), self.numbers(*y.features.shape)
        expected = [result, *torch.autograd.grad(result, inputs, upstream)]
        upstream = self.laid_out(upstream.to(self.dtype))
        self.pending.append((y.features, leaves, upstream, expected, exact))
        self.rows, self.level = y.coordinate_map, level

    def check(self):
        del self.rows
        for result, leaves, upstream, expected, exact in self.pending:
            found = [result, *torch.autograd.grad(result, leaves, upstream)]
            # A mean's gradient is a sum of rounded quotients, which may cancel.
            slack = 0 if exact else 4 * torch.finfo(self.dtype).eps
            for own, right in zip(found, expected, strict=True):
                torch.testing.assert_close(
                    own.cpu(), right.to(self.dtype), rtol=slack, atol=3 * slack
                )

    def window(self):
        """A kernel and where it leads; or nothing, if it is refused or too large to check."""
        few = self.dimension > 3
        region = self.draw(st.sampled_from(["cube", "cross", "custom"]))
        sizes = [1, 3, 5] if region == "cross" else [2, 1] if few else [3, 2, 1, 4]
        shape = {
            "region": region,
            "size": self.per_axis(st.sampled_from(sizes)),
            "stride": self.per_axis(
                st.sampled_from(self.draw(st.sampled_from([[1], [2], [1, 2, 3]])))
            ),
            "dilation": self.per_axis(st.sampled_from([1, 1, 2])),
            "transposed": self.draw(st.booleans()),
            "generative": self.draw(st.sampled_from([False, False, True])),
        }
        if region == "custom":
            offset = st.tuples(*[st.integers(-2, 2)] * self.dimension)
            shape["offsets"] = self.draw(st.lists(offset, min_size=1, max_size=5, unique=True))
        if shape["transposed"]:
            finer = (self.level.finer or self.level).stride
            pairs = zip(self.level.stride, finer, strict=True)
            shape["stride"] = tuple(1 if t % f else t // f for t, f in pairs)
            shape["generative"] |= any(t < f for t, f in zip(self.level.stride, finer, strict=True))
        kernel = voxact.KernelShape(**shape)
        level, matrices = dense.route(self.level, **shape)
        if not level.fits_int32():
            with pytest.raises(ValueError, match="int32"):
                self.rows.after(kernel)
            return None
        return (kernel, level, matrices()) if len(level.sites) <= MOST_ROWS else None

    def conv(self):
        if not (window := self.window()):
            return
        kernel, level, matrices = window
        groups = self.draw(st.sampled_from([1, 1, 3]))
        before, after = self.draw(channel_counts), self.draw(channel_counts)
        activation = self.draw(st.sampled_from([None, "relu"]))

        def ours(x, weight, bias):
            with voxact.options(path=self.path, verification="full"):
                return functional.conv(
                    x, weight, kernel, bias=bias[0], activation=activation, groups=groups
                )

        def theirs(features, weight, bias):
            sums = dense.convolve(matrices, features, weight, groups) + bias
            return sums.relu() if activation else sums

        weight = self.numbers(len(matrices), before, groups * after)
        bias = self.numbers(1, groups * after)
        self.apply(ours, theirs, level, self.features(groups * before), weight, bias)

    def pool(self):
        if window := self.window():
            (kernel, level, matrices), reduction = window, self.draw(reductions)
            ours = partial(functional.pool, kernel=kernel, reduction=reduction)
            theirs = partial(dense.pool, matrices.sum(0), reduction=reduction)
            self.apply(ours, theirs, level, self.features(), exact=reduction != "mean")

    def prune(self):
        keep = self.numbers(len(self.level.sites)) > self.draw(st.sampled_from([-1, -4, 3]))
        sites = [site for site, kept in zip(self.level.sites, keep, strict=True) if kept]
        level = dense.Level(sites, self.level.stride, self.level.finer)
        ours = partial(functional.prune, keep=keep.to(self.device))
        self.apply(ours, lambda features: features[keep], level, self.features())

    def union(self):
        rows, other = self.new_cloud()
        both = self.level.sites + other.sites
        level = dense.Level(dense.distinct(both), other.stride)
        matrix = dense.adjacency(both, level.sites, [(0,) * self.dimension])[0]
        first = self.features()
        self.apply(
            lambda x, more: functional.union([x, voxact.SparseTensor(more, rows)]),
            lambda *parts: matrix @ torch.cat(parts),
            level,
            first,
            self.numbers(len(other.sites), first.shape[1]),
        )

    def summarise(self):
        samples = torch.tensor([site[0] for site in self.level.sites])
        matrix, reduction = (samples[:, None] == samples).double(), self.draw(reductions)
        self.apply(
            lambda x: functional.broadcast(functional.global_pool(x, reduction), x.coordinate_map),
            partial(dense.pool, matrix, reduction=reduction),
            self.level,
            self.features(),
            exact=reduction != "mean",
        )


LAYERS = st.sampled_from(["conv", "conv", "conv", "pool", "pool", "prune", "union", "summarise"])


@given(st.data())
def test_any_chain_of_layers_matches_dense_matrices(device, data):
    with torch.device("cpu"):
        chain = Chain(data.draw, device)
        for layer in data.draw(st.lists(LAYERS, min_size=2, max_size=6)):
            getattr(chain, layer)()
        chain.check()
