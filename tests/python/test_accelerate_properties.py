"""Random models, with random changes between their steps, accelerated against eager."""

import gc
import random
import warnings
from functools import partial

import pytest
import torch
from accelerate_helpers import Minkowski, Twins, cloud, counting_replays
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import voxact
import voxact.minkowski as ME
import voxact.sparseconvnet as scn
import voxact.spconv.pytorch as spconv
from voxact._engine import ops
from voxact._graph.live import check
from voxact._graph.live.tape import LiveTape
from voxact._graph.live.watch import Watch
from voxact._graph.live.weights import Weights

WIDTH = 3


class Dialect:
    def __init__(self, enter, like, near, down, up):
        self.enter, self.like, self.near, self.down, self.up = enter, like, near, down, up

    def __deepcopy__(self, memo):
        return self


def me_like(x, features):
    return ME.SparseTensor(
        features, coordinate_map_key=x.coordinate_map_key, coordinate_manager=x.coordinate_manager
    )


DIALECTS = [
    Dialect(
        voxact.SparseTensor,
        voxact.SparseTensor.with_features,
        lambda: voxact.nn.ConvNorm(voxact.nn.Conv(WIDTH, WIDTH)),
        lambda key: voxact.nn.Conv(WIDTH, WIDTH, 2, stride=2),
        lambda key: voxact.nn.ConvTranspose(WIDTH, WIDTH, 2, stride=2),
    ),
    Dialect(
        ME.SparseTensor,
        me_like,
        lambda: ME.modules.resnet_block.BasicBlock(WIDTH, WIDTH, dimension=3),
        lambda key: ME.MinkowskiConvolution(WIDTH, WIDTH, 3, 2, bias=True, dimension=3),
        lambda key: ME.MinkowskiConvolutionTranspose(WIDTH, WIDTH, 2, 2, dimension=3),
    ),
    Dialect(
        lambda features, rows: spconv.SparseConvTensor(features, rows, [32] * 3, 3),
        spconv.SparseConvTensor.replace_feature,
        lambda: spconv.SparseSequential(spconv.SubMConv3d(WIDTH, WIDTH, 3), nn.BatchNorm1d(WIDTH)),
        lambda key: spconv.SparseConv3d(WIDTH, WIDTH, 3, 2, 1, indice_key=key),
        lambda key: spconv.SparseInverseConv3d(WIDTH, WIDTH, 3, indice_key=key),
    ),
    Dialect(
        lambda features, rows: scn.InputLayer(3, 32)([rows.roll(-1, 1), features]),
        lambda x, features: scn.SparseConvNetTensor(features, x.metadata, x.spatial_size),
        lambda: scn.Sequential(
            scn.SubmanifoldConvolution(3, WIDTH, WIDTH, 3, False), scn.BatchNormLeakyReLU(WIDTH)
        ),
        lambda key: scn.Convolution(3, WIDTH, WIDTH, 2, 2, True),
        lambda key: scn.Deconvolution(3, WIDTH, WIDTH, 2, 2, False),
    ),
]


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.scale = 0.5, nn.Parameter(torch.rand(WIDTH) + 1)

    def forward(self, x):
        return x * x.detach().sigmoid() / self.scale + x * self.gain


ON_FEATURES = [Gate, nn.SiLU, nn.PReLU, nn.ReLU, partial(nn.Linear, WIDTH, WIDTH)]
ON_FEATURES += [partial(nn.LayerNorm, WIDTH), partial(nn.BatchNorm1d, WIDTH)]


class Block(nn.Module):
    """A layer, torch's layers on its features, perhaps a coarser level, and a way round them."""

    def __init__(self, dialect, choose, depth):
        super().__init__()
        self.dialect, self.near, self.adds = dialect, dialect.near(), choose.random() < 0.5
        self.plain = nn.Sequential(Gate(), *(make() for make in choose.choices(ON_FEATURES, k=2)))
        inner = (
            [dialect.down(depth), Block(dialect, choose, depth - 1), dialect.up(depth)]
            if depth
            else []
        )
        self.inner = nn.Sequential(*inner)

    def forward(self, x):
        y = self.near(x)
        y = self.inner(self.dialect.like(y, self.plain(y.features)))
        return self.dialect.like(y, y.features + x.features) if self.adds else y


class Network(nn.Module):
    def __init__(self, dialect, choose):
        super().__init__()
        self.dialect, self.block = dialect, Block(dialect, choose, choose.randrange(2))

    def forward(self, features, rows):
        return self.block(self.dialect.enter(features, rows)).features


