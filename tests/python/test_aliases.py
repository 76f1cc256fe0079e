"""Programs that import another sparse library, run with no edit."""

import os
import sys
import types
from pathlib import Path

import pytest
from helpers import run_python

import voxact

PROGRAM = """
import sys

import numpy as np
import torch
import MinkowskiEngine as ME
import MinkowskiEngine.MinkowskiConvolution
import MinkowskiEngine.MinkowskiFunctional as MF
import MinkowskiFunctional
from MinkowskiEngine.MinkowskiOps import to_sparse
from MinkowskiEngine.MinkowskiPooling import MinkowskiAvgPooling
from MinkowskiEngine.modules.resnet_block import BasicBlock
from MinkowskiEngine.utils.quantization import sparse_quantize
from MinkowskiEngineBackend._C import RegionType

import neighbour


class Scans:
    def __len__(self):
        return 2

    def __getitem__(self, index):
        points = np.arange(12.0).reshape(4, 3)
        coordinates = sparse_quantize(points, quantization_size=6 + 6 * index)
        rows = ME.utils.batched_coordinates([coordinates])
        return ME.SparseTensor(torch.ones(len(rows), 1), rows)


if __name__ == "__main__":
    assert isinstance(ME.MinkowskiConvolution, type) and RegionType is ME.RegionType
    assert MF is MinkowskiFunctional is sys.modules["voxact.minkowski.MinkowskiFunctional"]
    assert len(Scans()[0]) == 2
    for method in ("fork", "spawn"):
        workers = {"num_workers": 2, "multiprocessing_context": method}
        loader = torch.utils.data.DataLoader(Scans(), None, **workers)
        print(method, [len(MinkowskiAvgPooling(3, dimension=3)(x)) for x in loader])
    print(ME.__version__, sys.argv[1:])
    sys.exit(7)
"""


def test_a_script_runs_with_its_arguments_its_workers_and_its_exit_status(tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    (tmp_path / "neighbour.py").touch()
    # A build of the real one that is in the way, as a broken installation would be.
    (tmp_path / "MinkowskiEngine.py").write_text("raise ImportError('undefined symbol')")
    result = run_python("-m", "voxact.run", tmp_path / "train.py", "--help", "a b")
    expected = "fork [2, 1]\nspawn [2, 1]\n0.5.4 ['--help', 'a b']\n"
    assert (result.stdout, result.returncode) == (expected, 7), result.stderr


def test_a_module_runs_and_its_child_processes_inherit_the_aliases(tmp_path):
    (tmp_path / "launcher.py").write_text(
        "import subprocess, sys\n"
        "child = 'from MinkowskiEngineBackend._C import RegionType as R; print(R(1))'\n"
        "subprocess.run([sys.executable, '-c', child], check=True)"
    )
    result = run_python("-m", "voxact.run", "-m", "launcher", cwd=tmp_path)
    assert result.stdout == "RegionType.HYPER_CROSS\n", result.stderr


def test_sparseconvnet_and_its_submodules_resolve_in_a_spawned_worker(tmp_path):
    (tmp_path / "train.py").write_text(
        "import multiprocessing, torch\n"
        "from sparseconvnet.sparseConvNetTensor import SparseConvNetTensor\n"
        "import sparseconvnet as scn, sparseconvnet.utils, sparseconvnet.tables\n"
        "assert sparseconvnet.tables.AddTable is scn.AddTable\n"
        "def work():\n"
        "    scn.forward_pass_hidden_states = 10\n"
        "    scn.NetworkInNetwork(1, 3, False)(SparseConvNetTensor(torch.ones(2, 1)))\n"
        "    print(scn.forward_pass_hidden_states, sparseconvnet.utils.is_power2(4))\n"
        "if __name__ == '__main__':\n"
        "    multiprocessing.get_context('spawn').Process(target=work).start()\n"
    )
    result = run_python("-m", "voxact.run", tmp_path / "train.py")
    assert result.stdout == "16 True\n", result.stderr


def test_a_missing_script_is_named():
    result = run_python("-m", "voxact.run", "absent.py")
    assert (result.returncode, result.stderr) == (1, "voxact.run: there is no script absent.py\n")


def test_it_is_too_late_once_the_real_library_is_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "MinkowskiEngine", types.ModuleType("MinkowskiEngine"))
    with pytest.raises(RuntimeError, match="imported already"):
        voxact.install_aliases()


def test_an_unknown_package_is_named():
    with pytest.raises(ValueError, match=r"one of .*'spconv'.* not 'torchsparse'"):
        voxact.install_aliases("torchsparse")


def real_package(folder, name):
    (folder / name).mkdir(parents=True)
    (folder / name / "__init__.py").touch()
    (folder / name / "pytorch.py").touch()


def test_spconv_is_replaced_only_in_a_process_that_lacks_it(tmp_path):
    real_package(tmp_path, "flex_gemm")
    real_package(tmp_path / "later", "spconv")
    (tmp_path / "cumm").mkdir()
    (tmp_path / "launcher.py").write_text(
        "import os, subprocess, sys\n"
        "import flex_gemm, spconv.pytorch.conv as conv\n"
        "from cumm import tensorview as tv\n"
        "from spconv.utils import Point2VoxelCPU3d\n"
        "print(flex_gemm.__name__, conv.__name__, tv.__name__, flush=True)\n"
        "child = 'import spconv.pytorch as s, cumm; print(s.__name__, cumm.__name__)'\n"
        "os.environ['PYTHONPATH'] += os.pathsep + 'later'\n"
        "subprocess.run([sys.executable, '-c', child], check=True)"
    )
    result = run_python("-m", "voxact.run", "-m", "launcher", cwd=tmp_path)
    own = "flex_gemm voxact.spconv.pytorch.conv voxact.cumm.tensorview"
    assert result.stdout == f"{own}\nspconv.pytorch voxact.cumm\n", result.stderr


def test_the_caller_names_which_packages_to_replace(tmp_path, monkeypatch):
    for name in ("spconv", "flex_gemm", "sparseconvnet"):
        real_package(tmp_path / "installed", name)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "installed"), prepend=os.pathsep)
    (tmp_path / "launcher.py").write_text(
        "import subprocess, sys\n"
        "child = 'import spconv, cumm, flex_gemm, sparseconvnet as scn\\n'\n"
        "child += 'print(*(x.__name__ for x in (spconv, cumm, flex_gemm, scn)))'\n"
        "subprocess.run([sys.executable, '-c', child], check=True)"
    )
    result = run_python(
        "-m", "voxact.run", "--alias", "spconv,flex_gemm", "launcher.py", cwd=tmp_path
    )
    expected = "voxact.spconv voxact.cumm voxact.flex_gemm sparseconvnet\n"
    assert result.stdout == expected, result.stderr


def test_a_model_and_a_tensor_that_spconv_pickled_run_with_its_results():
    program = """
import sys, torch, voxact
voxact.install_aliases("spconv", "cumm")
model, x, expected = torch.load(sys.argv[1], weights_only=False)
model.load_state_dict(model.state_dict())
torch.testing.assert_close(model(x).dense(), expected)
print(type(model[0]).__module__, model[0].act_type)
"""
    result = run_python("-c", program, Path(__file__).parent / "data" / "pickled_by_spconv.pt")
    assert result.stdout == "voxact.spconv.pytorch.conv Activation.None_\n", result.stderr
