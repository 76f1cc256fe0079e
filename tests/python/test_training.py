"""Whole networks in training: their gradients, their bits, and torch's ways of running them."""

import copy
import gc
import pickle
from functools import partial

import pytest
import torch
from helpers import random_cloud
from torch.utils.checkpoint import checkpoint

import voxact
from benchmarks import baseline
from benchmarks.accuracy import paths_for, relative_error
from examples.street_scene import simulate
from examples.train import OnTensors
from voxact import functional as F
from voxact._engine.library import ops


def small_unet():
    return voxact.models.MinkUNet(4, 5, stem=8, encoder=(8, 16), decoder=(16, 8))


def street(device, dtype=torch.float32):
    points = torch.from_numpy(simulate(beams=24, steps=300)[0]).to(device)
    voxels = voxact.voxelize(points[:, :3], 0.3)
    return voxels.reduce(points).to(dtype), voxels.coordinate_map.coordinates()


def gradient_of(network, *inputs, call=None):
    network.zero_grad()
    scores = (network if call is None else call)(*inputs)
    labels = torch.arange(len(scores)) * 7 % scores.shape[1]
    torch.nn.functional.cross_entropy(scores, labels, reduction="none").mean().backward()
    return torch.cat([parameter.grad.flatten() for parameter in network.parameters()])


@pytest.mark.parametrize("training", [True, False])
def test_gradients_and_running_moments_match_the_plain_network(device, training):
    ours = OnTensors(small_unet().double()).train(training)
    plain = baseline.Trainable(copy.deepcopy(ours.model)).train(training)
    cloud = street(device, torch.float64)
    assert relative_error(gradient_of(ours, *cloud), gradient_of(plain, *cloud)) < 1e-10
    for (name, own), theirs in zip(ours.named_buffers(), plain.buffers(), strict=True):
        if "running" in name:
            torch.testing.assert_close(own, theirs)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_is_as_exact_as_in_the_plain_network(device, training, dtype):
    """Rounding flips some ReLUs, which costs either network some percent of its gradient."""
    model, cloud = small_unet(), street(device)
    expected = gradient_of(OnTensors(model).train(training), *cloud).double()

    def error(network):
        def narrow(*inputs):
            with torch.autocast(device.type, dtype):
                scores = network.train(training)(*inputs)
            assert scores.dtype == dtype
            return scores.float()

        return relative_error(gradient_of(network, *cloud, call=narrow), expected)

    assert error(OnTensors(model)) < 2 * error(baseline.Trainable(model)) < 0.7


