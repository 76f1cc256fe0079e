"""Sharing a process with others: forks, the GPU's memory, graph captures, libraries and drivers."""

import gc
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from export_helpers import small_u_net
from helpers import K3, random_cloud, run_python

import _voxact_command
import voxact

COMMAND = Path(voxact.__file__).parent / "lib" / "voxact"
MIB = 2**20
needs_torchs_cache = pytest.mark.skipif(
    "PYTORCH_NO_CUDA_MEMORY_CACHING" in os.environ, reason="torch's memory cache is off"
)


def assert_passes(program):
    """In a process of its own, which can import this folder's helpers."""
    start = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n"
    result = run_python("-c", start + program)
    assert result.returncode == 0, result.stderr


def test_a_child_uses_the_cloud_and_model_that_other_threads_were_using():
    assert_passes("""
import os, signal, threading, torch, voxact
from export_helpers import small_u_net
from helpers import K2S2, K3, random_cloud, summed

torch.set_num_threads(1)
first = random_cloud(2, points=2000, extent=20)
compiled = voxact.compile(small_u_net(), first)
shared, stop = [first], threading.Event()

def use(x):
    pooled = voxact.functional.global_pool(x, "max")
    return summed(summed(x), K2S2).features, pooled.features, compiled(x).features

def work():
    while not stop.is_set():
        shared[0] = x = voxact.SparseTensor(first.features, first.coordinates())
        use(x)

expected = use(first)
threads = [threading.Thread(target=work, daemon=True) for _ in range(2)]
for thread in threads:
    thread.start()
for _ in range(25):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(0 if all(map(torch.equal, use(shared[0]), expected)) else 1)
    assert os.waitpid(child, 0)[1] == 0
stop.set()
for thread in threads:
    thread.join()
""")


def test_a_child_convolves_after_its_parent_has_used_several_threads():
    assert_passes("""
import os, signal, torch
from helpers import random_cloud, summed

torch.set_num_threads(2)
x = random_cloud(1, points=3000, extent=20)
expected = summed(x).features
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(0 if torch.equal(summed(x).features, expected) else 1)
assert os.waitpid(child, 0)[1] == 0
""")


@pytest.mark.gpu
@needs_torchs_cache
def test_a_loaded_models_weights_lie_in_torchs_memory():
    """On Hopper each stream also has one workspace, of twice a layer's weights, for all layers."""
    x, layers = random_cloud(256, points=20), [voxact.nn.Conv(256, 256, 3) for _ in range(6)]
    compiled = voxact.compile(torch.nn.Sequential(*layers).eval(), x)
    weights, x = 6 * 27 * 256 * 256 * 4, x.to("cuda")
    gc.collect()
    before = torch.cuda.memory_allocated()
    compiled(x)
    assert weights <= torch.cuda.memory_allocated() - before < 2 * weights
    with torch.cuda.stream(torch.cuda.Stream()):
        compiled(x)
    assert torch.cuda.memory_allocated() - before < 2 * weights


@pytest.mark.gpu
@pytest.mark.slow
def test_runs_while_torchs_cache_holds_the_whole_gpu():
    """It needs the GPU to itself."""
    assert_passes("""
import torch, voxact
from helpers import random_cloud, summed

x = random_cloud(1024, points=50)
layer = voxact.nn.Conv(1024, 1024, 3).eval()
expected = layer(x).features.detach()
compiled, x = voxact.compile(layer, x), x.to("cuda")
# Small tensors have a cache of their own.
small = [torch.empty(2**20, dtype=torch.uint8, device="cuda") for _ in range(32)]
whole = torch.empty(torch.cuda.mem_get_info()[0] - 96 * 2**20, dtype=torch.uint8, device="cuda")
del small, whole
found = compiled(x).features
with voxact.options(path="fallback"):
    fallen_back = layer.cuda()(x).features.detach()
for result in (found, fallen_back):
    assert (result.cpu() - expected).norm() < 1e-5 * expected.norm()
""")


