"""Huge inputs and long runs. `scripts/test -m slow` runs them."""

import gc
import resource
from pathlib import Path

import pytest
import torch
from export_helpers import cells, small_u_net
from helpers import K3, random_cloud

import voxact
import voxact.minkowski as ME
from benchmarks.accuracy import relative_error
from voxact._engine.library import ops

pytestmark = [pytest.mark.slow, pytest.mark.large]


def require_memory(device, gibibytes):
    if device.type == "cuda":
        free = torch.cuda.mem_get_info()[0]
    else:
        free = 1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0])
    if free < gibibytes * 2**30:
        pytest.skip(f"needs {gibibytes} GiB of memory")


@pytest.mark.parametrize("channels", [(128, 2), (2, 128)], ids=["wide input", "wide output"])
@pytest.mark.parametrize(
    ("rows", "dtype"), [(4_194_305, torch.float32), (16_777_217, torch.float16)], ids=str
)
def test_the_last_rows_are_right_past_32_bit_offsets_in_both_directions(
    device, rows, dtype, channels
):
    require_memory(device, 20)
    before, after = channels
    sites = torch.nn.functional.pad(torch.arange(rows, dtype=torch.int32)[:, None], (1, 0))
    # Only the last two rows are not 0, so three rows are the whole of the reference.
    ends = [torch.randint(-3, 4, (3, count)).double() for count in channels]
    features, upstream = (torch.zeros(rows, count, dtype=dtype) for count in channels)
    for end, whole in zip(ends, (features, upstream), strict=True):
        end[0] = 0
        whole[-3:] = end
    weight = torch.randint(-3, 4, (3, before, after)).to(dtype)

    def run(features, sites, upstream):
        leaves = features.requires_grad_(), weight.to(features.dtype).requires_grad_()
        y = voxact.functional.conv(voxact.SparseTensor(leaves[0], sites), leaves[1], K3).features
        of_features, of_weight = torch.autograd.grad(y, leaves, upstream)
        assert not y[:-3].any()
        assert not of_features[:-3].any()
        return [x.tolist() for x in (y[-3:], of_features[-3:], of_weight)]

    assert run(features, sites, upstream) == run(ends[0], sites[-3:], ends[1])


def test_fifty_million_points_are_voxelised_convolved_and_differentiated(device):
    require_memory(device, 16)
    side = 300
    points = torch.rand(50_000_000, 3) * side
    voxels = voxact.voxelize(points, 1.0)
    sites = voxels.coordinate_map.coordinates()[:, 1:]
    assert torch.equal(sites[voxels.inverse()], points.int())

    features = voxels.reduce(torch.ones(len(points), 1), "sum").requires_grad_()
    weight = torch.randint(-3, 4, (27, 1, 1)).float().requires_grad_()
    y = voxact.functional.conv(voxact.SparseTensor(features, voxels.coordinate_map), weight, K3)
    y.features.sum().backward()

    counts = torch.zeros([side + 2] * 3, dtype=torch.float64)
    counts.index_put_(tuple(points.int().T + 1), counts.new_ones(()), accumulate=True)
    assert counts.count_nonzero() == len(sites)
    sample = torch.cat([torch.randint(len(sites), (10_000,)), torch.tensor([len(sites) - 1])])
    offsets, taps = torch.tensor(K3.list_offsets(3)), weight.detach().double().view(27)
    ahead, behind = (
        counts[(sites[sample, None] + 1 + sign * offsets).unbind(-1)] for sign in (1, -1)
    )
    assert torch.equal(y.features[sample, 0].double(), ahead @ taps)
    assert torch.equal(features.grad[sample, 0].double(), (behind > 0).double() @ taps)
    sums = [counts.roll((-offset).tolist(), (0, 1, 2))[counts > 0].sum() for offset in offsets]
    assert relative_error(weight.grad.view(27), torch.stack(sums)) < 1e-5


def memory_in_use(device):
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    return (
        resident,
        ops.live_objects(),
        torch.cuda.memory_allocated() if device.type == "cuda" else 0,
    )


def assert_memory_is_flat(device, work):
    """A leak of one cloud in a thousand calls, or of 1 KiB in each, would show."""
    for _ in range(1000):
        work()
    resident, *exact = memory_in_use(device)
    for _ in range(10_000):
        work()
    later, *also_exact = memory_in_use(device)
    assert also_exact == exact
    assert later - resident < 8 * 2**20


def test_memory_is_flat_while_quantising(device):
    assert_memory_is_flat(
        device, lambda: ME.utils.sparse_quantize(torch.rand(10_000, 3) * 30, return_index=True)
    )


def test_memory_is_flat_while_one_manager_combines_tensors(device):
    a = ME.SparseTensor(*cells())
    assert_memory_is_flat(
        device, lambda: a + ME.SparseTensor(*cells(), coordinate_manager=a.coordinate_manager)
    )


def test_memory_is_flat_while_training_on_new_clouds(device):
    model = voxact.models.MinkUNet(2, 3, stem=4, encoder=[4], decoder=[4])
    assert_memory_is_flat(device, lambda: model(random_cloud(2)).features.sum().backward())


def test_memory_is_flat_while_the_runtime_takes_changing_clouds(device):
    compiled = voxact.compile(small_u_net(), random_cloud(2))
    assert_memory_is_flat(
        device, lambda: compiled(random_cloud(2, points=int(torch.randint(900, ()))))
    )