class Everything(torch.nn.Module):
    """Each kind of operation, in one network."""

    def __init__(self):
        super().__init__()
        self.unet = small_unet()
        self.depthwise = voxact.nn.Conv(5, 5, 5, groups=5, bias=True)
        self.norm = voxact.nn.InstanceNorm(5)

    def forward(self, features, coordinates):
        field = voxact.PointField(features, coordinates * features.new_tensor([1, 0.7, 0.7, 0.7]))
        x = self.norm(self.depthwise(self.unet(field.voxelize())))
        coarse = voxact.nn.Pool("max", 3, stride=2)(x)
        x = (
            x
            + voxact.nn.PoolTranspose("mean")(coarse)
            + F.broadcast(F.global_pool(x), x.coordinate_map)
        )
        x = F.union([F.prune(x, x.features[:, 0] > 0), F.interpolate(coarse, field).splat()])
        scores = F.slice_to_points(x, field).features
        rows = torch.arange(len(scores), device=scores.device)
        return F.spmm(rows // 3, rows, scores[:, 0], (len(rows), len(rows)), scores)


@pytest.mark.parametrize("dtype", [None, torch.float16])
def test_twenty_training_steps_give_the_same_bits_with_any_threads(device, dtype):
    start, cloud, threads = Everything(), street(device), torch.get_num_threads()

    def step(run):
        network = copy.deepcopy(start)
        optimizer = torch.optim.SGD(network.parameters(), 0.1, momentum=0.9)

        def forward(*inputs):
            with torch.autocast(device.type, dtype, enabled=dtype is not None):
                return network(*inputs).float()

        torch.set_num_threads(4 if run % 2 else 1)
        gradient = gradient_of(network, *cloud, call=forward)
        optimizer.step()
        return gradient, *network.state_dict().values()

    try:
        first, *others = map(step, range(20))
    finally:
        torch.set_num_threads(threads)
    assert first[0].isfinite().all()
    assert all(all(map(torch.equal, first, other)) for other in others)


def test_each_path_repeats_its_gradient(device):
    network, cloud = OnTensors(small_unet()), street(device)
    for path in paths_for(device, torch.float32):
        with voxact.options(path=path):
            assert torch.equal(gradient_of(network, *cloud), gradient_of(network, *cloud))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_same_gradient(device, reentrant):
    network, (features, coordinates) = Everything(), street(device)
    cloud = features.requires_grad_(), coordinates
    again = gradient_of(
        network, *cloud, call=lambda *inputs: checkpoint(network, *inputs, use_reentrant=reentrant)
    )
    assert torch.equal(again, gradient_of(network, *cloud))


def test_checkpointing_takes_and_gives_sparse_tensors(device):
    model, cloud = small_unet(), street(device)
    expected = gradient_of(OnTensors(model), *cloud)
    for block in (model.encoder[0].first, model.decoder[1].second.second):
        block.forward = lambda *args, run=block.forward, **kwargs: checkpoint(
            run, *args, use_reentrant=False, **kwargs
        )
    assert torch.equal(gradient_of(OnTensors(model), *cloud), expected)


@pytest.mark.parametrize("trained", ["first.conv", "second.conv", "shortcut.conv", "first.norm"])
def test_a_block_with_frozen_parts_gives_the_others_their_gradients(device, trained):
    model, cloud = small_unet(), street(device)
    gradient_of(OnTensors(model), *cloud)
    weight = model.decoder[0].first.get_submodule(trained).weight
    expected, weight.grad = weight.grad, None
    model.requires_grad_(False)
    weight.requires_grad_()
    scores = OnTensors(model)(*cloud)
    labels = torch.arange(len(scores)) * 7 % scores.shape[1]
    loss = torch.nn.functional.cross_entropy(scores, labels, reduction="none").mean()
    for _ in range(2):
        assert torch.equal(torch.autograd.grad(loss, weight, retain_graph=True)[0], expected)


def test_a_checkpointed_layers_input_may_be_read_before_the_backward_pass(device):
    model, cloud = small_unet(), street(device)
    expected = gradient_of(OnTensors(model), *cloud)
    for part in (model.decoder[0].first, model.encoder[0].first.second):
        part.forward = partial(checkpoint, part.forward, use_reentrant=False)
        part.register_forward_hook(lambda module, inputs, y: inputs[0].features is None or y)
    assert torch.equal(gradient_of(OnTensors(model), *cloud), expected)


def test_a_checkpointed_closures_input_may_be_read_before_the_backward_pass():
    """Torch itself reads the features of a checkpoint's arguments, but not those of a closure."""
    model, cloud = small_unet(), street("cpu")
    expected = gradient_of(OnTensors(model), *cloud)
    block = model.decoder[0].first
    forward = block.forward

    def checkpointed(x):
        y = checkpoint(lambda: forward(x), use_reentrant=False)
        assert x.features.requires_grad
        return y

    block.forward = checkpointed
    assert torch.equal(gradient_of(OnTensors(model), *cloud), expected)


@pytest.mark.parametrize("name", ["first", "second", "shortcut"])
def test_a_norm_in_evaluation_keeps_to_its_running_moments_in_a_block_that_trains(name):
    model, cloud = small_unet().double(), street("cpu", torch.float64)
    norm = model.decoder[0].first.get_submodule(name).norm.eval()
    found = gradient_of(OnTensors(model), *cloud)
    assert not norm.running_mean.any()
    # A hook makes the layer call its norm.
    norm.register_forward_hook(lambda *_: None)
    torch.testing.assert_close(found, gradient_of(OnTensors(model), *cloud))


def test_a_hook_that_changes_a_result_is_followed(device):
    model, cloud = small_unet(), street(device)
    block = model.encoder[0].first
    block.first.register_forward_hook(
        lambda module, inputs, y: y.features.data.zero_() is None or y
    )
    gradient_of(OnTensors(model), *cloud)
    assert not block.second.conv.weight.grad.any()


def test_inference_mode_then_training_on_one_cloud(device):
    model, x = small_unet(), voxact.SparseTensor(*street(device))
    with torch.inference_mode():
        expected = F.global_pool(F.instance_norm(model(x)), "max").features
    y = F.global_pool(F.instance_norm(model(x)), "max").features
    y.sum().backward()
    assert torch.equal(y, expected)


def test_compile_gives_the_same_results_quietly(device, caplog):
    class Mixed(Everything):
        def forward(self, features, coordinates):
            return super().forward(features.sin() * 2, coordinates).tanh()

    network, cloud = Mixed(), street(device)
    expected = gradient_of(network, *cloud)
    compiled = torch.compile(network, backend="aot_eager")
    for rows in (1000, None):
        found = gradient_of(network, *(tensor[:rows] for tensor in cloud), call=compiled)
    assert relative_error(found, expected.double()) < 1e-5
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_no_points_give_every_parameter_a_zero_gradient(device):
    network = Everything()
    before = copy.deepcopy(network.state_dict())
    network(torch.zeros(0, 4), torch.zeros(0, 4)).sum().backward()
    assert all(not parameter.grad.any() for parameter in network.parameters())
    torch.testing.assert_close(network.state_dict(), before)


def test_a_step_frees_its_maps_without_the_garbage_collector(device):
    network, cloud = Everything(), street(device)

    def in_use():
        gradient_of(network, *cloud)
        return ops.live_objects()

    in_use()
    gc.collect()
    gc.disable()
    try:
        assert in_use() == in_use()
    finally:
        gc.enable()


def test_a_model_and_its_result_can_be_copied_after_a_step(device):
    network, cloud = Everything(), street(device)
    expected = gradient_of(network, *cloud)
    for twin in (copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        assert torch.equal(gradient_of(twin, *cloud), expected)
    y = network.unet(random_cloud(4))
    for twin in (copy.deepcopy(y), pickle.loads(pickle.dumps(y))):
        assert torch.equal(twin.features, y.features)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
@pytest.mark.parametrize(
    "make",
    [
        lambda: voxact.nn.Conv(3, 3),
        lambda: voxact.nn.Pool("max"),
        lambda: voxact.nn.BatchNorm(3).eval(),
        lambda: voxact.nn.InstanceNorm(3),
    ],
)
def test_forward_mode_is_refused_even_where_nothing_needs_a_gradient(make):
    layer, x = make().requires_grad_(False), random_cloud(3)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        layer(x.with_features(torch.autograd.forward_ad.make_dual(x.features, x.features)))
    with pytest.raises(RuntimeError, match="functorch transforms"):
        torch.func.jvp(lambda f: layer(x.with_features(f)).features, (x.features,), (x.features,))
