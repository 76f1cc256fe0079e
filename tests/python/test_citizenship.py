"""Voxact shares its process: with signals, forks, torch's loader, its compiler and FSDP."""

import copy
import dataclasses
import gc
import inspect
import io
import os
import sys
from contextlib import suppress

import numpy
import pytest
import torch
import torch.distributed as dist
from helpers import random_cloud, run_python
from spconv_helpers import cloud, hourglass
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.utils._pytree import tree_map

import voxact
import voxact.minkowski as ME
import voxact.sparseconvnet as scn
import voxact.spconv.pytorch as spconv
from voxact import functional
from voxact._engine.library import ops


def use_each_kind_of_object():
    cells, features = torch.randint(6, (40, 4)), torch.randn(40, 2)
    x = voxact.SparseTensor(features, cells, reduction="mean")
    coarse = functional.pool(
        functional.prune(x, x.features[:, 0] > 0), voxact.KernelShape(2, stride=2), "max"
    )
    functional.slice_to_points(coarse, voxact.PointField(features, cells))
    y = ME.SparseTensor(features, cells)
    y + ME.SparseTensor(features, cells, coordinate_manager=y.coordinate_manager)
    scn.MaxPooling(3, 2, 2)(scn.InputLayer(3, 6)([cells, features]))
    spconv.SparseMaxPool3d(2)(spconv.SparseConvTensor(features, cells, [6] * 3, 6)).dense()


class Interrupter:
    """Raises KeyboardInterrupt at the nth line of Voxact's Python code, as Ctrl-C could."""

    def __init__(self, lines):
        self.left = lines

    def __call__(self, frame, event, _):
        # Closing a generator calls a tracer, but never a signal's handler.
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
        if is_generator or not frame.f_globals["__name__"].startswith(("voxact", "weakref")):
            return None
        self.left -= 1
        if self.left == 0:
            raise KeyboardInterrupt
        return self


def test_an_interrupt_at_any_line_arrives_and_leaks_nothing():
    use_each_kind_of_object()
    gc.collect()
    before, tracer = ops.live_objects(), sys.gettrace()
    for lines in range(1, 10**6, 3):
        torch.manual_seed(0)
        interrupter, arrived = Interrupter(lines), True
        with suppress(KeyboardInterrupt):
            sys.settrace(interrupter)
            use_each_kind_of_object()
            arrived = False
        sys.settrace(tracer)
        if interrupter.left > 0:
            break
        assert arrived, lines
    assert lines > 500
    gc.collect()
    assert ops.live_objects() == before


def test_importing_and_running_do_not_load_the_compiler():
    program = """
import sys, torch, voxact, voxact.minkowski, voxact.sparseconvnet, voxact.spconv
x = voxact.SparseTensor(torch.ones(1, 1), torch.zeros(1, 4))
voxact.nn.Conv(1, 2)(x).features.sum().backward()
assert "torch._dynamo" not in sys.modules
"""
    assert run_python("-c", program).stderr == ""


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("native", voxact.nn.Linear),
        ("minkowski", ME.MinkowskiLinear),
        ("minkowski", ME.MinkowskiSinusoidal),
        ("minkowski", lambda *widths: ME.MinkowskiPReLU(init=1 / widths[1])),
        ("sparseconvnet", lambda *widths: scn.SparseGroupNorm(1, 2, eps=1 / widths[1])),
    ],
)
def test_layers_of_many_widths_do_not_use_up_the_compilers_limit(name, layer):
    model, x = torch.nn.Sequential(*(layer(n, n + 1) for n in range(2, 6))), holders()[name]
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    assert torch.compile(model, backend=backend)(x).features.equal(model(x).features)
    assert not graphs


def input_batch(cells, features):
    batch = scn.InputBatch(3, 5)
    batch.set_locations(cells, features)
    return batch


def holders():
    cells, features = torch.randint(5, (60, 4)), torch.randn(60, 2)
    return {
        "native": voxact.SparseTensor(features, cells),
        "field": voxact.PointField(features, cells),
        "minkowski": ME.MinkowskiMaxPooling(2, 2, dimension=3)(ME.SparseTensor(features, cells)),
        "minkowski input": ME.SparseTensor(features, cells),
        "minkowski field": ME.TensorField(features, cells.float()),
        "sparseconvnet": scn.InputLayer(3, 5)([cells, features]),
        "sparseconvnet batch": input_batch(cells, features),
        "minkowski from numpy": ME.SparseTensor(
            features, cells, coordinate_manager=ME.CoordinateManager(numpy.int64(3))
        ),
        "spconv": spconv.SparseMaxPool3d(2, indice_key="a")(cloud()),
    }


def coordinates_of(x):
    if isinstance(x, spconv.SparseConvTensor):
        return x.indices
    found = x.get_spatial_locations if hasattr(x, "metadata") else x.coordinates
    return found() if callable(found) else found


