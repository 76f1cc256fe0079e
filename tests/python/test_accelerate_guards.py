"""An accelerated model is never silently stale: it records again, runs eagerly, or refuses."""

import inspect
import random
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from accelerate_helpers import Around, Minkowski, Native, Scn, Twins, cloud, counting_replays
from torch import nn
from torch.utils.checkpoint import checkpoint

import voxact
import voxact.minkowski as ME
from benchmarks.accuracy import relative_error
from voxact._engine import ops

pytestmark = pytest.mark.usefixtures("device")
GAIN, CALLS, STEP = 1.0, [], 0


class Defaults:
    gain = 1.0


@dataclass(slots=True)
class Slotted:
    gain: float = 1.0


class Scale(nn.Module):
    shift = 0.0

    def __init__(self):
        super().__init__()
        self.factors, self.options = [1.0], {"power": 1}
        self.config, self.table = SimpleNamespace(gain=1.0), np.ones(2)
        self.defaults, self.slotted = Defaults(), Slotted()
        self.weight, self.square = nn.Parameter(torch.ones(1)), nn.Parameter(torch.randn(4, 4))
        self.register_buffer("switch", torch.tensor(1.0))
        self.norm, self.steps = nn.BatchNorm1d(4), nn.Sequential(nn.Tanh())

    def forward(self, x):
        x = self.steps(self.norm(x @ self.square)) * self.weight + self.shift
        x = x * self.factors[-1] * self.config.gain * self.options["power"] * float(self.table[0])
        x = x * self.defaults.gain * self.slotted.gain * getattr(self.config, "more", 1)
        return x * GAIN if self.switch > 0 else -x


class Other(Scale):
    def forward(self, x):
        return super().forward(x) * 2


def set_data(tensor, data):
    tensor.data = data


def replace_and_edit_list(m):
    m.factors = [1.0]
    yield
    m.factors[0] = 3.0


CHANGES = {
    "a part's mode": lambda m: m.norm.eval(),
    "momentum": lambda m: setattr(m.norm, "momentum", 0.7),
    "no momentum": lambda m: setattr(m.norm, "momentum", None),
    "an attribute of the instance": lambda m: setattr(m, "shift", 2.0),
    "a list": lambda m: m.factors.append(2.0),
    "an equal list, and then its item": replace_and_edit_list,
    "a dict": lambda m: m.options.update(power=2),
    "an object": lambda m: setattr(m.config, "gain", 3.0),
    "a new attribute of an object": lambda m: setattr(m.config, "more", 3.0),
    "an object's default": lambda m: setattr(m.defaults, "gain", 3.0),
    "a slot": lambda m: setattr(m.slotted, "gain", 3.0),
    "an array": lambda m: m.table.fill(2),
    "a buffer that is branched on": lambda m: m.switch.data.fill_(-1),
    "an equal parameter": lambda m: setattr(m, "weight", nn.Parameter(m.weight.detach())),
    "a parameter's memory": lambda m: set_data(m.square, m.square.data * 2),
    "a parameter's strides": lambda m: set_data(m.square, m.square.data.t()),
    "a buffer": lambda m: setattr(m.norm, "running_mean", m.norm.running_mean + 1),
    "requires_grad": lambda m: m.square.requires_grad_(False),
    "a new layer": lambda m: m.steps.append(nn.Sigmoid()),
    "a replaced layer": lambda m: setattr(m, "norm", nn.Identity()),
    "a replaced forward": lambda m: setattr(m.steps, "forward", torch.sin),
    "a class": lambda m: setattr(m, "__class__", Other),
}


def scaled():
    return Twins(Around(lambda m, x: m.scale(x), scale=Scale()))


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_recorded(name):
    twins = scaled()
    twins.step(*cloud())
    changes = [CHANGES[name](model.scale) for model in twins]
    for _ in zip(*changes, strict=True) if inspect.isgenerator(changes[0]) else ():
        twins.step(*cloud())
    twins.assert_replays(cloud(), cloud())


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (inspect.getmodule(Scale), "GAIN", 2.0),
        (Scale, "shift", 1.0),
        (nn.Tanh, "forward", lambda self, x: x.sin()),
    ],
)
def test_a_change_outside_the_model_is_recorded(owner, name, value, monkeypatch):
    twins = scaled()
    twins.step(*cloud())
    monkeypatch.setattr(owner, name, value)
    twins.assert_replays(cloud(), cloud())


def test_a_replay_that_ran_ahead_of_the_guard_is_thrown_away():
    twins = scaled()
    for model in twins:
        model.eval()
    twins.assert_replays(cloud(), cloud())
    for model in twins:
        model.scale.factors[0] = 2.0
    twins.assert_replays(cloud(), cloud())


def test_an_equal_number_needs_no_recording():
    twins = scaled()
    twins.step(*cloud())
    twins.fast.scale.norm.momentum = float("0.1")
    with counting_replays() as replays:
        twins.step(*cloud())
    assert replays.call_count == 1


