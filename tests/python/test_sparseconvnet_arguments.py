"""Each argument of SparseConvNet's API is honoured or refused, and no value is narrowed."""

import pickle

import pytest
import torch
from sparseconvnet_helpers import column, flat, line, ones

import voxact.minkowski as ME
import voxact.sparseconvnet as scn


def test_after_mode_0_the_output_layer_copies_any_level(device):
    features = column([1, 10, 100]).requires_grad_()
    x = scn.InputLayer(1, 8, mode=0)([torch.tensor([[0], [1], [5]]), features])
    coarse = ones(scn.Convolution, 2, 2)(x)
    rows = scn.OutputLayer(1)(coarse)
    assert flat(torch.autograd.grad(rows.sum(), features)[0]) == [1, 1, 1]
    assert flat(rows.detach().mul_(2)) == [22, 200]
    assert flat(scn.OutputLayer(1)(pickle.loads(pickle.dumps(coarse.detach())))) == [11, 100]


def test_the_compiled_module_says_whether_cuda_was_built():
    assert scn.SCN.is_cuda_build() is ME.is_cuda_available()
    with pytest.raises(AttributeError, match=r"SCN\.Convolution_updateOutput is compiled"):
        _ = scn.SCN.Convolution_updateOutput


def test_a_flat_early_checkpoint_loads_and_a_transposed_one_does_not(device):
    layer = scn.SubmanifoldConvolution(1, 2, 1, 3, False)
    layer.load_state_dict({"weight": column([1, 2, 3, 4, 5, 6])})
    assert flat(layer(line([0, 1], torch.tensor([[1.0, 0], [0, 10]]))).features) == [63, 41]
    with pytest.raises(RuntimeError, match="size mismatch for weight"):
        layer.load_state_dict({"weight": torch.ones(1, 6)})


def test_sparse_weights_are_used(device):
    spread, linear = ones(scn.SubmanifoldConvolution, 5), scn.NetworkInNetwork(1, 1, False)
    spread.weight = torch.nn.Parameter(column([1, 0, 1, 0, 1]).view(5, 1, 1, 1).to_sparse())
    linear.weight = torch.nn.Parameter(column([2]).to_sparse())
    assert flat(linear(spread(line([0, 1, 2], [1, 10, 100]))).features) == [202, 20, 202]


def test_input_helpers_narrow_nothing():
    site, value = torch.tensor([[3]], dtype=torch.uint8), torch.tensor([[0.1]], dtype=torch.float64)
    assert flat(scn.pad_with_batch_idx(site, 300)) == [3, 300]
    assert flat(scn.prepare_BLInput([(site, value)])[1]) == [0.1]
    batch = scn.InputBatch(1, 8)
    for _ in range(301):
        batch.add_sample()
    batch.set_locations(site, value)
    assert (flat(batch.get_spatial_locations()), flat(batch.features)) == ([3, 300], [0.1])


def test_a_hard_gate_passes_its_gradient(device):
    layer = scn.Sparsify(1, 1, "fakeGradHardSigmoid")
    torch.nn.init.ones_(layer.net[0].weight)
    kept = layer(line([0, 1], [-3, 5]))
    kept.mask.sum().backward()
    assert (flat(kept.features), flat(kept.mask)) == ([5], [0, 1])
    assert flat(layer.net[0].weight.grad) == [2]


REFUSED = {
    r"must be \[rows, 2\]": lambda: scn.SparseToDense(1, 2)(line([0], [1])),
    "not 'bottleneck'": lambda: scn.SparseResNet(2, 1, [["bottleneck", 4, 1, 1]]),
    "no layer": lambda: scn.SparseVggNet(2, 1, [["MP", 3, 2, 1]]),
    "no activation 'relu'": lambda: scn.Sparsify(1, 1, "relu"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_argument_that_cannot_be_honoured_is_named(message):
    with pytest.raises(ValueError, match=message):
        REFUSED[message]()
