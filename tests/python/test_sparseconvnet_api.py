"""What the recorded cases of SparseConvNet leave out."""

import copy
import io
from pathlib import Path

import pytest
import torch
from helpers import leaf
from sparseconvnet_helpers import by_x, column, flat, line, ones, random_input, u_net
from torch.nn.utils import prune

import voxact.sparseconvnet as scn
from benchmarks.accuracy import relative_error
from voxact.functional import segment_reduce

pytestmark = pytest.mark.usefixtures("device")
STORED = Path(__file__).parent / "data" / "sparseconvnet_v1.pt"

LAYERS = {
    "submanifold": lambda: [scn.SubmanifoldConvolution(2, 2, 4, [2, 3], True, 2)],
    "permutohedral": lambda: [scn.PermutohedralSubmanifoldConvolution(2, 2, 3, True)],
    "down and up": lambda: [
        scn.Convolution(2, 2, 3, 3, 2, True),
        scn.Deconvolution(2, 3, 2, 3, 2, False),
    ],
    "full": lambda: [scn.FullConvolution(2, 2, 2, 3, 2, True)],
    "max": lambda: [scn.MaxPooling(2, 3, 2)],
    "average": lambda: [scn.AveragePooling(2, 3, 2), scn.UnPooling(2, 3, 2)],
    "norm": lambda: [scn.BatchNormLeakyReLU(2)],
    "context": lambda: [scn.MultiscaleShapeContext(2, 2, 2, 3, 3, 2, bn=False)],
}


@pytest.mark.parametrize("name", LAYERS)
def test_gradients_of_both_orders(name):
    network = scn.Sequential(scn.InputLayer(2, 5, 4), *LAYERS[name]()).double()
    sites, names = random_input(2, 2, 5, 12)[0], [name for name, _ in network.named_parameters()]

    def run(features, *weights):
        state = dict(zip(names, weights, strict=True))
        return torch.func.functional_call(network, state, ([sites, features],)).features.sin()

    inputs = leaf(12, 2), *(leaf(*weight.shape) for weight in network.parameters())
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(run, inputs, fast_mode=True)


@pytest.mark.parametrize("dimension", [5, 6])
def test_five_and_six_dimensions(dimension):
    sites, features = random_input(1, dimension, 2, 40, torch.float64)
    layer = scn.Convolution(dimension, 1, 1, 2, 2, False).double()
    x = scn.InputLayer(dimension, 2)([sites, features])
    expected = scn.SparseToDense(dimension, 1)(x).flatten(1) @ layer.weight.flatten()
    torch.testing.assert_close(scn.SparseToDense(dimension, 1)(layer(x)).flatten(), expected)