def test_a_closure_is_watched():
    gain = 1.0
    twins = Twins(Around(lambda m, x: x * gain))
    twins.step(*cloud())
    gain = 2.0
    twins.assert_replays(cloud(), cloud())


def test_the_settings_of_a_dialects_layer_are_watched():
    twins = Twins(Minkowski())
    twins.step(*cloud())
    for model in twins:
        model.stem.kernel_generator.kernel_dilation[0] = 2
    twins.assert_replays(cloud(), cloud())
    twins = Twins(Scn())
    twins.step(*cloud())
    for model in twins:
        model.net[1].filter_size.copy_(torch.tensor([9, 3, 1]))
    twins.assert_replays(cloud(), cloud())


def test_modes_that_alternate_are_each_recorded_once():
    twins = Twins(Native())
    with counting_replays() as replays:
        for training in (True, False) * 3:
            for model in twins:
                model.train(training)
            twins.step(*cloud())
    assert replays.call_count == 6 + 2


HOOKS = {
    "forward": lambda m, seen: m.stem.register_forward_hook(lambda *_: seen.append(1)),
    "pre": lambda m, seen: m.norm.bn.register_forward_pre_hook(lambda *_: seen.append(1)),
    "root": lambda m, seen: m.register_forward_hook(lambda *_: seen.append(1)),
    "backward": lambda m, seen: m.head.linear.register_full_backward_hook(
        lambda *_: seen.append(1)
    ),
    "global": lambda m, seen: nn.modules.module.register_module_forward_hook(
        lambda module, *_: seen.append(1) if module is m.stem else None
    ),
}


@pytest.mark.parametrize("name", HOOKS)
def test_a_hook_is_called_until_it_is_removed(name):
    twins, seen = Twins(Minkowski()), []
    twins.step(*cloud())
    with HOOKS[name](twins.fast, seen), pytest.warns(UserWarning, match="eagerly: .*hook"):
        twins.step(*cloud())
    assert seen == [1]
    with counting_replays() as replays:
        twins.step(*cloud())
    assert replays.called


def test_a_trace_sees_every_layer():
    model, given = voxact.accelerate(Around(lambda m, x: x)), cloud(dtype=torch.float32)
    model(*given)
    with voxact.trace() as records, pytest.warns(UserWarning, match="voxact.trace"):
        model(*given)
    assert len(records) == 2


def test_what_changes_in_every_step_ends_up_eager():
    twins = Twins(Around(lambda m, x: x * m.gain, gain=0))
    for gain in range(16):
        twins.fast.gain = twins.eager.gain = gain
        twins.step(*cloud(20))
    twins.fast.gain = twins.eager.gain = 16
    with pytest.warns(UserWarning, match="gain changes too often"):
        twins.step(*cloud(20))


def counts_in_itself(self, x):
    self.calls += 1
    return x


def counts_in_a_buffer(self, x):
    self.seen.add_(1)
    return x


def keeps_its_features(self, x):
    self.last = x
    return x


def clamps_its_weight(self, x):
    self.second.weight.data.mul_(0.5)
    return x


@pytest.mark.parametrize(
    "middle", [counts_in_itself, counts_in_a_buffer, keeps_its_features, clamps_its_weight]
)
def test_a_model_that_changes_itself_runs_eagerly(middle):
    model = Around(middle, calls=0)
    model.register_buffer("seen", torch.tensor(0))
    twins = Twins(model)
    with pytest.warns(UserWarning, match="eagerly: it.* (changes|writes)"):
        twins.step(*cloud())
    for _ in range(3):
        twins.step(*cloud())
    assert twins.fast.calls == twins.eager.calls


def sets_itself_up(self, x):
    if self.gain is None:
        self.gain = torch.arange(4)
    return x * self.gain


def test_a_model_may_set_itself_up_in_its_first_call():
    twins = Twins(Around(sets_itself_up, gain=None))
    with pytest.warns(UserWarning, match="changes gain"):
        twins.step(*cloud())
    twins.assert_replays()


def logs(self, x):
    CALLS.append(1)
    return x


def follows_a_schedule(self, x):
    global STEP
    STEP += 1
    return x * 2 if STEP > 4 else x


def test_a_global_may_count_calls_only_if_nothing_reads_it():
    Twins(Around(logs)).assert_replays()
    model = voxact.accelerate(Around(follows_a_schedule))
    before = STEP
    with pytest.warns(UserWarning, match="changes STEP"):
        model(*cloud(dtype=torch.float32))
    assert before + 1 == STEP