@pytest.mark.gpu
@pytest.mark.slow
def test_the_fallback_keeps_nothing_for_a_stream():
    """It needs the GPU to itself."""

    def outside_torch():
        torch.cuda.synchronize()
        free, total = torch.cuda.mem_get_info()
        return total - free - torch.cuda.memory_reserved()

    x, weights = random_cloud(16).to("cuda"), torch.randn(27, 16, 16, device="cuda")
    streams = [torch.cuda.Stream() for _ in range(8)]
    with voxact.options(path="fallback"):
        voxact.functional.conv(x, weights, K3)
        before = outside_torch()
        for stream in streams:
            with torch.cuda.stream(stream):
                voxact.functional.conv(x, weights, K3)
    assert outside_torch() - before <= 8 * MIB


@pytest.mark.gpu
@pytest.mark.parametrize("captured_on_that_stream", [False, True])
@needs_torchs_cache
def test_freeing_what_a_second_stream_used_breaks_no_capture(captured_on_that_stream):
    x, weights = random_cloud(8).to("cuda"), torch.randn(27, 8, 8, device="cuda")
    on_cpu = random_cloud(2)
    compiled, side = voxact.compile(small_u_net(), on_cpu), torch.cuda.Stream()
    compiled(on_cpu.to("cuda"))
    voxact.functional.conv(x, weights, K3)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        voxact.functional.conv(x, weights, K3)
    graph, total = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda")
    with torch.cuda.graph(graph, stream=side if captured_on_that_stream else None):
        total += 1
        del x, compiled
        total += 2
    graph.replay()
    assert total.item() == 3


@pytest.mark.gpu
def test_a_freed_clouds_memory_waits_for_a_second_stream():
    x, weights = random_cloud(8).to("cuda"), torch.randn(27, 8, 8, device="cuda")
    features, expected = x.features, voxact.functional.conv(x, weights, K3).features
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(400_000_000)
        found = voxact.functional.conv(x, weights, K3).features
    del x
    reused = [features.new_zeros(2**power) for power in range(4, 17) for _ in range(8)]
    torch.cuda.synchronize()
    assert torch.equal(found, expected)
    assert not torch.cat(reused).any()


@pytest.mark.parametrize("wheels", [["cu13"], ["cublas", "cusparse", "nvjitlink"]])
def test_the_command_searches_pips_cuda_libraries_after_the_users(tmp_path, wheels):
    shutil.copytree(Path(_voxact_command.__file__).parent, tmp_path / "_voxact_command")
    program = tmp_path / "voxact" / "lib" / "voxact"
    folders = [tmp_path / "nvidia" / wheel / "lib" for wheel in wheels]
    for folder in [program.parent, *folders]:
        folder.mkdir(parents=True)
    program.write_text('#!/bin/sh\nprintf %s "$LD_LIBRARY_PATH"')
    program.chmod(0o755)
    own = os.environ.get("LD_LIBRARY_PATH") or "/opt/lib"
    environment = {"LD_LIBRARY_PATH": own}
    start = "import _voxact_command; _voxact_command.main()"
    result = run_python("-S", "-c", start, env=environment, cwd=tmp_path)
    assert result.stdout == ":".join(map(str, [own, *folders])), result.stderr


def test_the_command_reports_a_driver_that_is_too_old(tmp_path):
    if "CPU-only" in voxact.build_info() or not shutil.which("cc"):
        pytest.skip("needs a CUDA build and a C compiler")
    driver = "int cuDriverGetVersion(int* version) { *version = 11040; return 0; }"
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=driver, text=True, check=True)
    result = subprocess.run(
        [COMMAND, "doctor"], env={"LD_LIBRARY_PATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "the NVIDIA driver supports CUDA 11.4" in result.stdout
    assert "The self-test failed." in result.stdout
