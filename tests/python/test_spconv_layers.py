"""The spconv dialect's layers, against torch's dense ones."""

import copy
import math

import pytest
import torch
from helpers import DTYPES, assert_matches
from hypothesis import assume, given
from hypothesis import strategies as st
from spconv_helpers import assert_same_tensor, cloud, fresh, hourglass
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import voxact.spconv.pytorch as spconv
from benchmarks.accuracy import TOLERANCE, relative_error
from voxact.spconv.pytorch import ops

pytestmark = pytest.mark.usefixtures("device")


def pairs_of(low, high):
    return st.tuples(*[st.integers(low, high)] * 2)


WINDOWS = st.tuples(pairs_of(1, 4), pairs_of(1, 3), pairs_of(0, 2), pairs_of(1, 2))


def active(x):
    return x.replace_feature(torch.ones_like(x.features[:, :1])).dense()


def at_rows(grid, x):
    return grid.movedim(1, -1)[x.indices.long().unbind(1)]


@given(WINDOWS, st.booleans(), st.sampled_from([1, 2]), st.booleans())
def test_a_layer_and_its_inverse_match_dense_ones(window, transposed, groups, coarse):
    size, *steps = window
    assume(math.prod(size) * math.prod(steps[0]) > 1)
    x = cloud(4, (18, 20), 30)
    x = spconv.SparseMaxPool2d(2)(x) if coarse else x
    kind = spconv.SparseConvTranspose2d if transposed else spconv.SparseConv2d
    layer = kind(4, 2, *window, groups, indice_key="a").double()
    inverse = spconv.SparseInverseConv2d(2, 3, size, "a").double()

    def dense(grid, weight, bias, up, groups=1, extra=0):
        weight, (stride, padding, dilation) = weight.movedim(-1, 1), steps
        if not up:
            return F.conv2d(grid, weight, bias, stride, padding, dilation, groups)
        weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        return F.conv_transpose2d(grid, weight, bias, stride, padding, extra, groups, dilation)

    y = layer(x)
    reached = dense(active(x), x.features.new_ones(1, *size, 1), None, transposed) > 0.5
    assert active(y).equal(reached.double())
    expected = dense(x.dense(), layer.weight, layer.bias, transposed, groups)
    torch.testing.assert_close(y.features, at_rows(expected, y))

    z = inverse(y)
    assert z.indices is x.indices
    covered = ops.get_deconv_output_size(y.spatial_shape, *window, (0, 0))
    extra = [n - m for n, m in zip(x.spatial_shape, covered, strict=True)]
    expected = dense(y.dense(), inverse.weight, inverse.bias, not transposed, extra=extra)
    torch.testing.assert_close(z.features, at_rows(expected, x))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_has_its_values_and_gradients(dtype):
    x, layer = cloud(8), spconv.SubMConv3d(8, 8, 3, dilation=(1, 2, 1))

    def sparse(features, weight, bias):
        state = {"weight": weight, "bias": bias}
        return torch.func.functional_call(layer, state, x.replace_feature(features)).features

    def dense(features, weight, bias):
        grid = x.replace_feature(features).dense()
        return at_rows(F.conv3d(grid, weight.movedim(-1, 1), bias, 1, (1, 2, 1), (1, 2, 1)), x)

    assert_matches(sparse, dense, [x.features, layer.weight, layer.bias], dtype, slack=2)


def test_gradients_of_both_orders_are_exact_on_repeated_rows():
    x, network = cloud(count=12, shape=(4, 3, 3), repeats=4), hourglass().eval()

    def run(features):
        y = network(x.replace_feature(features))
        return y.dense().sin(), spconv.SparseGlobalAvgPool()(y)

    inputs = (x.features.requires_grad_(),)
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(run, inputs, fast_mode=True)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_narrows_every_layer(device, dtype, training):
    x, network = cloud(count=300), hourglass().train(training)
    expected = copy.deepcopy(network)(x).features
    with torch.autocast(device.type, dtype):
        found = network.float()(x.replace_feature(x.features.float())).features
    assert found.dtype == dtype
    assert relative_error(found.detach(), expected.detach()) < TOLERANCE[dtype]
    found.sum().backward()
    assert all(weight.grad.dtype == torch.float32 for weight in network.parameters())


def test_checkpointing_and_compile_change_no_gradient():
    x, network = cloud(), hourglass()

    def gradients(run):
        return torch.autograd.grad(run(fresh(x)).features.sin().sum(), [*network.parameters()])

    expected = gradients(network)
    for run in (
        lambda x: checkpoint(network, x, use_reentrant=False),
        torch.compile(
            lambda x: network(network[0](x).replace_feature(x.features)), backend="eager"
        ),
    ):
        torch.testing.assert_close(gradients(run), expected)


def test_a_norm_in_a_sequence_does_what_torchs_does():
    x, norm = cloud(3), nn.BatchNorm1d(3, momentum=None).double()
    twin = copy.deepcopy(norm)
    for training in (True, True, False):
        found = spconv.SparseSequential(norm).train(training)(x).features
        torch.testing.assert_close(found, twin.train(training)(x.features))
    torch.testing.assert_close(norm.state_dict(), twin.state_dict())


def test_tensors_are_read_by_their_strides_and_indices_may_be_int64():
    x, network = cloud(), hourglass().eval()
    expected = network(x)
    network.to(memory_format=torch.channels_last_3d)
    for indices in (x.indices.long(), x.indices.T.contiguous().T):
        y = spconv.SparseConvTensor(x.features, indices, x.spatial_shape, 2)
        assert_same_tensor(network(y), expected)