def test_the_permutohedral_kernel_reads_the_nearest_sites():
    for dimension, centre in ((1, 0), (2, 3), (3, 0)):
        basis, inverse = scn.permutohedral_basis(dimension)
        torch.testing.assert_close(basis @ inverse, torch.eye(dimension))
        grid = torch.ones(1, 1, *[3] * dimension)
        layer = scn.PermutohedralSubmanifoldConvolution(
            dimension, 1, dimension**2 + dimension + 1, False
        )
        layer.weight.data = torch.eye(layer.nOut)[:, None, None]
        x = scn.DenseToSparse(dimension)(grid)
        x.features = torch.arange(len(x.features))[:, None].float()
        read = layer(x).features[len(x.features) // 2].long().cpu()
        steps = (x.get_spatial_locations()[read, :-1] - 1).to(basis)
        assert len(set(read.tolist())) == layer.nOut
        assert flat((steps @ basis).norm(dim=1)) == pytest.approx(
            [float(k != centre) for k in range(layer.nOut)], abs=1e-6
        )


def test_older_checkpoint_layouts_load():
    saved, loaded, points = u_net(), u_net().eval(), random_input(2)
    saved(points)
    old = {
        key.replace("running_m", "runningM").replace("running_v", "runningV"): (
            value[:, 0] if value.dim() == 4 else value
        )
        for key, value in saved.state_dict().items()
    }
    keys = list(old)
    loaded.load_state_dict(old)
    assert torch.equal(loaded(points), saved.eval()(points))
    assert list(old) == keys


def test_checkpoint_files_keep_the_newest_and_the_powers_of_two(tmp_path, device):
    model, name, cuda = (
        scn.NetworkInNetwork(1, 1, False),
        str(tmp_path / "run[1]"),
        device.type == "cuda",
    )
    assert scn.checkpoint_restore(model, name, "unet", cuda) == 1
    for epoch in range(1, 7):
        torch.nn.init.constant_(model.weight, epoch)
        scn.checkpoint_save(model, name, "unet", epoch, cuda)
    kept = sorted(file.name for file in tmp_path.iterdir())
    assert kept == [f"run[1]-00000000{epoch}-unet.pth" for epoch in (1, 2, 4, 6)]
    assert (scn.checkpoint_restore(model, name, "unet", cuda, 2), model.weight.item()) == (3, 2)
    assert (scn.checkpoint_restore(model, name, "unet", cuda), model.weight.item()) == (7, 6)


def test_models_and_tensors_can_be_copied_and_pickled():
    network = u_net().eval()
    x = network[0](random_input(2))
    expected = network[1:](x)
    torch.save((network, x), file := io.BytesIO())
    file.seek(0)
    for twin, y in (copy.deepcopy((network, x)), torch.load(file, weights_only=False)):
        assert torch.equal(twin[1:](y), expected)


def test_the_first_pickles_still_open(device):
    stored = torch.load(STORED, map_location="cpu", weights_only=False)
    found = stored["network"].to(device)(stored["input"].to(device))
    torch.testing.assert_close(found.cpu(), stored["output"])
    assert segment_reduce(torch.tensor([1.0, 10, 100], device="cpu"), stored["pairs"]).tolist() == [
        100,
        101,
    ]


def test_checkpointing_autocast_and_compile_give_the_same_results(device):
    network, points = u_net(), random_input(2)

    def results(model):
        scores = model(points)
        return [scores, *torch.autograd.grad(scores.sin().sum(), list(network.parameters()))]

    expected = results(network)
    saving = scn.Sequential(network[0], scn.CheckpointedSequential(*network[1:4]), network[4])
    for model in (saving, torch.compile(network, backend="aot_eager")):
        torch.testing.assert_close(results(model), expected)
    with torch.autocast(device.type, torch.bfloat16):
        assert 0 < relative_error(results(network)[0].detach(), expected[0].detach()) < 4e-2


def test_sparsify_keeps_the_sites_that_score():
    x = line([0, 2, 5], [1, -1, 3])
    assert by_x(scn.SparsifyFCS(1)(x)) == {0: 1, 5: 3}
    layer = scn.Sparsify(1, 1)
    torch.nn.init.constant_(layer.net.weight, -2)
    kept = layer(x)
    assert (by_x(kept), flat(kept.mask)) == ({2: -1}, [-2, 2, -6])
    assert by_x(ones(scn.Convolution, 2, 2)(kept)) == {1: -1}


def test_shape_context_and_coordinates_join_planes():
    x = line([0, 1, 4], [1, 10, 100], size=5)
    assert scn.ShapeContext(1, 1)(x).features.tolist() == [[0, 1, 10], [1, 10, 0], [0, 100, 0]]
    assert scn.AddCoords()(x).features.tolist() == [[1, -1], [10, -0.5], [100, 1]]


def test_tensors_are_appended_and_compared_by_site():
    a, b = line([0, 1], [1, 2]), line([3, 1], [2, 5])
    both = scn.append_tensors([a, b])
    assert both.get_spatial_locations().tolist() == [[0, 0], [1, 0], [3, 1], [1, 1]]
    assert (flat(both.features), both.batch_size(), a.batch_size()) == ([1, 2, 2, 5], 2, 1)
    assert scn.compare_sparse(a, b).item() == pytest.approx((1 + 9 + 4) / 3)


def test_dropout_in_training_does_not_rescale():
    x = scn.SparseConvNetTensor(torch.ones(200, 100))
    each, shared = (kind(0.25)(x).features for kind in (scn.Dropout, scn.BatchwiseDropout))
    assert set(flat(each)) == set(flat(shared)) == {0, 1}
    assert each.mean().item() == pytest.approx(0.75, abs=0.02)
    assert torch.equal(shared, shared[:1].expand(200, -1))


def test_spectral_norm_scales_the_largest_singular_value():
    layer = scn.spectral_norm(scn.SubmanifoldConvolution(1, 1, 3, 3, False), 200, norm=2)
    layer(line([0, 1], [1, 2])).features.sum().backward()
    assert torch.linalg.matrix_norm(layer.weight.flatten(0, -2), 2).item() == pytest.approx(2, 1e-3)
    assert layer.weight_orig.grad.any()


def test_a_weight_can_be_initialised_after_spectral_norm():
    layer = scn.spectral_norm(scn.NetworkInNetwork(2, 2, False))
    torch.nn.init.ones_(layer.weight)
    assert flat(layer.weight_orig) == [1] * 4


def test_a_bias_that_is_not_a_parameter_counts():
    for layer in (scn.NetworkInNetwork(1, 1, True), scn.SubmanifoldConvolution(1, 1, 1, 3, True)):
        torch.nn.init.ones_(layer.weight)
        torch.nn.init.constant_(layer.bias, 10)
        assert by_x(prune.identity(layer, "bias")(line([0], [1]))) == {0: 11}


def test_loosely_made_tensors_and_sequences_work():
    bare = scn.SparseConvNetTensor(column([-1, 2]))
    network = scn.Sequential().add(lambda x: [x, x]).add(scn.AddTable())
    assert flat(network(bare).features) == [-2, 4]
    assert scn.ReLU()(scn.SparseConvNetTensor(bare.features[:, 0])).features.tolist() == [0, 2]

    empty = scn.InputBatch(1, 8)
    empty.add_sample()
    empty.features = empty.features.to(bare.features.device)
    network = scn.Sequential(
        scn.ReLU(), scn.MaxPooling(1, 2, 2), scn.Convolution(1, 3, 4, 2, 2, False)
    )
    assert network(empty).features.shape == (0, 4)


def test_reweight_standardises_each_layer():
    network = scn.Sequential(scn.SubmanifoldConvolution(3, 2, 4, 3, True, 2))
    features = network.reweight(scn.InputLayer(3, 8)(random_input(2))).features
    torch.testing.assert_close(torch.std_mean(features, 0), (torch.ones(4), torch.zeros(4)))


def test_an_input_batch_follows_its_features(device):
    with torch.device("cpu"):
        batch = scn.InputBatch(1, 4)
        batch.add_sample_from_tensor(column([1, 0, 10, 100]), torch.tensor([1]))
        assert by_x(batch) == {1: 1, 3: 10}
        batch.set_location(torch.tensor([2]), torch.tensor([5.0]))
    y = ones(scn.SubmanifoldConvolution, 3)(batch.to(device))
    assert (by_x(y), y.features.device) == ({1: 6, 3: 15, 2: 16}, device)


def test_padded_input_is_prepared():
    samples = [(torch.tensor([[3]]), column([1])), (torch.tensor([[0], [1]]), column([2, 4]))]
    x = scn.BLInputLayer(1, 4)(scn.prepare_BLInput(samples))
    assert scn.BLOutputLayer(1)(x).tolist() == [[[1], [0]], [[2], [4]]]
    located = scn.batch_location_tensors([sites for sites, _ in samples])
    assert located.tolist() == x.get_spatial_locations().tolist() == [[3, 0], [0, 1], [1, 1]]


@pytest.mark.parametrize("name", ["RandomizedStrideConvolution", "threadDatasetIterator"])
def test_what_is_left_out_is_named_and_listed(name):
    with pytest.raises(AttributeError, match=f"has no {name}; docs/sparseconvnet.md"):
        getattr(scn, name)
    assert name in (Path(__file__).parents[2] / "docs/sparseconvnet.md").read_text()
