"""`torch.ops._voxact` has no Python in front of it, so each operator must guard itself."""

import json
import math

import pytest
import torch
from export_helpers import export_segmenter
from helpers import K2S2, K3, assert_baseline_works, random_cloud
from torch.utils._python_dispatch import TorchDispatchMode

import voxact
import voxact.minkowski as ME
from voxact import functional
from voxact._dialect import all_rows, generate_voxels
from voxact._engine.library import Handle, encode, ops
from voxact._maps.index_map import entry_weights, rows_by_segment
from voxact._maps.kernel_map import count_pairs


class Recorder(TorchDispatchMode):
    """Keeps a call of each form."""

    def __init__(self):
        super().__init__()
        self.calls, self.handles = {}, []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "_voxact":
            form = tuple(x if isinstance(x, bool) else x is None for x in args)
            self.calls.setdefault((function.overloadpacket.__name__, form), args)
        return function(*args, **kwargs or {})


def use_every_operator(folder):
    x = random_cloud(4, points=40, extent=4)
    x = x.with_features(x.features.requires_grad_())
    rows, points = x.coordinate_map, torch.nn.functional.pad(torch.rand(9, 3) * 2, (1, 0))
    field = voxact.PointField(torch.ones(9, 4), points.clone().requires_grad_())
    index, weight = torch.tensor([2, 0, 2]), torch.ones(27, 4, 4, requires_grad=True)
    with voxact.trace():
        results = [
            voxact.nn.ConvNorm(voxact.nn.Conv(4, 4))(x, residual=x),
            voxact.nn.ConvNorm(voxact.nn.Conv(4, 4)).eval()(x, residual=x),
            voxact.nn.BatchNorm(4)(x, residual=x, activation="relu"),
            functional.conv(x, weight, K3, scale=torch.ones(4), bias=torch.ones(4), residual=x),
            functional.pool(x, K2S2, "max"),
            functional.pool(x, voxact.KernelShape(7), "max"),
            functional.instance_norm(x),
            functional.global_pool(x),
            functional.union([x, functional.prune(x, x.features[:, 0] > 0)]),
            functional.interpolate(x, field),
            field.voxelize(),
            ME.MinkowskiGlobalMaxPooling()(ME.SparseTensor(x.features, x.coordinates())),
        ]
    plain = [
        functional.to_dense(x),
        functional.segment_reduce(x.features, lengths=torch.tensor([1, 2]), index=index),
        functional.spmm(index, index, weight[:3, 0, 0], (3, len(x)), x.features),
    ]
    sum(y.sum() for y in plain + [y.features for y in results]).backward()

    voxels = voxact.voxelize(points, 0.5, batch=torch.zeros(9, dtype=torch.int32))
    voxact.nn.BatchNorm(4).eval()(x, residual=x), voxels._index_map
    voxels.inverse(), voxels.reduce(points, "mean")
    all_rows(voxact.insert_coordinates(points * 0))
    generate_voxels(points, (0, 0), (1, 1), (2, 2), 3, 2, False)
    corners = field._points.locate(rows, "corners")
    rows_by_segment(corners), entry_weights(corners, torch.float32)
    len(rows.after(voxact.KernelShape(4, stride=4))), K3.check(3)
    (
        ops.measure_moments(x.features),
        ops.release_address(),
        ops.scale_range(encode("red"), torch.ones(3, device="cpu").double()),
    )
    built = voxact.kernel_map(rows, K3)
    str(built), voxact.build_info(), count_pairs(built), K3.list_offsets(3), ops.live_objects()
    voxact.verify_table(built.table(), rows, K3), voxact.verify_pairs(built.pairs(), rows, K3)
    voxact.read_cloud(folder / "cloud.txt")
    loaded = voxact.load(folder / "model")
    loaded(random_cloud(2)), ops.model_obstacle(loaded._handle.id, x.features, False)
    loaded.label(torch.rand(9, 4, device="cpu"), device=x.features.device), loaded.classes
    use_live_graph(x.coordinates(), x.features.detach())


