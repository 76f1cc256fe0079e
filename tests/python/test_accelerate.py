"""An accelerated model gives what an eager one gives."""

import copy
import gc
import io
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import torch
from accelerate_helpers import (
    DIALECTS,
    Around,
    Minkowski,
    Native,
    Scn,
    Spconv,
    Twins,
    assert_close,
    cloud,
    counting_replays,
    loss_of,
)
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

import voxact
import voxact.minkowski as ME
import voxact.sparseconvnet as scn
import voxact.spconv.pytorch as spconv
from voxact._engine import ops

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("make", DIALECTS)
def test_it_replays_in_training_and_in_evaluation(make):
    twins = Twins(make())
    twins.assert_replays()
    for model in twins:
        model.eval()
    twins.assert_replays(learns_input=False)
    with torch.inference_mode():
        twins.assert_replays(learns_input=False)


@pytest.mark.parametrize("make", DIALECTS)
def test_it_follows_autocast(make, device):
    dtype = torch.float16 if device.type == "cuda" else torch.bfloat16
    twins = Twins(make(), dtype=torch.float32)
    clouds = [cloud(points, dtype=torch.float32) for points in (200, 300)]
    with torch.autocast(device.type, dtype, cache_enabled=False):
        twins.assert_replays(*clouds, tolerance=4 * torch.finfo(dtype).eps)


def test_weights_that_autocast_has_cached_are_followed_too(device):
    model = Scn()
    given = cloud(dtype=torch.float32)
    with counting_replays(), torch.autocast(device.type, torch.bfloat16):
        model(*given)
        voxact.accelerate(model)(*given)
        model.head.weight.data.zero_()
        assert (model(*given) == model.head.bias.bfloat16()).all()


def test_it_is_the_same_module():
    model = Minkowski()
    keys, parameters, pickled = [*model.state_dict()], [*model.parameters()], pickle.dumps(model)
    assert voxact.accelerate(voxact.accelerate(model)) is model
    assert len(pickle.dumps(model)) == len(pickled)
    given = cloud(dtype=torch.float32)
    wanted = model.eval()(*given)
    assert type(model) is Minkowski
    assert [*model.state_dict()] == keys
    assert all(x is y for x, y in zip(model.parameters(), parameters, strict=True))
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    twins = copy.deepcopy(model), torch.load(file, weights_only=False)
    model.stem.kernel.data.zero_()
    for twin in twins:
        torch.testing.assert_close(twin(*given), wanted, atol=1e-4, rtol=1e-4)


def test_it_takes_only_modules():
    with pytest.raises(TypeError, match="model must be a Module"):
        voxact.accelerate(torch.relu)


def test_the_first_call_leaves_no_trace_of_its_trials():
    model, seen = voxact.accelerate(Minkowski()), []
    model.stem.kernel.register_hook(seen.append)
    given, state = cloud(dtype=torch.float32), torch.get_rng_state()
    with counting_replays():
        result = model(*given)
    assert torch.get_rng_state().equal(state)
    assert model.norm.bn.num_batches_tracked == 1
    assert not seen
    assert all(x.grad is None for x in model.parameters())
    result.sum().backward()
    assert len(seen) == 1


def test_a_step_gives_the_same_bits_on_every_run():
    model, given = voxact.accelerate(Native()), cloud(dtype=torch.float32)
    runs = []
    for _ in range(3):
        runs.append(torch.autograd.grad(loss_of(model(*given)), [*model.parameters()]))
    assert all(x.equal(y) for run in runs[1:] for x, y in zip(run, runs[0], strict=True))


def vector(value=0.5):
    return nn.Parameter(torch.full((4,), value) + torch.arange(4) / 8)


def with_no_gradient(self, x):
    with torch.no_grad():
        gate = self.gate(x).sigmoid()
    return x * gate


def with_filled_weight(self, x):
    weight = self.scale.new_zeros(4, 4)
    weight[:2] = self.scale
    return x @ (weight + torch.eye(4))