def test_a_size_1_inverse_restores_the_rows_of_a_strided_layer():
    x, inverse = cloud(), spconv.SparseInverseConv3d(2, 3, 1, "a").double()
    z = inverse(spconv.SparseMaxPool3d(1, 2, indice_key="a")(x))
    kept = (x.indices[:, 1:] % 2 == 0).all(1, keepdim=True)
    expected = F.linear(x.features.relu() * kept, inverse.weight.flatten(1), inverse.bias)
    assert_same_tensor(z, x.replace_feature(expected))


def test_a_size_1_layer_takes_groups_and_an_added_input():
    x, layer = cloud(4), spconv.SubMConv3d(4, 4, 1, groups=2).double()
    expected = F.conv3d(x.dense(), layer.weight.movedim(-1, 1), layer.bias, groups=2)
    torch.testing.assert_close(layer(x, add_input=x).features, at_rows(expected, x) + x.features)


def test_a_size_1_layer_gives_each_repeat_its_own_product_and_gradient():
    x = cloud(3, repeats=20)
    layer = spconv.SubMConv3d(3, 5, 1, bias=False)

    def sparse(features, weight):
        state = {"weight": weight}
        return torch.func.functional_call(layer, state, x.replace_feature(features)).features

    inputs = [x.features, layer.weight]
    assert_matches(sparse, lambda f, weight: f @ weight.view(3, 5), inputs, torch.float32)


def test_a_layer_follows_changes_to_its_sizes():
    x, layer = cloud(), spconv.SparseConv3d(2, 2, 3, 2).double()
    layer(x)
    layer.stride[0], layer.padding = 1, (1, 1, 0)
    other = spconv.SparseConv3d(2, 2, 3, (1, 2, 2), (1, 1, 0)).double()
    other.load_state_dict(layer.state_dict())
    assert_same_tensor(layer(x), other(x))


def test_global_pools_leave_out_rows_that_are_switched_off():
    indices = torch.tensor([[2, 0], [-1, 0], [0, 1], [2, 1], [3, 0]]).int()
    x = spconv.SparseConvTensor(torch.tensor([[-1.0], [9], [4], [-3], [9]]), indices, [2], 3)
    assert spconv.SparseGlobalMaxPool()(x).flatten().tolist() == [4, 0, -1]
    assert spconv.SparseGlobalAvgPool()(x).flatten().tolist() == [4, 0, -2]


def test_no_rows_have_gradients_of_zero():
    x, network = cloud(count=0), hourglass()
    network[4].eval(), network[6].eval()
    network(x).dense().sum().backward()
    assert not network[0].weight.grad.any()


@pytest.mark.parametrize("kind", ["subm", "strided", "transposed"])
def test_the_pair_lists_give_the_layers_results(kind):
    x, subm, transposed = cloud(), kind == "subm", kind == "transposed"
    window = [3] * 3, [2, 1, 2], [1] * 3, [1] * 3
    layer = spconv.conv.SparseConvolution(
        3, 2, 3, *window, bias=False, subm=subm, transposed=transposed, indice_key="a"
    ).double()
    x.features.requires_grad_()
    y = layer(x)
    indices, *lists = ops.get_indice_pairs(
        x.indices, 2, x.spatial_shape, spconv.ConvAlgo.Native, *window, [0] * 3, subm, transposed
    )
    record = y.indice_dict["a"]
    assert indices.equal(y.indices)
    torch.testing.assert_close(lists, [record.indice_pairs, record.indice_pair_num])
    found = spconv.functional.indice_conv(x.features, layer.weight, *lists, len(indices), None)
    torch.testing.assert_close(found, y.features)
    upstream = torch.randn_like(found)
    torch.testing.assert_close(
        ops.indice_conv_backward(x.features, layer.weight, upstream, *lists),
        torch.autograd.grad(y.features, [x.features, layer.weight], upstream),
    )
    (pairs, counts), forward, back = lists, record.pair_fwd, record.pair_bwd
    for offset, count in enumerate(counts.tolist()):
        inputs, outputs = pairs[:, offset, :count]
        assert forward[offset, outputs].equal(inputs)
        assert back[offset, inputs].equal(outputs)
    assert (forward >= 0).sum() == (back >= 0).sum() == counts.sum()


def test_pair_lists_pool_and_go_back_and_are_verified():
    x, inverse = cloud(), spconv.SparseInverseConv3d(2, 3, 3, "a", False).double()
    x.features.requires_grad_()
    y = spconv.SparseMaxPool3d(3, 2, indice_key="a")(x)
    lists = y.indice_dict["a"].indice_pairs, y.indice_dict["a"].indice_pair_num
    assert ops.indice_maxpool(x.features, *lists, len(y.indices)).equal(y.features)
    torch.testing.assert_close(
        ops.indice_maxpool_backward(x.features, y.features, y.features, *lists),
        *torch.autograd.grad(y.features, x.features, y.features),
    )
    back = spconv.functional.indice_inverse_conv(y.features, inverse.weight, *lists, 60, None)
    torch.testing.assert_close(back, inverse(y).features)
    lists[0][0, 13, 0] = 60
    with pytest.raises((ValueError, RuntimeError), match="60"):
        ops.indice_maxpool(x.features, *lists, len(y.indices))


def test_a_large_cloud_gives_the_same_result_from_maps_that_are_not_kept():
    x = cloud(1, (1 << 19,), 1 << 18, samples=1)
    layers = spconv.SparseSequential(
        spconv.SparseConv1d(1, 1, 2, 2, indice_key="a"), spconv.SparseInverseConv1d(1, 1, 2, "a")
    ).double()
    with torch.no_grad():
        found = layers(x)
    assert found.features.equal(layers(fresh(x)).features)
