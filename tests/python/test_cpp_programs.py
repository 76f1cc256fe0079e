"""C++ programs that use the library: an installed copy of it, and its LibTorch modules."""

import shutil
import subprocess
from pathlib import Path

import pytest
from export_helpers import export_segmenter

import voxact

ROOT = Path(__file__).resolve().parents[2]
BUILD = (Path(voxact.__file__).parent / "lib").resolve().parent
pytestmark = pytest.mark.skipif(
    not (BUILD / "CMakeCache.txt").exists(), reason="it was built elsewhere"
)


def run(*words):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_project_outside_the_tree_finds_an_installed_copy_that_was_moved(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.chdir(tmp_path)
    run("cmake", "--install", BUILD, "--prefix", "first")
    prefix = Path("first").rename(tmp_path / "moved")
    shutil.copytree(ROOT / "examples/segment", "project")
    run("cmake", "-S", "project", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")

    export_segmenter("model")
    Path("cloud.csv").write_text("x,y,z,intensity\n0,0,0,1\n0.1,0,0,1\nnan,0,0,0\n")
    run(prefix / "bin/voxact", "run", "model", "cloud.csv", "-o", "out.ply")
    label = ("low", "mid", "high")[int(voxact.read_cloud("out.ply").select("label")[0])]
    assert run("build/segment", "model", "cloud.csv") == f"-1: 1\n{label}: 2\n"


def test_the_libtorch_modules():
    assert "PASSED" in run(BUILD / "libtorch/voxact_libtorch_tests")


def test_the_libtorch_example_learns():
    assert float(run(BUILD / "libtorch/voxact_libtorch_example").partition("%")[0]) > 90


@pytest.mark.skipif("and CUDA" not in voxact.build_info(), reason="a CPU-only build")
def test_every_call_is_guarded_on_a_stand_in_for_two_gpus():
    assert "PASSED" in run(BUILD / "tests/voxact_guard_tests")
