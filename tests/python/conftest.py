import os
import resource
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from examples.run_options import has_gpu

settings.register_profile(
    "voxact",
    deadline=None,
    derandomize=True,
    database=None,
    max_examples=int(os.environ.get("VOXACT_EXAMPLES", 40)),
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("voxact")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no GPU")
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    """Also where the test's tensors are made."""
    with torch.device(request.param):
        yield torch.device(request.param)


@pytest.fixture
def clouds():
    """A folder of real scans, which cannot be redistributed. See docs/development.md."""
    default = Path(__file__).resolve().parents[2] / "data/clouds"
    return Path(os.environ.get("VOXACT_CLOUDS", default))


@pytest.fixture
def kitti_path(clouds):
    path = clouds / "kitti_000000.bin"
    if not path.exists():
        pytest.skip("kitti_000000.bin is not in VOXACT_CLOUDS")
    return path


@pytest.fixture
def cap_memory():
    """Call it with bytes: allocations past those fail, even where a system overcommits."""
    limits = resource.getrlimit(resource.RLIMIT_AS)

    def cap(more):
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        if limits[0] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_AS, (mapped + more, limits[1]))

    yield cap
    resource.setrlimit(resource.RLIMIT_AS, limits)