@pytest.mark.parametrize("name", list(holders()))
def test_torch_load_opens_a_tensor_with_its_default_settings(device, name):
    x, file = holders()[name], io.BytesIO()
    torch.save({"x": x, "map": voxact.IndexMap(torch.tensor([1, 0]), 2)}, file)
    file.seek(0)
    loaded = torch.load(file)
    assert type(loaded["x"]) is type(x)
    assert loaded["x"].features.equal(x.features)
    assert coordinates_of(loaded["x"]).equal(coordinates_of(x))
    assert loaded["map"].index().tolist() == [1, 0]


def test_torch_load_opens_an_input_layers_argument():
    file = io.BytesIO()
    torch.save(scn.InputLayerInput(torch.ones(1, 3), torch.tensor([[7.0]])), file)
    file.seek(0)
    assert scn.InputLayer(3, 2)(torch.load(file)).features.item() == 7


@pytest.mark.parametrize("name", list(holders()))
def test_torch_can_replace_the_features_as_a_dataclass_field(name):
    x = holders()[name]
    field = next(f.name for f in dataclasses.fields(x) if getattr(x, f.name) is x.features)
    twin = dataclasses.replace(x, **{field: x.features * 2})
    assert twin.features.equal(x.features * 2)
    assert coordinates_of(twin).equal(coordinates_of(x))
    if name == "minkowski input":
        assert twin.inverse_mapping.equal(x.inverse_mapping)


@pytest.fixture
def mesh(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    dist.destroy_process_group()


def native_blocks():
    model = voxact.models.MinkUNet(2, 3, stem=4, encoder=[4], decoder=[4])
    return model, [*model.encoder, *model.decoder], random_cloud(2)


def minkowski_blocks():
    blocks = [ME.modules.resnet_block.BasicBlock(2, 2, dimension=3) for _ in range(2)]
    return torch.nn.Sequential(*blocks), blocks, holders()["minkowski input"]


def sparseconvnet_blocks():
    model = scn.UNet(3, 1, [2], residual_blocks=False)
    return model, [model[0]], holders()["sparseconvnet"]


def spconv_blocks():
    model = hourglass()
    return model, [model[3], model[4], model[6]], cloud()


@pytest.mark.parametrize(
    "make", [native_blocks, minkowski_blocks, sparseconvnet_blocks, spconv_blocks]
)
def test_fsdp_shards_blocks_and_changes_no_gradient(mesh, make):
    model, blocks, x = make()
    whole = copy.deepcopy(model)
    for block in (*blocks, model):
        fully_shard(block, mesh=mesh)
    for network in (model, whole):
        network(x).features.sin().sum().backward()
    found = [parameter.grad.full_tensor() for parameter in model.parameters()]
    torch.testing.assert_close(found, [parameter.grad for parameter in whole.parameters()])


def spconv_sequence():
    """Torch's own batch norm on the CPU takes no bfloat16 weights beside float32 moments."""
    block = spconv.SparseSequential(spconv.SparseConv3d(2, 2, 2), torch.nn.BatchNorm1d(2))
    return spconv.SparseSequential(block, spconv.SubMConv3d(2, 2, 3)), [block], cloud(2)


@pytest.mark.parametrize(
    "make", [native_blocks, minkowski_blocks, sparseconvnet_blocks, spconv_sequence]
)
def test_fsdps_mixed_precision_gives_the_gradients_of_narrow_parameters(mesh, make):
    model, blocks, x = make()
    narrow = copy.deepcopy(model)
    for parameter in narrow.parameters():
        parameter.data = parameter.data.bfloat16()
    for block in (*blocks, model):
        fully_shard(block, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    for network, given in ((model, x), (narrow, tree_map(torch.Tensor.bfloat16, x))):
        network(given).features.sin().sum().backward()
    found = [parameter.grad.full_tensor().bfloat16() for parameter in model.parameters()]
    torch.testing.assert_close(found, [parameter.grad for parameter in narrow.parameters()])


def test_data_parallel_finds_the_layer_that_only_a_mask_depends_on(mesh):
    model = scn.Sequential(scn.NetworkInNetwork(2, 2, False), scn.Sparsify(3, 2))
    together = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    y = together(holders()["sparseconvnet"])
    y.mask.sum().backward()
    assert model[1].net.bias.grad.item() == len(y.mask)


def test_a_mode_that_an_interrupted_export_leaves_behind_does_nothing():
    modes = []

    class Interrupted(torch.nn.Module):
        def forward(self, x):
            modes.append(torch.overrides._get_current_function_mode())
            if modes[-1] is not None:
                range(x.features.shape[0])
                raise KeyboardInterrupt
            return x

    with pytest.raises(KeyboardInterrupt):
        voxact.compile(Interrupted().eval(), random_cloud(2))
    with modes[-1]:
        assert torch.ones(2).sum().item() == 2