MIDDLES = {
    "a quotient": lambda: Around(lambda m, x: x / m.scale, scale=vector()),
    "one number": lambda: Around(
        lambda m, x: x * m.k + m.k.exp(), k=nn.Parameter(torch.tensor(0.3))
    ),
    "a learnt power": lambda: Around(
        lambda m, x: x.clamp(min=1e-3).pow(m.p).pow(1 / m.p), p=nn.Parameter(torch.ones(1) * 3)
    ),
    "a learnt slope": lambda: Around(lambda m, x: m.act(x), act=nn.PReLU()),
    "learnt slopes": lambda: Around(lambda m, x: m.act(x), act=nn.PReLU(4)),
    "weight norm": lambda: Around(
        lambda m, x: m.layer(x), layer=parametrizations.weight_norm(nn.Linear(4, 4))
    ),
    "a written weight": lambda: Around(with_filled_weight, scale=vector()),
    "across channels": lambda: Around(
        lambda m, x: m.mix(x[:, None])[:, 0], mix=nn.Conv1d(1, 1, 3, padding=1)
    ),
    "a shared norm": lambda: Around(lambda m, x: m.norm(m.norm(x).sin()), norm=nn.BatchNorm1d(4)),
    "a norm with no tensors": lambda: Around(
        lambda m, x: m.norm(x), norm=nn.BatchNorm1d(4, affine=False, track_running_stats=False)
    ),
    "an unused norm": lambda: Around(lambda m, x: (m.norm(x * x), x)[1], norm=nn.BatchNorm1d(4)),
    "group norm": lambda: Around(lambda m, x: m.norm(x), norm=nn.GroupNorm(1, 4)),
    "detached features": lambda: Around(lambda m, x: x * x.detach().tanh() + x.data),
    "a detached view beside its features": lambda: Around(
        lambda m, x: x * x.detach() + torch.cat([x[:, :1].detach(), x[:, 1:]], 1)
    ),
    "rounding": lambda: Around(lambda m, x: x + ((4 * x).round() / 4 - x).detach()),
    "straight through": lambda: Around(lambda m, x: x + (x.clamp(-0.1, 0.1) - x).detach()),
    "detached weights": lambda: Around(
        lambda m, x: (x * m.scale.detach() + m.scale.data) * m.scale, scale=vector()
    ),
    "no_grad": lambda: Around(with_no_gradient, gate=nn.Linear(4, 4)),
    "dropout of 0": lambda: Around(lambda m, x: m.drop(x), drop=nn.Dropout(0)),
}


@pytest.mark.parametrize("name", MIDDLES)
def test_gradients_go_where_eager_ones_go(name):
    Twins(MIDDLES[name]()).assert_replays()


def test_sparseconvnets_counters_count_each_call_once():
    twins = Twins(Scn())
    with counting_replays():
        for given in (cloud(), cloud(300)):
            counts = []
            for model in twins:
                scn.forward_pass_multiplyAdd_count = scn.forward_pass_hidden_states = 0
                model(*given)
                counts.append((scn.forward_pass_multiplyAdd_count, scn.forward_pass_hidden_states))
            assert counts[0] == counts[1] > (0, 0)


def test_a_frozen_model_passes_gradients_to_its_input():
    Twins(Native().requires_grad_(False)).assert_replays()


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = scn.Sequential(
            scn.InputLayer(3, 16),
            scn.NetworkInNetwork(3, 4, True),
            scn.MaxPooling(3, 2, 2),
        )

    def forward(self, features, rows):
        return self.net([rows[:, [1, 2, 3, 0]], features])


def test_tied_maxima_each_get_the_gradient():
    clouds = [(features.round(), rows) for features, rows in (cloud(), cloud(400))]
    Twins(Pooled()).assert_replays(*clouds)


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.a, self.b = voxact.nn.Conv(3, 4), nn.Linear(4, 2), nn.Linear(4, 1)

    def forward(self, x, *, shift=None):
        y = self.stem(x).features
        y = y if shift is None else y + shift
        return {"a": self.a(y), "b": self.b(y)[:, 0], "detached": y.detach()}


def as_native(features, rows):
    return (voxact.SparseTensor(features, rows),)


@pytest.mark.parametrize("used", ["a", "b"])
def test_a_head_that_the_loss_leaves_out_gets_no_gradient(used):
    Twins(Heads(), as_native, lambda result, _: result[used]).assert_replays()


def test_another_tensor_among_the_arguments_is_followed_and_gets_its_gradient():
    twins = Twins(Heads())
    with counting_replays() as replays:
        for step in range(3):
            (x,), shift = as_native(*cloud()), cloud(1, channels=4)[0].requires_grad_()
            # The second forward pass must not disturb the first one's backward pass.
            losses = (loss_of([m(x, shift=shift), m(x, shift=shift**2)]) for m in twins)
            assert_close(*(torch.autograd.grad(loss, shift) for loss in losses))
            assert replays.call_count == 2 * step + 3


class Pair(NamedTuple):
    first: object
    second: object