def use_live_graph(coordinates, features):
    nodes = [{"op": "points", "inputs": []}, {"op": "input", "inputs": []}]
    nodes += [{"op": "linear", "inputs": [1], "weight": "0"}]
    graph = {"dimension": 3, "channels": 4, "dtype": "float32", "nodes": nodes, "outputs": [2]}
    graph["gradients"] = {"input": True, "tensors": [0], "outputs": [0]}
    made, run = Handle(), Handle()
    ops.live_graph(encode(json.dumps(graph)), [torch.ones(4, 4)], made.id)
    ops.live_layout(made.id), ops.live_obstacle(made.id, features, False)
    ops.live_forward(made.id, coordinates, features, -1, False, run.id)
    ops.live_backward(run.id, [features], [0])


def emptied(tensor):
    copy = tensor.clone()
    copy.untyped_storage().resize_(0)
    return copy


def hostile_tensors(x):
    yield from (x.new_zeros(()), x.new_zeros(0), x.new_zeros(0, 0), x.flatten(), x[None])
    yield from (x.to(kind) for kind in (torch.half, torch.double, torch.int32, torch.int64, bool))
    yield from (emptied(x), x.to("meta"), x.cpu(), x.to_sparse(), x.new_zeros(()).expand(x.shape))
    for axis, size in enumerate(x.shape):
        for length in {0, max(size - 1, 0), size + 1}:
            yield x.new_zeros(*x.shape[:axis], length, *x.shape[axis + 1 :])
        for length in (2**31, 2**40):
            yield x.new_zeros(()).expand(*x.shape[:axis], length, *x.shape[axis + 1 :])
    extremes = (math.nan, -math.inf, 3e38) if x.is_floating_point() else (-2, 2**31 - 1, -(2**31))
    yield from (torch.full_like(x, value) for value in extremes)


def hostile(value, ids):
    """What might be given in the place of `value`."""
    if isinstance(value, torch.Tensor):
        yield from hostile_tensors(value.detach())
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, int):
        yield from {-2, -1, 0, 1, value - 1, value + 1, 2**31, 2**40, 2**63 - 1, -(2**63), *ids}
    elif isinstance(value, float):
        yield from (0.0, -1.0, math.nan, math.inf)
    elif isinstance(value, list):
        yield from ([], value[:-1], value + value)
        for at, item in enumerate(value[:16]):
            yield from ([*value[:at], other, *value[at + 1 :]] for other in hostile(item, ()))


@pytest.fixture
def calls(device, tmp_path, monkeypatch):
    (tmp_path / "cloud.txt").write_text("1 2 3")
    with torch.device("cpu"):
        export_segmenter(tmp_path / "model")
    recorder, make = Recorder(), Handle.__init__
    with recorder, monkeypatch.context() as patch:
        # The objects that the calls name must outlive them.
        patch.setattr(
            Handle, "__init__", lambda self: (make(self), recorder.handles.append(self))[0]
        )
        use_every_operator(tmp_path)
    return recorder


def call_with(name, arguments, new):
    """The arguments at `new` name what the call makes, so they get ids that are not taken."""
    handles = {at: Handle() for at in new}
    getattr(ops, name)(*(handles[at].id if at in new else x for at, x in enumerate(arguments)))


def test_any_one_bad_argument_is_refused_or_harmless(calls, cap_memory):
    cap_memory(2**38)
    names = torch._C._dispatch_get_all_op_names()
    every = {name.partition("::")[2] for name in names if name.startswith("_voxact::")}
    assert every - {name for name, _ in calls.calls} == set()
    for (name, _), arguments in calls.calls.items():
        declared = getattr(torch.ops._voxact, name).default._schema.arguments
        refused, new = 0, [at for at, x in enumerate(declared) if x.name.startswith("new_")]
        for at, value in enumerate(arguments):
            for other in () if at in new else hostile(value, [x.id for x in calls.handles]):
                try:
                    call_with(name, (*arguments[:at], other, *arguments[at + 1 :]), new)
                except (ValueError, torch.OutOfMemoryError):
                    refused += 1
                except Exception as error:
                    pytest.fail(f"{name}, with argument {at} changed: {error}")
        assert refused or not arguments, name
    assert_baseline_works()
