"""State that a model reaches in a roundabout way is watched as its own attributes are."""

import array
import collections
import configparser
import contextvars
import multiprocessing
import os
import sys
import threading
import types
import weakref

import pytest
import torch
from accelerate_helpers import Around, Minkowski, Twins, assert_close, cloud, loss_of
from torch import nn

pytestmark = pytest.mark.usefixtures("device")
GAIN = 2.0


class Settings(dict):
    def __init__(self):
        super().__init__(gain=2.0)

    def scaled(self):
        return self["gain"] * GAIN


class Factor:
    def __init__(self):
        self.value = GAIN

    def __float__(self):
        return self.value


def schedule():
    optimizer = torch.optim.SGD([nn.Parameter(torch.ones(1))], lr=1.0)
    made = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    optimizer.step()
    return made


def parser():
    made = configparser.ConfigParser()
    made.read_dict({"model": {"gain": "2"}})
    return made


def with_gain(x):
    x.gain = 2.0
    return x


def set_gain(x):
    x.gain = 3.0


def update(x):
    x.update(gain=3.0)


# How to make it, to read a number from it, and to change that number.
HOLDERS = {
    "UserDict": (lambda: collections.UserDict(gain=2.0), lambda x: x["gain"], update),
    "ChainMap": (lambda: collections.ChainMap({"gain": 2.0}), lambda x: x["gain"], update),
    "a dict's attribute": (lambda: with_gain(Settings()), lambda x: x.gain, set_gain),
    "a tensor's attribute": (lambda: with_gain(torch.ones(1)), lambda x: x.gain, set_gain),
    "a function's attribute": (lambda: with_gain(lambda: 0), lambda x: x.gain, set_gain),
    "an operator": (Factor, lambda x: float(x), lambda x: setattr(x, "value", 3.0)),
    "an event": (threading.Event, lambda x: 2 + x.is_set(), lambda x: x.set()),
    "a schedule": (schedule, lambda x: x.get_last_lr()[0], lambda x: x.step()),
    "an array": (lambda: array.array("d", [2]), lambda x: x[0], lambda x: x.insert(0, 3)),
    "a parser": (
        parser,
        lambda x: x.getfloat("model", "gain"),
        lambda x: x.set("model", "gain", "3"),
    ),
    "a context variable": (
        lambda: contextvars.ContextVar("gain", default=2.0),
        lambda x: x.get(),
        lambda x: x.set(3.0),
    ),
    "shared memory": (
        lambda: multiprocessing.Value("d", 2.0),
        lambda x: x.value,
        lambda x: setattr(x, "value", 3.0),
    ),
    "a module's new name": (
        lambda: types.ModuleType("settings"),
        lambda x: getattr(x, "gain", 2.0),
        set_gain,
    ),
    "a default argument": (
        lambda: lambda gain=2.0: gain,
        lambda x: x(),
        lambda x: setattr(x, "__defaults__", (3.0,)),
    ),
    "code that is reloaded": (
        lambda: lambda: 2.0,
        lambda x: x(),
        lambda x: setattr(x, "__code__", (lambda: 3.0).__code__),
    ),
}


def assert_follows(read, change):
    twins = Twins(Around(lambda m, x: x * read()))
    twins.assert_replays(cloud(40), cloud(40))
    before = read()
    change()
    assert read() != before
    twins.assert_replays(cloud(40), cloud(40))


@pytest.mark.parametrize("name", HOLDERS)
def test_what_an_object_holds_is_watched(name):
    make, read, change = HOLDERS[name]
    holder = make()
    assert_follows(lambda: read(holder), lambda: change(holder))


def test_what_a_weak_reference_or_a_proxy_leads_to_is_watched():
    settings = with_gain(Settings())
    reference, proxy = weakref.ref(settings), types.MappingProxyType(settings)
    assert_follows(lambda: reference().gain, lambda: set_gain(settings))
    assert_follows(lambda: proxy["gain"], lambda: update(settings))


def imported():
    from settings_of_a_test import gain

    return gain


@pytest.mark.parametrize(
    "read",
    [
        lambda: Factor().value,
        lambda: Settings().scaled(),
        lambda: globals()["GAIN"],
        lambda: float(os.environ.get("GAIN_OF_A_TEST", "2")),
        lambda: float(os.getenv("GAIN_OF_A_TEST", "2")),
        lambda: nn.functional.tanhshrink(torch.tensor(1.0)).item(),
        imported,
    ],
)
def test_what_code_looks_up_is_watched(read, monkeypatch):
    settings = with_gain(types.ModuleType("settings_of_a_test"))
    monkeypatch.setitem(sys.modules, settings.__name__, settings)

    def change():
        set_gain(settings)
        monkeypatch.setitem(globals(), "GAIN", 3.0)
        monkeypatch.setenv("GAIN_OF_A_TEST", "3")
        monkeypatch.setattr(nn.functional, "tanhshrink", torch.sin)

    assert_follows(read, change)


def cleared(x, columns):
    x = x.clone()
    x[:, columns] = 0
    return x


class Picking(Around):
    def forward(self, features, rows, columns):
        return super().forward(features, rows)[:, columns]


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, order: x[:, order],
        lambda x, order: x.index_select(1, order),
        lambda x, order: x[:, order < 6],
        lambda x, order: x.masked_fill(order < 6, 1.0),
        lambda x, order: cleared(x, order[::2]),
        lambda x, order: x * torch.tensor([*order]),
        lambda x, order: x * torch.Tensor([*order]).to(x),
    ],
)
def test_a_buffer_that_picks_columns_is_followed(pick):
    def middle(model, x):
        return pick(x.repeat(1, 3), model.order)[:, :4]

    twins = Twins(Around(middle))
    for model in twins:
        model.register_buffer("order", torch.arange(12))
    twins.assert_replays(cloud(40), cloud(40))
    for model in twins:
        model.order.copy_(model.order.flip(0))
    twins.assert_replays(cloud(40), cloud(40))


def test_an_argument_that_picks_columns_is_followed():
    columns = torch.tensor([0, 1, 1])
    twins = Twins(Picking(lambda m, x: x), lambda *given: (*given, columns))
    twins.assert_replays(cloud(40), cloud(40))
    columns = torch.tensor([1, 1, 0])
    twins.assert_replays(cloud(40), cloud(40))


def test_a_branch_on_a_gradient_is_refused():
    twins = Twins(Around(lambda m, x: x if m.first.weight.grad is None else 2 * x))
    with pytest.raises(ValueError, match="gradient of an earlier step"):
        twins.fast(*cloud())


def test_a_backward_pass_uses_the_moments_that_its_forward_pass_did(device):
    fast, eager = Twins(Minkowski().eval())
    first = cloud()
    loss_of(eager(*first)).backward()
    result = fast(*first)
    fast.train()(*cloud(200))
    loss_of(result).backward()
    assert_close(*([x.grad for x in model.parameters()] for model in (fast, eager)))
