"""--columns among files of several formats."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from command_helpers import run
from export_helpers import shaken

import voxact
from benchmarks.__main__ import load_workloads


@pytest.fixture(autouse=True)
def clouds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    points = np.random.default_rng(0).uniform(0, 6, (50, 6)).astype("f4")
    points.tofile("a.bin")
    np.save("b.npy", points[:, :3])


def test_the_command_gives_columns_to_the_bin_files_of_a_mix():
    line = torch.tensor([[0, at, 0, 0] for at in range(10)], dtype=torch.int32)
    x = voxact.SparseTensor(torch.ones(10, 1).double(), line)
    voxact.export(shaken(voxact.nn.Conv(1, 4)), x, "m", voxel_size=1, fields=["1"])
    run("run m a.bin b.npy -o out --format npy --columns 6")
    first, second = (np.load(path) for path in Path("out").glob("*.npy"))
    assert len(first) == 50
    assert first.tolist() == second.tolist()
    assert "its own 3 fields" in run("run m b.npy -o b.ply --columns 6", status=1)


def test_the_benchmarks_give_columns_to_the_bin_files_of_a_mix():
    options = {"columns": 6, "voxel_size": 1.0}
    found = load_workloads(Namespace(workloads=[Path("a.bin"), Path("b.npy")], **options))
    assert torch.equal(found["a"], found["b"])
    with pytest.raises(ValueError, match="its own 3 fields"):
        load_workloads(Namespace(workloads=[Path("b.npy")], **options))