def pick(model, choose, kind=nn.Module):
    return choose.choice([module for module in model.modules() if isinstance(module, kind)])


def change_momentum(model, choose):
    pick(model, choose, nn.BatchNorm1d | scn.BatchNormalization).momentum = choose.random()


def move_parameter(model, choose):
    parameter = choose.choice([*model.parameters()])
    parameter.data = parameter.data * 1.5


def replace_parameter(model, choose):
    gate = pick(model, choose, Gate)
    gate.scale = nn.Parameter(gate.scale.detach() + 1)


def toggle_hook(model, choose):
    if hook := vars(model).pop("hook", None):
        hook.remove()
    else:
        model.hook = pick(model, choose, Gate).register_forward_hook(lambda _, __, x: x * 2)


CHANGES = [
    lambda model, choose: None,
    lambda model, choose: model.train(not model.training),
    lambda model, choose: pick(model, choose).train(choose.random() < 0.5),
    lambda model, choose: pick(model, choose).requires_grad_(choose.random() < 0.5),
    lambda model, choose: setattr(pick(model, choose, Gate), "gain", choose.random()),
    lambda model, choose: setattr(pick(model, choose, Block), "adds", choose.random() < 0.5),
    lambda model, choose: model.load_state_dict({k: x * 2 for k, x in model.state_dict().items()}),
    change_momentum,
    move_parameter,
    replace_parameter,
    toggle_hook,
]


def run_history(seed, changes):
    """Each step gives what the eager twin gives, and is a replay unless a hook is in place."""
    torch.manual_seed(seed)
    choose = random.Random(seed)
    twins = Twins(Network(choose.choice(DIALECTS), choose))
    learns_input = choose.random() < 0.5
    for change in (0, *changes):
        draw = choose.random()
        for model in twins:
            CHANGES[change](model, random.Random(draw))
        points = cloud(choose.choice([40, 100, 300]), samples=choose.randint(1, 3))
        with counting_replays() as replays, torch.set_grad_enabled(choose.random() < 0.85):
            warnings.filterwarnings("ignore", "accelerate .* has a hook")
            twins.step(*points, learns_input=learns_input)
        assert replays.called != hasattr(twins.fast, "hook")


@settings(max_examples=settings().max_examples // 3)
@given(st.integers(0, 2**20), st.lists(st.integers(0, len(CHANGES) - 1), min_size=3, max_size=5))
def test_any_history_gives_what_eager_code_gives(device, seed, changes):
    run_history(seed, changes)


def runs_twice(*given, real=ops.live_forward):
    real(*given[:-1], 0)
    return real(*given)


def fills_once(self, computed, real=Weights.fill):
    if not vars(self).setdefault("filled", False):
        self.filled = real(self, computed) or True


FAULTS = {
    "attributes are not watched": (Watch, "_objects_now", lambda self: ()),
    "memory is not watched": (Watch, "tensors_stay", lambda self: True),
    "computed weights are stale": (Weights, "fill", fills_once),
    "detach is missed": (LiveTape, "_stops_gradients", lambda self, tensor: False),
    "moments move twice": (ops, "live_forward", runs_twice),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_property_catches_a_planted_fault(name, monkeypatch):
    monkeypatch.setattr(check, "require_same", lambda *_: None)  # It would catch some first.
    monkeypatch.setattr(*FAULTS[name])
    with pytest.raises(AssertionError, match="off by"):
        [run_history(seed, [0, 4, 0, 8, 0, 7, 0, 9]) for seed in range(4)]


def bytes_in_use(device):
    gc.collect()
    if device.type == "cuda":
        return torch.cuda.memory_allocated()
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * 4096


def test_memory_is_flat_over_2000_clouds(device):
    model, used = voxact.accelerate(Minkowski()), []
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    clouds = [cloud(points, extent=9, dtype=torch.float32) for points in range(200, 20, -9)]
    with counting_replays() as replays:
        for step in range(2000):
            features, rows = clouds[step % len(clouds)]
            loss = model(features, rows + 2 * step).square().mean()
            if step % 7:  # Some forward passes never get their backward pass.
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            assert replays.called
            replays.reset_mock()
            if step in (299, 1999):
                used.append(bytes_in_use(device))
    assert used[1] - used[0] <= (2**14 if device.type == "cuda" else 2**21)