class Returns(nn.Module):
    def __init__(self, arrange):
        super().__init__()
        self.conv, self.arrange = voxact.nn.Conv(3, 4), arrange

    def forward(self, x):
        return self.arrange(self.conv(x))


def test_a_tensor_that_is_returned_twice_is_one_tensor_in_the_users_own_tuple():
    def then(result, _):
        assert type(result) is Pair
        result.second.relu_()
        return result

    Twins(Returns(lambda y: Pair(y, y.features)), as_native, then).assert_replays()


def test_results_may_be_views_of_one_tensor():
    def then(result, _):
        result[1].relu_()
        return result

    twins = Twins(Returns(lambda y: (y, y.features[:, 1:3])), as_native, then)
    twins.assert_replays()
    (x,) = as_native(*cloud())
    assert_close(
        *(torch.autograd.grad(loss_of(m(x)), m.conv.weight, create_graph=True) for m in twins)
    )
    Twins(Returns(lambda y: y.features.split(2, 1)), as_native).assert_replays()
    with pytest.warns(UserWarning, match="views that overlap"):
        Twins(Returns(lambda y: (y.features[:, 1:], y.features[:, :2])), as_native).step(*cloud())


def test_an_input_that_is_overwritten_gets_a_gradient_of_zero():
    def overwritten(self, x):
        x = x.clone()
        x[:] = 1
        return x

    Twins(Around(overwritten)).assert_replays()


