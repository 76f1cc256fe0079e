"""`torch.ops._voxact` has no Python in front of it, so each operator must guard itself."""

import math

import pytest
import torch
from export_helpers import export_segmenter
from helpers import K2S2, K3, assert_baseline_works, random_cloud
from torch.utils._python_dispatch import TorchDispatchMode

import voxact
import voxact.minkowski as ME
from voxact import functional
from voxact._native import ops


class Recorder(TorchDispatchMode):
    """Keeps a call of each form, and the objects that it names."""

    def __init__(self):
        super().__init__()
        self.calls, self.released = {}, []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function._schema.name.removeprefix("_voxact::")
        if name == "release":
            return self.released.append(args[0])
        if function.namespace == "_voxact":
            form = tuple(x if isinstance(x, bool) else x is None for x in args)
            self.calls.setdefault((name, form), args)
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
    voxels.inverse(), voxels.reduce(points, "mean")
    links = voxact._links.Links(ops.voxel_links(voxels._handle.id), rows.device)
    links.sources_by_target(), links.weights(torch.float32), ops.wait(rows._handle.id)
    built = voxact.kernel_map(rows, K3)
    str(built), voxact.build_info(), K3.list_offsets(3), ops.live_objects()
    voxact.verify_table(built.table(), rows, K3), voxact.verify_pairs(built.pairs(), rows, K3)
    voxact.read_cloud(folder / "cloud.txt")
    ops.has_scale(voxact._native.encode("intensity"))
    loaded = voxact.load(folder / "model")
    loaded(random_cloud(2)), ops.model_obstacle(loaded._handle.id, x.features, False)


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
def calls(device, tmp_path):
    (tmp_path / "cloud.txt").write_text("1 2 3")
    with torch.device("cpu"):
        export_segmenter(tmp_path / "model")
    with Recorder() as recorder:
        use_every_operator(tmp_path)
    yield recorder
    for held in recorder.released:
        ops.release(held)


def test_any_one_bad_argument_is_refused_or_harmless(calls, cap_memory):
    cap_memory(2**38)
    names = torch._C._dispatch_get_all_op_names()
    every = {name.partition("::")[2] for name in names if name.startswith("_voxact::")}
    assert every - {name for name, _ in calls.calls} == {"release"}
    for (name, _), arguments in calls.calls.items():
        refused = 0
        for at, value in enumerate(arguments):
            for other in hostile(value, calls.released):
                try:
                    getattr(ops, name)(*arguments[:at], other, *arguments[at + 1 :])
                except (ValueError, torch.OutOfMemoryError):
                    refused += 1
                except Exception as error:
                    pytest.fail(f"{name}, with argument {at} changed: {error}")
        assert refused or not arguments, name
    assert_baseline_works()