class Reverses(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def hooks_a_tensor(self, x):
    x.register_hook(lambda gradient: gradient * 2)
    return x


def writes_to_data(self, x):
    x.data.clamp_(min=0)
    return x


REFUSED = {
    "dropout": lambda m, x: nn.functional.dropout(x),
    "noise": lambda m, x: x + torch.randn(4),
    "a branch": lambda m, x: x if x.sum() > 0 else -x,
    "a row count": lambda m, x: x * x.shape[0] ** 0.5,
    "random": lambda m, x: x if random.random() < 2 else -x,
    "numpy's random": lambda m, x: x if np.random.rand() < 2 else -x,
    "a generator": lambda m, x: x if m.generator.random() < 2 else -x,
    "a checkpoint": lambda m, x: checkpoint(torch.sin, x, use_reentrant=False),
    "a tensor's hook": hooks_a_tensor,
    "a write to data": writes_to_data,
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_recorded_is_refused_with_its_line(name):
    norm, middle = nn.BatchNorm1d(4), REFUSED[name]
    model = Around(lambda m, x: middle(m, m.norm(x)), norm=norm, generator=np.random.default_rng(0))
    line = middle.__code__.co_firstlineno + (middle.__name__ != "<lambda>")
    with pytest.raises(ValueError, match=rf'(?s)accelerate cannot.*guards.py", line {line}\b'):
        voxact.accelerate(model)(*cloud(dtype=torch.float32))
    assert norm.num_batches_tracked == 0
    assert not norm.running_mean.any()


def test_a_model_of_stock_layers_is_refused_with_the_line_that_calls_it():
    model = nn.Sequential(ME.MinkowskiConvolution(3, 4, 3, dimension=3), ME.MinkowskiDropout())
    x, line = ME.SparseTensor(*cloud(dtype=torch.float32)), inspect.currentframe().f_lineno + 2
    with pytest.raises(ValueError, match=rf'(?s)Dropout.*guards.py", line {line}\b'):
        voxact.accelerate(model)(x)


class Interpolates(nn.Module):
    def forward(self, field):
        return voxact.functional.interpolate(field.voxelize(2), field).features


def test_coordinates_that_learn_are_left_to_eager_code():
    features, rows = cloud(dtype=torch.float32)
    points = (rows + torch.tensor([0, 0.3, 0.3, 0.3])).requires_grad_()
    with pytest.warns(UserWarning, match="coordinates require a gradient"):
        result = voxact.accelerate(Interpolates())(voxact.PointField(features, points))
    assert torch.autograd.grad(result.sum(), points)[0].any()


def test_a_gradient_of_the_users_own_is_refused():
    model = voxact.accelerate(Around(lambda m, x: Reverses.apply(x)))
    with pytest.raises(ValueError, match=r"(?s)Reverses has a gradient of its own.*guards.py"):
        model(*cloud(dtype=torch.float32))


def test_dropout_is_recorded_in_evaluation():
    Twins(Around(lambda m, x: m.drop(x), drop=nn.Dropout()).eval()).assert_replays()


@pytest.mark.parametrize(
    ("operator", "name"), [("live_forward", "result"), ("live_backward", "gradients")]
)
def test_a_replay_that_differs_is_not_used(operator, name, monkeypatch):
    real = getattr(ops, operator)

    def spoilt(*given):
        found = real(*given)
        (found if operator == "live_forward" else found[1])[0].mul_(2)
        return found

    monkeypatch.setattr(ops, operator, spoilt)
    with pytest.warns(UserWarning, match=f"replay was off by .* {name}"):
        Twins(Native()).step(*cloud())


class Deep(nn.Module):
    """Each norm takes away a large mean, so rounding grows from layer to layer."""

    def __init__(self):
        super().__init__()
        kinds = (
            partial(voxact.nn.Conv, 16, 16, 1),
            partial(voxact.nn.BatchNorm, 16),
            voxact.nn.ReLU,
        )
        self.layers = nn.Sequential(*(make() for _ in range(28) for make in kinds))

    def forward(self, features, rows):
        return self.layers(voxact.SparseTensor(features, rows)).features


def test_a_model_that_amplifies_its_rounding_is_replayed():
    features, rows = cloud(400, channels=16, dtype=torch.float16)
    fast, eager = Twins(Deep(), dtype=torch.float16)
    with counting_replays() as replays:
        fast(features, rows)
        replays.reset_mock()
        found = fast(features, rows).detach()
    given, exact = eager(features, rows).detach(), eager.double()(features.double(), rows).detach()
    assert replays.call_count == 1
    assert relative_error(found, given.double()) > 2e-2
    assert relative_error(found, exact) < 1.5 * relative_error(given, exact)


def test_amplified_rounding_does_not_excuse_a_wrong_replay(monkeypatch):
    real = ops.live_forward
    monkeypatch.setattr(ops, "live_forward", lambda *x: [(y := real(*x))[0] * 1.5, *y[1:]])
    with pytest.warns(UserWarning, match="replay was off by .* result"):
        voxact.accelerate(Deep().half())(*cloud(400, channels=16, dtype=torch.float16))
