"""Two real processes, over gloo on the loopback interface."""

import copy
import datetime
import os

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from accelerate_helpers import Native, Twins, assert_close, cloud, counting_replays, loss_of
from helpers import line, values
from torch.nn.parallel import DistributedDataParallel

import voxact
import voxact.minkowski as ME
import voxact.sparseconvnet as scn
import voxact.spconv.pytorch as spconv
from examples.train import OnTensors


def native():
    model = OnTensors(voxact.models.MinkUNet(2, 3, stem=4, encoder=(4,), decoder=(4,)))
    return model, voxact.nn.SyncBatchNorm.convert_sync_batchnorm


class Dialect(torch.nn.Sequential):
    def forward(self, features, coordinates):
        return super().forward(ME.SparseTensor(features, coordinates)).F


def dialect():
    model = Dialect(
        ME.MinkowskiConvolution(2, 4, 3, dimension=3),
        ME.modules.resnet_block.BasicBlock(4, 4, dimension=3),
        ME.MinkowskiLinear(4, 3),
    )
    return model, ME.MinkowskiSyncBatchNorm.convert_sync_batchnorm


def matches_one_process(make, counts, rank):
    """Two ranks give what one process gives on both samples."""
    torch.manual_seed(0)
    alone, synchronise = make()
    together = DistributedDataParallel(synchronise(copy.deepcopy(alone.double())))
    batch = torch.arange(2).repeat_interleave(torch.tensor(counts))
    cells = torch.randperm(125)[: len(batch)]
    coordinates = torch.stack([batch, cells % 5, cells // 5 % 5, cells // 25], dim=1)
    features, own = torch.randn(len(batch), 2).double(), batch == rank

    expected = alone(features, coordinates)
    (expected.sin().sum() / 2).backward()
    found = together(features[own], coordinates[own])
    found.sin().sum().backward()
    torch.testing.assert_close(found, expected[own])
    torch.testing.assert_close(together.module.state_dict(), alone.state_dict())
    for shared, single in zip(together.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(shared.grad, single.grad)


def sparse_results(rank):
    """A layer and its input, for each kind of tensor."""
    points = torch.randn(20 + rank, 2), torch.randint(3, (20 + rank, 4))
    yield voxact.nn.Conv(2, 2), voxact.SparseTensor(*points)
    yield ME.MinkowskiConvolution(2, 2, 3, dimension=3), ME.SparseTensor(*points)
    yield ME.MinkowskiLinear(2, 2), ME.TensorField(points[0], points[1].float())
    yield scn.SubmanifoldConvolution(3, 2, 2, 3, False), scn.InputLayer(3, 3)(points[::-1])
    yield spconv.SparseConv3d(2, 2, 2), spconv.SparseConvTensor(*points, [3] * 3, 3)


def finds_the_features_in_a_result(rank, option):
    for layer, x in sparse_results(rank):
        together = DistributedDataParallel(layer, **{option: True})
        alone = copy.deepcopy(layer)
        for _ in range(3):
            for model in (together, alone):
                model.zero_grad()
                model(x).features.sin().sum().backward()
            for shared, single in zip(layer.parameters(), alone.parameters(), strict=True):
                dist.all_reduce(single.grad)
                torch.testing.assert_close(shared.grad, single.grad / 2)


def a_rank_with_no_points(rank):
    norm = voxact.nn.SyncBatchNorm(1)
    y = norm(line([0, 1], [1, 3]) if rank == 0 else line([], []))
    assert values(y) == pytest.approx([-1, 1] if rank == 0 else [], abs=1e-4)
    assert (norm.running_mean.item(), norm.running_var.item()) == pytest.approx((0.2, 1.1))
    with pytest.raises(NotImplementedError, match="no second-order gradient"):
        torch.autograd.grad(y.features.sum(), norm.weight, create_graph=True)
    y.features.sum().backward()
    assert norm.bias.grad.item() == (2 if rank == 0 else 0)

    norm(line([], [])).features.sum().backward()
    assert (norm.running_mean.item(), norm.running_var.item()) == pytest.approx((0.2, 1.1))
    assert norm.weight.grad.isfinite().all()


def accelerated_ranks_train_as_eager_ones(make, rank):
    """Rank 1 has no points in the first step and in the third."""
    torch.manual_seed(0)
    twins = Twins(make())
    together = DistributedDataParallel(twins.fast, broadcast_buffers=False)
    torch.manual_seed(rank)
    with counting_replays() as replays:
        for points in (0, 80, 0, 200) if rank else (50, 60, 70, 300):
            given = cloud(points)
            for model in (together, twins.eager):
                model.zero_grad()
                loss_of(model(*given)).backward()
            wanted = [x * 0 if x.grad is None else x.grad / 2 for x in twins.eager.parameters()]
            for gradient in wanted:
                dist.all_reduce(gradient.detach())
            assert_close([x.grad for x in together.parameters()], wanted)
    assert replays.call_count == (3 if rank else 5)


class Skipping(spconv.SparseSequential):
    """Its norm is not called when there are no rows."""

    def __init__(self):
        super().__init__(spconv.SubMConv3d(3, 4, 3), torch.nn.BatchNorm1d(4), torch.nn.Tanh())

    def forward(self, features, rows):
        return super().forward(spconv.SparseConvTensor(features, rows, [12] * 3, 2))


def a_synchronised_norm_is_refused():
    model = voxact.accelerate(voxact.nn.SyncBatchNorm.convert_sync_batchnorm(Native()))
    with pytest.raises(ValueError, match=r"(?s)is synchronised.*accelerate_helpers.py"):
        model(*cloud(dtype=torch.float32))


def work(rank, device, meeting):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    limit = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{meeting}", limit, world_size=2, rank=rank)
    with torch.device(device):
        a_rank_with_no_points(rank)
        for option in ("static_graph", "find_unused_parameters"):
            finds_the_features_in_a_result(rank, option)
        for make in (native, dialect):
            for counts in ((40, 25), (30, 0), (1, 20)):
                matches_one_process(make, counts, rank)
        for make in (Native, Skipping):
            accelerated_ranks_train_as_eager_ones(make, rank)
        a_synchronised_norm_is_refused()
    dist.destroy_process_group()


def test_two_processes_train_as_one(device, tmp_path):
    mp.spawn(work, (device, tmp_path / "meeting"), nprocs=2)


def test_conversion_keeps_the_tensors_the_mode_and_the_keys():
    for make in (native, dialect):
        model, synchronise = make()
        before = model.eval().state_dict(keep_vars=True)
        after = synchronise(model).state_dict(keep_vars=True)
        assert list(before) == list(after)
        assert all(before[key] is after[key] for key in before)
        assert not any(module.training for module in model.modules())
        assert any(hasattr(module, "process_group") for module in model.modules())


def test_torchs_own_conversion_works_too():
    points = torch.randn(30, 2), torch.arange(120).view(30, 4) // 3
    for make in (native, dialect):
        model = make()[0]
        converted = torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model))
        assert torch.equal(converted(*points), model(*points))
        for module in converted.modules():
            module.register_forward_hook(lambda *_: None)
        torch.testing.assert_close(converted(*points), model(*points))
