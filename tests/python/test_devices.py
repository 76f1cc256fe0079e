"""Streams, devices, memory and processes."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from export_helpers import small_u_net
from helpers import K2S2, K3, assert_baseline_works, line, on_x, random_cloud, summed, values

import voxact
from benchmarks.accuracy import paths_for
from voxact._engine.library import ops


@pytest.mark.gpu
def test_tensors_on_two_devices_are_named():
    x = line([0, 1], [1, 2])
    on_gpu = x.to("cuda")
    for mixed in (
        lambda: voxact.functional.conv(on_gpu, torch.ones(27, 1, 1), K3),
        lambda: summed(on_gpu, bias=torch.ones(1)),
        lambda: summed(on_gpu, onto=x.coordinate_map),
        lambda: voxact.SparseTensor(on_gpu.features, on_x([0, 1])),
        lambda: voxact.verify_table(torch.zeros(27, 2).int(), on_gpu.coordinate_map, K3),
    ):
        with pytest.raises(ValueError, match=r"cpu.*cuda:0|cuda:0.*cpu"):
            mixed()
    assert values(summed(on_gpu)) == [3, 3]


@pytest.mark.gpu
def test_runs_on_a_gpu_that_is_not_current():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    with torch.device("cuda:1"):
        assert_baseline_works()
    assert torch.cuda.current_device() == 0


@pytest.mark.gpu
def test_follows_a_side_stream():
    with torch.device("cuda"):
        coordinates, features = on_x([0, 1, 3]), torch.tensor([[1.0], [10], [100]])
    for path in paths_for(features.device, torch.float32):
        late_coordinates, late_features = torch.zeros_like(coordinates), torch.zeros_like(features)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()), voxact.options(path=path):
            torch.cuda._sleep(200_000_000)
            x = voxact.SparseTensor(late_features, late_coordinates.copy_(coordinates))
            summed(x)
            torch.cuda._sleep(200_000_000)
            late_features.copy_(features)
            assert values(summed(x)) == [11, 11, 100]


@pytest.mark.gpu
def test_a_loaded_model_follows_a_side_stream():
    with torch.device("cuda"):
        model, x = small_u_net(), random_cloud(2)
    compiled, late = voxact.compile(model, x), torch.zeros_like(x.features)
    expected = compiled(x).features
    with torch.cuda.stream(torch.cuda.Stream()):
        compiled(x.with_features(2 * x.features))
        torch.cuda._sleep(200_000_000)
        assert torch.equal(compiled(x.with_features(late.copy_(x.features))).features, expected)


@pytest.mark.gpu
def test_a_loaded_model_says_once_that_it_has_no_graph(recwarn):
    for dtype, warnings in ((torch.float32, 0), (torch.float64, 1)):
        x = random_cloud(2, dtype)
        compiled = voxact.compile(small_u_net().to(dtype), x)
        for device in ("cpu", "cuda", "cuda"):
            assert compiled(x.to(device)).features.device.type == device
        assert sum("without a CUDA graph: float64" in str(w.message) for w in recwarn) == warnings


@pytest.mark.gpu
def test_leaves_torchs_own_sorts_and_scans_working():
    with torch.device("cuda"):
        keys = torch.randperm(100_000)
        for _ in range(2):
            assert torch.equal(keys.sort().values, torch.arange(100_000))
            assert len(keys.masked_select(keys < 10)) == len((keys < 10).nonzero()) == 10
            assert_baseline_works()


def test_maps_are_freed_without_the_garbage_collector(device):
    model = voxact.models.MinkUNet(1, stem=2, encoder=(2,), decoder=(2,)).eval()

    def in_use():
        model(random_cloud(1))
        return ops.live_objects(), torch.cuda.memory_allocated() if device.type == "cuda" else 0

    gc.collect()
    gc.disable()
    try:
        assert len({in_use() for _ in range(5)}) == 1
    finally:
        gc.enable()


def test_running_out_of_memory_is_reported_and_passes(device, cap_memory):
    cap_memory(2**38)
    # The table of this map would take 512 GiB.
    huge = voxact.KernelShape(2**15)
    rows = voxact.insert_coordinates(
        torch.arange(2**23, dtype=torch.int32).view(-1, 2)
    ).coordinate_map
    with pytest.raises(
        torch.OutOfMemoryError, match=rf"kernel_map wanted \d+ bytes on {device}: out of memory"
    ):
        voxact.kernel_map(rows, huge)
    assert_baseline_works()


def test_threads_share_a_cloud(device):
    x = random_cloud(8, points=3000, extent=20)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: summed(summed(x), K2S2).features, range(8)))
    assert all(torch.equal(result, results[0]) for result in results)


def test_the_raw_operators_refuse_stale_and_foreign_ids():
    x = line([0], [1])
    with pytest.raises(ValueError, match="names no live object"):
        ops.fetch_rows(line([0], [1]).coordinate_map._handle.id)
    with pytest.raises(ValueError, match="another kind of object"):
        ops.map_name(x.coordinate_map._handle.id)
    with pytest.raises(ValueError, match="is taken"):
        ops.output_coordinates(
            x.coordinate_map._handle.id, K2S2._encoded, x.coordinate_map._handle.id
        )


def test_cpu_calls_do_not_start_cuda_and_live_maps_do_not_spoil_the_exit():
    program = """
import ctypes, torch, voxact
x = voxact.SparseTensor(torch.ones(1, 4), torch.zeros(1, 4))
y = voxact.models.MinkUNet(stem=2, encoder=[2], decoder=[2]).eval()(x)
import voxact.minkowski as ME
points = ME.utils.batched_coordinates([ME.utils.sparse_quantize(torch.arange(9.0).view(3, 3))])
layers = ME.MinkowskiConvolution(1, 2, 3, dimension=3), ME.MinkowskiBatchNorm(2)
z = torch.nn.Sequential(*layers)(ME.SparseTensor(torch.ones(3, 1), points))
z = ME.MinkowskiGlobalMaxPooling()(z)
if "libcuda.so" in open("/proc/self/maps").read():
    not_initialised = 3
    driver = ctypes.CDLL("libcuda.so.1")
    assert driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == not_initialised
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