class OnBatches(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = spconv.SparseSequential(spconv.SparseConv3d(3, 4, 2, 2), nn.BatchNorm1d(4))

    def forward(self, batch):
        given = batch["features"], batch["coordinates"].int(), [32] * 3, batch["batch_size"]
        batch["encoded"] = self.net(spconv.SparseConvTensor(*given))
        return batch


def test_a_batch_dict_is_filled_and_returned():
    def wrap(features, rows):
        samples, name = int(rows[:, 0].max()) + 1, object()
        return ({"features": features, "coordinates": rows, "batch_size": samples, "id": name},)

    def then(result, batch):
        assert result is batch
        return result["encoded"].dense()

    Twins(OnBatches(), wrap, then).assert_replays(cloud(), cloud(samples=3), cloud(samples=1))


@pytest.mark.parametrize("make", [Minkowski, Spconv])
def test_two_forward_passes_share_one_backward_pass(make):
    twins, other = Twins(make()), cloud(500)
    with counting_replays():
        for _ in range(2):
            given = cloud()
            for model in twins:
                first, second = model(*given), model(*other)
                (first.sin().sum() * second.cos().sum()).backward()
            # The gradients accumulate from step to step.
            assert_close(*([x.grad for x in model.parameters()] for model in twins))
            assert_close(*([*model.buffers()] for model in twins))


def test_a_backward_pass_runs_again_only_if_it_was_retained():
    model = voxact.accelerate(Native())
    loss = loss_of(model(*cloud(dtype=torch.float32)))
    first = torch.autograd.grad(loss, [*model.parameters()], retain_graph=True)
    model(*cloud(300, dtype=torch.float32))
    second = torch.autograd.grad(loss, [*model.parameters()])
    assert all(map(torch.equal, first, second))
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_a_weight_that_is_written_before_the_backward_pass_is_an_error():
    model = voxact.accelerate(Minkowski())
    loss = loss_of(model(*cloud(dtype=torch.float32)))
    with torch.no_grad():
        model.down.kernel += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("make", [Minkowski, MIDDLES["a quotient"]])
def test_a_gradient_has_a_gradient(make):
    twins = Twins(make())
    features, rows = cloud()
    for model in twins:
        given = features.clone().requires_grad_()
        once = model(given, rows)
        twice = model(torch.cat([once, once[:, :1]], 1), rows)
        slopes = torch.autograd.grad(
            loss_of(twice), [given, *model.parameters()], create_graph=True
        )
        sum(x.square().sum() for x in slopes).backward()
    assert_close(*([x.grad for x in model.parameters()] for model in twins))
    assert_close(*([*model.buffers()] for model in twins))


def test_a_run_keeps_its_memory_only_until_its_backward_pass_or_its_end():
    model, (features, rows) = voxact.accelerate(Native()), cloud(dtype=torch.float32)
    model(features, rows)
    gc.collect()
    idle = ops.live_objects()
    loss = model(features, rows).sum()
    assert ops.live_objects() == idle + 1
    loss.backward()
    assert ops.live_objects() == idle
    # Autograd's graph now leads from the input to the result that was made of it.
    features[:, :2] += model(features, rows)
    del features
    assert ops.live_objects() == idle


def test_the_first_cloud_is_not_kept():
    model, x = voxact.accelerate(Heads()), voxact.SparseTensor(*cloud(dtype=torch.float32))
    model(x)
    features = weakref.ref(x.features)
    del x
    assert features() is None


def test_torch_compile_gives_the_same_results():
    twins, given = Twins(Around(lambda m, x: x.sin())), cloud()
    assert_close([torch.compile(twins.fast, backend="eager")(*given)], [twins.eager(*given)])


def test_a_checkpoint_may_enclose_the_model():
    twins, given = Twins(Around(lambda m, x: x.sin())), cloud()
    with pytest.warns(UserWarning, match="hooks for saved tensors"):
        result = checkpoint(twins.fast, *given, use_reentrant=False)
    for found in (result, twins.eager(*given)):
        loss_of(found).backward()
    assert_close(*([x.grad for x in model.parameters()] for model in twins))


def test_a_scaler_skips_the_step_that_overflows(device):
    model = voxact.accelerate(Minkowski())
    optimizer, scaler = (
        torch.optim.SGD(model.parameters(), 0.01),
        torch.GradScaler(device.type, 2**24),
    )
    moved = []
    with counting_replays():
        for _ in range(24):
            before = model.stem.kernel.detach().clone()
            with torch.autocast(device.type, torch.float16):
                loss = model(*cloud(dtype=torch.float32)).float().square().mean()
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            moved.append(not model.stem.kernel.equal(before))
    assert not moved[0]
    assert any(moved)
    assert all(x.isfinite().all() for x in model.parameters())


@pytest.mark.parametrize("make", [Native, Minkowski, Scn])
def test_a_cloud_with_no_points_may_come_at_any_time(make):
    twins = Twins(make())
    with counting_replays() as replays:
        for points in (0, 100, 0, 50):
            twins.step(*cloud(points))
    assert replays.call_count == 3


BAD_INPUT = {
    "rows": lambda features, rows: (features[1:], rows),
    "channels": lambda features, rows: (features[:, 1:], rows),
    "axes": lambda features, rows: (features, rows[:, 1:]),
    "one point": lambda features, rows: (features[:1], rows[:1]),
    "outside int32": lambda features, rows: (features, rows.long() * 2**32),
    "outside the size": lambda features, rows: (features, rows + 60),
    "not a tensor": lambda features, rows: (None, rows),
}


@pytest.mark.parametrize("make", [Native, Minkowski, Spconv, Scn])
@pytest.mark.filterwarnings("ignore:accelerate runs")
def test_bad_input_gets_the_usual_error_and_the_next_call_works(make):
    def outcome(model, given):
        try:
            return model(*given).shape
        except Exception as error:
            return type(error), str(error)

    twins = Twins(make())
    for spoil in (BAD_INPUT["rows"], *BAD_INPUT.values()):
        given = spoil(*cloud())
        assert outcome(twins.fast, given) == outcome(twins.eager, given)
        with counting_replays():
            twins.step(*cloud())


def test_threads_share_a_model():
    twins = Twins(MIDDLES["a quotient"]())
    clouds = [cloud(50 + 20 * step) for step in range(8)]
    with ThreadPoolExecutor(4) as pool:
        found = [*pool.map(lambda given: twins.fast(*given), clouds)]
    assert_close(found, [twins.eager(*given) for given in clouds])


def test_an_accelerated_part_is_recorded_with_the_whole():
    twins = Twins(Native())
    voxact.accelerate(twins.fast.net)
    twins.assert_replays()
    given = cloud()
    with counting_replays() as replays:
        compiled = voxact.compile(twins.fast.eval(), given)
        voxact.compile(twins.fast.net, voxact.SparseTensor(*given))
    assert not replays.called
    assert_close([compiled(*given)], [twins.eager.eval()(*given)])


def test_a_global_manager_is_left_to_eager_code():
    twins = Twins(Minkowski())
    twins.step(*cloud())
    ME.set_sparse_tensor_operation_mode(ME.SparseTensorOperationMode.SHARE_COORDINATE_MANAGER)
    try:
        with pytest.warns(UserWarning, match="global coordinate manager"):
            twins.fast(*cloud())
        assert ME.global_coordinate_manager() is not None
    finally:
        ME.clear_global_coordinate_manager()
        ME.set_sparse_tensor_operation_mode(
            ME.SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER
        )
