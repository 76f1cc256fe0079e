"""How a source build finds torch, with stand-ins for torch and the toolkit."""

import shutil
import subprocess
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")


@pytest.fixture
def python(tmp_path):
    venv.create(tmp_path / "venv")
    return tmp_path / "venv/bin/python"


def install_torch(python, version, cuda):
    (site,) = python.parents[1].glob("lib/python*/site-packages")
    for name in ("__init__.py", "include/torch/csrc/stable/library.h", "lib/libtorch_cpu.so"):
        (site / "torch" / name).parent.mkdir(parents=True, exist_ok=True)
        (site / "torch" / name).touch()
    (site / "torch/version.py").write_text(f"__version__ = {version!r}\ncuda = {cuda!r}")


@pytest.fixture
def hidden_as_by_pip(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys; sys.path[:] = [x for x in sys.path if 'site-packages' not in x]"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def configure(python, folder, toolkit, match="ON"):
    (folder / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.25)\nproject(x NONE)\ninclude({ROOT}/cmake/Torch.cmake)"
    )
    options = {
        "Python_EXECUTABLE": python,
        "VOXACT_HAS_CUDA": "ON",
        "VOXACT_MATCH_TORCH": match,
        "CMAKE_CUDA_COMPILER_VERSION": toolkit,
    }
    words = [
        "cmake",
        "-S",
        folder,
        "-B",
        folder / "build",
        *(f"-D{k}={v}" for k, v in options.items()),
    ]
    result = subprocess.run(words, capture_output=True, text=True)
    return " ".join(result.stderr.split()) if result.returncode else None


@pytest.mark.usefixtures("hidden_as_by_pip")
@pytest.mark.parametrize(("toolkit", "cuda"), [("12.1.105", "13.0"), ("13.0.88", "12.8")])
def test_a_toolkit_of_another_major_version_is_refused(python, tmp_path, toolkit, cuda):
    install_torch(python, "2.10.0+cu", cuda)
    error = configure(python, tmp_path, toolkit)
    assert f"is CUDA {toolkit}, but torch 2.10.0+cu is built for CUDA {cuda}" in error
    assert configure(python, tmp_path, toolkit, match="OFF") is None


@pytest.mark.usefixtures("hidden_as_by_pip")
@pytest.mark.parametrize("cuda", ["13.2", None])
def test_another_minor_version_or_a_torch_for_the_cpu_suits(python, tmp_path, cuda):
    install_torch(python, "2.16.0", cuda)
    assert configure(python, tmp_path, "13.0.88") is None


@pytest.mark.usefixtures("hidden_as_by_pip")
def test_a_missing_or_old_torch_is_named(python, tmp_path):
    assert "has no torch" in configure(python, tmp_path, "13.0.88")
    install_torch(python, "2.9.1", "13.0")
    assert "needs torch 2.10 or later, not 2.9.1" in configure(python, tmp_path, "13.0.88")
